//! Locking that ignores poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No state in this crate is ever left half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
