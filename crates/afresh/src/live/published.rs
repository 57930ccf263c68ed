//! What a source writes and every handle reads.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::status::{Certificate, Health};

/// The value in use, and the facts about it. Reading the value takes no lock.
pub(super) struct Published<T> {
    pub(super) value: ArcSwap<T>,
    pub(super) health: Arc<Health>,
}

impl<T: 'static> Published<T> {
    pub(super) fn new(value: T, inputs: Vec<Arc<Health>>) -> Arc<Self> {
        let health = Health::new(certificate_in(&value), inputs);
        Arc::new(Self { value: ArcSwap::from_pointee(value), health })
    }

    /// Waiters are woken last, so that they find the new value.
    pub(super) fn replace(&self, value: T) {
        let old = self.health.replace(certificate_in(&value), || self.value.swap(Arc::new(value)));
        self.health.announce_value();
        // The old value's destructor is the caller's code, and may panic.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(old)));
    }
}

/// Finds the certificate by downcasting, so that it works for values that were read, set or
/// derived.
fn certificate_in(value: &dyn Any) -> Option<Certificate> {
    #[cfg(feature = "rustls-023")]
    if let Some(identity) = value.downcast_ref::<crate::rustls_023::Identity>() {
        return Some(Certificate::of_leaf(&identity.leaf));
    } else if let Some(trust) = value.downcast_ref::<crate::rustls_023::Trust>() {
        return trust.bundle.clone();
    }
    #[cfg(any(feature = "azure", feature = "kube-5"))]
    if let Some(pair) = value.downcast_ref::<afresh_core::Pair>() {
        return Some(Certificate::of_leaf(pair.leaf()));
    } else if let Some(bundle) = value.downcast_ref::<crate::status::Bundle>() {
        return Certificate::of_bundle(&bundle.0);
    }
    value.downcast_ref::<Certificate>().cloned()
}
