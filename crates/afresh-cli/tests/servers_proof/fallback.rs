//! `--restart` beside a reload, with no stage to go back to.

use afresh_testkit::listener;

use crate::machine::Machine;
use crate::machine::programs::{self, NGINX};
use crate::{PAIR, QUICK};

#[test]
#[ignore = "needs root, nginx and openssl"]
fn a_renewal_does_not_restart_nginx_into_a_config_that_it_has_refused() {
    let machine = Machine::new();
    let first = machine.renew();
    let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
    programs::configure_nginx(&machine, &site);
    let afresh = machine.afresh(&format!(
        "afresh run {PAIR} --file /etc/nginx --signal HUP --restart --verify tls://127.0.0.1:443 \
         --validate 'nginx -t -q -e stderr -c /etc/nginx/nginx.conf' {QUICK} -- {NGINX}"
    ));
    machine.wait_for_proof(None, &first);

    // `nginx -t` passes a port that is taken, and a new process would exit on it.
    let (taken, port) = listener();
    programs::configure_nginx(&machine, &format!("{site} listen 127.0.0.1:{port};"));
    afresh.wait_for_output("still could not bind");
    let second = machine.renew();
    machine.wait_for_status("the hold", |rule| rule["problems"][0]["kind"] == "held");
    assert!(machine.serves(None, &first));

    drop(taken);
    machine.wait_until_served(None, &second);
    assert_eq!(afresh.output().matches("started nginx").count(), 1);
}
