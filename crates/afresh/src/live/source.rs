//! What keeps a value up to date.

use std::path::PathBuf;
use std::sync::Arc;

use super::loader::Loading;
use crate::changed::Counter;
use crate::graph::reachable;
use crate::status::Dependent;

/// Keeps a value up to date until dropped.
pub(super) enum Source {
    Files(Loading),
    /// A fixed value, or one that the program sets.
    Memory,
    Derived {
        inputs: Vec<Arc<Source>>,
        _derivation: Arc<dyn Dependent>,
    },
}

impl Source {
    pub(super) fn paths(self: &Arc<Self>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.for_each_set(|loading| paths.extend_from_slice(loading.paths()));
        paths
    }

    /// Reads all files behind the value, and advances `finished` once they are loaded.
    pub(super) fn refresh(self: &Arc<Self>, finished: Arc<Counter>) {
        let guard = Arc::new(AdvanceOnDrop(finished));
        self.for_each_set(|loading| {
            let guard = guard.clone();
            loading.refresh(move || drop(guard));
        });
    }

    fn for_each_set(self: &Arc<Self>, mut visit: impl FnMut(&Loading)) {
        reachable(self, |source| match source {
            Self::Files(loading) => {
                visit(loading);
                Vec::new()
            }
            Self::Memory => Vec::new(),
            Self::Derived { inputs, .. } => inputs.clone(),
        });
    }
}

struct AdvanceOnDrop(Arc<Counter>);

impl Drop for AdvanceOnDrop {
    fn drop(&mut self) {
        self.0.advance();
    }
}
