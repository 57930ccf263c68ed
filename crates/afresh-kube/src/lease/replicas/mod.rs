//! The replicas that share a Lease, and their health checks.

mod budgets;
mod nodes;
mod objects;
mod pods;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
pub use nodes::Nodes;
pub use pods::Pods;

use super::record::{LeaseRecord, Replica};
use super::turns::{Budget, Health, Peer};
use crate::ApiError;

#[async_trait(?Send)]
pub trait Replicas {
    /// Long enough for a dead holder to show as down.
    fn lease_duration(&self) -> Duration;

    /// Returns this replica and, for a pod, its creation time. Must succeed before the checks below
    /// are called.
    async fn identify(&mut self) -> Result<(Replica, Option<Timestamp>), ApiError>;

    /// This replica's health as the cluster sees it. `Up` if it can never be checked.
    async fn own_health(&self) -> Health;

    async fn health(&self, replica: &Replica) -> Health;

    async fn peers(&self, record: &LeaseRecord) -> Result<Vec<Peer>, String>;

    async fn budget(&self) -> Budget {
        Budget::Allows
    }
}

fn unanswered(error: ApiError) -> Health {
    match error {
        ApiError::Forbidden(_) => unknowable(error),
        _ => Health::Unknown(format!("cannot be checked for now ({error})")),
    }
}

fn unknowable(cause: impl std::fmt::Display) -> Health {
    Health::Unknowable(format!("cannot be checked ({cause})"))
}
