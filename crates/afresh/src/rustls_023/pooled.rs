//! Retires the connections of an HTTP client when its identity or its trust changes.

use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use rustls::ClientConfig;
use tower_service::Service;

use super::client::ClientBuilder;
use crate::error::BoxError;
use crate::status::Health;
use crate::sync::lock;
use crate::{Certificate, Error, Monitor, Status};

impl ClientBuilder {
    /// Keeps a client that pools connections, and makes a new one after each change.
    ///
    /// A pooled connection goes on using the certificate that it was opened with, even past its
    /// expiry. With this, new requests go to a new pool, and those in flight finish on the old.
    ///
    /// ```no_run
    /// use afresh::rustls_023::{ClientBuilder, Identity, Trust};
    ///
    /// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let http = ClientBuilder::new(Trust::watch("ca.crt")?)
    ///     .identity(Identity::watch("tls.crt", "tls.key")?)
    ///     .build_pooled(|tls| Ok(reqwest::Client::builder().tls_backend_preconfigured(tls).build()?))?;
    /// let response = http.get().get("https://localhost:8443/").send().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`ClientBuilder::build`], or if the first call of `make` fails.
    pub fn build_pooled<C>(
        self,
        mut make: impl FnMut(ClientConfig) -> Result<C, BoxError> + Send + 'static,
    ) -> Result<Pooled<C>, Error> {
        let health = Health::of_parts(self.parts().cloned().collect());
        let first = Pool::new(&self, &mut make)?;
        let current = ArcSwap::from_pointee(first);
        let maker = Mutex::new(Maker { make: Box::new(make), backoff: None });
        Ok(Pooled(Arc::new(Shared { health, tls: self, maker, current })))
    }
}

/// The client for the current identity and trust, from [`ClientBuilder::build_pooled`].
///
/// Clones share the client. If that is a tower `Service`, such as hyper's, then so is this.
pub struct Pooled<C>(Arc<Shared<C>>);

impl<C> Pooled<C> {
    /// The client to send one request with. Call this for each request, and do not keep it.
    ///
    /// The first call after a change makes the new client. If that fails, the old one goes on
    /// serving, and the status shows why. A call tries again after 100 ms, then after twice as
    /// long each time, up to 30 s; after another change it does so at once.
    pub fn get(&self) -> Arc<C> {
        let Shared { tls, maker, current, health } = &*self.0;
        let is_current = || current.load().generation == tls.generation();
        if !is_current() {
            let mut maker = lock(maker);
            // The previous holder of the lock may have made the new client already.
            if !is_current()
                && let Some(pool) = maker.next_pool(tls, health, &current.load())
            {
                current.store(Arc::new(pool));
            }
        }
        current.load().client.clone()
    }

    /// The combined status of the identity and the trust, with any failure to make a new client.
    pub fn status(&self) -> Status {
        self.0.health.status()
    }

    /// A monitor that yields the status whenever it changes.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.0.health.clone(), Arc::new(self.0.tls.clone()))
    }
}

/// Always ready: each call waits for the client that is current then.
impl<C, Request> Service<Request> for Pooled<C>
where
    C: Service<Request> + Clone + Send + 'static,
    C::Future: Send,
    Request: Send + 'static,
{
    type Response = C::Response;
    type Error = C::Error;
    type Future = Pin<Box<dyn Future<Output = Result<C::Response, C::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let mut client = C::clone(&self.get());
        Box::pin(async move {
            poll_fn(|context| client.poll_ready(context)).await?;
            client.call(request).await
        })
    }
}

impl<C> Clone for Pooled<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> fmt::Debug for Pooled<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pooled").field("tls", &self.0.tls).finish_non_exhaustive()
    }
}

type Make<C> = dyn FnMut(ClientConfig) -> Result<C, BoxError> + Send;

struct Shared<C> {
    tls: ClientBuilder,
    maker: Mutex<Maker<C>>,
    current: ArcSwap<Pool<C>>,
    health: Arc<Health>,
}

struct Maker<C> {
    make: Box<Make<C>>,
    backoff: Option<Backoff>,
}

impl<C> Maker<C> {
    fn next_pool(
        &mut self,
        tls: &ClientBuilder,
        health: &Arc<Health>,
        old: &Pool<C>,
    ) -> Option<Pool<C>> {
        let generation = tls.generation();
        let pause = match self.backoff.as_ref().filter(|backoff| backoff.generation == generation) {
            Some(backoff) if backoff.at.elapsed() < backoff.pause => return None,
            Some(backoff) => MAX_PAUSE.min(backoff.pause * 2),
            None => FIRST_PAUSE,
        };
        let made = catch_unwind(AssertUnwindSafe(|| Pool::new(tls, &mut *self.make)))
            .unwrap_or_else(|_| {
                Err(Error::config("cannot make the client: the function panicked"))
            });
        health.show_certificates(if made.is_ok() { Vec::new() } else { old.certificates.clone() });
        self.backoff = made.is_err().then(|| Backoff { generation, at: Instant::now(), pause });
        let error = made.as_ref().err();
        if health.report(error.cloned())
            && let Some(error) = error
        {
            tracing::warn!(%error, "keeping the old connections");
        }
        made.ok()
    }
}

/// The last attempt, if it failed.
struct Backoff {
    generation: u64,
    at: Instant,
    pause: Duration,
}

struct Pool<C> {
    generation: u64,
    /// The certificates that the pool's connections use.
    certificates: Vec<Certificate>,
    client: Arc<C>,
}

impl<C> Pool<C> {
    fn new(tls: &ClientBuilder, make: &mut Make<C>) -> Result<Self, Error> {
        // Read first, so that a change in between makes this pool outdated.
        let (generation, certificates) =
            (tls.generation(), tls.parts().flat_map(Health::certificates).collect());
        let client = make(tls.clone().build()?)
            .map_err(|cause| Error::config(format_args!("cannot make the client: {cause}")))?;
        Ok(Self { generation, certificates, client: Arc::new(client) })
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);
