//! The files that prove the application's identity.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use afresh_core::Spec;
use secrecy::SecretString;

use super::keyring::Keyring;
use super::reply::Failure;
use super::signer::Signer;
use super::status::Status;
use crate::status::Health;
use crate::sync::lock;
use crate::{Certificate, Error, Live, Token};

#[derive(Clone)]
pub(super) enum Source {
    /// The keyring alone holds the certificates, so the status and the requests always agree.
    Certificate {
        files: Live<Certificate>,
        keyring: Arc<Mutex<Keyring>>,
    },
    Federated(Live<Token>),
}

impl Source {
    pub(super) fn certificate(
        mut spec: Spec,
        send_chain: bool,
        fallback_period: Duration,
    ) -> Result<Self, Error> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        spec.keys = Some(provider.key_provider);
        // A chain that is not sent cannot be refused.
        spec.signatures = send_chain.then_some(provider.signature_verification_algorithms);
        let path = spec.inputs.first().map(|input| input.path.clone()).unwrap_or_default();
        let keyring = Arc::new(Mutex::new(Keyring::new(fallback_period)));
        let recorder = Arc::clone(&keyring);
        let files = Live::from_spec(spec, move |version| {
            let [pair] = version.pairs() else {
                return Err(Error::invalid(
                    &path,
                    "must hold exactly one certificate with its key",
                ));
            };
            let signer = Arc::new(Signer::new(pair, send_chain)?);
            lock(&recorder).loaded(signer, SystemTime::now());
            Ok(Certificate::of_leaf(pair.leaf()))
        })?;
        Ok(Self::Certificate { files, keyring })
    }

    pub(super) fn newest(&self) -> AssertionSource {
        match self {
            Self::Certificate { keyring, .. } => {
                AssertionSource::Certificate(lock(keyring).newest())
            }
            Self::Federated(token) => AssertionSource::Federated(token.get_owned()),
        }
    }

    pub(super) fn fallbacks(&self) -> Vec<AssertionSource> {
        let Self::Certificate { keyring, .. } = self else { return Vec::new() };
        let signers = lock(keyring).fallbacks(SystemTime::now());
        signers.into_iter().map(AssertionSource::Certificate).collect()
    }

    /// Grows with each new certificate. A new federated token is routine, and needs no trial.
    pub(super) fn generation(&self) -> u64 {
        match self {
            Self::Certificate { keyring, .. } => lock(keyring).generation(),
            Self::Federated(_) => 0,
        }
    }

    pub(super) async fn reread(&self) {
        match self {
            Self::Certificate { files, .. } => files.refresh().await,
            Self::Federated(token) => token.refresh().await,
        }
    }

    pub(super) fn accepted(&self, assertion_source: &AssertionSource) {
        if let (Self::Certificate { keyring, .. }, AssertionSource::Certificate(signer)) =
            (self, assertion_source)
        {
            lock(keyring).accepted(&signer.certificate, SystemTime::now());
        }
    }

    pub(super) fn health(&self) -> &Arc<Health> {
        match self {
            Self::Certificate { files, .. } => files.health(),
            Self::Federated(token) => token.health(),
        }
    }

    /// Adds the certificate's thumbprint and any file error to a refusal.
    pub(super) fn explain(
        &self,
        mut failure: Failure,
        assertion_source: &AssertionSource,
    ) -> Failure {
        if !failure.assertion_refused {
            return failure;
        }
        if let AssertionSource::Certificate(signer) = assertion_source {
            let thumbprint = &signer.certificate.thumbprint;
            failure = failure.with_note(format_args!(
                "signed with the certificate {thumbprint}; check that the application has it"
            ));
        }
        match self.file_error() {
            Some(error) => failure.with_note(format_args!("what is on disk is unusable: {error}")),
            None => failure,
        }
    }

    pub(super) fn status(&self) -> Status {
        let status = match self {
            Self::Certificate { keyring, .. } => lock(keyring).status(SystemTime::now()),
            Self::Federated(_) => Status::default(),
        };
        Status { file_error: self.file_error(), ..status }
    }

    fn file_error(&self) -> Option<Error> {
        self.health().status().error
    }
}

/// What a client assertion is made from: one version of a [`Source`].
#[derive(Clone)]
pub(super) enum AssertionSource {
    Certificate(Arc<Signer>),
    Federated(Arc<Token>),
}

impl AssertionSource {
    pub(super) fn assertion(
        &self,
        client_id: &str,
        audience: &str,
    ) -> Result<SecretString, rustls::Error> {
        match self {
            Self::Certificate(signer) => signer.assertion(client_id, audience),
            Self::Federated(token) => Ok(token.expose().into()),
        }
    }
}

impl PartialEq for AssertionSource {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Certificate(one), Self::Certificate(other)) => Arc::ptr_eq(one, other),
            (Self::Federated(one), Self::Federated(other)) => one.expose() == other.expose(),
            _ => false,
        }
    }
}
