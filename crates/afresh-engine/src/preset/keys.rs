//! Finds matching pairs that a server still could not load. The server's own check opens no keys.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use afresh_core::{Access, CertificateFacts, CertificateInfo, Version};
use rustix::fs::OFlags;
use rustix::thread::CapabilitySet;
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{
    OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, Oid,
};
use x509_parser::prelude::FromDer;
use x509_parser::public_key::PublicKey;

use super::server::Server;
use crate::failure::Failure;
use crate::probe::Question;
use crate::probe::ports::Ports;
use crate::process::Instance;
use crate::process::exec_context::{User, open_as};
use crate::reload::Change;
use crate::{blocking, settings};

/// Refuses a flawed pair if the server would load it. A directory may also hold other servers'
/// pairs.
pub async fn check(
    change: &Change,
    process: &Instance,
    server: &Server,
    ports: &Ports,
) -> Result<(), Failure> {
    let (version, pid) = (change.version.clone(), process.pid());
    // Skip this with a stage, which does not have the new files yet and can roll back.
    if change.candidate.is_none()
        && let Some(Some(path)) =
            blocking::run_with_timeout(move || settings::with_wrong_key(pid)).await
    {
        bail!(
            "--preset: the key that the server's config names for {} is missing, or is another \
             certificate's; mend the config or the key",
            path.display()
        );
    }
    let flaws = blocking::run_with_timeout(move || {
        check_source(&version, pid).map(|()| flaws(&version, pid))
    })
    .await;
    let flaws =
        flaws.ok_or_else(|| failure!("--preset: the keys' file system does not answer"))??;
    if flaws.is_empty() {
        return Ok(());
    }
    // The probe may not have asked yet, as when the server was stale before afresh started.
    let leaves = flaws.iter().take(MOST_ASKED).map(|flaw| flaw.leaf.clone()).collect();
    let question = Question { version: change.version.clone(), leaves, process: None };
    ports.survey(&server.listeners(process).await.unwrap_or_default(), &question).await;
    let chains = ports.chains();
    let served = Vec::from_iter(chains.iter().filter_map(|it| CertificateInfo::from_der(&it[0])));
    // If the server already serves a weak chain, its OpenSSL is configured to allow that.
    let takes_weak = chains.iter().any(|chain| weakness(chain).is_some());
    let is_only = served.is_empty() && change.version.pairs().len() == 1;
    let old = change.in_use.iter().flat_map(|revision| &revision.certificates);
    let old = HashSet::<_>::from_iter(old.map(|facts| &facts.info.fingerprint));
    let matters = |Flaw { leaf, is_weak, .. }: &Flaw| {
        let replaces = is_only || served.iter().any(|it| are_related(it, &leaf.info));
        let is_new = change.in_use.is_some() && !old.contains(&leaf.info.fingerprint);
        if *is_weak { (replaces || is_new) && !takes_weak } else { replaces }
    };
    flaws.into_iter().find(matters).map_or(Ok(()), |flaw| Err(flaw.failure))
}

/// Refuses a source with a broken pair if the server reads the source directly. Only the stage
/// replaces that pair with good files. This blocks.
fn check_source(version: &Version, pid: u32) -> Result<(), Failure> {
    let paths = version.files().map(|file| file.path());
    match version.flaw().and_then(|_| settings::first_named(pid, paths)) {
        Some(path) => bail!(
            "--preset: process {pid} reads {} and not the stage, so a reload would load the broken \
             pair too; mend that pair, and point the server at the stage",
            path.display()
        ),
        None => Ok(()),
    }
}

struct Flaw {
    leaf: Arc<CertificateFacts>,
    /// False means that the server cannot read the pair.
    is_weak: bool,
    failure: Failure,
}

/// This blocks.
fn flaws(version: &Version, pid: u32) -> Vec<Flaw> {
    let overrides = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    // A server that has given up root reads a new key as its own user.
    let user = User::of(pid).filter(|user| !user.capabilities.intersects(overrides));
    let staged = version.files().filter_map(|it| Some((it.path(), it.permissions()?.file)));
    let staged = HashMap::<_, _>::from_iter(staged);
    let mut flaws = Vec::new();
    let pairs = version.pairs().iter().zip(version.certificate_facts());
    for (pair, leaf) in pairs.filter(|(pair, _)| pair.can_serve()) {
        let mut add = |is_weak, failure| flaws.push(Flaw { leaf: leaf.clone(), is_weak, failure });
        if let Some(weakness) = weakness(pair.chain()) {
            let path = pair.cert_path().display();
            let remedy = "get a stronger certificate, or give a check of your own with --validate";
            add(true, failure!("--preset: {path} has {weakness}, which OpenSSL refuses; {remedy}"));
        }
        let Some(user) = &user else { continue };
        for path in [pair.key_path(), pair.cert_path()] {
            let access = staged.get(path).copied().or_else(|| access(pid, path));
            if access.is_some_and(|access| !may_read(user, access)) {
                let cause = format!(
                    "process {pid} runs as uid {}, which cannot read {}",
                    user.uid,
                    path.display()
                );
                add(false, failure!("--preset: {cause}; change its owner or mode"));
            }
        }
    }
    flaws
}

/// What OpenSSL refuses at security level 2, which most distributions set.
fn weakness(chain: &[CertificateDer<'_>]) -> Option<String> {
    chain.iter().find_map(|der| {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let (kind, bits, least) = match certificate.public_key().parsed() {
            Ok(PublicKey::RSA(key)) => ("an RSA", key.key_size(), 2048),
            Ok(PublicKey::EC(key)) if key.key_size() > 0 => ("an EC", key.key_size(), 224),
            _ => ("", 0, 0),
        };
        if bits < least {
            return Some(format!("{kind} key of {bits} bits"));
        }
        let algorithm = &certificate.signature_algorithm.algorithm;
        let is_weak =
            WEAK_SIGNATURES.contains(algorithm) || algorithm.as_bytes() == ECDSA_WITH_SHA1;
        let is_root = certificate.subject() == certificate.issuer();
        (is_weak && !is_root).then(|| "a signature with SHA-1 or MD5".to_owned())
    })
}

fn are_related(one: &CertificateInfo, other: &CertificateInfo) -> bool {
    one.subject == other.subject || one.dns_names.iter().any(|name| other.dns_names.contains(name))
}

/// `None` if the mode does not tell, as with an ACL.
fn access(pid: u32, path: &Path) -> Option<Access> {
    let file = open_as(pid, path, OFlags::empty()).ok()?;
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let has_acl = rustix::fs::getxattr(link, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    let facts = rustix::fs::fstat(&file).ok().filter(|_| !has_acl)?;
    Some(Access { mode: facts.st_mode & 0o777, owner: facts.st_uid, group: facts.st_gid })
}

fn may_read(user: &User, Access { mode, owner, group }: Access) -> bool {
    let is_member = user.gid == group || user.groups.contains(&group);
    mode & if user.uid == owner {
        0o400
    } else if is_member {
        0o040
    } else {
        0o004
    } != 0
}

const MOST_ASKED: usize = 16;
const WEAK_SIGNATURES: [Oid<'static>; 3] =
    [OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA];
/// 1.2.840.10045.4.1
const ECDSA_WITH_SHA1: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x01];
