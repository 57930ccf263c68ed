//! What keeps a value up to date.

use std::path::PathBuf;
use std::sync::Arc;

use super::loader::Loading;
use crate::changed::Counter;
use crate::status::Follower;

/// It works until it is dropped.
pub(super) enum Source {
    Files(Loading),
    /// A fixed value, or one that the program sets.
    Memory,
    Derived {
        inputs: Vec<Arc<Source>>,
        _derivation: Arc<dyn Follower>,
    },
}

impl Source {
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        match self {
            Self::Files(loading) => loading.paths().to_vec(),
            Self::Memory => Vec::new(),
            Self::Derived { inputs, .. } => inputs.iter().flat_map(|it| it.paths()).collect(),
        }
    }

    /// Reads all files behind the value, and advances `finished` once they are loaded.
    pub(super) fn refresh(&self, finished: Arc<Counter>) {
        self.refresh_holding(&Arc::new(AdvanceOnDrop(finished)));
    }

    fn refresh_holding(&self, guard: &Arc<AdvanceOnDrop>) {
        match self {
            Self::Files(loading) => {
                let guard = guard.clone();
                loading.refresh(move || drop(guard));
            }
            Self::Memory => {}
            Self::Derived { inputs, .. } => inputs.iter().for_each(|it| it.refresh_holding(guard)),
        }
    }
}

struct AdvanceOnDrop(Arc<Counter>);

impl Drop for AdvanceOnDrop {
    fn drop(&mut self) {
        self.0.advance();
    }
}
