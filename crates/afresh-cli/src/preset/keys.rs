//! Finds pairs that match, but that a server could not load. Its own check opens no key.

use std::collections::HashSet;
use std::os::fd::AsRawFd;
use std::path::Path;

use afresh_core::{Access, CertificateInfo, Pair, Version};
use rustix::fs::OFlags;
use rustix::thread::CapabilitySet;
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{
    OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, Oid,
};
use x509_parser::prelude::FromDer;
use x509_parser::public_key::PublicKey;

use crate::blocking;
use crate::failure::Failure;
use crate::process::surroundings::{User, open_as};
use crate::reload::Change;

type Chain = Vec<CertificateDer<'static>>;

/// `served` are chains that process `pid` has presented.
pub async fn check(change: &Change, pid: u32, served: Vec<Chain>) -> Result<(), Failure> {
    let (version, in_use) = (change.version.clone(), change.in_use.clone());
    let check = move || {
        let old = in_use.iter().flat_map(|revision| &revision.certificates);
        let old = HashSet::<_>::from_iter(old.map(|facts| &facts.info.fingerprint));
        let leaves =
            Vec::from_iter(served.iter().filter_map(|it| CertificateInfo::from_der(&it[0])));
        // Its OpenSSL may be set to allow more.
        let takes_weak = served.iter().any(|chain| weakness(chain).is_some());
        for pair in version.pairs().iter().filter(|pair| pair.can_serve()) {
            let is_new = !old.contains(&pair.leaf().fingerprint);
            if let Some(flaw) = weakness(pair.chain()).filter(|_| is_new && !takes_weak) {
                bail!(
                    "--preset: {} has {flaw}, which OpenSSL refuses; get a stronger certificate, \
                     or give a check of your own with --validate",
                    pair.cert_path().display()
                );
            }
            // A directory may also hold the keys of other servers.
            if leaves.is_empty() && version.pairs().len() == 1
                || leaves.iter().any(|leaf| are_related(leaf, pair.leaf()))
            {
                check_access(pair, &version, pid)?;
            }
        }
        Ok(())
    };
    blocking::promptly(check).await.unwrap_or(Ok(()))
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

/// A server that has given up root reads a new key as its own user.
fn check_access(pair: &Pair, version: &Version, pid: u32) -> Result<(), Failure> {
    let Some(user) = User::of(pid) else { return Ok(()) };
    if user.capabilities.intersects(CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH) {
        return Ok(());
    }
    for path in [pair.key_path(), pair.cert_path()] {
        let staged = version.files().find(|it| it.path() == path).and_then(|it| it.permissions());
        let access = staged.map(|it| it.file).or_else(|| access(pid, path));
        ensure!(
            access.is_none_or(|access| may_read(&user, access)),
            "--preset: process {pid} runs as uid {}, which cannot read {}; change its owner or mode",
            user.uid,
            path.display()
        );
    }
    Ok(())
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

const WEAK_SIGNATURES: [Oid<'static>; 3] =
    [OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA];
/// 1.2.840.10045.4.1
const ECDSA_WITH_SHA1: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x01];
