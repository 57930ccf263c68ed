//! The other configs: their kind, and the shape of their top level.

use afresh_kube::yaml::items;
use serde_json::Value;

use super::shape::Shape::{List, Object, Text};
use super::shape::{Shape, TEXTS, type_of};
use crate::knowledge::Kind;

pub fn check(kind: Kind, config: &Value) -> Result<(), String> {
    // Before AdmissionConfiguration, the file was the config of one of these two plugins.
    const PLUGINS: [&str; 2] = ["imagePolicy", "podNodeSelectorPluginDefaultConfig"];
    let (kinds, shape): (&[&str], _) = match kind {
        Kind::Admission if PLUGINS.iter().any(|key| config.get(key).is_some()) => return Ok(()),
        Kind::Admission => (&["AdmissionConfiguration"], ADMISSION),
        Kind::Authentication => (&["AuthenticationConfiguration"], AUTHENTICATION),
        Kind::Authorization => (&["AuthorizationConfiguration"], AUTHORIZATION),
        Kind::Encryption => (&["EncryptionConfiguration", "EncryptionConfig"], ENCRYPTION),
        Kind::Egress => (&["EgressSelectorConfiguration"], EGRESS),
        Kind::SchedulerConfig => (&["KubeSchedulerConfiguration"], SCHEDULER),
        // Its decoder supplies a missing kind.
        Kind::Tracing => match type_of(config)? {
            (_, "" | "TracingConfiguration") => return TRACING.check(config, ""),
            _ => bail!("kind must be TracingConfiguration"),
        },
        _ => return Object(&[]).check(config, ""),
    };
    // The versions of a kind come and go, so any version passes.
    match type_of(config)? {
        (_, kind) if !kinds.contains(&kind) => bail!("kind must be {}", kinds[0]),
        ("", _) => bail!("apiVersion is missing"),
        _ => shape.check(config, "")?,
    }
    let needed = match kind {
        Kind::Authorization => Some("authorizers"),
        Kind::Encryption => Some("resources"),
        _ => None,
    };
    let empty = needed.filter(|list| items(&config[list]).is_empty());
    empty.map_or(Ok(()), |list| Err(format!("{list} must have at least one entry")))
}

/// `--token-auth-file`, up to the first quoted field that spans lines.
pub fn check_token_table(bytes: &[u8]) -> Result<(), String> {
    let table = String::from_utf8_lossy(bytes);
    let mut unquoted = table.lines().take_while(|line| line.matches('"').count() % 2 == 0);
    match unquoted.position(|line| !line.is_empty() && line.split(',').count() < 3) {
        Some(n) => Err(format!("line {} needs three columns: token, user name and user ID", n + 1)),
        None => Ok(()),
    }
}

const OBJECTS: Shape = List(&Object(&[]));
const ADMISSION: Shape = Object(&[("plugins", List(&Object(&[("name", Text), ("path", Text)])))]);
const AUTHENTICATION: Shape = Object(&[("jwt", OBJECTS), ("anonymous", Object(&[]))]);
const AUTHORIZATION: Shape =
    Object(&[("authorizers", List(&Object(&[("type", Text), ("name", Text)])))]);
const ENCRYPTION: Shape =
    Object(&[("resources", List(&Object(&[("resources", TEXTS), ("providers", OBJECTS)])))]);
const EGRESS: Shape = Object(&[("egressSelections", OBJECTS)]);
const SCHEDULER: Shape =
    Object(&[("clientConnection", Object(&[("kubeconfig", Text)])), ("profiles", OBJECTS)]);
const TRACING: Shape = Object(&[("endpoint", Text)]);
