//! Real certbot, with pebble on loopback as its CA.

use std::net::TcpStream;

use afresh_testkit::pki::Pair;
use afresh_testkit::process::Running;
use afresh_testkit::{free_port, wait_until};
use serde_json::json;

use crate::machine::Machine;
use crate::machine::programs::{self, NGINX};
use crate::machine::renewals::pair_of;

#[test]
#[ignore = "needs root, certbot, pebble, nginx and openssl"]
fn each_of_30_renewals_ends_current() {
    let machine = Machine::new();
    let (_pebble, port) = start_pebble(&machine);
    let first = certbot(
        &machine,
        port,
        "certonly --webroot -w /run/ -d site.test --agree-tos --register-unsafely-without-email",
    );
    let site =
        programs::nginx_site(&format!("{LIVE}/fullchain.pem"), &format!("{LIVE}/privkey.pem"));
    programs::configure_nginx(&machine, &site);
    let _nginx = machine.start(NGINX);
    machine.wait_until_served(None, &first);
    let _afresh = machine.afresh(
        "afresh watch --file /etc/letsencrypt/live --pid-file /run/nginx.pid --signal HUP \
         --verify tls://127.0.0.1:443",
    );
    machine.wait_for_proof(None, &first);

    let mut previous = first;
    for round in 1..=30 {
        let pair = certbot(&machine, port, "renew --force-renewal --no-random-sleep-on-renew");
        assert_ne!(pair.der, previous.der, "certbot did not renew in round {round}");
        let status = machine.wait_for_proof(None, &pair);
        assert_eq!(status["problems"], json!([]), "round {round}: {status}");
        previous = pair;
    }
}

/// It takes every challenge as met, and so contacts nobody.
fn start_pebble(machine: &Machine) -> (Running, u16) {
    let (port, unused) = (free_port(), free_port());
    machine.renew();
    machine.write_exactly("/etc/ca.crt", &machine.ca.pem);
    let config = json!({"pebble": {
        "listenAddress": format!("127.0.0.1:{port}"),
        "certificate": machine.path("/etc/tls/tls.crt"),
        "privateKey": machine.path("/etc/tls/tls.key"),
        "httpPort": unused,
        "tlsPort": unused,
    }});
    machine.write_exactly("/etc/pebble.json", &config.to_string());
    let mut pebble = machine.start(&format!(
        "env PEBBLE_VA_ALWAYS_VALID=1 PEBBLE_VA_NOSLEEP=1 PEBBLE_WFE_NONCEREJECT=0 \
         PEBBLE_AUTHZREUSE=100 pebble -config /etc/pebble.json -dnsserver 127.0.0.1:{unused}"
    ));
    wait_until("pebble", || {
        assert!(pebble.is_running(), "pebble has exited");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (pebble, port)
}

/// Runs certbot, and gives the pair that is then live.
fn certbot(machine: &Machine, port: u16, arguments: &str) -> Pair {
    machine.run(&format!(
        "env REQUESTS_CA_BUNDLE={} no_proxy=127.0.0.1 certbot {arguments} --non-interactive \
         --server https://127.0.0.1:{port}/dir --config-dir /etc/letsencrypt \
         --work-dir /var/lib/letsencrypt --logs-dir /var/log/letsencrypt",
        machine.path("/etc/ca.crt").display()
    ));
    let [cert, key] = ["cert", "privkey"].map(|name| machine.read(&format!("{LIVE}/{name}.pem")));
    pair_of(cert, key)
}

const LIVE: &str = "/etc/letsencrypt/live/site.test";
