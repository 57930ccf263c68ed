//! What the Azure tests share.
#![allow(dead_code, reason = "two test binaries use different parts")]

mod example;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use afresh::azure::{Builder, Credential};
pub use afresh_testkit::entra::*;
use afresh_testkit::{PATIENCE, wait_until, writers};
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::http::{ClientOptions, Transport};
use tempfile::TempDir;
use tokio::task::JoinHandle;

pub use self::example::Example;

/// Points a credential in this process at the stand-in.
pub trait Pointing {
    /// For a certificate credential.
    fn builder(&self, path: &Path) -> Builder;
    fn options(&self) -> ClientOptions;
}

impl Pointing for Entra {
    fn builder(&self, path: &Path) -> Builder {
        Builder::certificate(TENANT, CLIENT, path).client_options(self.options())
    }

    fn options(&self) -> ClientOptions {
        let ca = reqwest::Certificate::from_pem(&std::fs::read(&self.ca_file).unwrap()).unwrap();
        let client = reqwest::Client::builder().tls_certs_only([ca]).no_proxy().build().unwrap();
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host.clone_from(&self.authority);
        ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            transport: Some(Transport::new(Arc::new(client))),
            ..ClientOptions::default()
        }
    }
}

/// A stand-in, and a credential whose certificate `first` it knows.
pub struct Scene {
    pub entra: Entra,
    pub first: Identity,
    pub credential: Arc<Credential>,
    pub path: PathBuf,
    _dir: TempDir,
}

impl Scene {
    pub fn new() -> Self {
        Self::with(Identity::new("first"), |builder| builder)
    }

    pub fn with(first: Identity, adjust: impl FnOnce(Builder) -> Builder) -> Self {
        let entra = Entra::start();
        entra.register(&first);
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("client.pem");
        writers::replace(&path, first.pem());
        let credential = adjust(entra.builder(&path)).build().unwrap();
        Self { entra, first, credential, path, _dir: dir }
    }

    /// Replaces the file, and waits until the credential has noticed by itself.
    pub fn rotate_to(&self, identity: &Identity) {
        writers::replace(&self.path, identity.pem());
        wait_until("the new certificate to be read", || {
            self.credential.status().newest.unwrap().thumbprint == identity.thumbprint()
        });
    }

    pub async fn token(&self, scope: &str) -> azure_core::Result<String> {
        token(&self.credential, scope).await
    }

    /// Asks for a token in a task of its own.
    pub fn call(&self, scope: &'static str) -> JoinHandle<azure_core::Result<String>> {
        let credential = Arc::clone(&self.credential);
        tokio::spawn(async move { token(&credential, scope).await })
    }

    pub async fn requests_reach(&self, count: usize) {
        let poll = async {
            while self.entra.request_count() < count {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(PATIENCE, poll).await.expect("a request");
    }

    /// Who signed for a token that no cache can have held.
    pub async fn signer(&self) -> azure_core::Result<String> {
        Ok(self.entra.issued(&self.token(&new_scope()).await?).to)
    }
}

pub async fn token(credential: &Credential, scope: &str) -> azure_core::Result<String> {
    Ok(credential.get_token(&[scope], None).await?.token.secret().to_owned())
}

pub fn new_scope() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("api://resource-{}/.default", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Writes a new file in `dir`.
pub fn file(dir: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = dir.join(name);
    std::fs::write(&path, content).unwrap();
    path
}

pub const SCOPE: &str = "api://test/.default";
