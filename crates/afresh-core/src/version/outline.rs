//! A summary of a file, so that a caller can check its replacement without keeping the contents.

use std::time::SystemTime;

use super::generation::Version;
use super::review::FileView;
use crate::spec::Spec;

/// The kinds of TLS material in one file. None of it is secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MaterialSummary {
    /// It has a certificate.
    pub has_certificate: bool,
    /// It has a private key.
    pub has_key: bool,
    /// It has a revocation list.
    pub has_list: bool,
    /// It is part of a pair.
    pub is_paired: bool,
    /// It holds certificates to trust.
    pub is_bundle: bool,
    /// It has a leaf that signs itself.
    pub is_self_signed: bool,
    /// It has a leaf, and after that its issuer, which is no root.
    pub has_intermediate: bool,
    /// The name of its leaf's issuer.
    pub issuer: Option<String>,
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
}

impl Version {
    /// `None` if the file at `position` holds no TLS material that can be read.
    pub fn outline(&self, spec: &Spec, position: usize) -> Option<MaterialSummary> {
        let view @ FileView { material, analysis, .. } = FileView::of(self, position)?;
        let leaves = view.leaves();
        let path = leaves.first().map(|leaf| leaf.path()).unwrap_or_default();
        Some(MaterialSummary {
            has_certificate: !material.certificates.is_empty(),
            has_key: !material.keys.is_empty(),
            has_list: !material.crls.is_empty(),
            is_paired: analysis.key_file.is_some() || analysis.cert_file.is_some(),
            is_bundle: analysis.is_bundle,
            is_self_signed: path
                .first()
                .is_some_and(|it| it.is_self_signed(spec.signatures.as_ref())),
            has_intermediate: path.get(1).is_some_and(|issuer| !issuer.link().is_root),
            issuer: path.first().map(|leaf| leaf.issuer_name()),
            validity: analysis.validity,
        })
    }
}
