//! `afresh node`: keeps the static pods, etcd and the kubelet of a node current with their files.
//!
//! [`discovery`] turns the manifests and units into plans, using the table in [`knowledge`]. A
//! [`service`] follows the process of one plan. [`rule`] describes the service to the driver, which
//! checks its files with [`validate`] and replaces its process with [`restart`]. [`commands`] has
//! the agent, `--once` and `--dry-run`.
//!
//! Internal to afresh: it may change in any release.

#[macro_use]
extern crate afresh_engine;

mod api;
mod commands;
mod contents;
pub mod discovery;
mod etcd;
pub mod host;
mod json;
pub mod knowledge;
#[cfg(test)]
mod mutation_tests;
mod options;
mod restart;
mod rule;
mod service;
mod state;
pub mod validate;

use std::fs::File;
use std::process::ExitCode;

use afresh_engine::blocking;
use afresh_engine::failure::Failure;
pub use options::Args;

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    let node = service::Node::new(args);
    let is_dry_run = node.args.reporting.dry_run;
    if !is_dry_run && !node.args.once {
        return commands::agent(node).await;
    }
    let marker = state::reading_marker(&node.args.state_dir());
    let _marker = blocking::run_with_timeout(|| File::open(marker)).await;
    if is_dry_run { commands::dry_run(&node).await } else { commands::once(node).await }
}
