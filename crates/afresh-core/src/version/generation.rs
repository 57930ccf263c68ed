//! A snapshot that has passed every check.

use std::fmt;
use std::path::PathBuf;
#[cfg(feature = "tls")]
use std::sync::Arc;
use std::time::SystemTime;

#[cfg(feature = "tls")]
use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};
use secrecy::SecretString;

use super::clock::Span;
#[cfg(feature = "tls")]
use super::facts::{CertificateFacts, Facts};
use super::files::Files;
#[cfg(feature = "tls")]
use super::inventory::{Inventory, material};
use super::notes::{Kind, Notes};
use super::observation::Observation;
use super::scope::Scope;
use super::wholeness::UncommittedCounts;
use crate::digest::Digest;
use crate::problem::Problem;
use crate::snapshot::{File, StoredFile, restore_files};
use crate::spec::{Role, Spec};
#[cfg(feature = "tls")]
use crate::tls::Pair;

/// One valid generation of a set.
pub struct Version {
    pub(super) files: Files,
    pub(super) flaw: Option<Observation>,
    pub(super) is_whole: bool,
    pub(super) uncommitted: UncommittedCounts,
    pub(super) notes: Notes,
    /// The range of times over which `notes` stay correct.
    pub(super) span: Span,
    pub(super) warnings: Vec<String>,
    pub(super) suspicions: Vec<String>,
    #[cfg(feature = "tls")]
    pub(super) inventory: Inventory,
}

impl Version {
    /// Rebuilds a version from stored copies of its files. Dates are not checked.
    pub fn from_stored(spec: &Spec, stored: &[StoredFile]) -> Result<Self, Problem> {
        let none = Self::empty();
        let files = none.files.followed_by(restore_files(spec, stored).iter());
        let scope = Scope::everything(&none, &files);
        let (mut version, _) = none.followed_by(spec, files, scope)?;
        (version.warnings, version.suspicions) = version.notes.lines();
        Ok(version)
    }

    /// The predecessor of a set's first version.
    pub(super) fn empty() -> Self {
        Self {
            files: Files::default(),
            flaw: None,
            is_whole: false,
            uncommitted: UncommittedCounts::default(),
            notes: Notes::default(),
            span: Span::default(),
            warnings: Vec::new(),
            suspicions: Vec::new(),
            #[cfg(feature = "tls")]
            inventory: Inventory::default(),
        }
    }

    /// Builds the next version, with the checks that need no history. Also returns the scope that
    /// was checked, which may be wider than `scope`.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub(super) fn followed_by(
        &self,
        spec: &Spec,
        files: Files,
        scope: Scope,
    ) -> Result<(Self, Scope), Problem> {
        let mut notes = Notes::carried(self, &files, &scope);
        for position in scope.new_positions() {
            files.at(position).secret().transpose()?;
            if files.at(position).origin.is_mount_point {
                notes.add(Kind::State, &files, position, SINGLE_FILE_MOUNT);
            }
        }
        #[cfg(feature = "tls")]
        let Some(inventory) = Inventory::take(spec, self, &files, &scope, &mut notes)? else {
            let scope = Scope::everything(self, &files);
            return self.followed_by(spec, files, scope);
        };
        let version = Self {
            uncommitted: self.uncommitted.after(&self.files, &files, &scope),
            files,
            notes,
            span: if scope.is_everything { Span::default() } else { self.span },
            #[cfg(feature = "tls")]
            inventory,
            ..Self::empty()
        };
        Ok((version, scope))
    }

    /// The problem on disk, if this version substitutes last good files for broken ones.
    pub fn flaw(&self) -> Option<&Observation> {
        self.flaw.as_ref()
    }

    /// Covers every [`File::permissions`].
    pub fn permissions_digest(&self) -> Digest {
        self.files.permissions_digest()
    }

    /// Covers paths and contents.
    pub fn digest(&self) -> Digest {
        self.files.digest()
    }

    /// Like [`Self::digest`], over the files' exact bytes.
    pub fn bytes_digest(&self) -> Digest {
        self.files.bytes_digest()
    }

    /// The file at this position among [`Self::files`].
    pub fn file(&self, position: usize) -> &File {
        self.files.at(position)
    }

    /// The warnings that would have been errors if the file had replaced a valid one.
    pub fn tolerated_flaws(&self) -> impl Iterator<Item = &Problem> {
        self.notes.flaws()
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

    /// The change is known to be complete, and no file was added or removed since the last good
    /// version.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Changed, added and removed paths.
    pub fn changed_since(&self, older: &Version) -> Vec<PathBuf> {
        paths(self.files.changes_since(&older.files).filter_map(|(old, new)| new.or(old)))
    }

    /// The latest [`File::modified`].
    pub fn modified(&self) -> SystemTime {
        self.files.modified()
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
        self.inventory.pairs()
    }

    /// Each leaf and each bundle. The pairs come first, in the order of [`Self::pairs`].
    pub fn certificate_facts(&self) -> &[Arc<CertificateFacts>] {
        self.inventory.facts()
    }

    /// Those of [`Self::certificate_facts`] that are in the file at this position, or cover it.
    pub fn certificates_of(&self, position: usize) -> &[Arc<CertificateFacts>] {
        self.inventory.analysis(position).map_or(&[], |analysis| &analysis.certificates_of)
    }

    /// The positions whose file, [`Self::facts`] or [`Self::certificates_of`] differ. `None` unless both
    /// versions have the same paths and roles.
    pub fn changed_positions(&self, older: &Version) -> Option<Vec<usize>> {
        let mut positions = self.files.replaced_since(&older.files)?;
        let (new, old) = (&self.inventory, &older.inventory);
        let differs = |&at: &usize| {
            self.facts(at) != older.facts(at)
                || self.certificates_of(at) != older.certificates_of(at)
        };
        let is_rechecked = |&at: &usize| {
            new.analysis(at).map(std::ptr::from_ref) != old.analysis(at).map(std::ptr::from_ref)
        };
        positions.extend(new.slots.unshared(&old.slots).filter(is_rechecked).filter(differs));
        // Whether a bundle is a mere copy of a chain depends on the pairs of the whole set.
        let has_same_issuers = Arc::ptr_eq(&new.issuers, &old.issuers)
            || new.issuers.len() == old.issuers.len()
                && new.issuers.keys().all(|issuer| old.issuers.contains_key(issuer));
        if !has_same_issuers {
            let is_bundle = |&at: &usize| new.analysis(at).is_some_and(|it| it.is_bundle);
            positions.extend((0..new.slots.len()).filter(is_bundle).filter(differs));
        }
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }

    /// The certificates of all `Role::Ca` inputs.
    pub fn authorities(&self) -> &[CertificateDer<'static>] {
        &self.inventory.trust.authorities
    }

    /// The latest edition of each list in the `Role::Crl` inputs.
    pub fn crls(&self) -> &[CertificateRevocationListDer<'static>] {
        &self.inventory.trust.crls
    }

    /// The facts of the file at this position among [`Self::files`], if it is TLS material.
    pub fn facts(&self, position: usize) -> Option<Facts> {
        let (file, analysis) = (self.file(position), self.inventory.analysis(position)?);
        let has_other_cas = || {
            let mut certificates = material(file).into_iter().flat_map(|it| &it.certificates);
            certificates.any(|cert| !self.inventory.issuers.contains_key(&cert.digest))
        };
        let is_trust = analysis.is_bundle && (file.role() == Role::Ca || has_other_cas());
        Some(Facts { validity: analysis.validity, is_trust })
    }

    /// A file among the `Role::Ca` inputs with a revocation list that [`Self::crls`] leaves out.
    pub fn unused_crl_file(&self) -> Option<&std::path::Path> {
        self.inventory.trust.unused_crl_file.as_deref()
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Version")
            .field("files", &Vec::from_iter(self.files()))
            .field("is_whole", &self.is_whole)
            .field("warnings", &self.warnings)
            .field("suspicions", &self.suspicions)
            .finish_non_exhaustive()
    }
}

/// Lists a path once, however many roles it has.
fn paths<'a>(files: impl Iterator<Item = &'a File>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = files.map(|file| file.path().to_owned()).collect();
    paths.dedup();
    paths
}

const SINGLE_FILE_MOUNT: &str = "is a subPath or single-file mount, which keeps the old contents \
                                 when the file is replaced; mount its directory instead";
