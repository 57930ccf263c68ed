//! The inputs of the checks that compare a version with its predecessor.

use super::clock::Clock;
use super::facts::{CertificateFacts, CertificateKind};
use super::files::Positions;
use super::generation::Version;
use super::inventory::{Analysis, material};
use super::scope::Scope;
use crate::snapshot::File;
use crate::spec::Spec;
use crate::tls::{Certificate, Material, chain_of};

#[derive(Clone, Copy)]
pub(super) struct Review<'a> {
    pub spec: &'a Spec,
    /// The last good version, or an empty version if there is none.
    pub old: &'a Version,
    pub new: &'a Version,
    /// There is no last good version.
    pub is_first: bool,
    /// There is no last good version, or it comes from `Spec::previous`.
    pub is_start: bool,
    pub scope: &'a Scope,
    pub clock: &'a Clock,
}

/// A file that holds material, in one version.
#[derive(Clone, Copy)]
pub(super) struct FileView<'a> {
    pub position: usize,
    pub file: &'a File,
    pub material: &'a Material,
    pub analysis: &'a Analysis,
}

/// A leaf as one file has it.
#[derive(Clone)]
pub(super) struct Leaf<'a> {
    pub facts: &'a CertificateFacts,
    /// The leaf first.
    pub chain: Vec<&'a Certificate>,
}

impl<'a> Review<'a> {
    /// The material of each file of the scope: as it was, and as it is.
    pub fn views(self) -> impl Iterator<Item = (Option<FileView<'a>>, Option<FileView<'a>>)> {
        self.scope.files.iter().map(move |&Positions { old, new }| {
            (
                old.and_then(|at| FileView::of(self.old, at)),
                new.and_then(|at| FileView::of(self.new, at)),
            )
        })
    }

    /// Each file whose material has not been checked yet, with what it replaces.
    pub fn changed(self) -> impl Iterator<Item = (Option<FileView<'a>>, FileView<'a>)> {
        let present = self.views().filter_map(|(old, new)| Some((old, new?)));
        present.filter(move |(old, new)| self.is_start || !old.is_some_and(|old| old.is_same(*new)))
    }
}

impl<'a> FileView<'a> {
    pub fn of(version: &'a Version, position: usize) -> Option<Self> {
        let (file, analysis) = (version.file(position), version.inventory.analysis(position)?);
        Some(Self { position, file, material: material(file)?, analysis })
    }

    pub fn is_same(self, other: Self) -> bool {
        self.file.digest() == other.file.digest()
    }

    pub fn leaves(self) -> Vec<Leaf<'a>> {
        if self.analysis.is_bundle || self.material.certificates.is_empty() {
            return Vec::new();
        }
        self.analysis
            .certificates_of
            .iter()
            .filter_map(|facts| Leaf::in_file(self.file, facts))
            .collect()
    }
}

impl<'a> Leaf<'a> {
    /// `None` if the facts are not those of a leaf in this file.
    pub fn in_file(file: &'a File, facts: &'a CertificateFacts) -> Option<Self> {
        let CertificateKind::Leaf { .. } = facts.kind else { return None };
        let all = &material(file)?.certificates;
        let leaf = all.iter().find(|cert| cert.info.fingerprint == facts.info.fingerprint)?;
        Some(Self { facts, chain: chain_of(leaf, all) })
    }

    /// With the longest chain that any file has for it.
    pub fn of(version: &'a Version, facts: &'a CertificateFacts) -> Option<Self> {
        let mut positions = version.files.positions_of(&facts.path);
        positions.find_map(|position| Self::in_file(version.file(position), facts))
    }

    pub fn certificate(&self) -> &'a Certificate {
        self.chain[0]
    }

    /// The start of the chain in which each certificate names the next as its issuer.
    pub fn path(&self) -> &[&'a Certificate] {
        let links = self.chain.windows(2).take_while(|pair| pair[0].is_issued_by(pair[1]));
        &self.chain[..=links.count()]
    }
}
