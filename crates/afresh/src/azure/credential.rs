//! The credential: from a scope to a token.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::http::Context;

use super::cache::{Cache, Urgency};
use super::endpoint::Endpoint;
use super::reply::{Failure, Grant};
use super::source::{AssertionSource, Source};
use super::status::Status;
use super::timer::within;
use crate::status::Health;
use crate::sync::lock;
use crate::{Error, ErrorKind, Monitor};

/// A [`TokenCredential`] for one application, whose certificate or federated token may be replaced
/// at any time.
///
/// Make one with [`Credential::from_env`] or a [`Builder`](super::Builder). Tokens are cached by
/// scope, and concurrent callers share one request. While a cached token is valid, no call fails.
pub struct Credential {
    source: Source,
    endpoint: Endpoint,
    cache: Cache,
    request_error: Mutex<Option<String>>,
    /// The generation of the files that Entra has refused.
    refused: Mutex<Option<u64>>,
    proxy_ca: Option<Arc<Health>>,
    health: Arc<Health>,
}

impl Credential {
    /// `proxy_ca` is the health of one more file that requests depend on.
    pub(super) fn new(
        source: Source,
        endpoint: Endpoint,
        proxy_ca: Option<Arc<Health>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            health: Health::of_parts(
                [source.health().clone()].into_iter().chain(proxy_ca.clone()).collect(),
            ),
            proxy_ca,
            source,
            endpoint,
            cache: Cache::default(),
            request_error: Mutex::default(),
            refused: Mutex::default(),
        })
    }

    /// Which certificate is in use, and what is going wrong. It does no I/O.
    pub fn status(&self) -> Status {
        let request_error = lock(&self.request_error).clone();
        let failing_since = self.health.status().failing_since;
        let is_refused = *lock(&self.refused) == Some(self.source.generation());
        let status = self.source.status();
        let file_error = status.file_error.or_else(|| self.proxy_ca.as_ref()?.status().error);
        Status { file_error, request_error, is_refused, failing_since, ..status }
    }

    /// Tells of a new certificate, of its expiry, and of errors in the files or in requests.
    ///
    /// Its status has the newest certificate on disk. [`Credential::status`] says which one signs.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.health.clone(), Arc::new(self.source.clone()))
    }

    async fn fetch(
        &self,
        scope: &str,
        urgency: Urgency,
        context: &Context<'_>,
    ) -> Result<Grant, Failure> {
        let attempts = self.request_with_fallbacks(scope, urgency, context);
        match urgency {
            Urgency::Now => attempts.await,
            Urgency::Early => within(EARLY_LIMIT, attempts).await.unwrap_or_else(|| {
                let failure = Failure::new(format!("no answer from {} in time", self.endpoint.url));
                self.record(Some(&failure));
                Err(failure)
            }),
        }
    }

    /// Tries the newest certificate or token, then any newer one on disk, then the replaced
    /// certificates.
    async fn request_with_fallbacks(
        &self,
        scope: &str,
        urgency: Urgency,
        context: &Context<'_>,
    ) -> Result<Grant, Failure> {
        let request = |assertion_source: AssertionSource| async move {
            let result = self.endpoint.request(&assertion_source, scope, urgency, context).await;
            if result.is_ok() {
                self.source.accepted(&assertion_source);
            }
            result
        };
        let is_refusal =
            |result: &Result<Grant, Failure>| result.as_ref().is_err_and(|f| f.assertion_refused);

        let (mut generation, mut newest) = (self.source.generation(), self.source.newest());
        let mut result = request(newest.clone()).await;
        if is_refusal(&result) {
            // The watcher may be a moment behind. A hung file system must not block the fallback.
            within(REREAD_LIMIT, self.source.reread()).await;
            let reread = (self.source.generation(), self.source.newest());
            if reread.1 != newest {
                (generation, newest) = reread;
                result = request(newest.clone()).await;
            }
        }
        let result = result.map_err(|failure| self.source.explain(failure, &newest));
        // Other failures do not show whether Entra accepts the certificate or token.
        if result.is_ok() || is_refusal(&result) {
            *lock(&self.refused) = result.is_err().then_some(generation);
        }
        self.record(result.as_ref().err());
        if !is_refusal(&result) {
            return result;
        }

        self.cache.make_due_by(SystemTime::now() + RETRY_NEWEST);
        for assertion_source in self.source.fallbacks() {
            match request(assertion_source).await {
                Ok(mut grant) => {
                    grant.refresh_at = grant.refresh_at.min(SystemTime::now() + RETRY_NEWEST);
                    return Ok(grant);
                }
                Err(failure) if failure.assertion_refused => {}
                Err(failure) => {
                    return result.map_err(|newest| {
                        newest.with_note(format_args!("with an earlier certificate, {failure}"))
                    });
                }
            }
        }
        result
    }

    /// Keeps the failure for the status, and warns when a run of failures begins.
    fn record(&self, failure: Option<&Failure>) {
        let error = failure.map(Failure::to_string);
        let earlier = std::mem::replace(&mut *lock(&self.request_error), error.clone());
        self.health.report(error.as_ref().map(|it| Error::new(ErrorKind::Request, None, it)));
        if let (None, Some(error)) = (earlier, error) {
            tracing::warn!(error, "an Azure token request failed");
        }
    }
}

#[async_trait::async_trait]
impl TokenCredential for Credential {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let scope = scope_parameter(scopes)?;
        let context = options.unwrap_or_default().method_options.context;
        let fetch = |urgency| self.fetch(&scope, urgency, &context);
        Ok(self.cache.token(&scope, self.source.generation(), fetch).await?)
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("endpoint", &self.endpoint.url.as_str())
            .field("client_id", &self.endpoint.client_id)
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}

/// The `scope` field of the request. It is also the cache key, so the two cannot disagree.
fn scope_parameter(scopes: &[&str]) -> Result<String, Failure> {
    let mut scopes: Vec<&str> = scopes.iter().flat_map(|scope| scope.split_whitespace()).collect();
    if scopes.is_empty() {
        return Err(Failure::new("no scope was given; name one, such as RESOURCE/.default"));
    }
    scopes.sort_unstable();
    scopes.dedup();
    Ok(scopes.join(" "))
}

/// An SDK client holds back all its requests while it waits for the credential.
const EARLY_LIMIT: Duration = Duration::from_secs(5);
const REREAD_LIMIT: Duration = Duration::from_secs(2);
/// After a refusal, every token is refreshed this soon, to try the newest certificate or token
/// again.
const RETRY_NEWEST: Duration = Duration::from_secs(60);
