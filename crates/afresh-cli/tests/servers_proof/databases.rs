//! PostgreSQL, MariaDB and slapd, each of which refuses a key that belongs to root.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};

use afresh_engine::net::tls::handshake;
use afresh_engine::net::{Address, StartTls};
use afresh_testkit::{docs, listener};
use rustix::net::{AddressFamily, SocketType};

use crate::machine::{Machine, NOBODY, programs};
use crate::{PAIR, QUICK, STAGED};

#[test]
#[ignore = "needs root, setpriv, openssl and postgresql"]
fn postgresql() {
    const PROTOCOL: Option<&str> = Some("postgres");
    let machine = Machine::new();
    let first = machine.renew();
    let afresh = machine.afresh(&format!(
        "afresh run {PAIR} --signal HUP --ready tcp://127.0.0.1:5432 {QUICK} \
         --verify 'tls://127.0.0.1:5432?starttls=postgres' -- {}",
        programs::postgresql(&machine)
    ));
    machine.wait_for_proof(PROTOCOL, &first);
    let good = machine.renew();
    machine.wait_for_proof(PROTOCOL, &good);

    machine.install("/etc/tls", machine.ca.issue(), ROOT);
    afresh.wait_for_output("SSL configuration was not reloaded");
    machine.wait_for_state("stale");
    assert!(machine.serves(PROTOCOL, &good));
    machine.wait_for_proof(PROTOCOL, &machine.renew());
}

#[test]
#[ignore = "needs root, setpriv, openssl and mariadb"]
fn mariadb() {
    const PROTOCOL: Option<&str> = Some("mysql");
    let machine = Machine::new();
    let first = machine.renew();
    let _mariadb = machine.start(&programs::mariadb(&machine));
    machine.wait_until_served(PROTOCOL, &first);
    let afresh = machine.afresh(&format!(
        "afresh watch {PAIR} --verify 'tls://127.0.0.1:3306?starttls=mysql' {QUICK} \
         --exec 'mariadb-admin --no-defaults -S /run/mysqld/mysqld.sock flush-ssl'"
    ));
    machine.wait_for_proof(PROTOCOL, &first);
    let good = machine.renew();
    machine.wait_for_proof(PROTOCOL, &good);

    machine.install("/etc/tls", machine.ca.issue(), ROOT);
    afresh.wait_for_output("Unable to get private key");
    machine.wait_for_state("stale");
    assert!(machine.serves(PROTOCOL, &good));
    machine.wait_for_proof(PROTOCOL, &machine.renew());
}

#[tokio::test]
#[ignore = "needs root, setpriv, openssl and mariadb"]
async fn mariadb_does_not_block_the_host_that_probes_it() {
    let machine = Machine::new();
    let pair = machine.renew();
    let _mariadb =
        machine.start(&format!("{} --max-connect-errors=3", programs::mariadb(&machine)));
    machine.wait_until_served(Some("mysql"), &pair);
    let user = "CREATE USER app@'%' IDENTIFIED BY 'secret'";
    machine.run(&format!("mariadb --no-defaults -S /run/mysqld/mysqld.sock -e \"{user}\""));
    let address = relay_from_another_address(machine.port);

    for _ in 0..10 {
        let presented = handshake(&address, Some(StartTls::Mysql), None, None).await.unwrap();
        assert_eq!(*presented.chain[0], pair.der);
        let error = handshake(&address, None, None, None).await.unwrap_err().to_string();
        assert!(error.contains("?starttls=mysql"), "{error}");
    }
    // A client that just leaves does get the host blocked.
    afresh_testkit::wait_until("the host to be blocked", || {
        let mut greeting = [0; 200];
        let stream = TcpStream::connect(("127.0.0.1", address.port)).unwrap();
        let length = stream.peek(&mut greeting).unwrap();
        String::from_utf8_lossy(&greeting[..length]).contains("is blocked")
    });
}

/// After a refusal slapd has no TLS at all, so only a stage gives a way back.
#[test]
#[ignore = "needs root, setpriv, openssl, slapd and ldapmodify"]
fn slapd() {
    const PROTOCOL: Option<&str> = Some("ldap");
    let machine = Machine::new();
    let renew = |owner| machine.install("/etc/source", machine.ca.issue(), owner);
    let first = renew(NOBODY);
    machine
        .write("/etc/ldap/tls.ldif", &docs::code_block("reference/presets.md", "## slapd", "ldif"));
    let afresh = machine.afresh(&format!(
        "afresh run --file /etc/source --stage /etc/tls --ready tcp://127.0.0.1:389 {STAGED} \
         --exec 'ldapmodify -Q -Y EXTERNAL -H ldapi:/// -f /etc/ldap/tls.ldif' \
         --verify 'tls://127.0.0.1:389?starttls=ldap' -- {}",
        programs::slapd(&machine)
    ));
    machine.wait_for_proof(PROTOCOL, &first);
    let good = renew(NOBODY);
    machine.wait_for_proof(PROTOCOL, &good);

    renew(ROOT);
    afresh.wait_for_output("ldap_modify: ");
    machine.wait_for_rollback();
    machine.wait_until_served(PROTOCOL, &good);
    machine.wait_for_proof(PROTOCOL, &renew(NOBODY));
}

/// MariaDB counts no errors for 127.0.0.1, so connections through here come from 127.0.0.2.
fn relay_from_another_address(port: u16) -> Address {
    let (listener, own_port) = listener();
    std::thread::spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
            rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 2], 0)))?;
            rustix::net::connect(&socket, &SocketAddr::from(([127, 0, 0, 1], port)))?;
            let (client, server) = (client?, TcpStream::from(socket));
            for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)]
            {
                std::thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Write)
                });
            }
        }
        Ok(())
    });
    Address { host: "127.0.0.1".to_owned(), port: own_port }
}

const ROOT: u32 = 0;
