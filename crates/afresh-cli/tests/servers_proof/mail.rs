//! Dovecot and Postfix.

use crate::machine::{Machine, NOBODY, programs};
use crate::{PAIR, QUICK, STAGED};

const IMAP: Option<&str> = Some("imap");
const SMTP: Option<&str> = Some("smtp");

#[test]
#[ignore = "needs root, openssl and dovecot"]
fn dovecot() {
    let machine = Machine::new();
    let (first, dovecot) = (machine.renew(), programs::dovecot(&machine));
    let afresh = machine.afresh(&format!(
        "afresh run {PAIR} --signal HUP --ready tcp://127.0.0.1:143 {QUICK} \
         --verify 'tls://127.0.0.1:143?starttls=imap' \
         --verify 'tls://127.0.0.1:{}?starttls=pop3' -- {}",
        dovecot.pop3_port, dovecot.line
    ));
    machine.wait_for_proof(IMAP, &first);
    let good = machine.renew();
    machine.wait_for_proof(IMAP, &good);

    // A mistake that nobody has reloaded yet, in a file that the rule does not watch.
    let config = machine.read("/etc/dovecot/dovecot.conf");
    machine.write_exactly("/etc/dovecot/dovecot.conf", &format!("{config}no_such_setting = 1\n"));
    let next = machine.renew();
    afresh.wait_for_output("no_such_setting");
    machine.wait_for_state("stale");
    assert!(machine.serves(IMAP, &good));

    machine.write_exactly("/etc/dovecot/dovecot.conf", &config);
    machine.wait_for_proof(IMAP, &next);
}

/// Dovecot accepts the reload, and then fails every handshake.
#[test]
#[ignore = "needs root, openssl and dovecot"]
fn dovecot_is_taken_back_from_a_weak_key() {
    let machine = Machine::new();
    let renew = |pair| machine.install("/etc/source", pair, NOBODY);
    let first = renew(machine.ca.issue());
    let afresh = machine.afresh(&format!(
        "afresh run --file /etc/source --stage /etc/tls --signal HUP --ready tcp://127.0.0.1:143 \
         --verify 'tls://127.0.0.1:143?starttls=imap' {STAGED} -- {}",
        programs::dovecot(&machine).line
    ));
    machine.wait_for_proof(IMAP, &first);

    renew(machine.weak_pair());
    afresh.wait_for_output("key too small");
    machine.wait_for_rollback();
    machine.wait_until_served(IMAP, &first);
}

/// Postfix wants the key first in a chain file, and goes on without TLS if it is not.
#[test]
#[ignore = "needs root, openssl and postfix"]
fn postfix() {
    let machine = Machine::new();
    let renew = || {
        let pair = machine.ca.issue();
        machine.write_exactly("/etc/source/mail.pem", &format!("{}{}", pair.key, pair.cert));
        pair
    };
    let first = renew();
    let line = programs::postfix(&machine, "/etc/tls/mail.pem");
    let _afresh = machine.afresh(&format!(
        "afresh watch --pid-file /var/spool/postfix/pid/master.pid --file /etc/source \
         --stage /etc/tls --signal HUP --verify 'tls://127.0.0.1:25?starttls=smtp' {STAGED}"
    ));
    let _postfix = machine.start(line);
    machine.wait_for_proof(SMTP, &first);
    let good = renew();
    machine.wait_for_proof(SMTP, &good);

    let bad = machine.ca.issue();
    machine.write_exactly("/etc/source/mail.pem", &format!("{}{}", bad.cert, bad.key));
    machine.wait_for_rollback();
    assert!(machine.read("/var/log/mail.log").contains("disabling TLS support"));
    machine.wait_until_served(SMTP, &good);
    machine.wait_for_proof(SMTP, &renew());
}
