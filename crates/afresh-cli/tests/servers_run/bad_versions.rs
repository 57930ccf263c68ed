//! Real servers under load get 20 versions, 10 of them bad. `benchmarks/bad-versions` has the rest of
//! the ways, and the times.

use std::process::Command;

use afresh_testkit::lab::repository;
use afresh_testkit::process::stdout_of;

#[test]
#[ignore = "needs python3, openssl and nginx"]
fn nginx_loses_no_request_to_a_reload_that_it_survives() {
    play("nginx", "reload");
}

#[test]
#[ignore = "needs python3, openssl and haproxy"]
fn haproxy_loses_no_request_to_an_overlap() {
    play("HAProxy", "overlap");
}

#[test]
#[ignore = "needs python3, openssl and gunicorn"]
fn gunicorn_loses_no_request_to_an_overlap() {
    play("Gunicorn", "overlap");
}

fn play(program: &str, way: &str) {
    let mut command = Command::new(repository().join("benchmarks/bad-versions"));
    let table =
        stdout_of(command.args([env!("CARGO_BIN_EXE_afresh"), program, "--way", way, "--staged"]));
    assert!(table.contains(&format!("| {program} | {way} | yes | 10 | 0 |")), "{table}");
}
