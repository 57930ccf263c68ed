//! The charts and the patches of `deploy/`, applied as they are shipped to a real cluster.
#![cfg(feature = "kube")]

mod chart;
mod cluster;
mod controller;
mod guide;
mod image;
mod injection;
mod patches;
mod restarts;
mod rollouts;
