//! Pods that get afresh from the webhook, for one annotation.

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::{lab, wait_until};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, Namespace, restarts, rule, serves, stop};
use crate::controller::{Release, deployment, with_reload};

#[test]
#[ignore = "needs the lab, helm, nginx, openssl and AFRESH_DIST"]
fn nginx_gets_renewals_with_no_restart_and_outlives_a_bad_config() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("nginx", "");
    let (namespace, ca) = (&release.namespace, Ca::new("first"));
    namespace.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        namespace.0
    ));
    publish(namespace, &ca.issue(), &ca);
    namespace.apply(NGINX);
    let annotate = r#"{"spec":{"replicas":3,"template":{"metadata":{"annotations":{"afresh/reload":"nginx"}}}}}"#;
    namespace.kubectl(&format!("patch deployment/app -p {annotate}"));
    namespace.kubectl("rollout status deployment/app --timeout=120s");
    let pods = namespace.pods("app");
    assert_eq!(pods.len(), 3);

    let pair = ca.issue();
    publish(namespace, &pair, &ca);
    wait_until("all to serve the renewal", || pods.iter().all(|pod| serves(pod, &pair.cert)));
    release.wait_for_state("app", "current");
    assert!(
        namespace
            .pods("app")
            .iter()
            .all(|pod| pod["metadata"]["annotations"]["afresh/nudged-at"].is_string())
    );
    let table = release.status(&[]);
    let text = String::from_utf8_lossy(&table.stdout);
    assert!(table.status.success() && text.contains("deployment/app  current  3/3"), "{text}");

    let (other, reloaded) =
        (Ca::new("second"), pods.iter().map(|pod| rule(pod)["last_action"].clone()));
    let reloaded = Vec::from_iter(reloaded);
    publish(namespace, &pair, &other);
    for (pod, before) in pods.iter().zip(reloaded) {
        wait_until("the new CA", || read(namespace, pod, "/etc/tls/ca.crt") == other.pem);
        wait_until("a reload for it", || {
            let action = rule(pod)["last_action"].take();
            action["action"] == "reload" && action != before
        });
    }

    // The check finds this one.
    namespace.apply(NGINX.replace("return 204;", "retrun 204;").split("---").nth(1).unwrap());
    release.wait_for("app", |app| {
        app["members"].as_array().unwrap().iter().all(|it| it["state"] == "invalid")
    });
    assert!(!release.status(&[]).status.success());
    // A program that starts now reads the good config.
    let master = rule(&pods[0])["pid"].clone();
    stop(&pods[0], "app");
    wait_until("nginx to be back", || {
        ![&master, &Value::Null].contains(&&rule(&pods[0])["pid"]) && serves(&pods[0], &pair.cert)
    });
    // The refusal stands, though no check could run meanwhile.
    let config = afresh_testkit::wait_for("the new container to take a command", || {
        Some(read(namespace, &pods[0], "/etc/nginx/nginx.conf")).filter(|it| !it.is_empty())
    });
    assert!(config.contains("return 204;"), "{config}");

    // Only a reload finds this one: the port is the sidecar's.
    namespace.apply(NGINX.replace("return 204;", "listen 9779;").split("---").nth(1).unwrap());
    release.wait_for("app", |app| {
        app["members"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["rules"][0]["problems"][0]["kind"] == "rolled_back")
    });
    for pod in &pods {
        assert!(serves(pod, &pair.cert));
        assert!(read(namespace, pod, "/etc/nginx/nginx.conf").contains("return 204;"));
    }
    assert_eq!(
        namespace.pods("app").iter().map(restarts).sum::<u64>(),
        1,
        "only the one that was killed"
    );
    release.assert_nothing_was_refused();
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn a_signal_arrives_a_job_ends_and_what_cannot_work_is_told() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("signal", "");
    let namespace = &release.namespace;
    namespace.put("ConfigMap", "app", json!({"level": "1", ".hidden": "kept"}));
    let script = "trap 'cat /etc/app/* >/tmp/loaded' HUP; while :; do sleep 0.1; done";
    assert_eq!(namespace.apply(with_reload(deployment("app", 1, script), "app", "HUP")), "");

    // Neither a signal that would end it nor a restart that could never be seen to work is tried.
    namespace.apply(with_reload(deployment("deaf", 1, "exec sleep 999"), "app", "USR1"));
    let mut unprobed = with_reload(deployment("unprobed", 1, "exec sleep 999"), "app", "restart");
    unprobed["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 8080}]);
    namespace.kubectl(&format!(
        "create rolebinding pods --clusterrole={0}-restarts --serviceaccount={0}:default",
        namespace.0
    ));
    assert!(namespace.apply(unprobed).contains("with one replica"));

    // A set that is invalid from the start must not keep a program from files that it had without afresh.
    let (one, other) = (Ca::new("a").issue(), Ca::new("b").issue());
    namespace.put("ConfigMap", "broken", json!({"tls.crt": one.cert, "tls.key": other.key}));
    let mut job = with_reload(deployment("job", 1, "test -s /etc/app/tls.key"), "broken", "HUP");
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    let spec = json!({"backoffLimit": 0, "template": job["spec"]["template"]});
    namespace.apply(
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec}),
    );

    namespace.kubectl("rollout status deployment --timeout=90s");
    let pod = &namespace.pods("app")[0];
    namespace.put("ConfigMap", "app", json!({"level": "2", "more": "3", ".hidden": "kept"}));
    wait_until("the reload", || read(namespace, pod, "/tmp/loaded") == "23");
    assert_eq!(read(namespace, pod, "/etc/app/.hidden"), "kept");
    for (name, reason) in [("deaf", "no handler for SIGUSR1"), ("unprobed", "correct --ready")] {
        release.wait_for(name, |it| {
            it["members"][0]["rules"][0]["reason"].to_string().contains(reason)
        });
        assert_eq!(restarts(&namespace.pods(name)[0]), 0);
    }
    release.wait_for("deaf", |it| {
        it["members"][0]["rules"][0]["problems"][0]["kind"] == "misconfigured"
    });
    namespace.kubectl("delete deployment deaf");
    namespace.kubectl("wait --for=condition=complete job/job --timeout=90s");
    assert_eq!(namespace.pods("job")[0]["spec"]["initContainers"][1]["name"], "afresh");

    let warnings = namespace.apply(with_reload(deployment("typo", 1, "sleep 999"), "app", "ngnix"));
    assert!(warnings.contains("afresh is not added: afresh/reload has to be"), "{warnings}");
    release.wait_for_state("typo", "uninjected");
    let first = String::from_utf8(release.status(&[]).stdout).unwrap();
    assert!(first.lines().nth(1).unwrap().contains("deployment/typo"), "{first}");
}

fn publish(namespace: &Namespace, pair: &Pair, ca: &Ca) {
    namespace.put(
        "Secret",
        "tls",
        json!({"tls.crt": pair.cert, "tls.key": pair.key, "ca.crt": ca.pem}),
    );
}

/// As the program sees it. Empty if it is not there.
fn read(namespace: &Namespace, pod: &Value, path: &str) -> String {
    let name = pod["metadata"]["name"].as_str().unwrap();
    lab::exec(&namespace.0, &[name, "-c", "app", "--", "cat", path]).unwrap_or_default()
}

const NGINX: &str = include_str!("nginx.yaml");
