//! The controller's chart, `afresh inject` under Helm, and the patches beside it.
#![cfg(feature = "kube")]

use std::fs;
use std::process::Command;

use afresh_kube::yaml::{self, items};
use afresh_testkit::lab::repository;
use afresh_testkit::process::stdout_of;
use serde_json::{Value, json};

#[test]
#[ignore = "needs helm and promtool"]
fn the_chart_renders_monitoring_that_prometheus_accepts() {
    let values = "image.repository=r,podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true,alerts.labels.release=p";
    shell(&format!("helm lint --strict deploy/helm/afresh --set {values}"));
    let objects =
        documents(&shell(&format!("helm template afresh deploy/helm/afresh --set {values}")));
    let of_kind = |kind: &str| Vec::from_iter(objects.iter().filter(|it| it["kind"] == kind));
    assert_eq!(of_kind("PodMonitor").len(), 2);
    let alerts = of_kind("PrometheusRule")[0];
    assert_eq!(alerts["metadata"]["labels"]["release"], "p");

    let dashboard = of_kind("ConfigMap")[0]["data"]["afresh.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let query = |panel: &Value| json!({"record": "panel", "expr": panel["targets"][0]["expr"]});
    let panels = json!({"name": "panels", "rules": Vec::from_iter(items(&dashboard["panels"]).iter().map(query))});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [alerts["spec"]["groups"][0], panels]}).to_string()).unwrap();
    let verdict = shell(&format!("promtool check rules --lint=none {}", file.path().display()));
    assert!(verdict.contains("SUCCESS: 15 rules"), "{verdict}");
}

#[test]
#[ignore = "needs helm"]
fn with_namespaces_the_chart_grants_no_secret_of_the_cluster() {
    let line =
        "helm template afresh deploy/helm/afresh --set 'image.repository=r,namespaces={a,b}'";
    let objects = documents(&shell(line));
    let readers = objects.iter().filter(|it| it["rules"].to_string().contains("secrets"));
    assert_eq!(
        Vec::from_iter(readers.map(|it| &it["metadata"]["namespace"])),
        ["a", "b", "default"]
    );
}

#[test]
#[ignore = "needs helm"]
fn as_a_post_renderer_it_gives_the_defaults_of_the_patches() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    for (patch, annotations) in [
        ("sidecar", "afresh/reload: nginx"),
        ("wrapper", "afresh/reload: restart, afresh/inject: wrapper"),
    ] {
        let chart = tempfile::tempdir().unwrap();
        let plain = read("crates/afresh-cli/tests/lab_deploy/nginx.yaml");
        let annotated = plain.replace(
            "      labels:",
            &format!("      annotations: {{ {annotations} }}\n      labels:"),
        );
        fs::create_dir(chart.path().join("templates")).unwrap();
        fs::write(chart.path().join("templates/app.yaml"), annotated).unwrap();
        fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}")
            .unwrap();
        let rendered = shell(&format!(
            "unset HELM_PLUGINS; export HELM_DATA_HOME={0}/data; helm plugin install deploy/helm/post-renderer >&2
            helm template app {0} --post-renderer afresh --post-renderer-args --image=r",
            chart.path().display()
        ));
        let injected =
            documents(&rendered).into_iter().find(|it| it["kind"] == "Deployment").unwrap();
        let patch = documents(&read(&format!("deploy/patches/{patch}.yaml"))).remove(0);
        let [injected, patch] = [injected, patch].map(|it| defaults(&it["spec"]["template"]));
        assert!(injected.len() > 8, "{injected:?}");
        // The patches leave these to their user.
        for default in injected
            .iter()
            .filter(|it| !["--lease", "--grace", "POD_IP"].iter().any(|own| it.contains(own)))
        {
            assert!(patch.contains(default), "{default} is not in {patch:?}");
        }
    }
}

/// afresh's words, variables, probes and label.
fn defaults(template: &Value) -> Vec<String> {
    let containers =
        ["initContainers", "containers"].into_iter().flat_map(|it| items(&template["spec"][it]));
    let of_container = |it: &Value| {
        let is_ours = it["command"][0] == "/afresh/afresh" || it["args"][0] == "install";
        let lists = ["command", "args", "env"].into_iter().flat_map(|key| items(&it[key]));
        let probes = ["startupProbe", "readinessProbe"]
            .map(|key| &it[key])
            .into_iter()
            .filter(|probe| !probe["failureThreshold"].is_null());
        Vec::from_iter(lists.chain(probes).filter(|_| is_ours).map(Value::to_string))
    };
    containers
        .flat_map(of_container)
        .chain([template["metadata"]["labels"]["afresh/injected"].to_string()])
        .collect()
}

fn documents(stream: &str) -> Vec<Value> {
    stream.split("\n---\n").map(|it| yaml::parse(it.as_bytes()).unwrap()).collect()
}

fn shell(script: &str) -> String {
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_afresh"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut sh = Command::new("sh");
    stdout_of(
        sh.current_dir(repository())
            .env("KUBECONFIG", "/dev/null")
            .env("PATH", path)
            .args(["-ec", script]),
    )
}
