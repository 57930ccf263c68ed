//! A Java server with a keystore, which it refuses if its entry has another alias.

use crate::machine::{Machine, programs};
use crate::{QUICK, STAGED};

#[test]
#[ignore = "needs a JDK and openssl"]
fn a_jks_keystore_is_reloaded() {
    reload("jks");
}

#[test]
#[ignore = "needs a JDK and openssl"]
fn a_pkcs12_keystore_is_reloaded() {
    reload("p12");
}

/// Most Java servers have no reload, and exit at their start on a keystore that they refuse.
#[test]
#[ignore = "needs a JDK and openssl"]
fn a_restart_that_fails_on_a_keystore_is_taken_back() {
    let machine = Machine::new();
    programs::build_java_server(&machine);
    let first = machine.renew_keystore("p12", "server");
    let afresh = machine.afresh(&format!(
        "afresh run --file /etc/app/server.p12 --stage /var/stage --restart {FLAGS} {STAGED} \
         -- {JAVA} /var/stage/server.p12"
    ));
    machine.wait_for_proof(None, &first);

    machine.renew_keystore("p12", "another");
    afresh.wait_for_output("no entry named server");
    machine.wait_for_rollback();
    machine.wait_until_served(None, &first);
}

fn reload(extension: &str) {
    let machine = Machine::new();
    programs::build_java_server(&machine);
    let first = machine.renew_keystore(extension, "server");
    let keystore = format!("/etc/app/server.{extension}");
    let afresh = machine.afresh(&format!(
        "afresh run --file {keystore} --signal HUP {FLAGS} {QUICK} -- {JAVA} {keystore}"
    ));
    machine.wait_for_proof(None, &first);
    let good = machine.renew_keystore(extension, "server");
    machine.wait_for_proof(None, &good);

    machine.renew_keystore(extension, "another");
    afresh.wait_for_output("keeping the old keystore");
    machine.wait_for_state("stale");
    assert!(machine.serves(None, &good));
    machine.wait_for_proof(None, &machine.renew_keystore(extension, "server"));
}

const FLAGS: &str =
    "--password-file /etc/app/password --ready tcp://127.0.0.1:8443 --verify tls://127.0.0.1:8443";
const JAVA: &str = "java -Dport=PORT -jar /var/lib/app/app.jar";
