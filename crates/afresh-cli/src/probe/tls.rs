//! Asks a server for its certificates. The rule compares them with those on disk.

use std::io;
use std::io::ErrorKind::{ConnectionRefused, TimedOut};
use std::time::Duration;

use afresh_core::{CertificateInfo as Leaf, Pair, Version};
use async_trait::async_trait;
use rustls::SignatureScheme;

use super::{Answer, Verify};
use crate::deadline::Deadline;
use crate::net::{Address, StartTls, tls};
use crate::process::Instance;

pub struct TlsProbe {
    pub address: Address,
    pub starttls: Option<StartTls>,
    /// By default, each certificate is asked for by one of its own names.
    pub sni: Option<String>,
    pub timeout: Duration,
}

impl TlsProbe {
    /// The leaf that the server presents to a client that is after `wanted`.
    async fn served(&self, wanted: &Leaf, pair: Option<&Pair>) -> io::Result<Leaf> {
        let sni = self.sni.clone().or_else(|| server_name(wanted));
        let ask = async |schemes| {
            let shown =
                tls::handshake(&self.address, self.starttls, sni.as_deref(), schemes).await?;
            Leaf::from_der(&shown.chain[0])
                .ok_or_else(|| io::Error::other("its certificate cannot be read"))
        };
        let served = ask(None).await?;
        // One name may have an RSA and an ECDSA certificate, and the client's offer picks one.
        match pair.filter(|_| served != *wanted).and_then(schemes_of) {
            Some(schemes) => Ok(ask(Some(schemes)).await.unwrap_or(served)),
            None => Ok(served),
        }
    }
}

#[async_trait(?Send)]
impl Verify for TlsProbe {
    fn describe(&self) -> String {
        format!("compare the certificate that tls://{} serves", self.address)
    }

    fn needs_certificate(&self) -> bool {
        true
    }

    async fn verify(&self, version: &Version, _process: Option<&Instance>) -> Answer {
        let (deadline, pairs) = (Deadline::after(self.timeout), version.pairs());
        let mut leaves = Vec::new();
        let mut error = "has no certificate to compare with; give one with --cert".to_owned();
        // The pairs come first among the certificates. Lone ones count only where no key is watched.
        for (index, (_, wanted)) in version.certificates().iter().enumerate() {
            let pair = pairs.get(index);
            // A CA or a client certificate beside a server's is nothing that the server would present.
            if !pair.map_or(pairs.is_empty(), |pair| pairs.len() == 1 || pair.can_serve()) {
                continue;
            }
            let served = self.served(wanted, pair.filter(|_| pairs.len() > 1));
            match deadline.limit(served).await.unwrap_or(Err(TimedOut.into())) {
                Ok(served) => leaves.push((index, served)),
                Err(cause) => {
                    error = format!("gave no certificate: {cause}; check the address of --verify");
                    if matches!(cause.kind(), ConnectionRefused | TimedOut) {
                        break;
                    }
                }
            }
        }
        Answer::Served { by: format!("tls://{}", self.address), leaves, error }
    }
}

fn server_name(leaf: &Leaf) -> Option<String> {
    let exact = leaf.dns_names.iter().find(|name| !name.contains('*'));
    exact.or(leaf.dns_names.first()).map(|name| name.replace('*', "afresh"))
}

/// The signature schemes that only this pair's kind of key can serve.
fn schemes_of(pair: &Pair) -> Option<Vec<SignatureScheme>> {
    let key = pair.signer()?;
    Some(tls::all_schemes().into_iter().filter(|it| key.choose_scheme(&[*it]).is_some()).collect())
}
