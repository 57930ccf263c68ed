//! `--verify workers`: servers that start new workers for each config that they accept.

use afresh_testkit::process::http_get;
use afresh_testkit::{listener, wait_until};

use crate::machine::programs::{self, APACHE, HAPROXY, NGINX};
use crate::machine::{Machine, NOBODY};
use crate::{QUICK, STAGED};

#[test]
#[ignore = "needs root and nginx"]
fn nginx() {
    let machine = Machine::new();
    let configure = |word, more: &str| {
        programs::configure_nginx(
            &machine,
            &format!("listen 127.0.0.1:80; {more} return 200 {word};"),
        );
    };
    configure("first", "");
    let afresh = machine.afresh(&format!(
        "afresh run --file /etc/nginx --signal HUP --verify workers {QUICK} \
         --ready tcp://127.0.0.1:80 -- {NGINX}"
    ));
    wait_for_word(&machine, "first");
    configure("second", "");
    wait_for_word(&machine, "second");

    // `nginx -t` would pass, and every file is read as in a reload that works.
    let (_taken, port) = listener();
    configure("third", &format!("listen 127.0.0.1:{port};"));
    afresh.wait_for_output("still could not bind");
    machine.wait_for_state("stale");
    assert_eq!(http_get(machine.port, "/").unwrap(), "second");

    configure("fourth", "");
    wait_for_word(&machine, "fourth");
}

#[test]
#[ignore = "needs root and haproxy"]
fn haproxy() {
    let machine = Machine::new();
    let configure = |answer| {
        let frontend = "bind 127.0.0.1:80\n http-request return content-type text/plain";
        programs::configure_haproxy(&machine, &format!("{frontend} {answer}"));
    };
    configure("string first");
    let haproxy = machine.start(HAPROXY);
    wait_until("HAProxy", || http_get(machine.port, "/").is_some());
    let _afresh = machine.afresh(&format!(
        "afresh watch --pid {} --file /etc/haproxy --signal USR2 --verify workers {QUICK}",
        haproxy.pid()
    ));
    configure("string second");
    wait_for_word(&machine, "second");

    configure("strnig third");
    haproxy.wait_for_output("Loading failure");
    machine.wait_for_state("stale");
    wait_until("the old worker", || http_get(machine.port, "/").as_deref() == Some("second"));

    configure("string fourth");
    wait_for_word(&machine, "fourth");
}

/// Apache exits on a config that it cannot read, so `-k graceful` reads it before it signals.
#[test]
#[ignore = "needs root, apache2 and curl"]
fn apache() {
    let machine = Machine::new();
    let pair = machine.renew();
    programs::configure_apache(&machine, "first", "");
    let mut apache = machine.start(APACHE);
    machine.wait_until_served(None, &pair);
    let afresh = machine.afresh(&format!(
        "afresh watch --pid-file /run/apache2/apache2.pid --file /etc/apache2 --verify workers \
         --exec 'apache2 -f /etc/apache2/apache2.conf -k graceful' {QUICK}"
    ));
    programs::configure_apache(&machine, "second", "");
    wait_for_apache(&machine, "second");
    machine.wait_for_state("current");

    programs::configure_apache(&machine, "third", "NoSuchDirective on");
    afresh.wait_for_output("NoSuchDirective");
    machine.wait_for_state("stale");
    wait_for_apache(&machine, "second");

    programs::configure_apache(&machine, "fourth", "");
    wait_for_apache(&machine, "fourth");
    machine.wait_for_state("current");
    assert!(apache.is_running());
}

/// No check of Apache's loads the keys, so only a stage gives a way back.
#[test]
#[ignore = "needs root, apache2 and openssl"]
fn apache_exits_on_a_weak_key_and_comes_back_on_the_last_good_one() {
    let machine = Machine::new();
    let renew = |pair| machine.install("/etc/source", pair, NOBODY);
    let first = renew(machine.ca.issue());
    programs::configure_apache(&machine, "first", "");
    let _afresh = machine.afresh(&format!(
        "afresh run --file /etc/source --stage /etc/tls --signal USR1 --ready tcp://127.0.0.1:443 \
         --verify workers --verify tls://127.0.0.1:443 {STAGED} -- {APACHE}"
    ));
    machine.wait_for_proof(None, &first);
    let good = renew(machine.ca.issue());
    machine.wait_for_proof(None, &good);

    renew(machine.weak_pair());
    machine.wait_for_rollback();
    assert!(machine.read("/run/apache2/error.log").contains("key too small"));
    machine.wait_until_served(None, &good);
    machine.wait_for_proof(None, &renew(machine.ca.issue()));
}

/// Waits until the server answers with `word`, and the rule is `current`.
#[track_caller]
fn wait_for_word(machine: &Machine, word: &str) {
    wait_until(word, || http_get(machine.port, "/").as_deref() == Some(word));
    machine.wait_for_state("current");
}

#[track_caller]
fn wait_for_apache(machine: &Machine, word: &str) {
    let mut curl = machine.command("curl -sk --noproxy '*' -m 10 https://127.0.0.1:443/word");
    wait_until(word, || curl.output().unwrap().stdout == word.as_bytes());
}
