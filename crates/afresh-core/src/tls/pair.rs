//! Finds the key of a certificate, and puts its chain in order.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::KeyProvider;
use rustls::sign::SigningKey;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use super::certificate::{Certificate, CertificateInfo, ChainLink};
use super::key::Key;
use super::material::Material;
use super::public_key::PublicKey;
use crate::problem::Problem;

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Pair(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    chain: Vec<CertificateDer<'static>>,
    issuers: Vec<ChainLink>,
    key: Arc<Key>,
    leaf: CertificateInfo,
    can_serve: bool,
    cert_path: PathBuf,
    key_path: PathBuf,
    covered_files: Vec<PathBuf>,
    /// False if the public key is unknown, so that only the algorithms could be compared.
    is_proven: bool,
}

impl Pair {
    /// Pairs a key of `key` with its certificate in `cert`. Both may be the same.
    pub fn new(
        cert: &Material,
        key: &Material,
        keys: Option<&dyn KeyProvider>,
    ) -> Result<Self, Problem> {
        if cert.certificates.is_empty() {
            return Err(Problem::new(&cert.name, "holds no certificate"));
        }
        if key.keys.is_empty() {
            return Err(Problem::new(&key.name, "holds no private key"));
        }
        let matched = Keyring::new([key].into_iter(), keys)?.matches(cert).into_iter().next();
        matched.map(|matched| matched.pair).ok_or_else(|| cert.mismatch(key))
    }

    /// Leaf first, in order.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.chain
    }

    /// The key, decrypted.
    pub fn key(&self) -> &PrivateKeyDer<'static> {
        &self.0.key.der
    }

    /// The key as the set's provider loaded it, if that could.
    pub fn signer(&self) -> Option<Arc<dyn SigningKey>> {
        self.0.key.signer()
    }

    /// The first certificate of the chain.
    pub fn leaf(&self) -> &CertificateInfo {
        &self.0.leaf
    }

    /// Where the chain came from.
    pub fn cert_path(&self) -> &Path {
        &self.0.cert_path
    }

    /// Where the key came from.
    pub fn key_path(&self) -> &Path {
        &self.0.key_path
    }

    /// The files that are proven to be in use when a server presents this leaf.
    pub fn files(&self) -> &[PathBuf] {
        &self.0.covered_files
    }

    /// Whether this is one of [`Self::files`].
    pub fn holds(&self, path: &Path) -> bool {
        self.0.covered_files.iter().any(|held| held == path)
    }

    /// False for a signing CA and for a client's certificate, which no server is meant to present.
    pub fn can_serve(&self) -> bool {
        self.0.can_serve
    }

    /// What follows the leaf.
    pub(crate) fn issuers(&self) -> &[ChainLink] {
        &self.0.issuers
    }

    pub(crate) fn is_proven(&self) -> bool {
        self.0.is_proven
    }

    /// Leaves only those of [`Self::files`] that `keep` accepts.
    pub(crate) fn retain_files(&mut self, keep: impl Fn(&Path) -> bool) {
        Arc::make_mut(&mut self.0).covered_files.retain(|path| keep(path));
    }

    /// Merges another pair with the same leaf. If `may_lead` and `other` has the longer chain, its
    /// chain is used.
    pub(crate) fn absorb(&mut self, mut other: Self, may_lead: bool) {
        if may_lead && other.chain().len() > self.chain().len() {
            std::mem::swap(self, &mut other);
        }
        Arc::make_mut(&mut self.0).covered_files.extend_from_slice(other.files());
    }
}

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pair")
            .field("leaf", &self.0.leaf)
            .field("cert_path", &self.0.cert_path)
            .field("key_path", &self.0.key_path)
            .finish_non_exhaustive()
    }
}

impl Material {
    /// The public keys that [`Keyring::matches`] looks for.
    pub(crate) fn leaf_keys(&self) -> impl Iterator<Item = PublicKey> {
        self.leaves().map(|leaf| leaf.public)
    }

    /// The public keys of this file's private keys, by which [`Keyring::new`] indexes them.
    pub(crate) fn public_halves(
        &self,
        provider: Option<&dyn KeyProvider>,
    ) -> impl Iterator<Item = PublicKey> {
        self.keys.iter().filter_map(move |key| key.public(provider))
    }
}

/// The keys of some files, by their public halves.
pub(crate) struct Keyring<'a>(HashMap<PublicKey, Vec<Owner<'a>>>);

pub(crate) struct KeyMatch {
    pub pair: Pair,
    /// The positions of the files that hold the key, the chosen one first. Never empty.
    pub owners: Vec<usize>,
    pub is_out_of_order: bool,
}

impl<'a> Keyring<'a> {
    pub fn new(
        files: impl Iterator<Item = &'a Material>,
        provider: Option<&dyn KeyProvider>,
    ) -> Result<Self, Problem> {
        let mut ring = HashMap::<_, Vec<_>>::new();
        for (position, file) in files.enumerate() {
            for key in &file.keys {
                let public = key.public(provider).ok_or_else(|| {
                    Problem::new(&file.name, "holds a damaged private key; write the file again")
                })?;
                ring.entry(public).or_default().push(Owner { position, file, key });
            }
        }
        Ok(Self(ring))
    }

    /// One pair for each key that fits a leaf of `file`.
    pub fn matches(&self, file: &Material) -> Vec<KeyMatch> {
        let mut taken = HashSet::new();
        let mut matches = Vec::new();
        let mut leaves: Vec<_> = file.leaves().collect();
        // If two certificates share a key, a server uses the first. So do we, unless it has
        // expired.
        let now = SystemTime::now();
        leaves.sort_by_key(|leaf| leaf.info.not_after < now);
        for leaf in leaves {
            let proven = self.0.get(&leaf.public);
            let guessed =
                || self.0.get(&leaf.public.algorithm_only()).filter(|_| matches.is_empty());
            let Some(owners) = proven.or_else(guessed) else { continue };
            if !taken.insert(leaf.public) {
                continue;
            }
            let chosen = closest(owners, file);
            let chain = chain_of(leaf, &file.certificates);
            let is_out_of_order =
                !chain.iter().zip(&file.certificates).all(|(a, b)| a.der == b.der);
            let mut covered_files = vec![file.name.clone()];
            covered_files.extend(
                owners.iter().filter(|_| proven.is_some()).map(|owner| owner.file.name.clone()),
            );
            let parts = Parts {
                chain: chain.iter().map(|cert| cert.der.clone()).collect(),
                issuers: chain[1..].iter().map(|cert| cert.link()).collect(),
                key: chosen.key.clone(),
                leaf: leaf.info.clone(),
                can_serve: leaf.can_serve,
                cert_path: file.name.clone(),
                key_path: chosen.file.name.clone(),
                covered_files,
                is_proven: proven.is_some(),
            };
            let owners = [chosen].into_iter().chain(owners).map(|owner| owner.position).collect();
            matches.push(KeyMatch { pair: Pair(Arc::new(parts)), owners, is_out_of_order });
        }
        matches
    }
}

struct Owner<'a> {
    position: usize,
    file: &'a Material,
    key: &'a Arc<Key>,
}

/// Of several files with a fitting key, the one whose path is most like the certificate's.
fn closest<'a, 'b>(owners: &'a [Owner<'b>], file: &Material) -> &'a Owner<'b> {
    let likeness = |owner: &&Owner<'_>| {
        let [a, b] = [owner.file, file].map(|file| file.name.as_os_str().as_encoded_bytes());
        a.iter().zip(b).take_while(|(a, b)| a == b).count()
    };
    owners.iter().rev().max_by_key(likeness).unwrap_or(&owners[0])
}

/// From `leaf` up through its issuers. Other authorities follow, since a peer may need a
/// cross-signed one that we cannot place.
pub(crate) fn chain_of<'a>(leaf: &'a Certificate, all: &'a [Certificate]) -> Vec<&'a Certificate> {
    const MAX_LENGTH: usize = 32;
    let mut chain = vec![leaf];
    while chain.len() < MAX_LENGTH {
        let last = chain[chain.len() - 1];
        let mut unused = all.iter().filter(|cert| chain.iter().all(|used| used.der != cert.der));
        let issuer =
            unused.clone().find(|cert| last.is_issued_by(cert) && !last.is_issued_by(last));
        match issuer.or_else(|| unused.find(|cert| cert.is_authority)) {
            Some(next) => chain.push(next),
            None => break,
        }
    }
    chain
}
