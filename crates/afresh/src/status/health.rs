//! The facts behind a status, and who is told when they change.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::certificate::Certificate;
use super::expiry::Alarm;
use super::report::Status;
use crate::Error;
use crate::changed::Counter;
use crate::graph::reachable;
use crate::sync::lock;

/// The health of one live value or client. It includes the errors of its inputs, and their
/// certificates unless it has its own.
pub(crate) struct Health {
    pub(crate) versions: Arc<Counter>,
    /// Counts the announced status changes. Monitors wait on it.
    pub(super) announcements: Arc<Counter>,
    state: Mutex<State>,
}

/// A derived value or a client, which is notified when one of its inputs changes.
pub(crate) trait Dependent: Send + Sync {
    fn health(self: Arc<Self>) -> Arc<Health>;

    /// An input has a new value. This runs on the thread that gave it one.
    fn input_changed(self: Arc<Self>);
}

struct State {
    loaded: (Instant, SystemTime),
    /// With the time of the first error in a row.
    fault: Option<(Error, SystemTime)>,
    certificates: Vec<(Certificate, Option<Alarm>)>,
    inputs: Vec<Arc<Health>>,
    dependents: Vec<Weak<dyn Dependent>>,
}

impl Health {
    pub(crate) fn new(certificate: Option<Certificate>, inputs: Vec<Arc<Self>>) -> Arc<Self> {
        let (certificates, dependents) = Default::default();
        let health = Arc::new(Self {
            versions: Arc::new(Counter::new(1)),
            announcements: Arc::new(Counter::new(0)),
            state: Mutex::new(State {
                loaded: now(),
                fault: None,
                certificates,
                inputs,
                dependents,
            }),
        });
        health.show_certificates(Vec::from_iter(certificate));
        health
    }

    /// Records a new value that `store` puts in use, and gives what `store` gives.
    ///
    /// `store` runs under the lock, so that concurrent writers cannot leave the value and the
    /// status mismatched.
    pub(crate) fn replace<R>(
        self: &Arc<Self>,
        certificate: Option<Certificate>,
        store: impl FnOnce() -> R,
    ) -> R {
        let mut state = lock(&self.state);
        let stored = store();
        (state.loaded, state.fault) = (now(), None);
        state.certificates = Vec::from_iter(certificate.map(|it| self.with_alarm(it)));
        stored
    }

    /// Reports `certificates` instead of those of the inputs. An empty list reverts to those of the
    /// inputs.
    pub(crate) fn show_certificates(self: &Arc<Self>, certificates: Vec<Certificate>) {
        let mut state = lock(&self.state);
        if !state.certificates.iter().map(|(held, _)| held).eq(&certificates) {
            state.certificates = certificates.into_iter().map(|it| self.with_alarm(it)).collect();
        }
    }

    /// Sets the error without notifying anyone. Returns whether it changed.
    pub(crate) fn set_error(&self, error: Option<Error>) -> bool {
        let mut state = lock(&self.state);
        let (before, since) = state.fault.take().unzip();
        let has_changed = before != error;
        state.fault = error.map(|error| (error, since.unwrap_or_else(SystemTime::now)));
        has_changed
    }

    /// Like [`Self::set_error`], and wakes the monitors if the error changed.
    pub(crate) fn report(self: &Arc<Self>, error: Option<Error>) -> bool {
        let has_changed = self.set_error(error);
        if has_changed {
            self.announce_status();
        }
        has_changed
    }

    /// Wakes the tasks that wait for a new value, and updates the dependents.
    pub(crate) fn announce_value(&self) {
        advance(&self.versions);
        advance(&self.announcements);
        self.dependents().into_iter().for_each(Dependent::input_changed);
    }

    /// Wakes the monitors of this, and of all that depends on it.
    pub(crate) fn announce_status(self: &Arc<Self>) {
        let all =
            reachable(self, |it| it.dependents().into_iter().map(Dependent::health).collect());
        all.iter().for_each(|health| advance(&health.announcements));
    }

    pub(crate) fn add_dependent(&self, dependent: Weak<dyn Dependent>) {
        let dependents = &mut lock(&self.state).dependents;
        if dependents.len() == dependents.capacity() {
            dependents.retain(|dependent| dependent.strong_count() > 0);
        }
        dependents.push(dependent);
    }

    pub(crate) fn age(&self) -> Duration {
        lock(&self.state).loaded.0.elapsed()
    }

    pub(crate) fn status(self: &Arc<Self>) -> Status {
        let (version, loaded_at) = (self.versions.count(), lock(&self.state).loaded.1);
        let mut faults = Vec::new();
        reachable(self, |health| {
            let state = lock(&health.state);
            faults.extend(state.fault.clone());
            state.inputs.clone()
        });
        Status {
            version,
            loaded_at,
            failing_since: faults.iter().map(|(_, since)| *since).min(),
            error: faults.into_iter().next().map(|(error, _)| error),
            certificates: self.certificates(),
        }
    }

    pub(crate) fn certificates(self: &Arc<Self>) -> Vec<Certificate> {
        let mut all = Vec::new();
        reachable(self, |health| {
            let state = lock(&health.state);
            for (certificate, _) in &state.certificates {
                if !all.contains(certificate) {
                    all.push(certificate.clone());
                }
            }
            if state.certificates.is_empty() { state.inputs.clone() } else { Vec::new() }
        });
        all
    }

    fn dependents(&self) -> Vec<Arc<dyn Dependent>> {
        lock(&self.state).dependents.iter().filter_map(Weak::upgrade).collect()
    }

    /// Sets an alarm for the certificate's expiry. If it has already expired, its loader reports
    /// that instead, since the loader may still refuse it.
    fn with_alarm(self: &Arc<Self>, certificate: Certificate) -> (Certificate, Option<Alarm>) {
        let (this, copy) = (Arc::downgrade(self), certificate.clone());
        let on_expiry = move || {
            copy.log_expiry();
            this.upgrade().inspect(Self::announce_status);
        };
        let alarm =
            (!certificate.is_expired()).then(|| Alarm::set(certificate.not_after, on_expiry));
        (certificate, alarm)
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
            part.add_dependent(Arc::<Self>::downgrade(self));
        }
        self.announce_status();
    }
}

impl Dependent for Health {
    fn health(self: Arc<Self>) -> Arc<Health> {
        self
    }

    fn input_changed(self: Arc<Self>) {
        lock(&self.state).loaded = now();
        self.announce_value();
    }
}

/// Wakers are the caller's code, and one that panics must not stop the rest.
fn advance(counter: &Counter) {
    let _ = catch_unwind(AssertUnwindSafe(|| counter.advance()));
}

fn now() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}
