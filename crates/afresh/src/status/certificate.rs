//! The public facts of a certificate or a bundle.

use std::time::SystemTime;

/// A certificate, or a bundle of CA certificates.
///
/// A bundle is of use until its last certificate expires. Its subject, serial and dates are
/// therefore those of that one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Certificate {
    /// The distinguished name, on one line.
    pub subject: String,
    /// In hexadecimal.
    pub serial: String,
    /// SHA-256 of the certificate, or of all those of a bundle, in hexadecimal.
    pub fingerprint: String,
    /// The start of its validity.
    pub not_before: SystemTime,
    /// The end of its validity.
    pub not_after: SystemTime,
    /// How many certificates a bundle has. `None` for the certificate of an identity.
    pub count: Option<usize>,
}

impl Certificate {
    /// Whether its validity has ended.
    pub fn is_expired(&self) -> bool {
        self.not_after < SystemTime::now()
    }

    pub(crate) fn log_expiry(&self) {
        let Self { subject, serial, count, .. } = self;
        let what = if count.is_some() { "last CA of a bundle" } else { "certificate" };
        tracing::error!(subject, serial, "the {what} in use has expired; renew it");
    }

    #[cfg(any(feature = "azure", feature = "kube-5", feature = "rustls-023"))]
    pub(crate) fn of_leaf(leaf: &afresh_core::CertificateInfo) -> Self {
        Self {
            subject: leaf.subject.clone(),
            serial: leaf.serial.clone(),
            fingerprint: leaf.fingerprint.clone(),
            not_before: leaf.not_before,
            not_after: leaf.not_after,
            count: None,
        }
    }

    /// `None` if there is no certificate.
    #[cfg(any(feature = "azure", feature = "kube-5", feature = "rustls-023"))]
    pub(crate) fn of_bundle(all: &[rustls::pki_types::CertificateDer<'_>]) -> Option<Self> {
        let infos = all.iter().filter_map(|der| afresh_core::CertificateInfo::from_der(der));
        let last = infos.max_by_key(|info| info.not_after)?;
        let bytes = Vec::from_iter(all.iter().flat_map(|der| der.iter().copied()));
        // Certificates are public, so their hash is too.
        let fingerprint = afresh_core::Digest::of(&bytes).expose_hex();
        Some(Self { fingerprint, count: Some(all.len()), ..Self::of_leaf(&last) })
    }
}

/// CA certificates, in a distinct type so that the status can recognise them by downcasting.
#[cfg(any(feature = "azure", feature = "kube-5"))]
pub(crate) struct Bundle(pub(crate) Vec<rustls::pki_types::CertificateDer<'static>>);
