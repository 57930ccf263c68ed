//! The facts behind a status, and who is told when they change.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::certificate::Certificate;
use super::expiry::Alarm;
use super::report::Status;
use crate::Error;
use crate::changed::Counter;
use crate::sync::lock;

/// That of one live thing. It inherits the errors and the certificates of its inputs.
pub(crate) struct Health {
    pub(crate) versions: Arc<Counter>,
    /// Counts what was announced.
    pub(super) events: Arc<Counter>,
    state: Mutex<State>,
}

/// Is told of each event of an input, on the thread that caused it.
pub(crate) trait Follower: Send + Sync {
    fn follow(self: Arc<Self>, event: Event);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    NewValue,
    /// An error has come or gone, or a certificate has expired.
    NewStatus,
}

struct State {
    loaded: (Instant, SystemTime),
    /// With the time of the first error in a row.
    fault: Option<(Error, SystemTime)>,
    certificate: Option<(Certificate, Alarm)>,
    inputs: Vec<Arc<Health>>,
    followers: Vec<Weak<dyn Follower>>,
}

impl Health {
    pub(crate) fn new(certificate: Option<Certificate>, inputs: Vec<Arc<Self>>) -> Arc<Self> {
        let state =
            State { loaded: now(), fault: None, certificate: None, inputs, followers: Vec::new() };
        let health = Arc::new(Self {
            versions: Arc::new(Counter::new(1)),
            events: Arc::new(Counter::new(0)),
            state: Mutex::new(state),
        });
        let mut state = lock(&health.state);
        state.certificate = certificate.map(|it| health.with_alarm(it));
        drop(state);
        health
    }

    /// Records a new value that `store` puts in use, and gives what `store` gives.
    ///
    /// Of two writers, the same one has the last word on the value and on its status.
    pub(crate) fn replace<R>(
        self: &Arc<Self>,
        certificate: Option<Certificate>,
        store: impl FnOnce() -> R,
    ) -> R {
        let mut state = lock(&self.state);
        let stored = store();
        (state.loaded, state.fault) = (now(), None);
        state.certificate = certificate.map(|it| self.with_alarm(it));
        stored
    }

    /// Says whether that is news. Nobody is told.
    pub(crate) fn set_error(&self, error: Option<Error>) -> bool {
        let mut state = lock(&self.state);
        let (before, since) = state.fault.take().unzip();
        let is_news = before != error;
        state.fault = error.map(|error| (error, since.unwrap_or_else(SystemTime::now)));
        is_news
    }

    /// Like [`Self::set_error`], and announces it if it is news.
    pub(crate) fn report(&self, error: Option<Error>) -> bool {
        let is_news = self.set_error(error);
        if is_news {
            self.announce(Event::NewStatus);
        }
        is_news
    }

    /// Wakes those who wait, and tells the followers.
    pub(crate) fn announce(&self, event: Event) {
        // Wakers are the caller's code, and one that panics must not stop the rest.
        let advance =
            |counter: &Counter| drop(catch_unwind(AssertUnwindSafe(|| counter.advance())));
        if event == Event::NewValue {
            advance(&self.versions);
        }
        advance(&self.events);
        let followers = lock(&self.state).followers.clone();
        followers.iter().filter_map(Weak::upgrade).for_each(|follower| follower.follow(event));
    }

    pub(crate) fn add_follower(&self, follower: Weak<dyn Follower>) {
        let followers = &mut lock(&self.state).followers;
        if followers.len() == followers.capacity() {
            followers.retain(|follower| follower.strong_count() > 0);
        }
        followers.push(follower);
    }

    pub(crate) fn age(&self) -> Duration {
        lock(&self.state).loaded.0.elapsed()
    }

    pub(crate) fn status(&self) -> Status {
        let state = lock(&self.state);
        let inputs = Vec::from_iter(state.inputs.iter().map(|input| input.status()));
        let (error, since) = state.fault.clone().unzip();
        let mut certificates = Vec::from_iter(state.certificate.iter().map(|it| it.0.clone()));
        if certificates.is_empty() {
            for certificate in inputs.iter().flat_map(|input| &input.certificates) {
                if !certificates.contains(certificate) {
                    certificates.push(certificate.clone());
                }
            }
        }
        Status {
            version: self.versions.count(),
            loaded_at: state.loaded.1,
            error: error.or_else(|| inputs.iter().find_map(|input| input.error.clone())),
            failing_since: inputs.iter().filter_map(|it| it.failing_since).chain(since).min(),
            certificates,
        }
    }

    fn with_alarm(self: &Arc<Self>, certificate: Certificate) -> (Certificate, Alarm) {
        let this = Arc::downgrade(self);
        let alarm = Alarm::set(certificate.not_after, move || {
            this.upgrade().inspect(|this| this.report_expiry());
        });
        (certificate, alarm)
    }

    fn report_expiry(&self) {
        let certificate = lock(&self.state).certificate.as_ref().map(|it| it.0.clone());
        let Some(Certificate { subject, serial, count, .. }) =
            certificate.filter(Certificate::is_expired)
        else {
            return;
        };
        let what = if count.is_some() { "last CA of a bundle" } else { "certificate" };
        tracing::error!(subject, serial, "the {what} in use has expired; renew it");
        self.announce(Event::NewStatus);
    }
}

/// For a client, which has no value of its own.
#[cfg(any(feature = "azure", feature = "kube-5", feature = "rustls-023"))]
impl Health {
    /// Each new value of a part counts as a new version of the whole.
    pub(crate) fn of_parts(parts: Vec<Arc<Self>>) -> Arc<Self> {
        let whole = Self::new(None, Vec::new());
        whole.set_parts(parts);
        whole
    }

    pub(crate) fn set_parts(self: &Arc<Self>, parts: Vec<Arc<Self>>) {
        let before = std::mem::replace(&mut lock(&self.state).inputs, parts.clone());
        for part in parts.iter().filter(|part| !before.iter().any(|old| Arc::ptr_eq(old, part))) {
            part.add_follower(Arc::<Self>::downgrade(self));
        }
        self.announce(Event::NewStatus);
    }
}

impl Follower for Health {
    fn follow(self: Arc<Self>, event: Event) {
        if event == Event::NewValue {
            lock(&self.state).loaded = now();
        }
        self.announce(event);
    }
}

fn now() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}
