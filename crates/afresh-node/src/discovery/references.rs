//! The paths that a flag or a config names, as the container sees them.

use std::path::{Path, PathBuf};

use afresh_kube::yaml::{items, text};
use serde_json::Value;

use super::flags::Flags;
use crate::knowledge::{self, Component, Entry, Kind, LoadMode, Plugin};
use crate::validate::kubeconfig;

pub struct Reference {
    /// Each path with the flag or field that names it.
    pub paths: Vec<(PathBuf, String)>,
    pub kind: Kind,
    pub load_mode: LoadMode,
    pub server_name: Option<String>,
}

pub fn of_flag(entry: &Entry, flags: &Flags) -> Vec<Reference> {
    let name = entry.flags[0];
    let kind = if name == "kubeconfig" { kubeconfig_kind(flags) } else { entry.kind };
    let is_read_once = name == "encryption-provider-config"
        && !flags.is_true("encryption-provider-config-automatic-reload");
    let load_mode = if is_read_once { LoadMode::Restart } else { entry.load_mode };
    let reference = |paths: Vec<&str>| {
        let sources = entry.flags.iter().cycle().map(|flag| format!("--{flag}"));
        let paths = paths.into_iter().map(PathBuf::from).zip(sources).collect();
        Reference { paths, kind, load_mode, server_name: None }
    };
    let is_scheduler = entry.components.contains(&Component::Scheduler);
    match name {
        _ if entry.load_mode == LoadMode::Never => Vec::new(),
        // CERT,KEY[:NAME,...]
        "tls-sni-cert-key" => Vec::from_iter(flags.all(name).map(|value| {
            let (paths, names) = value.split_once(':').unwrap_or((value, ""));
            let server_name =
                names.split(',').map(str::trim).find(|it| !it.is_empty()).map(Into::into);
            Reference { server_name, ..reference(paths.split(',').map(str::trim).collect()) }
        })),
        "service-account-key-file" => flags.all(name).map(|path| reference(vec![path])).collect(),
        // jwt,pub-key=PATH,priv-key=PATH
        "auth-token" => (flags.value(name).unwrap_or_default().split(','))
            .filter_map(|part| part.strip_prefix("pub-key=").or(part.strip_prefix("priv-key=")))
            .map(|path| reference(vec![path]))
            .collect(),
        // Without a policy there are no audit events, and the API server does not open this file.
        "audit-webhook-config-file" if flags.value("audit-policy-file").is_none() => Vec::new(),
        // The scheduler ignores this flag once it has a config.
        "kubeconfig" if is_scheduler && flags.value("config").is_some() => Vec::new(),
        _ => Vec::from_iter(
            entry.flags.iter().map(|flag| flags.value(flag)).collect::<Option<_>>().map(reference),
        ),
    }
}

/// `inside` is the path of the config itself.
pub fn of_config(kind: Kind, config: &Value, inside: &Path, flags: &Flags) -> Vec<Reference> {
    let mut found = Found { config: inside, references: Vec::new() };
    match kind {
        Kind::Kubeconfig | Kind::Credentials => found.in_kubeconfig(config, kind),
        Kind::Admission => found.in_admission(config, flags),
        Kind::AdmissionPlugin(_) => found.in_plugin(config),
        Kind::Authorization => {
            for authorizer in items(&config["authorizers"]) {
                let connection = &authorizer["webhook"]["connectionInfo"];
                found.plain(connection, &["kubeConfigFile"], Kind::Kubeconfig);
            }
        }
        Kind::Egress => {
            for selection in items(&config["egressSelections"]) {
                let tls = &selection["connection"]["transport"]["tcp"]["tlsConfig"];
                found.plain(tls, &["caBundle"], Kind::Ca);
                found.plain(tls, &["clientCert", "clientKey"], Kind::Pair);
            }
        }
        Kind::SchedulerConfig => {
            found.plain(&config["clientConnection"], &["kubeconfig"], kubeconfig_kind(flags));
            for tls in items(&config["extenders"]).iter().map(|extender| &extender["tlsConfig"]) {
                found.plain(tls, &["caFile"], Kind::Ca);
                found.plain(tls, &["certFile", "keyFile"], Kind::Pair);
            }
        }
        _ => {}
    }
    found.references
}

fn kubeconfig_kind(flags: &Flags) -> Kind {
    if flags.value("master").is_some() { Kind::Credentials } else { Kind::Kubeconfig }
}

struct Found<'a> {
    config: &'a Path,
    references: Vec<Reference>,
}

impl Found<'_> {
    fn in_kubeconfig(&mut self, config: &Value, kind: Kind) {
        let (cluster, user) = kubeconfig::current(config);
        let users = match kind {
            // An admission plugin picks the user by the webhook's name.
            Kind::Credentials if user.is_null() => {
                items(&config["users"]).iter().map(|user| &user["user"]).collect()
            }
            _ => vec![user],
        };
        self.beside(cluster, &["certificate-authority"], Kind::Ca, knowledge::KUBECONFIG_CA);
        for user in users {
            self.beside(user, &["tokenFile"], Kind::Opaque, knowledge::KUBECONFIG_TOKEN);
            let pair = ["client-certificate", "client-key"];
            if !self.beside(user, &pair, Kind::Pair, knowledge::KUBECONFIG_PAIR) {
                // If the certificate or the key is inline, the other one is read only once.
                for half in pair {
                    self.beside(user, &[half], Kind::Opaque, LoadMode::Restart);
                }
            }
        }
    }

    fn in_admission(&mut self, config: &Value, flags: &Flags) {
        // The format before AdmissionConfiguration was one plugin's own config.
        self.in_plugin(config);
        for plugin in items(&config["plugins"]) {
            let name = text(&plugin["name"]);
            let known = name.parse::<Plugin>().ok();
            let is_listed = || flags.lists("enable-admission-plugins", name);
            let enabled = known.map_or_else(is_listed, |plugin| plugin.is_on(flags));
            match &plugin["configuration"] {
                _ if !enabled => {}
                Value::Null => {
                    _ = self.beside(
                        plugin,
                        &["path"],
                        Kind::AdmissionPlugin(known),
                        LoadMode::Restart,
                    )
                }
                inline => self.in_plugin(inline),
            }
        }
    }

    fn in_plugin(&mut self, config: &Value) {
        self.plain(config, &["kubeConfigFile"], Kind::Credentials);
        self.plain(&config["imagePolicy"], &["kubeConfigFile"], Kind::Kubeconfig);
        let load_mode = knowledge::ADMISSION_MANIFESTS;
        self.add(Path::new(""), config, &["staticManifestsDir"], Kind::Opaque, load_mode);
    }

    /// Paths that are read once, and resolve in the working directory.
    fn plain(&mut self, object: &Value, fields: &[&str], kind: Kind) {
        self.add(Path::new(""), object, fields, kind, LoadMode::Restart);
    }

    /// Paths that resolve beside the config.
    fn beside(&mut self, object: &Value, fields: &[&str], kind: Kind, load_mode: LoadMode) -> bool {
        self.add(self.config.parent().unwrap_or(self.config), object, fields, kind, load_mode)
    }

    /// Adds a reference if all of `fields` are set in the object `of`. Returns whether they are.
    fn add(
        &mut self,
        base: &Path,
        of: &Value,
        fields: &[&str],
        kind: Kind,
        load_mode: LoadMode,
    ) -> bool {
        let config = self.config.file_name().unwrap_or_default().display();
        let path = |field: &&str| {
            let path = of[*field].as_str().filter(|path| !path.is_empty())?;
            Some((base.join(path), format!("{field} in {config}")))
        };
        let Some(paths) = fields.iter().map(path).collect() else { return false };
        self.references.push(Reference { paths, kind, load_mode, server_name: None });
        true
    }
}
