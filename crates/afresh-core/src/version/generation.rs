//! A snapshot that has passed every check.

use std::fmt;
use std::path::PathBuf;
#[cfg(feature = "tls")]
use std::sync::Arc;
use std::time::SystemTime;

#[cfg(feature = "tls")]
use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};
use secrecy::SecretString;

#[cfg(feature = "tls")]
use super::facts::{CertificateFacts, Facts};
use super::files::Files;
#[cfg(feature = "tls")]
use super::inventory::Inventory;
use super::observation::Observation;
use crate::digest::Digest;
use crate::problem::Problem;
use crate::snapshot::{File, StoredFile, revive};
use crate::spec::{Role, Spec};
#[cfg(feature = "tls")]
use crate::tls::{CertificateInfo, Pair};

/// One valid generation of a set.
pub struct Version {
    pub(super) files: Files,
    pub(super) digest: Digest,
    pub(super) permissions: Digest,
    pub(super) flaw: Option<Observation>,
    pub(super) is_whole: bool,
    pub(super) warnings: Vec<String>,
    pub(super) suspicions: Vec<String>,
    #[cfg(feature = "tls")]
    pub(super) inventory: Inventory,
}

impl Version {
    /// The version that `stored` are the copies of. Its dates are not checked.
    pub fn from_stored(spec: &Spec, stored: &[StoredFile]) -> Result<Self, Problem> {
        #[cfg_attr(not(feature = "tls"), allow(unused_mut))]
        let mut version = Self::of(spec, Files(revive(spec, stored)), Vec::new())?;
        #[cfg(feature = "tls")]
        version.inventory.describe(&version.files, None);
        Ok(version)
    }

    /// Makes the checks that need no history.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables, unused_mut))]
    pub(super) fn of(
        spec: &Spec,
        files: Files,
        mut warnings: Vec<String>,
    ) -> Result<Self, Problem> {
        for file in files.iter() {
            file.secret().transpose()?;
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            inventory: Inventory::take(spec, &files, &mut warnings)?,
            digest: files.digest(),
            permissions: files.permissions_digest(),
            files,
            flaw: None,
            is_whole: false,
            warnings,
            suspicions: Vec::new(),
        })
    }

    /// What is wrong on disk, if some files are those of the last good version for that reason.
    pub fn flaw(&self) -> Option<&Observation> {
        self.flaw.as_ref()
    }

    /// Covers every [`File::permissions`].
    pub fn permissions_digest(&self) -> Digest {
        self.permissions
    }

    /// Covers paths and contents.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Like [`Self::digest`], over the files' exact bytes.
    pub fn bytes_digest(&self) -> Digest {
        self.digest
    }

    /// The file at this position among [`Self::files`].
    pub fn file(&self, position: usize) -> &File {
        &self.files.0[position]
    }

    /// What is odd about a replacement that was accepted. One line each, with the remedy.
    pub fn suspicions(&self) -> &[String] {
        &self.suspicions
    }

    /// Covers paths alone.
    pub fn paths_digest(&self) -> Digest {
        self.files.paths_digest()
    }

    /// Sorted by path.
    pub fn files(&self) -> impl ExactSizeIterator<Item = &File> + Clone {
        self.files.iter()
    }

    /// Provably whole, and no file was added or removed since the last good version.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Changed, added and removed paths.
    pub fn changed_since(&self, older: &Version) -> Vec<PathBuf> {
        paths(self.files.changes_since(&older.files).filter_map(|(old, new)| new.or(old)))
    }

    /// The latest [`File::modified`].
    pub fn modified(&self) -> SystemTime {
        self.files().map(|file| file.origin.modified).max().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Things to tell the user that do not make the set invalid.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The first `Role::Token` input, trimmed.
    pub fn token(&self) -> Option<&SecretString> {
        let tokens = self.files().filter(|file| file.role() == Role::Token);
        tokens.min_by_key(|file| file.origin.input)?.secret()?.ok()
    }
}

#[cfg(feature = "tls")]
impl Version {
    /// Certificates with their keys, in the order of the inputs.
    pub fn pairs(&self) -> &[Pair] {
        &self.inventory.pairs
    }

    /// Each leaf, and the soonest-expiring certificate of each CA file.
    pub fn certificates(&self) -> &[(PathBuf, CertificateInfo)] {
        &self.inventory.certificates
    }

    /// Each leaf and each bundle. The pairs come first, in the order of [`Self::pairs`].
    pub fn certificate_facts(&self) -> &[Arc<CertificateFacts>] {
        &self.inventory.facts
    }

    /// Those of [`Self::certificate_facts`] that are in the file at this position, or cover it.
    pub fn shown_by(&self, position: usize) -> &[Arc<CertificateFacts>] {
        self.inventory.shown_by.get(self.file(position).path()).map_or(&[], Vec::as_slice)
    }

    /// The positions whose file, [`Self::facts`] or [`Self::shown_by`] differ. `None` unless both
    /// versions have the same paths and roles.
    pub fn changed_positions(&self, older: &Version) -> Option<Vec<usize>> {
        let (new, old) = (&self.files.0, &older.files.0);
        let is_aligned = new.len() == old.len()
            && new.iter().zip(old).all(|(a, b)| super::files::order(a, b).is_eq());
        let differs = |&at: &usize| {
            !Arc::ptr_eq(&new[at], &old[at])
                || self.facts(at) != older.facts(at)
                || self.shown_by(at) != older.shown_by(at)
        };
        is_aligned.then(|| (0..new.len()).filter(differs).collect())
    }

    /// The certificates of all `Role::Ca` inputs.
    pub fn authorities(&self) -> &[CertificateDer<'static>] {
        &self.inventory.authorities
    }

    /// The latest edition of each list in the `Role::Crl` inputs.
    pub fn crls(&self) -> &[CertificateRevocationListDer<'static>] {
        &self.inventory.crls
    }

    /// The facts of the file at this position among [`Self::files`], if it is TLS material.
    pub fn facts(&self, position: usize) -> Option<Facts> {
        let holding = self.inventory.holdings.get(&position)?;
        Some(Facts { validity: holding.validity, is_trust: holding.is_trust })
    }

    /// A file among the `Role::Ca` inputs with a revocation list that [`Self::crls`] leaves out.
    pub fn stray_crls(&self) -> Option<&std::path::Path> {
        self.inventory.stray_crls.as_deref()
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Version")
            .field("files", &self.files.0)
            .field("is_whole", &self.is_whole)
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}

/// Lists a path once, however many roles it has.
fn paths<'a>(files: impl Iterator<Item = &'a File>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = files.map(|file| file.path().to_owned()).collect();
    paths.dedup();
    paths
}
