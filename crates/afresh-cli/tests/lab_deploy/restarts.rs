//! `afresh/reload: restart`, under a client that follows the EndpointSlices.

use std::process::{Child, Stdio};

use afresh_testkit::{lab, wait_until};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, ip, restarts, stop};
use crate::controller::{Release, deployment, with_reload};

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn a_slow_program_is_restarted_within_its_budget_and_no_request_fails() {
    let _stable = CONTROL_PLANE.read();
    let release = deploy("drain", 3, 8, json!({}));
    let namespace = &release.namespace;
    let budget = |unavailable: u32| {
        let spec =
            json!({"maxUnavailable": unavailable, "selector": {"matchLabels": {"app": "app"}}});
        namespace.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "app"}, "spec": spec}));
    };
    budget(0);
    namespace.put("ConfigMap", "app", json!({"version": "2"}));
    let reason = "waiting for the PodDisruptionBudget app, which allows no disruption";
    release.wait_for("app", |app| {
        all(app, |rule| rule["reason"].as_str().is_some_and(|it| it.contains(reason)))
    });
    let table = String::from_utf8(release.status(&[]).stdout).unwrap();
    assert!(table.contains(reason), "{table}");

    // A sidecar that starts again makes its pod unready, which is no licence for a restart.
    let pod = &namespace.pods("app")[0];
    let name = pod["metadata"]["name"].as_str().unwrap();
    stop(pod, "afresh");
    wait_until("the sidecar's restart", || restarts(&namespace.pods("app")[0]) == 1);
    namespace.kubectl(&format!("wait --for=condition=ready pod/{name} --timeout=60s"));
    release.wait_for("app", |app| all(app, |rule| rule["reason"].to_string().contains(reason)));
    assert_eq!(versions(&release), ["1"; 3]);

    let client = Client::start(&release);
    budget(1);
    wait_for_the_restarts(&release);
    assert_eq!(versions(&release), ["2"; 3]);
    assert_eq!(Vec::from_iter(namespace.pods("app").iter().map(restarts)), [2, 1, 1]);
    client.assert_no_failure();
    assert!(!namespace.logs().contains("grant "), "the role lacks a right");
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn a_wrapper_drains_too_and_a_pod_that_is_unready_anyway_holds_nobody_up() {
    let _stable = CONTROL_PLANE.read();
    let release =
        deploy("wrapped", 3, 1, json!({"afresh/inject": "wrapper", "afresh/args": "--drain 2s"}));
    let namespace = &release.namespace;
    let name = namespace.pods("app")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    namespace.exec(&format!("{name} -c app -- touch /tmp/unwell"));
    namespace.kubectl(&format!("wait --for=condition=ready=false pod/{name} --timeout=60s"));

    let client = Client::start(&release);
    namespace.put("ConfigMap", "app", json!({"version": "2"}));
    wait_for_the_restarts(&release);
    assert_eq!(versions(&release), ["2"; 3]);
    let holder = "get lease afresh-app -o jsonpath={.spec.holderIdentity}";
    wait_until("the Lease to be free", || namespace.kubectl(holder).is_empty());
    assert!(namespace.pods("app").iter().all(|pod| restarts(pod) == 0));
    client.assert_no_failure();
}

/// A server that takes `seconds` to start, and serves the version that it started with.
fn deploy(purpose: &str, replicas: usize, seconds: u32, annotations: Value) -> Release {
    let release = Release::install(purpose, "");
    let namespace = &release.namespace;
    namespace.put("ConfigMap", "app", json!({"version": "1"}));
    let script =
        format!("cp /etc/app/version /tmp/; sleep {seconds}; exec httpd -f -p $IP:8080 -h /tmp");
    let mut app = with_reload(deployment("app", replicas, &script), "app", "restart");
    let template = &mut app["spec"]["template"];
    template["metadata"]["annotations"]
        .as_object_mut()
        .unwrap()
        .extend(annotations.as_object().unwrap().clone());
    let container = &mut template["spec"]["containers"][0];
    container["env"] =
        json!([{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
    container["ports"] = json!([{"containerPort": 8080}]);
    let check = "test ! -e /tmp/unwell && wget -qO- http://$IP:8080/version";
    container["readinessProbe"] =
        json!({"exec": {"command": ["sh", "-c", check]}, "periodSeconds": 2, "timeoutSeconds": 10});

    let warning = namespace.apply(&app);
    let (_, remedy) = warning.trim().split_once("run: kubectl ").expect(&warning);
    lab::kubectl(&Vec::from_iter(remedy.split(' ')));
    let service = json!({"selector": {"app": "app"}, "ports": [{"port": 8080}]});
    namespace.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": service}));
    namespace.kubectl("rollout status deployment/app --timeout=120s");
    wait_until("the endpoints", || {
        lab::sh(&endpoints(&release)).split_whitespace().count() == replicas
    });
    release
}

fn wait_for_the_restarts(release: &Release) {
    release.wait_for("app", |app| {
        all(app, |rule| rule["last_action"]["action"] == "restart" && rule["state"] == "unverified")
    });
}

fn all(workload: &Value, condition: impl Fn(&Value) -> bool) -> bool {
    workload["members"].as_array().unwrap().iter().all(|member| condition(&member["rules"][0]))
}

fn versions(release: &Release) -> Vec<String> {
    let version = |pod: &Value| lab::http_get(&format!("http://{}:8080/version", ip(pod))).unwrap();
    release.namespace.pods("app").iter().map(version).collect()
}

/// A command that prints the ready addresses.
fn endpoints(release: &Release) -> String {
    format!(
        "kubectl --kubeconfig {} -n {} get endpointslices -l kubernetes.io/service-name=app \
         -o 'jsonpath={{.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}}'",
        lab::KUBECONFIG,
        release.name()
    )
}

/// Asks every ready endpoint in turn, until its stdin closes.
struct Client(Child);

impl Client {
    fn start(release: &Release) -> Self {
        let script = format!(
            r#"while read -rt 0.05; (($? > 128)); do
                addresses=$({})
                for address in ${{addresses:-127.0.0.1}}; do
                    busybox wget -qO/dev/null "http://$address:8080/version" && echo -n . || echo -n F
                done
            done"#,
            endpoints(release)
        );
        let mut bash = lab::command("bash");
        Self(
            bash.args(["-c", &script])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    fn assert_no_failure(self) {
        let results = String::from_utf8(self.0.wait_with_output().unwrap().stdout).unwrap();
        assert!(results.len() > 20 && !results.contains('F'), "{results}");
    }
}
