//! `afresh node` against the lab's kubelet and control plane, which these tests restart.
//!
//! `AFRESH_LONG_TESTS=1` adds slower rounds.

#![cfg(feature = "kube")]

mod agent;
mod control_plane;
mod fleet;
mod guide;

fn long() -> bool {
    std::env::var_os("AFRESH_LONG_TESTS").is_some()
}
