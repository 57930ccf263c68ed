//! The CA of a server's clients changes, and its own certificate does not.

use afresh_testkit::pki::Ca;
use afresh_testkit::wait_until;

use crate::machine::Machine;
use crate::machine::programs::{self, NGINX};
use crate::{PAIR, QUICK};

#[test]
#[ignore = "needs root, nginx, openssl and curl"]
fn each_step_of_a_rotation_is_current() {
    let machine = Machine::new();
    let pair = machine.renew();
    let [a, b] = ["a", "b"].map(|name| {
        let ca = Ca::new(name);
        let client = ca.issue();
        machine.write_exactly(&format!("/{name}.pem"), &(client.cert + &client.key));
        ca.pem
    });
    let admits = |name| {
        let line = format!("curl -sk --noproxy '*' -m 10 --cert {name}.pem https://127.0.0.1:443/");
        let answer = String::from_utf8(machine.command(&line).output().unwrap().stdout).unwrap();
        // An old worker may drop a connection as it leaves, which says neither.
        let is_refused = answer.contains("SSL certificate error");
        (is_refused || answer == "welcome").then_some(!is_refused)
    };
    machine.write_exactly("/etc/clients/ca.crt", &a);
    let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
    let clients = "ssl_verify_client on; ssl_client_certificate /etc/clients/ca.crt;";
    programs::configure_nginx(&machine, &format!("{site} {clients} return 200 welcome;"));
    let _nginx = machine.start(NGINX);
    machine.wait_until_served(None, &pair);
    let _afresh = machine.afresh(&format!(
        "afresh watch --pid-file /run/nginx.pid {PAIR} --ca /etc/clients/ca.crt --signal HUP \
         --verify tls://127.0.0.1:443 {QUICK}"
    ));
    machine.wait_for_proof(None, &pair);
    assert_eq!(["a", "b"].map(admits), [true, false].map(Some));

    for (bundle, admitted) in [(format!("{a}{b}"), [true, true]), (b, [false, true])] {
        let before = machine.wait_for_state("current")["last_action"].take();
        machine.write_exactly("/etc/clients/ca.crt", &bundle);
        machine.wait_for_status("the proof of the bundle", |rule| {
            rule["state"] == "current" && rule["last_action"] != before
        });
        // An old worker may take a connection or two more.
        wait_until("the clients of the bundle", || ["a", "b"].map(admits) == admitted.map(Some));
    }
}
