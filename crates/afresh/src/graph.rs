//! Walks over values that are derived from one another.

use std::collections::HashSet;
use std::sync::Arc;

/// `first` and every node reachable through `next`, depth first, each once.
pub(crate) fn reachable<T>(first: &Arc<T>, mut next: impl FnMut(&T) -> Vec<Arc<T>>) -> Vec<Arc<T>> {
    let (mut found, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![first.clone()]);
    while let Some(node) = open.pop() {
        if seen.insert(Arc::as_ptr(&node)) {
            open.extend(next(&node).into_iter().rev());
            found.push(node);
        }
    }
    found
}
