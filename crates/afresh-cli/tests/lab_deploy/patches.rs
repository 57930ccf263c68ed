//! The sidecar and the wrapper, added to a plain nginx Deployment.

use std::sync::LazyLock;

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::{docs, lab, wait_until};
use serde_json::{Value, json};

use crate::cluster::{
    CONTROL_PLANE, IMAGE_REPOSITORY, NGINX_IMAGE, Namespace, fetch, restarts, rule, serves,
};

#[test]
#[ignore = "needs the lab, nginx, openssl and AFRESH_DIST"]
fn the_sidecar_reloads_nginx() {
    let _stable = CONTROL_PLANE.read();
    let app = App::deploy("sidecar", &[], 1);
    app.rotate();

    let status = app.namespace.exec("deployment/app -c afresh -- /afresh/afresh status");
    assert!(status.contains("current"), "{status}");
    assert_eq!(app.actions(&app.pods()[0], "reload"), 1);
    app.wait_for_an_event();
    app.namespace.assert_rbac_fits("app", &["create events"]);
}

#[test]
#[ignore = "needs the lab, nginx, openssl and AFRESH_DIST"]
fn the_wrapper_restarts_each_replica_under_the_lease() {
    let _stable = CONTROL_PLANE.read();
    let app = App::deploy("wrapper", &["lease"], 2);
    app.rotate();

    for pod in app.pods() {
        assert_eq!(app.actions(&pod, "restart"), 1);
    }
    app.wait_for_an_event();
    app.namespace.assert_rbac_fits(
        "app",
        &["create events", "create leases", "update leases", "list poddisruptionbudgets"],
    );

    // This pod has every kind of series, so it can show that the alerts and panels ask for real ones.
    let metrics = fetch(&app.pods()[0], "metrics").unwrap();
    let files = lab::repository().join("deploy/helm/afresh/files");
    let read = |name| std::fs::read_to_string(files.join(name)).unwrap();
    let alerts = read("alerts.yaml") + &read("dashboard.json");
    let words = alerts.split(|c: char| !(c.is_ascii_lowercase() || c == '_'));
    let names = words.filter(|word| word.starts_with("afresh_")).map(|name| format!("\n{name}{{"));
    for needed in names.chain([r#"source="in_use""#.into(), r#"state="invalid""#.into()]) {
        assert!(metrics.contains(&needed), "no {needed} in:\n{metrics}");
    }
}

struct App {
    namespace: Namespace,
    ca: Ca,
}

impl App {
    fn deploy(patch: &str, more_roles: &[&str], replicas: usize) -> Self {
        LazyLock::force(&NGINX_IMAGE);
        LazyLock::force(&IMAGE_REPOSITORY);
        let app = Self { namespace: Namespace::create(patch), ca: Ca::new("deploy") };
        let namespace = &app.namespace;
        let with_file = |args: &[&str], file: String| {
            let path = lab::repository().join(file);
            lab::kubectl(&[&["-n", &namespace.0], args, &[path.to_str().unwrap()]].concat());
        };

        // The patches must not cost a workload its place under the strictest policy.
        let policy = "pod-security.kubernetes.io/enforce=restricted";
        namespace.kubectl(&format!("label namespace {} {policy}", namespace.0));
        let pair = app.publish();
        with_file(&["apply", "-f"], "crates/afresh-cli/tests/lab_deploy/nginx.yaml".into());
        for role in more_roles {
            with_file(&["apply", "-f"], format!("deploy/rbac/{role}.yaml"));
        }
        let commands = &docs::commands("guides/sidecar.md", "## With a patch")[0];
        namespace.type_in(&commands.replace("sidecar.yaml", &format!("{patch}.yaml")));
        namespace.kubectl(&format!("scale deployment/app --replicas={replicas}"));
        namespace.kubectl("rollout status deployment/app --timeout=90s");
        assert_eq!(app.pods().len(), replicas);
        app.wait_until_served(&pair);
        app
    }

    fn rotate(&self) {
        let pair = self.publish();
        // Makes the kubelet update the volume now, and not within a minute.
        self.namespace.kubectl("annotate pods --all rotated=yes");
        self.wait_until_served(&pair);
        for pod in self.pods() {
            assert_eq!(pod["spec"]["containers"][0]["name"], "app");
            assert_eq!(restarts(&pod), 0, "{pod}");
        }
    }

    fn publish(&self) -> Pair {
        let pair = self.ca.issue();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "tls", "namespace": self.namespace.0},
            "stringData": {"tls.crt": pair.cert, "tls.key": pair.key},
        });
        lab::apply(&secret.to_string());
        pair
    }

    fn wait_until_served(&self, pair: &Pair) {
        for pod in self.pods() {
            wait_until("nginx to serve the certificate", || serves(&pod, &pair.cert));
            wait_until("the state current", || rule(&pod)["state"] == "current");
        }
    }

    fn wait_for_an_event(&self) {
        let is_ours = |event: &Value| event["source"]["component"] == "afresh";
        wait_until("an Event", || self.namespace.list("events").iter().any(is_ours));
    }

    /// How many actions of one kind have succeeded in a pod.
    fn actions(&self, pod: &Value, action: &str) -> u32 {
        let metrics = fetch(pod, "metrics").unwrap();
        let labels = format!(r#"action="{action}",result="success"}} "#);
        metrics.lines().find_map(|line| line.split_once(&labels)?.1.parse().ok()).unwrap_or(0)
    }

    fn pods(&self) -> Vec<Value> {
        self.namespace.list("pods")
    }
}
