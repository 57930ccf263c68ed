//! Would the component start with these bytes?
//!
//! A check refuses only what is sure to fail, since a refusal also holds back every other change
//! to the pod. The rest gets a warning. A cause names a field or a line, never a value.

mod access;
mod admission;
mod audit;
mod decode;
mod encryption;
mod etcd;
mod field;
pub mod kubeconfig;
mod outbound;
pub mod pem;
pub mod pod;
mod scheduler;
mod schema;

use std::path::Path;

use afresh_core::Version;
use afresh_kube::yaml;
use serde_json::Value;

use self::decode::{Decoder, Validator, type_of};
use self::field::{Checked, Field};
use super::contents::bytes_of;
use super::discovery::{Flags, Group, Program};
use super::json;
use super::knowledge::{Kind, Plugin, Release, is_drop_in};

/// Returns the warnings. Both warnings and errors name the files.
pub fn check_group(group: &Group, version: &Version, program: &Program) -> Checked<Vec<String>> {
    if group.kind.is_optional() {
        return check_each(group.kind, version, program);
    }
    let paths: Vec<&Path> = group.paths().filter(|_| group.kind.is_parsed()).collect();
    let files = paths.iter().map(|path| bytes_of(version, path)).collect::<Result<Vec<_>, _>>()?;
    let name = |text| format!("{}: {text}", group.describe());
    let warnings = check(group.kind, &files, program.release, &program.flags).map_err(name)?;
    Ok(warnings.into_iter().map(name).collect())
}

/// For a group that may have any number of files.
fn check_each(kind: Kind, version: &Version, program: &Program) -> Checked<Vec<String>> {
    let mut warnings = Vec::new();
    for file in version.files().filter(|it| kind != Kind::KubeletDropIns || is_drop_in(it.path())) {
        let name = |text| format!("{}: {text}", file.path().display());
        let checked = check(kind, file.bytes().as_slice(), program.release, &program.flags);
        warnings.extend(checked.map_err(name)?.into_iter().map(name));
    }
    Ok(warnings)
}

/// `files` are the contents of one group, in order. Returns the warnings.
pub fn check(
    kind: Kind,
    files: &[&[u8]],
    release: Option<Release>,
    flags: &Flags,
) -> Checked<Vec<String>> {
    let (Some(&bytes), Some(&last)) = (files.first(), files.last()) else { return Ok(Vec::new()) };
    let mut validator = Validator::new(bytes, release);
    let checked = match kind {
        Kind::Opaque | Kind::Unknown => Ok(()),
        Kind::Ca => pem::check_authorities(bytes),
        Kind::Pair => pem::check_pair(bytes, last),
        Kind::SigningPair => pem::check_signing_pair(bytes, last),
        Kind::ServiceAccountKey => pem::check_private_key(bytes),
        Kind::ServiceAccountPublicKeys => pem::check_public_keys(bytes),
        // With a config file, etcd ignores its variables.
        Kind::Environment { .. } if flags.value("config-file").is_some() => Ok(()),
        Kind::Environment { .. } => etcd::check_environment(bytes),
        Kind::TokenTable => access::check_token_table(bytes),
        Kind::AdmissionPlugin(Some(Plugin::PodSecurity)) if bytes.is_empty() => Ok(()),
        Kind::AdmissionPlugin(plugin) if !plugin.is_some_and(Plugin::may_refuse_its_config) => {
            Ok(())
        }
        _ => check_config(&mut validator, kind, &Field::document(&parse(kind, bytes)?), flags),
    };
    validator.conclude(checked)
}

fn check_config(validator: &mut Validator, kind: Kind, config: &Field, flags: &Flags) -> Checked {
    match kind {
        Kind::AuditPolicy => audit::check(validator, config),
        Kind::Kubeconfig => kubeconfig::check(validator, config, true),
        Kind::Credentials => kubeconfig::check(validator, config, false),
        Kind::Admission => admission::check(validator, config, flags),
        Kind::AdmissionPlugin(Some(plugin)) => admission::check_plugin(validator, config, plugin),
        Kind::Authentication => access::check_authentication(validator, config),
        Kind::Authorization => access::check_authorization(validator, config),
        Kind::Encryption => encryption::check(validator, config, flags),
        Kind::Egress => outbound::check_egress(validator, config),
        Kind::Tracing => outbound::check_tracing(validator, config),
        Kind::SchedulerConfig => scheduler::check(validator, config),
        Kind::KubeletConfig | Kind::KubeletDropIns => validator.typed(
            config,
            &[("", "KubeletConfiguration")],
            Decoder::Lenient,
            |_, _| Ok(()),
        ),
        _ => type_of(config).map(drop),
    }
}

/// Reads a config as its component does.
pub fn parse(kind: Kind, bytes: &[u8]) -> Checked<Value> {
    match kind {
        Kind::Kubeconfig | Kind::Credentials | Kind::EtcdConfig => yaml::parse(bytes),
        // Whether these are read as YAML or JSON depends on the plugin, flag or release. Accept
        // both.
        Kind::AdmissionPlugin(_) | Kind::Egress | Kind::Settings => {
            yaml::parse(bytes).or_else(|_| json::parse_or_yaml(bytes))
        }
        _ => json::parse_or_yaml(bytes),
    }
}
