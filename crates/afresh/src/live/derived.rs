//! Values that are computed from other values.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::handle::Live;
use super::published::Published;
use super::source::Source;
use crate::Error;
use crate::error::BoxError;
use crate::status::{Certificate, Dependent, Health};
use crate::sync::lock;

impl<T: Send + Sync + 'static> Live<T> {
    /// A value that `derive` computes from this one: now, and after each change.
    ///
    /// If `derive` later fails or panics, the last good value stays. The derived value's status
    /// shows that error, and also any error of its input.
    ///
    /// `derive` runs on the thread that loaded or set this value, and holds up its next change. It
    /// has to be quick, and must not refresh or set it. For slow work, use [`Live::subscribe`].
    ///
    /// ```
    /// let (text, setter) = afresh::Live::settable("8080");
    /// let port = text.map(|text| Ok(text.parse::<u16>()?))?;
    /// setter.set("eighty");
    /// assert!(*port.get() == 8080 && port.last_error().is_some());
    /// # Ok::<(), afresh::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `derive` refuses the current value.
    pub fn map<U: Send + Sync + 'static>(
        &self,
        mut derive: impl FnMut(&T) -> Result<U, BoxError> + Send + 'static,
    ) -> Result<Live<U>, Error> {
        let input = self.clone();
        start(vec![self.as_input()], Box::new(move || derive(&input.get_owned())))
    }

    /// Like [`Live::map`], from this value and another. A change of either gives a new value.
    ///
    /// Files that have to be seen at one moment belong in one [`Live::from_files`].
    ///
    /// # Errors
    ///
    /// If `derive` refuses the current values.
    pub fn combine<U: Send + Sync + 'static, V: Send + Sync + 'static>(
        &self,
        other: &Live<U>,
        mut derive: impl FnMut(&T, &U) -> Result<V, BoxError> + Send + 'static,
    ) -> Result<Live<V>, Error> {
        let inputs = vec![self.as_input(), other.as_input()];
        let (one, other) = (self.clone(), other.clone());
        start(inputs, Box::new(move || derive(&one.get_owned(), &other.get_owned())))
    }

    fn as_input(&self) -> (Arc<Health>, Arc<Source>) {
        (self.health().clone(), self.source.clone())
    }
}

type Derive<T> = Box<dyn FnMut() -> Result<T, BoxError> + Send>;

fn start<T: Send + Sync + 'static>(
    inputs: Vec<(Arc<Health>, Arc<Source>)>,
    mut derive: Derive<T>,
) -> Result<Live<T>, Error> {
    let (inputs, sources): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    let mut paths = Vec::from_iter(sources.iter().flat_map(|source| source.paths()));
    paths.sort();
    paths.dedup();
    let seen = generation(&inputs);
    let published = Published::new(run(&mut derive, &paths)?, inputs.clone());
    let derivation = Arc::new(Derivation {
        state: Mutex::new(State { derive, seen, certificates: published.health.certificates() }),
        published: published.clone(),
        inputs,
        paths,
    });
    for input in &derivation.inputs {
        input.add_dependent(Arc::<Derivation<T>>::downgrade(&derivation));
    }
    // An input may have changed before we followed it.
    derivation.clone().input_changed();
    let source = Arc::new(Source::Derived { inputs: sources, _derivation: derivation });
    Ok(Live { published, source })
}

struct Derivation<T> {
    inputs: Vec<Arc<Health>>,
    /// The files behind the inputs, for messages.
    paths: Vec<PathBuf>,
    published: Arc<Published<T>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    derive: Derive<T>,
    /// The generation that `derive` last ran on.
    seen: u64,
    /// The certificates that the current value holds, or was derived from.
    certificates: Vec<Certificate>,
}

impl<T: Send + Sync + 'static> Dependent for Derivation<T> {
    fn health(self: Arc<Self>) -> Arc<Health> {
        self.published.health.clone()
    }

    fn input_changed(self: Arc<Self>) {
        let health = &self.published.health;
        let mut state = lock(&self.state);
        let generation = generation(&self.inputs);
        if std::mem::replace(&mut state.seen, generation) == generation {
            return;
        }
        match run(&mut state.derive, &self.paths) {
            Ok(value) => {
                self.published.replace(value);
                state.certificates = health.certificates();
            }
            Err(error) => {
                health.show_certificates(state.certificates.clone());
                if health.set_error(Some(error.clone())) {
                    tracing::warn!(%error, "cannot derive a new value; keeping the last good one");
                }
                // Announce even if this error is unchanged, since an input's error may have ended.
                health.announce_status();
            }
        }
    }
}

/// Grows with each change of an input. Read before the values, so that no change is missed.
fn generation(inputs: &[Arc<Health>]) -> u64 {
    inputs.iter().map(|input| input.versions.count()).sum()
}

fn run<T>(derive: &mut Derive<T>, paths: &[PathBuf]) -> Result<T, Error> {
    // The panic's message is left out: the hook has shown it, and it may quote the input.
    catch_unwind(AssertUnwindSafe(derive))
        .unwrap_or_else(|_| Err("the function that derives a value panicked".into()))
        .map_err(|cause| Error::of_callback(paths, cause))
}
