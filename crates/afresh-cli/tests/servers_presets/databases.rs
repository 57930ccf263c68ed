//! PostgreSQL, MariaDB and Redis.

use afresh_testkit::free_port;

use crate::machine::isolation::isolated;
use crate::machine::{Machine, programs};
use crate::{append, install_weak_pair, renew_and_prove};

#[test]
#[ignore = "needs root, unshare, setpriv, openssl and postgresql"]
fn postgres() {
    isolated(|| {
        let (machine, starttls) = (Machine::new(), Some("postgres"));
        let (first, line) = (machine.renew(), programs::postgresql(&machine));
        let postgres = machine.start(&line);
        let _afresh = machine.afresh("afresh watch --preset postgres --file /etc/tls");
        let good = renew_and_prove(&machine, starttls, &first);
        assert!(!postgres.output().contains("invalid length"), "a probe spoke the wrong protocol");

        install_weak_pair(&machine);
        postgres.wait_for_output("SSL configuration was not reloaded");
        assert!(machine.serves(starttls, &good));

        append(&machine, "/var/lib/postgresql/data/postgresql.conf", "no_such_setting = 1");
        machine.renew();
        machine.wait_for_refusal("validate", "postgres");
        assert!(machine.serves(starttls, &good));
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl and mariadb"]
fn mariadb() {
    isolated(|| {
        let (machine, starttls) = (Machine::new(), Some("mysql"));
        let (first, line) = (machine.renew(), programs::mariadb(&machine));
        let _mariadb = machine.start(&line);
        let _afresh = machine.afresh("afresh watch --preset mariadb --file /etc/tls");
        let good = renew_and_prove(&machine, starttls, &first);

        install_weak_pair(&machine);
        machine.wait_for_refusal("reload", "mariadb-admin");
        assert!(machine.serves(starttls, &good));
    });
}

/// With no other socket, the reload has to show a client certificate, and give the password.
#[test]
#[ignore = "needs root, openssl and redis-server"]
fn redis() {
    let machine = Machine::new();
    let first = machine.renew();
    let line = programs::redis(&machine, "--port 0 --requirepass hunter2");
    let afresh = machine.afresh(&format!(
        "env REDISCLI_AUTH=hunter2 afresh run --preset redis --file /etc/tls -- {line}"
    ));
    let good = renew_and_prove(&machine, None, &first);

    install_weak_pair(&machine);
    machine.wait_for_refusal("reload", "Redis");
    assert!(machine.serves(None, &good));
    assert!(!afresh.output().contains("hunter2"));
}

#[test]
#[ignore = "needs root, unshare, openssl and redis-server"]
fn redis_is_reloaded_on_a_plain_port_or_a_unix_socket() {
    isolated(|| {
        for socket in [format!("--port {}", free_port()), "--port 0 --unixsocket r.sock".into()] {
            let machine = Machine::new();
            let first = machine.renew();
            let redis = machine.start(&programs::redis(&machine, &socket));
            let _afresh = machine.afresh("afresh watch --preset redis --file /etc/tls");
            let good = renew_and_prove(&machine, None, &first);
            assert!(!redis.output().contains("wrong version number"), "{}", redis.output());

            install_weak_pair(&machine);
            machine.wait_for_refusal("reload", "Unable to update TLS configuration");
            assert!(machine.serves(None, &good));
        }
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and redis-server"]
fn a_password_goes_only_to_a_process_that_was_named() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let redis = machine.start(&programs::redis(&machine, "--port 0 --requirepass hunter2"));
        machine.wait_until_served(None, &first);
        let line = "env REDISCLI_AUTH=hunter2 afresh watch --preset redis --file /etc/tls";
        let by_name = machine.afresh(line);
        machine.wait_for_proof(None, &first);
        let next = machine.renew();
        machine.wait_for_refusal("reload", "name it with --pid-file");
        drop(by_name);

        let _afresh = machine.afresh(&format!("{line} --pid {}", redis.pid()));
        machine.wait_for_proof(None, &next);
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl and mariadb"]
fn mariadb_gets_no_password_if_it_was_found_by_name() {
    isolated(|| {
        let machine = Machine::new();
        let (first, line) = (machine.renew(), programs::mariadb(&machine));
        let _mariadb = machine.start(&line);
        machine.wait_until_served(Some("mysql"), &first);
        let line = "env MYSQL_PWD=hunter2 afresh watch --preset mariadb --file /etc/tls --dry-run";
        let output = machine.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && text.contains("name it with --pid-file"), "{text}");
    });
}
