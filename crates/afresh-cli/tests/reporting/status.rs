use afresh_testkit::pki::{Ca, params};
use afresh_testkit::process::wait_for_state;
use serde_json::Value;

use super::*;

#[test]
fn the_table_and_the_exit_code_follow_the_rule() {
    let (site, ca) = (Site::new(), Ca::new("ca"));
    let dir = site.path(HOSTILE);
    writers::write_pair(&dir, &ca.issue_with(params(HOSTILE, &["localhost"])));
    let afresh = site.start(site.afresh(&["watch", "--exec", "true", "--file"]).arg(&dir));
    let rule = wait_for_state(site.port, "unverified");
    let fingerprint = rule["certificates"][0]["disk"]["fingerprint"].as_str().unwrap();

    let (code, table) = status(&site, &[]);
    assert_eq!(code, 0);
    assert!(table.starts_with("RULE ") && table.contains(&fingerprint[..8]), "{table}");
    assert_harmless(&table);

    let key = ca.issue().key;
    writers::replace(&dir.join(writers::KEY), &key);
    afresh.wait_for_output("invalid");
    wait_for_state(site.port, "invalid");
    let (code, table) = status(&site, &[&format!(":{}", site.port)]);
    assert_eq!(code, 1);
    assert!(table.contains(": invalid for "), "{table}");
    let (code, json) = status(&site, &["--json", &format!("http://{}/", site.address())]);
    assert_eq!(code, 1);
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["rules"][0]["state"], "invalid");

    // One bad Secret must not take every pod out of service.
    assert!(http_get(site.port, "/readyz").and(http_get(site.port, "/healthz")).is_some());
    for output in [table, json, afresh.output(), http_get(site.port, "/metrics").unwrap()] {
        assert_harmless(&output);
        assert!(!output.contains(key.lines().nth(2).unwrap()));
    }
}

#[test]
fn a_failing_reload_is_stale_and_counted() {
    let site = Site::new();
    let _afresh = site.start(&mut site.afresh(&["watch", "--file", "app.conf", "--exec", "false"]));
    writers::replace(&site.path("app.conf"), "1");
    wait_for_state(site.port, "stale");
    let (code, table) = status(&site, &[]);
    assert!(code == 1 && table.contains("reload failed"), "{code}\n{table}");
    let metrics = http_get(site.port, "/metrics").unwrap();
    let value = |needle: &str| -> f64 {
        let line = metrics.lines().find(|line| !line.starts_with('#') && line.contains(needle));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert!(value(r#"action="reload",result="failure""#) >= 1.0);
    assert!(value(r#"action="reload",result="success""#) == 0.0);
    assert!(value("afresh_stale_seconds") > 0.0, "{metrics}");
}

#[test]
fn it_says_what_to_do_when_nobody_answers() {
    let site = Site::new();
    let (code, message) = status(&site, &[]);
    assert!(code == 1 && message.contains("is afresh running there"), "{message}");
}

fn status(site: &Site, args: &[&str]) -> (i32, String) {
    let output = site.afresh(&["status"]).args(args).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}
