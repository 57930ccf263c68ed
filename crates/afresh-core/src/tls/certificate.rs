//! X.509 certificates.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::oid_registry::OID_PKIX_AUTHORITY_INFO_ACCESS;
use x509_parser::prelude::FromDer;

use super::error::{ParseError, UNREADABLE_CERTIFICATE};
use super::names::Name;
use super::public_key::PublicKey;
use crate::digest::Digest;
use crate::text::escape;

/// The public facts of a certificate. Its texts are escaped to fit on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateInfo {
    /// The distinguished name.
    pub subject: String,
    /// In hexadecimal.
    pub serial: String,
    /// SHA-256 of the DER, in hexadecimal.
    pub fingerprint: String,
    /// Start of validity.
    pub not_before: SystemTime,
    /// End of validity.
    pub not_after: SystemTime,
    /// From the subject alternative names.
    pub dns_names: Vec<String>,
}

impl CertificateInfo {
    /// Reads one certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Certificate::from_der(der).map(|certificate| certificate.info)
    }
}

/// A certificate that follows a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainLink {
    /// The hash of its DER.
    pub digest: Digest,
    /// It names itself as its issuer.
    pub is_root: bool,
}

impl ChainLink {
    /// Reads one certificate.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Certificate::from_der(der).map(|certificate| certificate.link())
    }
}

/// A certificate, with what pairing and ordering need to know of it.
#[derive(Debug)]
pub(crate) struct Certificate {
    pub der: CertificateDer<'static>,
    pub info: CertificateInfo,
    pub digest: Digest,
    pub is_authority: bool,
    /// Its key usages let a TLS server present it.
    pub can_serve: bool,
    pub(super) public: PublicKey,
    pub subject: Digest,
    pub(super) issuer: Digest,
    addresses: Vec<IpAddr>,
    key_id: Option<Digest>,
    issuer_key_id: Option<Digest>,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let ([], parsed) = X509Certificate::from_der(der).ok()? else { return None };
        let serial = parsed.raw_serial();
        let serial = serial.strip_prefix(&[0]).filter(|rest| !rest.is_empty()).unwrap_or(serial);
        let digest = Digest::of(der);
        let mut certificate = Self {
            der: der.to_vec().into(),
            info: CertificateInfo {
                subject: escape(&parsed.subject().to_string()),
                serial: hex::encode(serial),
                fingerprint: digest.expose_hex(),
                not_before: time(parsed.validity().not_before.timestamp())?,
                not_after: time(parsed.validity().not_after.timestamp())?,
                dns_names: Vec::new(),
            },
            digest,
            is_authority: false,
            can_serve: true,
            public: PublicKey::from_spki(parsed.public_key().raw)?,
            subject: Digest::of(parsed.subject().as_raw()),
            issuer: Digest::of(parsed.issuer().as_raw()),
            addresses: Vec::new(),
            key_id: None,
            issuer_key_id: None,
        };
        let (mut signs_certificates, mut is_for_servers) = (false, None);
        for extension in parsed.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(limits) => certificate.is_authority = limits.ca,
                ParsedExtension::KeyUsage(usage) => signs_certificates = usage.key_cert_sign(),
                ParsedExtension::ExtendedKeyUsage(usage) => {
                    is_for_servers = Some(usage.server_auth || usage.any);
                }
                ParsedExtension::SubjectKeyIdentifier(id) => {
                    certificate.key_id = Some(Digest::of(id.0));
                }
                ParsedExtension::AuthorityKeyIdentifier(issuer) => {
                    certificate.issuer_key_id =
                        issuer.key_identifier.as_ref().map(|id| Digest::of(id.0));
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    for name in &names.general_names {
                        match name {
                            GeneralName::DNSName(name) => {
                                certificate.info.dns_names.push(escape(name))
                            }
                            GeneralName::IPAddress(bytes) => {
                                certificate.addresses.extend(address(bytes))
                            }
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        certificate.can_serve = is_for_servers.unwrap_or(!signs_certificates);
        Some(certificate)
    }

    pub fn link(&self) -> ChainLink {
        ChainLink { digest: self.digest, is_root: self.subject == self.issuer }
    }

    /// The issuer's distinguished name, escaped.
    pub fn issuer_name(&self) -> String {
        self.parsed().map(|parsed| escape(&parsed.issuer().to_string())).unwrap_or_default()
    }

    /// The names that a client accepts it for.
    pub fn names(&self) -> impl Iterator<Item = Name> + use<'_> {
        let hosts = self.info.dns_names.iter().map(|name| Name::host(name));
        hosts.chain(self.addresses.iter().copied().map(Name::Address))
    }

    /// Whether this certificate's issuer is the subject of `other`, ignoring case and ASN.1 string
    /// type.
    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.issuer == other.subject || self.issuer_name().eq_ignore_ascii_case(&other.info.subject)
    }

    /// Whether both have the same issuer, by name and key identifier. A root is its own issuer.
    pub fn shares_issuer(&self, other: &Self) -> bool {
        let key_id = |it: &Self| it.issuer_key_id.or(it.key_id.filter(|_| it.link().is_root));
        self.issuer == other.issuer && key_id(self).zip(key_id(other)).is_none_or(|(a, b)| a == b)
    }

    /// Whether both come from one organisation that publishes its intermediates, as public CAs do.
    /// Without the chains, nothing else shows that two intermediates have one root.
    pub fn shares_public_authority(&self, other: &Self) -> bool {
        let organisation = |it: &Self| {
            let parsed = it.parsed()?;
            parsed.iter_extensions().find(|it| it.oid == OID_PKIX_AUTHORITY_INFO_ACCESS)?;
            Some(parsed.issuer().iter_organization().next()?.as_slice().to_vec())
        };
        organisation(self).is_some_and(|own| Some(own) == organisation(other))
    }

    pub(super) fn parsed(&self) -> Option<X509Certificate<'_>> {
        X509Certificate::from_der(&self.der).ok().map(|(_, parsed)| parsed)
    }

    /// Whether it identifies both its own key and its issuer's.
    pub(super) fn has_key_ids(&self) -> bool {
        self.key_id.is_some() && self.issuer_key_id.is_some()
    }

    /// Compares names and key identifiers only. The signature is not checked.
    pub fn is_issued_by(&self, other: &Self) -> bool {
        self.issuer == other.subject
            && self.issuer_key_id.zip(other.key_id).is_none_or(|(wanted, id)| wanted == id)
    }
}

impl ParseError {
    /// Whether the cause is a certificate that we cannot parse, rather than encryption.
    pub fn is_unreadable_certificate(&self) -> bool {
        matches!((self, UNREADABLE_CERTIFICATE), (Self::Unopenable(own), Self::Unopenable(it)) if *own == it)
    }
}

/// RFC 3339, in UTC.
pub(crate) fn date(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map_or("the end of 9999".into(), |time| time.to_string())
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Clamped to what date libraries can show, since "no expiry" is written as the last second of 9999.
pub(super) fn time(timestamp: i64) -> Option<SystemTime> {
    let seconds = timestamp.clamp(0, jiff::Timestamp::MAX.as_second());
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds as u64))
}
