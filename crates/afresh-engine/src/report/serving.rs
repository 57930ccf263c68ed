//! Whether the program should get traffic: the answer of `/serving`, and the kubelet's requests for
//! it.
//!
//! A pod is ready or not as a whole, so all rules of the process share one answer.

use std::cell::Cell;
use std::time::Instant;

/// `/serving` fails for as long as one of these lives.
pub struct OutOfService(());

impl OutOfService {
    pub fn begin() -> Self {
        REASONS.set(REASONS.get() + 1);
        Self(())
    }
}

impl Drop for OutOfService {
    fn drop(&mut self) {
        REASONS.set(REASONS.get() - 1);
    }
}

/// The kubelet's requests for `/serving`.
#[derive(Clone, Copy)]
pub struct Probes {
    pub last: Instant,
    /// How many have failed in a row.
    pub failed: u32,
}

/// `None` if the kubelet has never asked.
pub fn probes() -> Option<Probes> {
    PROBES.get()
}

pub(super) fn answer(is_kubelet: bool) -> bool {
    let is_serving = REASONS.get() == 0;
    if is_kubelet {
        let before = PROBES.get().map_or(0, |probes| probes.failed);
        let failed = if is_serving { 0 } else { before.saturating_add(1) };
        PROBES.set(Some(Probes { last: Instant::now(), failed }));
    }
    is_serving
}

thread_local! {
    static REASONS: Cell<usize> = const { Cell::new(0) };
    static PROBES: Cell<Option<Probes>> = const { Cell::new(None) };
}
