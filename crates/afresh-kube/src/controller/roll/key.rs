//! The HMAC key for the digests in workloads' records. With a plain hash, anyone who can read a
//! Deployment could test password guesses against it.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::workloads::{Id, SECRET};
use crate::yaml::text;
use crate::{Api, ApiError};

/// Stored in the controller's own Secret, and read when the first workload needs it.
pub struct Key {
    api: Api,
    secret: Id,
    signer: OnceCell<Signer>,
}

pub struct Signer(hmac::Key);

impl Key {
    pub fn lazy(api: Api, namespace: &str, name: &str) -> Self {
        let secret = Id { namespace: namespace.to_owned(), kind: SECRET, name: name.to_owned() };
        Self { api, secret, signer: OnceCell::new() }
    }

    pub async fn signer(&self) -> Result<&Signer, String> {
        let signer = self.signer.get_or_try_init(|| self.read_or_make()).await;
        signer.map_err(|error| {
            format!("cannot use the controller's {}: {error}", self.secret.short())
        })
    }

    async fn read_or_make(&self) -> Result<Signer, ApiError> {
        let Self { api, secret: id, .. } = self;
        let mut secret: Value = match api.get(&id.path()).await {
            Err(ApiError::NotFound(_)) => json!({"metadata": {"name": id.name}}),
            answer => answer?,
        };
        let stored = STANDARD.decode(text(&secret["data"][FIELD])).unwrap_or_default();
        if stored.len() >= LENGTH {
            return Ok(Signer::new(&stored));
        }
        let mut bytes = [0; LENGTH];
        aws_lc_rs::rand::fill(&mut bytes)
            .map_err(|_| ApiError::Unavailable("no random bytes".into()))?;
        secret["data"][FIELD] = STANDARD.encode(bytes).into();
        match secret["metadata"]["resourceVersion"].is_null() {
            true => api.create(&SECRET.collection(Some(&id.namespace)), &secret).await?,
            false => api.replace(&id.path(), &secret).await?,
        };
        Ok(Signer::new(&bytes))
    }
}

impl Signer {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// Identifies the key without revealing it.
    pub fn id(&self) -> String {
        self.digest([])[..8].to_owned()
    }

    pub fn digest<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        URL_SAFE_NO_PAD.encode(&context.sign().as_ref()[..15])
    }
}

const FIELD: &str = "digest-key";
const LENGTH: usize = 32;
