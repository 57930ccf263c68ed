//! Mosquitto, Dovecot and Postfix, which lose TLS or exit on files that they cannot use.

use std::os::unix::fs::chown;

use afresh_testkit::{free_port, wait_until};

use crate::machine::isolation::isolated;
use crate::machine::programs::{self, MOSQUITTO};
use crate::machine::{Machine, NOBODY};
use crate::{append, install_weak_pair, renew_and_prove};

const IMAP: Option<&str> = Some("imap");
const SMTP: Option<&str> = Some("smtp");

#[test]
#[ignore = "needs root, openssl and mosquitto"]
fn mosquitto() {
    let machine = Machine::new();
    let first = machine.renew();
    programs::configure_mosquitto(&machine, &format!("listener {} 127.0.0.1", free_port()));
    let afresh =
        machine.afresh(&format!("afresh run --preset mosquitto --file /etc/tls -- {MOSQUITTO}"));
    let good = renew_and_prove(&machine, None, &first);

    install_weak_pair(&machine);
    machine.wait_for_refusal("validate", "1024 bits");
    let next = machine.install("/etc/tls", machine.ca.issue(), 0);
    machine.wait_for_refusal("validate", "cannot read");
    assert!(machine.serves(None, &good));
    chown(machine.path("/etc/tls/tls.key"), Some(NOBODY), None).unwrap();
    machine.wait_for_proof(None, &next);

    append(&machine, "/etc/mosquitto/mosquitto.conf", "no_such_option 1");
    machine.renew();
    machine.wait_for_refusal("validate", "`mosquitto -h`");
    assert!(machine.serves(None, &next));
    assert_eq!(afresh.output().matches("protocol error").count(), 1, "{}", afresh.output());
}

#[test]
#[ignore = "needs root, openssl and mosquitto"]
fn a_config_that_nothing_can_prove_is_reloaded_and_says_so() {
    let machine = Machine::new();
    let first = machine.renew();
    programs::configure_mosquitto(&machine, "");
    let afresh = machine
        .afresh(&format!("afresh run --preset mosquitto --file /etc/mosquitto -- {MOSQUITTO}"));
    machine.wait_until_served(None, &first);
    programs::configure_mosquitto(&machine, "allow_anonymous true");
    afresh.wait_for_output("Reloading config");
    machine.wait_for_status("the reason", |rule| {
        rule["state"] == "unverified" && rule.to_string().contains("shows no sign of a reload")
    });
}

#[test]
#[ignore = "needs root, openssl and dovecot"]
fn dovecot() {
    let (machine, imaps) = (Machine::new(), free_port());
    let (first, dovecot) = (machine.renew(), programs::dovecot(&machine));
    let path = "/etc/dovecot/dovecot.conf";
    machine.write_exactly(
        path,
        &machine.read(path).replacen("port = 0", &format!("port = {imaps}"), 1),
    );
    let _afresh =
        machine.afresh(&format!("afresh run --preset dovecot --file /etc/tls -- {}", dovecot.line));
    let good = renew_and_prove(&machine, IMAP, &first);
    assert!(machine.serves_on(imaps, None, &good));
    assert!(machine.serves_on(dovecot.pop3_port, Some("pop3"), &good));

    install_weak_pair(&machine);
    machine.wait_for_refusal("validate", "1024 bits");
    append(&machine, path, "no_such_setting = 1");
    machine.renew();
    machine.wait_for_refusal("validate", "doveconf");
    assert!(machine.serves(IMAP, &good));
}

/// The target is a script here, and Postfix's master is its child.
#[test]
#[ignore = "needs root, openssl and postfix"]
fn postfix() {
    let machine = Machine::new();
    let first = machine.renew();
    let line = programs::postfix(&machine, "/etc/tls/tls.key /etc/tls/tls.crt");
    let mut afresh = machine.afresh(&format!(
        "afresh run --preset postfix --file /etc/tls --file /etc/postfix -- {line}"
    ));
    let good = renew_and_prove(&machine, SMTP, &first);

    // The master would exit on either.
    let config = machine.read("/etc/postfix/main.cf");
    append(&machine, "/etc/postfix/main.cf", "default_process_limit = many");
    machine.wait_for_refusal("validate", "`master -d -t` exited with 1");
    machine.write_exactly("/etc/postfix/main.cf", &config);
    append(&machine, "/etc/postfix/master.cf", "too few fields");
    machine.wait_for_refusal("validate", "`postconf -n` exited with 1");
    machine.wait_until_served(SMTP, &good);
    assert!(afresh.is_running());
}

/// Each new `smtpd` reads the files, so only a stage keeps bad ones from it.
#[test]
#[ignore = "needs root, unshare, openssl and postfix"]
fn postfix_is_told_from_a_namesake_and_with_a_stage_never_sees_a_weak_key() {
    isolated(|| {
        let machine = Machine::new();
        machine.run("cp /bin/sleep /run/master");
        let mut namesake = machine.start("env /run/master 600");
        let renew = |pair| machine.install("/etc/source", pair, NOBODY);
        let first = renew(machine.ca.issue());
        let line = programs::postfix(&machine, "/etc/tls/tls.key /etc/tls/tls.crt");
        let _afresh =
            machine.afresh("afresh watch --preset postfix --file /etc/source --stage /etc/tls");
        wait_until("the stage", || machine.read("/etc/tls/tls.crt") == first.cert);
        let _postfix = machine.start(line);
        machine.wait_for_proof(SMTP, &first);
        let good = renew(machine.ca.issue());
        machine.wait_for_proof(SMTP, &good);

        renew(machine.weak_pair());
        machine.wait_for_refusal("validate", "1024 bits");
        assert!(machine.serves(SMTP, &good) && namesake.is_running());
    });
}
