//! `--verify metric:`, with a server that says when a reload last worked.

use afresh_testkit::process::http_get;
use afresh_testkit::wait_until;

use crate::QUICK;
use crate::machine::Machine;
use crate::machine::programs::{PROMETHEUS, configure_prometheus};

#[test]
#[ignore = "needs prometheus"]
fn prometheus() {
    let machine = Machine::new();
    let holds = |label| {
        let config = http_get(machine.port, "/api/v1/status/config").unwrap_or_default();
        config.contains(&format!("version: {label}"))
    };
    let deliver = |label| {
        configure_prometheus(&machine, label);
        wait_until(label, || holds(label));
        machine.wait_for_state("current");
    };
    configure_prometheus(&machine, "first");
    let metric = "prometheus_config_last_reload_success_timestamp_seconds";
    let afresh = machine.afresh(&format!(
        "afresh run --file /etc/prometheus --signal HUP --ready http://127.0.0.1:9090/-/ready \
         --verify 'metric:http://127.0.0.1:9090/metrics#{metric}' {QUICK} -- {PROMETHEUS}"
    ));
    wait_until("the first config", || holds("first"));
    machine.wait_for_state("current");
    deliver("second");
    deliver("third");

    configure_prometheus(&machine, "[");
    afresh.wait_for_output("Error reloading config");
    machine.wait_for_state("stale");
    assert!(holds("third"));
    deliver("fourth");
}
