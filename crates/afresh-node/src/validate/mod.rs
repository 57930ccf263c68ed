//! Would the component start with these bytes?
//!
//! A check refuses only what is sure to fail, since a refusal also holds back every other change
//! to the pod. A cause names a field or a line, never a value.

mod audit;
mod config;
pub mod kubeconfig;
pub mod pem;
mod shape;

use std::path::Path;

use afresh_core::Version;
use afresh_kube::yaml;
use serde_json::Value;

use super::contents::bytes_of;
use super::json;
use super::knowledge::{Kind, Release};

/// `paths` are those of one group, in its order. The error names them.
pub fn check_files<'a>(
    kind: Kind,
    paths: impl Iterator<Item = &'a Path>,
    version: &Version,
    release: Option<Release>,
) -> Result<(), String> {
    let mut paths: Vec<&Path> = paths.filter(|_| kind.is_parsed()).collect();
    let files = paths.iter().map(|path| bytes_of(version, path)).collect::<Result<Vec<_>, _>>()?;
    paths.dedup();
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(" and ");
    check(kind, &files, release).map_err(|cause| format!("{names}: {cause}"))
}

/// `files` are the contents of one group, in its order.
pub fn check(kind: Kind, files: &[&[u8]], release: Option<Release>) -> Result<(), String> {
    let Some(&bytes) = files.first() else { return Ok(()) };
    match kind {
        Kind::Opaque | Kind::Unknown => Ok(()),
        Kind::Ca => pem::check_authorities(bytes),
        Kind::Pair => pem::check_pair(bytes, files[files.len() - 1]),
        Kind::SigningPair => pem::check_signing_pair(bytes, files[files.len() - 1]),
        Kind::ServiceAccountKey => pem::check_private_key(bytes),
        Kind::ServiceAccountPublicKeys => pem::check_public_keys(bytes),
        Kind::TokenTable => config::check_token_table(bytes),
        Kind::AuditPolicy => audit::check(&parse(kind, bytes)?, release),
        Kind::Kubeconfig => kubeconfig::check(&parse(kind, bytes)?, true),
        Kind::Credentials => kubeconfig::check(&parse(kind, bytes)?, false),
        Kind::Admission
        | Kind::AdmissionPlugin
        | Kind::Authentication
        | Kind::Authorization
        | Kind::Encryption
        | Kind::Egress
        | Kind::Tracing
        | Kind::SchedulerConfig
        | Kind::EtcdConfig
        | Kind::Settings => config::check(kind, &parse(kind, bytes)?),
    }
}

/// Reads a config as its component does.
pub fn parse(kind: Kind, bytes: &[u8]) -> Result<Value, String> {
    match kind {
        Kind::Kubeconfig | Kind::Credentials | Kind::EtcdConfig => yaml::parse(bytes),
        // These have readers of both sorts, by plugin, flag or release.
        Kind::AdmissionPlugin | Kind::Egress | Kind::Settings => {
            yaml::parse(bytes).or_else(|_| json::parse_or_yaml(bytes))
        }
        _ => json::parse_or_yaml(bytes),
    }
}
