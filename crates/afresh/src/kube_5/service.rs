//! The service behind the client: it passes each request to the newest generation of connections.
//!
//! A generation is a plain kube client. Dropping one closes its idle connections and lets the
//! busy ones finish, which is all that retiring takes.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use kube::client::Body;
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, spawn_blocking};
use tokio::time::timeout;

use super::connect::{Configure, connect, without_plugin_output};
use super::credentials::Credentials;
use super::settings::Settings;
use crate::bearer::{authorize, with_retry_copy};
use crate::status::Health;
use crate::{Certificate, Error, Live, Monitor, Subscription, Token};

pub(super) struct Rotating {
    settings: Live<Settings>,
    configure: Option<Configure>,
    current: ArcSwap<Generation>,
    /// The last renewal, if it failed, timed out or gave a credential that is already expiring.
    failed_renewal: ArcSwapOption<FailedRenewal>,
    renewing: Arc<Mutex<()>>,
    health: Arc<Health>,
    following: OnceLock<AbortHandle>,
}

struct Generation {
    client: kube::Client,
    credentials: Arc<Credentials>,
    /// The certificates that `client` was built with.
    certificates: Vec<Certificate>,
    made_for: InputVersions,
    made_at: Instant,
    /// The server has answered 401 to what an exec plugin gave.
    is_refused: AtomicBool,
}

/// The versions of a generation's inputs. They are read before the values, so a race only causes an
/// extra renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
struct InputVersions {
    settings: u64,
    tls: u64,
    /// The certificate from an exec plugin is about to expire, or its credential was refused.
    is_expiring: bool,
}

struct FailedRenewal {
    wanted: InputVersions,
    at: Instant,
}

impl Rotating {
    /// Blocks, and needs the context of a tokio runtime.
    pub(super) fn start(
        settings: Live<Settings>,
        configure: Option<Configure>,
    ) -> Result<Self, Error> {
        let version = settings.version();
        let credentials = Arc::new(Credentials::open(settings.get_owned(), None)?);
        let first = Generation::new(credentials, version, configure.as_ref())?;
        first.certificates.iter().filter(|it| it.is_expired()).for_each(Certificate::log_expiry);
        Ok(Self {
            health: Health::of_parts(first.parts(&settings)),
            following: OnceLock::new(),
            settings,
            configure,
            current: ArcSwap::from_pointee(first),
            failed_renewal: ArcSwapOption::empty(),
            renewing: Arc::default(),
        })
    }

    pub(super) fn into_client(self) -> (kube::Client, Monitor) {
        let namespace = self.current.load().client.default_namespace().to_owned();
        let this = Arc::new(self);
        let following = Self::follow_settings(Arc::downgrade(&this), this.settings.subscribe());
        this.following.get_or_init(|| tokio::spawn(following).abort_handle());
        let monitor = Monitor::new(this.health.clone(), this.clone());
        (kube::Client::new(Handle(this), namespace), monitor)
    }

    /// Applies new settings without waiting for a request, so that an idle client's status is
    /// accurate. Settings with an exec plugin wait for a request, since the plugin may prompt for a
    /// login.
    async fn follow_settings(this: Weak<Self>, mut updates: Subscription<Settings>) {
        loop {
            let is_behind = this.upgrade().is_some_and(|this| this.failed_renewal.load().is_some());
            let _ =
                timeout(if is_behind { IDLE_RETRY } else { Duration::MAX }, updates.next()).await;
            if let Some(this) = this.upgrade().filter(|it| it.settings.get().user.exec.is_none()) {
                this.newest(true).await;
            }
        }
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> kube::Result<Response<Body>> {
        let is_ours = !request.headers().contains_key(AUTHORIZATION);
        let (request, retry_copy) = with_retry_copy(request, Body::try_clone);
        let used = self.newest(false).await;
        let used_token = used.token().filter(|_| is_ours);
        let response = used.send(request, used_token.as_deref()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        for read in
            [self.settings.start_refresh()].into_iter().chain(used.credentials.start_refresh())
        {
            read.await;
        }
        if is_ours && used.credentials.is_from_plugin() && used.made_at.elapsed() >= RETRY_AFTER {
            used.is_refused.store(true, Ordering::Relaxed);
        }
        let newest = self.newest(true).await;
        let token = newest.token().filter(|_| is_ours);
        let is_same = Arc::ptr_eq(&used, &newest)
            && token.as_deref().map(Token::expose) == used_token.as_deref().map(Token::expose);
        match retry_copy {
            Some(retry_copy) if !is_same => newest.send(retry_copy, token.as_deref()).await,
            _ => Ok(response),
        }
    }

    /// The generation to send a request with. Waits up to `MAX_REQUEST_DELAY` for the first renewal
    /// after a change. Retries run in the background, unless the server has refused our
    /// credentials.
    async fn newest(self: &Arc<Self>, was_refused: bool) -> Arc<Generation> {
        if self.need(was_refused) != Need::Nothing {
            let wanted = self.wanted(&self.current.load());
            if timeout(MAX_REQUEST_DELAY, self.catch_up(was_refused)).await.is_err() {
                // An exec plugin hangs, most likely. The renewal goes on with nobody waiting.
                let failed_renewal = FailedRenewal { wanted, at: Instant::now() };
                self.failed_renewal.store(Some(Arc::new(failed_renewal)));
            }
        }
        self.current.load_full()
    }

    async fn catch_up(self: &Arc<Self>, was_refused: bool) {
        let guard = match self.need(was_refused) {
            Need::Nothing => None,
            Need::Renewal => Some(self.renewing.clone().lock_owned().await),
            Need::Retry => self.renewing.clone().try_lock_owned().ok(),
        };
        // The previous holder of the lock may have renewed already.
        if let Some(guard) = guard
            && let need @ (Need::Renewal | Need::Retry) = self.need(was_refused)
        {
            let this = self.clone();
            let renewal = spawn_blocking(move || {
                this.renew();
                drop(guard);
            });
            if need == Need::Renewal {
                // If it panicked, the old generation goes on.
                let _ = renewal.await;
            }
        }
    }

    fn need(&self, was_refused: bool) -> Need {
        let current = self.current.load();
        let wanted = self.wanted(&current);
        if wanted == current.made_for {
            return Need::Nothing;
        }
        match self
            .failed_renewal
            .load()
            .as_deref()
            .filter(|failed_renewal| failed_renewal.wanted == wanted)
        {
            None => Need::Renewal,
            Some(_) if was_refused => Need::Renewal,
            Some(failed_renewal) if failed_renewal.at.elapsed() >= RETRY_AFTER => Need::Retry,
            Some(_) => Need::Nothing,
        }
    }

    fn wanted(&self, generation: &Generation) -> InputVersions {
        let expiry = generation.client.valid_until().map(SystemTime::from);
        InputVersions {
            settings: self.settings.version(),
            tls: generation.credentials.tls_version(),
            is_expiring: generation.is_refused.load(Ordering::Relaxed)
                || expiry.is_some_and(|expiry| expiry < SystemTime::now() + EXPIRY_LEEWAY),
        }
    }

    fn renew(&self) {
        let old = self.current.load_full();
        let tried = self.wanted(&old);
        let mut error = None;
        let mut install = |next: Result<Generation, Error>| match next {
            Ok(next) => {
                let parts = next.parts(&self.settings);
                self.current.store(Arc::new(next));
                self.health.set_parts(parts);
                tracing::info!("new requests to the Kubernetes API use new connections");
                true
            }
            Err(cause) => {
                error.get_or_insert(cause);
                false
            }
        };
        let has_new_settings = tried.settings != old.made_for.settings
            && install(self.with_new_settings(&old, tried.settings));
        // Settings that cannot be used must not stop the files of the old ones from rotating.
        if !has_new_settings && (tried.tls != old.made_for.tls || tried.is_expiring) {
            let (credentials, configure) = (old.credentials.clone(), self.configure.as_ref());
            install(Generation::new(credentials, old.made_for.settings, configure));
        }
        self.record_renewal(tried, error);
    }

    fn with_new_settings(&self, old: &Generation, version: u64) -> Result<Generation, Error> {
        let credentials = Credentials::open(self.settings.get_owned(), Some(&old.credentials))?;
        credentials.check_successor_of(&old.credentials)?;
        Generation::new(Arc::new(credentials), version, self.configure.as_ref())
    }

    fn record_renewal(&self, tried: InputVersions, error: Option<Error>) {
        let kept = error.as_ref().map(|_| self.current.load().certificates.clone());
        self.health.show_certificates(kept.unwrap_or_default());
        if self.health.report(error.clone())
            && let Some(error) = &error
        {
            tracing::warn!(%error, "keeping the last good Kubernetes credentials");
        }
        // A plugin may hand out a certificate that is already about to expire.
        let is_behind =
            error.is_some() || (tried.is_expiring && self.wanted(&self.current.load()).is_expiring);
        let failed_renewal = || Arc::new(FailedRenewal { wanted: tried, at: Instant::now() });
        self.failed_renewal.store(is_behind.then(failed_renewal));
    }
}

impl Drop for Rotating {
    fn drop(&mut self) {
        self.following.get().inspect(|task| task.abort());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    Renewal,
    Retry,
}

impl Generation {
    fn new(
        credentials: Arc<Credentials>,
        settings: u64,
        configure: Option<&Configure>,
    ) -> Result<Self, Error> {
        let made_for =
            InputVersions { settings, tls: credentials.tls_version(), is_expiring: false };
        let certificates = credentials.health().flat_map(Health::certificates).collect();
        let client = connect(&credentials, configure)?;
        Ok(Self {
            client,
            credentials,
            certificates,
            made_for,
            made_at: Instant::now(),
            is_refused: false.into(),
        })
    }

    fn parts(&self, settings: &Live<Settings>) -> Vec<Arc<Health>> {
        [settings.health()].into_iter().chain(self.credentials.health()).cloned().collect()
    }

    fn token(&self) -> Option<Arc<Token>> {
        self.credentials.token.as_ref().map(Live::get_owned)
    }

    async fn send(
        &self,
        mut request: Request<Body>,
        token: Option<&Token>,
    ) -> kube::Result<Response<Body>> {
        if let Some(token) = token {
            authorize(&mut request, token);
        }
        self.client.send(request).await.map_err(without_plugin_output)
    }
}

struct Handle(Arc<Rotating>);

impl tower_service::Service<Request<Body>> for Handle {
    type Response = Response<Body>;
    type Error = kube::Error;
    type Future = Pin<Box<dyn Future<Output = kube::Result<Response<Body>>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<kube::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.clone().send(request))
    }
}

const RETRY_AFTER: Duration = Duration::from_secs(1);
const IDLE_RETRY: Duration = Duration::from_secs(10);
const MAX_REQUEST_DELAY: Duration = Duration::from_secs(3);
const EXPIRY_LEEWAY: Duration = Duration::from_secs(10);
