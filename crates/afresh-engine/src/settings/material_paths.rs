//! Picks the settings that name certificates, keys, passwords and pid files.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::io::Errno;
use secrecy::SecretString;

use super::programs::Kind;
use super::root::is_backup;
use super::{Setting, Settings};

/// A path that may hold a certificate or key of the server.
pub struct MaterialPath {
    pub path: PathBuf,
    /// The setting is known to name the server's own certificate or key, not a CA's or a client's.
    pub is_sure: bool,
    /// When the config that names it was changed.
    pub named: Option<SystemTime>,
}

impl Settings<'_> {
    pub fn material_paths(&self) -> Vec<MaterialPath> {
        let is_sure = self.program.kind != Kind::Other;
        let mut material_paths = Vec::new();
        for setting in if is_sure { self.known() } else { self.likely() } {
            let named = setting.config.as_ref().map(|it| it.changed);
            for path in setting.values.iter().flat_map(|value| self.paths(&setting, value)) {
                let mut inside = self.process.root.list(&path);
                inside.retain(|path| self.may_read(path));
                let mut paths = if inside.is_empty() { vec![path] } else { inside };
                if self.program.kind == Kind::Haproxy {
                    paths.retain(|it| !has_extension(it, &["issuer", "ocsp", "sctl"]));
                    let keys = paths.iter().map(|it| {
                        PathBuf::from(OsString::from_iter([it.as_os_str(), ".key".as_ref()]))
                    });
                    let keys: Vec<_> =
                        keys.filter(|it| self.process.root.find(it).is_ok()).collect();
                    paths.extend(keys);
                }
                material_paths.extend(paths.into_iter().map(|path| MaterialPath {
                    path,
                    is_sure,
                    named,
                }));
            }
        }
        material_paths
    }

    /// The files that the process has open. Skips backups: a descriptor follows a renamed file.
    pub fn open_material_paths(&self) -> Vec<MaterialPath> {
        let paths = self.process.open_files.iter().filter(|it| has_extension(it, MATERIAL));
        let material =
            |path: &PathBuf| MaterialPath { path: path.clone(), is_sure: false, named: None };
        paths.filter(|path| !is_backup(path)).map(material).collect()
    }

    /// Possible passwords for keys and keystores, each with its path if it came from a password
    /// file.
    pub fn passwords(&self) -> Vec<(SecretString, Option<PathBuf>)> {
        let root = &self.process.root;
        let is_for_keys = |it: &&Setting| {
            it.mentions(&["pass"])
                && (it.mentions(TLS) || TLS.iter().any(|word| it.section.contains(word)))
        };
        let password = |setting: &Setting| {
            let in_file = self.paths(setting, setting.value()).into_iter().find_map(|path| {
                let bytes = root.read(&root.find(&path).ok()?).ok()?;
                Some((str::from_utf8(&bytes).ok()?.lines().next()?.into(), Some(path)))
            });
            let value = setting.value().strip_prefix("pass:").unwrap_or(setting.value());
            in_file.unwrap_or_else(|| {
                (self.substitute(value).as_deref().unwrap_or(value).into(), None)
            })
        };
        self.all.iter().filter(is_for_keys).take(MOST_PASSWORDS).map(password).collect()
    }

    pub fn host_names(&self) -> Vec<String> {
        let is_name =
            |it: &&Setting| ["server-name", "servername", "serveralias"].contains(&&*it.name);
        self.all.iter().filter(is_name).flat_map(|it| it.values.clone()).collect()
    }

    /// Files that may hold the process's PID.
    pub fn pid_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for setting in &self.all {
            let named = || self.paths(setting, setting.value());
            if setting.mentions(&["pid"])
                || setting.name == "p"
                || setting.value().ends_with(".pid")
            {
                paths.extend(named());
            } else if self.program.kind == Kind::Dovecot && setting.name == "base-dir" {
                paths.extend(named().iter().map(|it| it.join("master.pid")));
            }
        }
        paths.extend(
            self.program.default_pid_files.iter().map(|it| self.process.directory.join(it)),
        );
        paths
    }

    fn known(&self) -> Vec<Setting> {
        let program = self.program;
        if program.kind == Kind::Haproxy {
            return self.all.iter().flat_map(|it| self.of_haproxy(it)).collect();
        }
        let defaults = match program.kind {
            Kind::Postgres => [Some("server.crt"), Some("server.key")],
            Kind::Mysql => [Some("server-cert.pem"), Some("server-key.pem")],
            _ => [None; 2],
        };
        let mut settings = Vec::new();
        for (names, default) in [program.certificates, program.keys].into_iter().zip(defaults) {
            let mut named = self.all.iter().filter(|it| names.contains(&&*it.name)).cloned();
            if program.takes_the_last() {
                settings.extend(named.next_back().or(default.map(|it| Setting::new("", [it]))));
            } else {
                settings.extend(named);
            }
        }
        settings
    }

    /// A `crt` on a `server` line is a client certificate, and does not count.
    fn of_haproxy(&self, line: &Setting) -> Vec<Setting> {
        let mut settings = Vec::new();
        let is_served = ["bind", "load", "ssl-f-use"].contains(&&*line.name);
        for pair in line.values.windows(2).filter(|_| is_served) {
            if pair[0] == "crt" || pair[0] == "key" {
                settings
                    .push(Setting { config: line.config.clone(), ..Setting::new("", [&pair[1]]) });
            }
            let root = &self.process.root;
            for list in self.paths(line, &pair[1]).into_iter().filter(|_| pair[0] == "crt-list") {
                let Ok(bytes) = root.find(&list).and_then(|it| root.read(&it)) else { continue };
                let text = String::from_utf8_lossy(&bytes);
                let files = text.lines().filter_map(|line| line.split_whitespace().next());
                settings.push(Setting::new("", files.filter(|it| !it.starts_with('#'))));
            }
        }
        settings
    }

    fn likely(&self) -> Vec<Setting> {
        let is_likely = |it: &&Setting| {
            let is_bare = it.name.is_empty() && it.config.is_none();
            let is_material = is_bare || it.mentions(TLS) || has_extension(it.value(), MATERIAL);
            is_material
                && !it.mentions(&["pass"])
                && !is_for_peers(&it.name)
                && !is_for_peers(&it.section)
        };
        // Accept a directory only if the setting's name says that it holds certificates.
        let is_unrelated_directory = |it: &Setting| {
            let is_directory =
                |path: &PathBuf| self.process.root.find(path).is_ok_and(|it| it.metadata.is_dir());
            !(it.mentions(&["cert", "tls"]) && it.mentions(&["dir", "path"]))
                && self.paths(it, it.value()).iter().any(is_directory)
        };
        self.all
            .iter()
            .filter(is_likely)
            .filter(|it| !is_unrelated_directory(it))
            .cloned()
            .collect()
    }
}

/// Whether an argument or a variable of an unknown program names a config. A script counts as one.
pub(super) fn names_config(setting: &Setting) -> bool {
    let has_config_name =
        setting.mentions(&["conf", "cfg"]) || ["c", "f"].contains(&&*setting.name);
    // Variables such as XDG_CONFIG_HOME name the configs of other programs.
    let is_foreign = setting.mentions(&["xdg", "kubeconfig", "openssl", "pkg-config"]);
    !is_foreign && (has_config_name || has_extension(setting.value(), CONFIGS))
}

pub(super) fn is_include(setting: &Setting) -> bool {
    let is_config = has_extension(setting.value(), CONFIGS);
    setting.mentions(&["include"]) && (is_config || setting.value().contains('/'))
        || is_config && setting.mentions(&["conf", "import", "file", "open"])
}

/// `None` if the file merely does not exist. The path is not shown, since it may be a secret value.
pub fn unreachable(error: &io::Error) -> Option<String> {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::INVAL) => {
            None
        }
        Some(Errno::ACCESS) => Some(
            "a file that it names is in a directory that afresh may not read; run as root".into(),
        ),
        _ => Some(format!("cannot look for a file that it names: {error}")),
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => format!("cannot read {}; run as root", path.display()),
        _ => format!("cannot read {}: {error}", path.display()),
    }
}

/// Whether a setting's name is about trusted CAs, or about a certificate shown to other servers.
fn is_for_peers(name: &str) -> bool {
    const PARTS: [&str; 11] = [
        "cafile", "cacert", "capath", "cabundle", "trust", "client", "upstream", "backend",
        "verify", "authorit", "issuer",
    ];
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    PARTS.iter().any(|part| name.contains(part))
        || words.any(|word| ["ca", "cas", "rootca", "rootcas", "crl"].contains(&word))
}

fn has_extension(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    let own = path.as_ref().extension();
    own.is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

const TLS: &[&str] = &["cert", "crt", "key", "tls", "ssl", "pem", "pfx", "pkcs12", "passin"];
const MATERIAL: &[&str] =
    &["pem", "crt", "cer", "cert", "key", "der", "p12", "pfx", "jks", "jceks", "keystore"];
const CONFIGS: &[&str] = &[
    "conf",
    "cfg",
    "cnf",
    "ini",
    "toml",
    "yaml",
    "yml",
    "json",
    "xml",
    "properties",
    "hcl",
    "env",
    "py",
    "js",
    "mjs",
    "cjs",
    "ts",
    "rb",
    "pl",
    "php",
];
/// Each can cost a second on a keystore.
const MOST_PASSWORDS: usize = 4;
