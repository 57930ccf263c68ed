//! rustls verifiers that delegate to the current trust.

use std::sync::OnceLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::trust::Trust;
use crate::Live;

/// Verifies the servers that a client connects to.
#[derive(Debug)]
pub(super) struct ServerVerifier(pub(super) Live<Trust>);

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get().server_verifier.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.get().server_verifier.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.get().server_verifier.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.get().server_verifier.supported_verify_schemes()
    }
}

/// Verifies the clients of a server.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    trust: Live<Trust>,
    is_mandatory: bool,
    /// rustls borrows the hints for as long as the verifier lives, so no list can be freed.
    hints: [OnceLock<Vec<DistinguishedName>>; MAX_HINT_LISTS],
}

impl ClientVerifier {
    pub(super) fn new(trust: Live<Trust>, is_mandatory: bool) -> Self {
        Self { trust, is_mandatory, hints: [const { OnceLock::new() }; MAX_HINT_LISTS] }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    /// The current authorities, or else no hint, which lets a client offer any certificate.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        let trust = self.trust.get();
        let current = trust.client_verifier.root_hint_subjects();
        if current.iter().map(|name| name.as_ref().len() + 2).sum::<usize>() > MAX_HINT_BYTES {
            return &[];
        }
        let is_current = |kept: &&Vec<DistinguishedName>| {
            kept.iter().map(AsRef::<[u8]>::as_ref).eq(current.iter().map(AsRef::<[u8]>::as_ref))
        };
        let mut lists = self.hints.iter().map(|slot| slot.get_or_init(|| current.to_vec()));
        lists.find(is_current).map_or(&[], Vec::as_slice)
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let trust = self.trust.get();
        let verified = trust.client_verifier.verify_client_cert(leaf, intermediates, now)?;
        trust.verified_clients.record(leaf);
        Ok(verified)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.get().client_verifier.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.get().client_verifier.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.get().client_verifier.supported_verify_schemes()
    }
}

const MAX_HINT_LISTS: usize = 64;
/// The list has a 16-bit length, and some clients refuse a message of half that size.
const MAX_HINT_BYTES: usize = 30_000;
