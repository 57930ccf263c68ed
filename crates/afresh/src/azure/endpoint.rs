//! Requests to the token endpoint, through the Azure SDK's pipeline.
//!
//! azure_identity's `ClientAssertionCredential` does not fit. It resends one assertion on every
//! retry, loses the error codes of a description with a line break, and sleeps through any
//! `Retry-After` while it holds the lock on all scopes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use azure_core::error::ErrorKind;
use azure_core::http::headers::{self, RETRY_AFTER, RETRY_AFTER_MS, X_MS_RETRY_AFTER_MS};
use azure_core::http::policies::{Policy, PolicyResult, get_retry_after};
use azure_core::http::{
    AsyncRawResponse, ClientOptions, Context, Method, Pipeline, PipelineSendOptions, Request,
    RetryOptions, StatusCode, Transport, Url,
};
use azure_core::time::OffsetDateTime;
use secrecy::{ExposeSecret, SecretString};

use super::cache::Urgency;
use super::reply::{Failure, Grant};
use super::source::AssertionSource;
use super::timer::sleep;
use super::transport::{self, innermost};
use crate::Error;
use crate::sync::lock;

/// The token endpoint of one tenant, as one application sees it.
pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) client_id: String,
    retrying: Pipeline,
    single_try: Pipeline,
}

impl Endpoint {
    pub(super) fn new(
        url: Url,
        client_id: String,
        mut options: ClientOptions,
    ) -> Result<Self, Error> {
        if options.transport.is_none() {
            let client = transport::build(transport::builder())?;
            options.transport = Some(Transport::new(Arc::new(client)));
        }
        let policy: Arc<dyn Policy> = Arc::new(AssertionPolicy {
            client_id: client_id.clone(),
            throttled_until: Mutex::default(),
        });
        let pipeline = |options| {
            let (name, version) = (env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
            Pipeline::new(Some(name), Some(version), options, vec![], vec![policy.clone()], None)
        };
        let single_try = pipeline(ClientOptions { retry: RetryOptions::none(), ..options.clone() });
        Ok(Self { url, client_id, retrying: pipeline(options), single_try })
    }

    pub(super) async fn request(
        &self,
        assertion_source: &AssertionSource,
        scope: &str,
        urgency: Urgency,
        context: &Context<'_>,
    ) -> Result<Grant, Failure> {
        let (pipeline, max_wait) = match urgency {
            Urgency::Early => (&self.single_try, Duration::ZERO),
            Urgency::Now => (&self.retrying, MAX_THROTTLE_WAIT),
        };
        let last_try = Arc::new(Mutex::new((SecretString::default(), SystemTime::now())));
        let context = context.to_borrowed().with_value(Exchange {
            assertion_source: assertion_source.clone(),
            scope: scope.to_owned(),
            max_wait,
            last_try: Arc::clone(&last_try),
        });
        let mut request = Request::new(self.url.clone(), Method::Post);
        request.insert_header(headers::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let options = PipelineSendOptions { skip_checks: true, ..Default::default() };
        let response = pipeline.send(&context, &mut request, Some(options)).await;
        let response = response.map_err(|error| self.transport_failure(&error))?;
        let (assertion, sent) = &*lock(&last_try);
        Grant::from_reply(response.status(), response.body(), assertion.expose_secret(), *sent)
    }

    /// The SDK wraps an error several times over, and only the innermost says what happened.
    fn transport_failure(&self, error: &azure_core::Error) -> Failure {
        let cause = innermost(error);
        match cause.downcast_ref::<Failure>() {
            Some(failure) => failure.clone(),
            None => Failure::new(format!("no answer from {}: {cause}", self.url)),
        }
    }
}

/// One token request, handed to [`AssertionPolicy`] in the context.
struct Exchange {
    assertion_source: AssertionSource,
    scope: String,
    /// The longest `Retry-After` that is worth waiting out.
    max_wait: Duration,
    /// The assertion that was sent, and when.
    last_try: Arc<Mutex<(SecretString, SystemTime)>>,
}

/// Runs inside the retry loop: obeys throttling, and gives each try an assertion of its own.
#[derive(Debug)]
struct AssertionPolicy {
    client_id: String,
    /// Shared by all scopes, since Entra throttles the application.
    throttled_until: Mutex<Option<Instant>>,
}

impl AssertionPolicy {
    /// The remaining `Retry-After` delay. Fails if that is longer than `max_wait`.
    fn throttle(&self, max_wait: Duration) -> azure_core::Result<Duration> {
        let until = *lock(&self.throttled_until);
        let wait =
            until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()));
        if wait > max_wait {
            let seconds = wait.as_secs() + 1;
            return Err(give_up(format!(
                "the token endpoint throttles requests for {seconds} s more"
            )));
        }
        Ok(wait)
    }

    /// Records the delay that a response asks for, and tells whether it asks for one.
    fn note_throttling(&self, response: &AsyncRawResponse) -> bool {
        let status = response.status();
        if status != StatusCode::TooManyRequests && !status.is_server_error() {
            return false;
        }
        let names = [RETRY_AFTER_MS, X_MS_RETRY_AFTER_MS, RETRY_AFTER];
        let delay = get_retry_after(response.headers(), OffsetDateTime::now_utc, &names);
        let Some(Ok(delay)) = delay.map(Duration::try_from) else { return false };
        let mut throttled_until = lock(&self.throttled_until);
        *throttled_until = throttled_until.max(Some(Instant::now() + delay.min(MAX_THROTTLE)));
        true
    }

    fn form(&self, url: &Url, scope: &str, assertion: &SecretString) -> String {
        // A query string is encoded just as a form is.
        let mut scratch = url.clone();
        scratch.query_pairs_mut().clear().extend_pairs([
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("scope", scope),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", assertion.expose_secret()),
        ]);
        scratch.query().unwrap_or_default().to_owned()
    }
}

#[async_trait::async_trait]
impl Policy for AssertionPolicy {
    async fn send(
        &self,
        context: &Context,
        request: &mut Request,
        next: &[Arc<dyn Policy>],
    ) -> PolicyResult {
        let (Some(exchange), [next, rest @ ..]) = (context.value::<Exchange>(), next) else {
            return Err(give_up("a custom pipeline policy dropped the request's context".into()));
        };
        // Another scope's request may be throttled meanwhile.
        while let wait = self.throttle(exchange.max_wait)?
            && !wait.is_zero()
        {
            sleep(wait).await;
        }
        let assertion =
            exchange.assertion_source.assertion(&self.client_id, request.url().as_str());
        let assertion = assertion.map_err(|error| give_up(format!("cannot sign: {error}")))?;
        request.set_body(self.form(request.url(), &exchange.scope, &assertion));
        *lock(&exchange.last_try) = (assertion, SystemTime::now());

        let response = next.send(context, request, rest).await?;
        if self.note_throttling(&response) {
            // The retry loop would sleep for however long the server says.
            self.throttle(exchange.max_wait)?;
        }
        Ok(response)
    }
}

/// An error that ends the retry loop.
fn give_up(message: String) -> azure_core::Error {
    azure_core::Error::new(ErrorKind::Other, Failure::new(message))
}

const MAX_THROTTLE_WAIT: Duration = Duration::from_secs(60);
/// Caps `Retry-After`, so that one bad header cannot disable the credential for good.
const MAX_THROTTLE: Duration = Duration::from_secs(3600);
