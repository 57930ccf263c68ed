//! Waiting, on the clock that the Azure SDK uses.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

/// The output of `work`, or `None` if it takes longer than `limit`.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), pin!(sleep(limit))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

pub(super) async fn sleep(duration: Duration) {
    azure_core::sleep::sleep(duration.try_into().unwrap_or(azure_core::time::Duration::MAX)).await;
}
