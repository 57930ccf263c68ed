//! Turns what the watcher observes into published values: settle, parse, publish, warn.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use afresh_core::{Burst, Digest, Observation, Role, Spec, Version, Watch};

use super::published::Published;
use crate::sync::lock;
use crate::{Error, ErrorKind};

pub(super) type Parser<T> = Box<dyn FnMut(&Version) -> Result<T, Error> + Send>;

/// Watches `spec`, and blocks until there is a first value or a reason why there is none.
pub(super) fn start<T: Send + Sync + 'static>(
    spec: Spec,
    fallback: Option<T>,
    parse: Parser<T>,
) -> Result<(Arc<Published<T>>, Loading), Error> {
    let mut paths: Vec<PathBuf> = spec.inputs.iter().map(|input| input.path.clone()).collect();
    paths.dedup();
    let loader = Arc::new(Loader {
        paths: paths.into(),
        // A token is one line in one file, so there is nothing to wait for.
        settles: spec.inputs.iter().any(|input| input.role != Role::Token),
        state: Mutex::new(State {
            parse,
            published: None,
            in_use: None,
            unsettled: None,
            burst: None,
            fault: None,
            timer_runs: false,
        }),
        progress: Condvar::new(),
    });
    // Weak, so that the value and the parser go with the last handle.
    let observer = Arc::downgrade(&loader);
    let watch = afresh_core::watch(spec, move |observation| {
        if let Some(loader) = observer.upgrade() {
            loader.observe(observation);
        }
    });
    let published = loader.first_value(fallback)?;
    Ok((published, Loading { paths: loader.paths.clone(), watch, loader }))
}

/// Keeps a value following its files until dropped.
pub(super) struct Loading {
    paths: Arc<[PathBuf]>,
    watch: Watch,
    loader: Arc<dyn Flush>,
}

impl Loading {
    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Reads the files, loads them without waiting for quiet, and then calls `done`.
    pub(super) fn refresh(&self, done: impl FnOnce() + Send + 'static) {
        let loader = self.loader.clone();
        self.watch.refresh(move || {
            loader.flush();
            done();
        });
    }
}

/// A [`Loader`] without the type of its value.
trait Flush: Send + Sync {
    fn flush(&self);
}

struct Loader<T> {
    paths: Arc<[PathBuf]>,
    settles: bool,
    state: Mutex<State<T>>,
    /// Wakes the constructor and the timer.
    progress: Condvar,
}

struct State<T> {
    parse: Parser<T>,
    published: Option<Arc<Published<T>>>,
    in_use: Option<Digest>,
    unsettled: Option<Unsettled>,
    /// The current burst of observations, valid or not.
    burst: Option<Burst>,
    fault: Option<Fault>,
    timer_runs: bool,
}

/// A version that waits for its files to be quiet.
struct Unsettled {
    version: Arc<Version>,
    due: Instant,
}

/// Why the files on disk are not in use.
struct Fault {
    error: Error,
    /// How long a constructor waits for the fault to clear.
    max_wait: Duration,
    /// `None` once it has been logged.
    warn_at: Option<Instant>,
}

impl<T: Send + Sync + 'static> Loader<T> {
    fn first_value(&self, fallback: Option<T>) -> Result<Arc<Published<T>>, Error> {
        let started = Instant::now();
        let mut state = self.lock();
        let error = loop {
            if let Some(published) = &state.published {
                return Ok(published.clone());
            }
            let max_wait = state.fault.as_ref().map_or(FIRST_READ, |fault| fault.max_wait);
            match (max_wait.checked_sub(started.elapsed()), &state.fault) {
                (Some(left), _) => state = self.wait(state, left),
                (None, Some(fault)) => break fault.error.clone(),
                (None, None) => break self.error(ErrorKind::NotReady, "reading takes too long"),
            }
        };
        let Some(fallback) = fallback else {
            // The caller reports it.
            state.fault = None;
            self.progress.notify_all();
            return Err(error);
        };
        let published = Published::new(fallback, Vec::new());
        published.health.set_error(Some(error));
        Ok(state.published.insert(published).clone())
    }

    fn observe(self: &Arc<Self>, observation: Observation) {
        let mut state = self.lock();
        let now = Instant::now();
        let due = Burst::extend(&mut state.burst, SETTLE, now).settled(SETTLE);
        state.unsettled = None;
        match observation {
            Observation::Valid(version) => {
                if self.settles && state.published.is_some() && !version.is_whole() && due > now {
                    state.unsettled = Some(Unsettled { version, due });
                } else {
                    self.load(&mut state, &version);
                }
            }
            Observation::Invalid(problem) => {
                let max_wait = if problem.is_permanent() { Duration::ZERO } else { MID_ROTATION };
                state.record(Error::from_problem(&problem), max_wait);
            }
            Observation::NotReady { path, reason, until, .. } => {
                let is_far = until.is_some_and(|until| until > SystemTime::now() + NOT_READY);
                let max_wait = if is_far { Duration::ZERO } else { NOT_READY };
                state.record(Error::not_ready(path, reason), max_wait);
            }
        }
        self.progress.notify_all();
        self.ensure_timer(&mut state);
    }

    fn load(&self, state: &mut State<T>, version: &Version) {
        state.burst = None;
        if state.in_use == Some(version.digest()) {
            return state.recover();
        }
        // The panic's message is left out: the hook has shown it, and it may quote the file.
        let parsed = catch_unwind(AssertUnwindSafe(|| (state.parse)(version)))
            .unwrap_or_else(|_| Err(self.error(ErrorKind::Invalid, "the parser panicked")));
        let value = match parsed {
            Ok(value) => value,
            Err(error) => return state.record(error, MID_ROTATION),
        };
        state.in_use = Some(version.digest());
        state.fault = None;
        for warning in version.warnings() {
            tracing::warn!(paths = ?self.paths, warning, "loaded with a warning");
        }
        for suspicion in version.suspicions() {
            tracing::warn!(paths = ?self.paths, suspicion, "loaded a suspicious replacement");
        }
        let Some(published) = &state.published else {
            state.published = Some(Published::new(value, Vec::new()));
            return;
        };
        published.replace(value);
        let number = published.health.versions.count();
        tracing::info!(paths = ?self.paths, version = number, "loaded a new version");
    }

    fn load_unsettled(&self, state: &mut State<T>) {
        if let Some(unsettled) = state.unsettled.take() {
            self.load(state, &unsettled.version);
        }
    }

    /// The timer's thread lives only while there is a deadline, so an idle value has none.
    fn ensure_timer(self: &Arc<Self>, state: &mut State<T>) {
        if state.timer_runs || state.deadline().is_none() {
            return;
        }
        let loader = self.clone();
        let thread = std::thread::Builder::new().name("afresh-settle".into());
        state.timer_runs = thread.spawn(move || loader.run_timer()).is_ok();
        if !state.timer_runs {
            // Without a timer thread, load and warn now rather than never.
            self.load_unsettled(state);
            state.warn();
        }
    }

    fn run_timer(&self) {
        let mut state = self.lock();
        while let Some(deadline) = state.deadline() {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => state = self.wait(state, left),
                None if state.unsettled.is_some() => self.load_unsettled(&mut state),
                None => state.warn(),
            }
        }
        state.timer_runs = false;
    }

    fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::of_set(kind, &self.paths, cause)
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        lock(&self.state)
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State<T>>,
        most: Duration,
    ) -> MutexGuard<'a, State<T>> {
        self.progress.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0
    }
}

impl<T: Send + Sync + 'static> Flush for Loader<T> {
    fn flush(&self) {
        self.load_unsettled(&mut self.lock());
        self.progress.notify_all();
    }
}

impl<T> State<T> {
    fn deadline(&self) -> Option<Instant> {
        match &self.unsettled {
            Some(unsettled) => Some(unsettled.due),
            None => self.fault.as_ref()?.warn_at,
        }
    }

    fn record(&mut self, error: Error, max_wait: Duration) {
        if let Some(published) = &self.published {
            published.health.set_error(Some(error.clone()));
        }
        let warn_at = match self.fault.take() {
            Some(older) if older.error == error || older.warn_at.is_some() => older.warn_at,
            _ => Some(Instant::now() + WARN_AFTER),
        };
        self.fault = Some(Fault { error, max_wait, warn_at });
    }

    /// The files are back to what is in use.
    fn recover(&mut self) {
        if let (Some(_), Some(published)) = (self.fault.take(), &self.published) {
            published.health.report(None);
        }
    }

    fn warn(&mut self) {
        if let Some(fault) = &mut self.fault
            && fault.warn_at.take().is_some()
            && let Some(published) = &self.published
        {
            tracing::warn!(error = %fault.error, "files are unusable; keeping the last good value");
            published.health.announce_status();
        }
    }
}

/// How long files must stay unchanged, unless the change is known to be complete.
const SETTLE: Duration = Duration::from_millis(100);
/// The delay before a warning. Many rotations make the files unusable for a moment.
const WARN_AFTER: Duration = Duration::from_secs(2);
/// A program that starts between the writing of a key and of its certificate should not fail.
const MID_ROTATION: Duration = Duration::from_millis(250);
/// Outlasts the five seconds that the watcher gives a writer to close its file.
const NOT_READY: Duration = Duration::from_secs(7);
/// The limit for the first read. The watcher reports a hung read much sooner.
const FIRST_READ: Duration = Duration::from_secs(60);
