//! `afresh node` on a toy node.

#![cfg(feature = "kube")]

mod control;
mod discovery;
mod problems;
mod restarts;
mod rollbacks;
#[path = "../toy_node/mod.rs"]
mod toy_node;
