//! `--preset` against the real programs, with the preset and the files as the only flags.

mod containers;
mod databases;
mod guards;
#[path = "../machine/mod.rs"]
mod machine;
mod messaging;
mod web;

use afresh_testkit::pki::Pair;
use machine::{Machine, NOBODY};

/// The first pair and then a new one must be served, and afresh must know it. Gives the new one.
#[track_caller]
fn renew_and_prove(machine: &Machine, starttls: Option<&str>, first: &Pair) -> Pair {
    machine.wait_for_proof(starttls, first);
    let next = machine.renew();
    machine.wait_for_proof(starttls, &next);
    next
}

/// The pair matches, so only the preset or the server can refuse it.
fn install_weak_pair(machine: &Machine) {
    machine.install("/etc/tls", machine.weak_pair(), NOBODY);
}

fn append(machine: &Machine, path: &str, line: &str) {
    machine.write_exactly(path, &format!("{}\n{line}\n", machine.read(path)));
}
