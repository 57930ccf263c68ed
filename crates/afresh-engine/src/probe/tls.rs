//! Asks a server for its certificates. The rule compares them with those on disk.

use std::cell::Cell;
use std::io;
use std::io::ErrorKind::{ConnectionRefused, TimedOut};
use std::sync::Arc;
use std::time::Duration;

use afresh_core::{CertificateFacts, CertificateInfo, CertificateKind, ChainLink, Digest};
use afresh_rules::Handshake;
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use rustls::{SignatureAlgorithm, SignatureScheme};

use super::{Answer, Question, Verify};
use crate::deadline::within;
use crate::net::tls::Presented;
use crate::net::{Address, StartTls, tls};

pub struct TlsProbe {
    pub address: Address,
    pub starttls: Option<StartTls>,
    /// By default, each certificate is asked for by one of its own names.
    pub sni: Option<String>,
    /// For each leaf.
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Verify for TlsProbe {
    fn describe(&self) -> String {
        format!("compare the certificate that tls://{} serves", self.address)
    }

    fn needs_certificate(&self) -> bool {
        true
    }

    async fn verify(&self, question: &Question) -> Answer {
        let fetch_chain = async |wanted: &CertificateFacts, schemes| {
            let sni = self.sni.clone().or_else(|| server_name(&wanted.info));
            tls::handshake(&self.address, self.starttls, sni.as_deref(), schemes).await
        };
        let (handshakes, error) = ask_for_each(question, self.timeout, fetch_chain).await;
        let error = match error {
            Some(cause) => format!("gave no certificate: {cause}; check the address of --verify"),
            None => "has no certificate to compare with; give one with --cert".to_owned(),
        };
        Answer::Served { by: format!("tls://{}", self.address), handshakes, error }
    }
}

/// What one server presents for each leaf of the question, and the last failure.
pub(super) async fn ask_for_each(
    Question { version, leaves, .. }: &Question,
    timeout: Duration,
    fetch_chain: impl AsyncFn(&CertificateFacts, Option<Vec<SignatureScheme>>) -> io::Result<Presented>,
) -> (Vec<Handshake>, Option<io::Error>) {
    let (is_down, has_others) = (Cell::new(false), version.certificate_facts().len() > 1);
    let ask = async |wanted| {
        if is_down.get() {
            return None;
        }
        let result = within(timeout, ask(wanted, has_others, &fetch_chain)).await;
        let result = result.unwrap_or(Err(TimedOut.into()));
        let kind = result.as_ref().err().map(io::Error::kind);
        is_down.set(is_down.get() || matches!(kind, Some(ConnectionRefused | TimedOut)));
        Some(result)
    };
    let results: Vec<_> = stream::iter(leaves).map(ask).buffered(AT_ONCE).collect().await;
    let (mut handshakes, mut error) = (Vec::new(), None);
    for result in results.into_iter().flatten() {
        match result {
            Ok(handshake) => handshakes.push(handshake),
            Err(cause) => error = Some(cause),
        }
    }
    (handshakes, error)
}

/// What the server presents to a client that asks for `wanted`.
async fn ask(
    wanted: &Arc<CertificateFacts>,
    has_others: bool,
    fetch_chain: &impl AsyncFn(&CertificateFacts, Option<Vec<SignatureScheme>>) -> io::Result<Presented>,
) -> io::Result<Handshake> {
    let ask = async |schemes| {
        let shown = fetch_chain(wanted, schemes).await?;
        let leaf = CertificateInfo::from_der(&shown.chain[0])
            .ok_or_else(|| io::Error::other("its certificate cannot be read"))?;
        let chain = shown.chain[1..].iter().filter_map(|der| ChainLink::from_der(der));
        let hash = |names: Vec<Vec<u8>>| names.iter().map(|name| Digest::of(name)).collect();
        let authorities = shown.client_authorities.map(hash);
        let handshake =
            Handshake { wanted: wanted.clone(), leaf, chain: chain.collect(), authorities };
        io::Result::Ok((handshake, shown.scheme))
    };
    // One name may have an RSA and an ECDSA certificate, and the client's offer picks one.
    let (first, scheme) = ask(None).await?;
    let schemes = schemes_of(wanted).filter(|schemes| {
        has_others && first.leaf != wanted.info && scheme.is_none_or(|it| !schemes.contains(&it))
    });
    match schemes {
        Some(schemes) => Ok(ask(Some(schemes)).await.map_or(first, |(second, _)| second)),
        None => Ok(first),
    }
}

pub(super) fn server_name(leaf: &CertificateInfo) -> Option<String> {
    let exact = leaf.dns_names.iter().find(|name| !name.contains('*'));
    exact.or(leaf.dns_names.first()).map(|name| name.replace('*', "afresh"))
}

/// The signature schemes that only this leaf's kind of key can serve.
fn schemes_of(leaf: &CertificateFacts) -> Option<Vec<SignatureScheme>> {
    use SignatureScheme::*;
    let CertificateKind::Leaf { algorithm: Some(algorithm), .. } = leaf.kind else { return None };
    let algorithm_of = |scheme: &SignatureScheme| match scheme {
        ECDSA_NISTP256_SHA256 | ECDSA_NISTP384_SHA384 | ECDSA_NISTP521_SHA512 => {
            Some(SignatureAlgorithm::ECDSA)
        }
        RSA_PSS_SHA256 | RSA_PSS_SHA384 | RSA_PSS_SHA512 | RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384
        | RSA_PKCS1_SHA512 => Some(SignatureAlgorithm::RSA),
        ED25519 => Some(SignatureAlgorithm::ED25519),
        _ => None,
    };
    Some(tls::all_schemes().into_iter().filter(|it| algorithm_of(it) == Some(algorithm)).collect())
}

/// Few enough for a server with a short backlog, or one that takes a client at a time.
const AT_ONCE: usize = 4;
