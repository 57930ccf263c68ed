//! A namespace of the lab, with the objects that the documented sidecar needs.

use std::sync::LazyLock;

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::{lab, wait_for};
use serde_json::{Value, json};

/// Dropping it deletes the namespace, and shows the sidecars' logs if the test failed.
pub struct Namespace {
    name: String,
    pub ca: Ca,
}

impl Namespace {
    pub fn new(purpose: &str) -> Self {
        let name = format!("sidecar-{purpose}-{}", std::process::id());
        lab::kubectl(&["create", "namespace", &name]);
        let namespace = Self { name, ca: Ca::new("lab") };
        namespace.put("ConfigMap", json!({"data": {"nginx.conf": NGINX_CONF}}));
        namespace
    }

    /// Applies `deploy/examples/sidecar-pod.yaml` as the pod `pod`, after each edit to its text.
    pub fn apply_documented(&self, pod: &str, edits: &[(&str, &str)]) {
        let mut text =
            std::fs::read_to_string(lab::repository().join("deploy/examples/sidecar-pod.yaml"))
                .unwrap();
        for (old, new) in edits {
            assert!(text.contains(old), "the documented manifest lacks {old:?}");
            text = text.replace(old, new);
        }
        let local = |fields: &str| format!("{fields}\n      imagePullPolicy: Never");
        let nginx = format!("image: {}\n      command: [nginx, -e, stderr]", *IMAGE);
        let text = text
            .replace("image: nginxinc/nginx-unprivileged", &local(&nginx))
            .replace(
                "image: registry.example/afresh:0.1.0 # yours",
                &local(&format!("image: {}", *IMAGE)),
            )
            .replace(
                "  name: web\nspec:",
                &format!("  name: {pod}\n  namespace: {}\nspec:", self.name),
            )
            .replace(
                "metadata: {name: web}",
                &format!("metadata: {{name: web, namespace: {}}}", self.name),
            );
        // A pod is refused until its service account exists.
        let (pod, rest) = text.split_once("---\n").unwrap();
        lab::apply(&format!("{rest}---\n{pod}"));
    }

    /// Puts a new pair in the Secret.
    pub fn renew(&self) -> Pair {
        let pair = self.ca.issue();
        self.publish(&pair);
        pair
    }

    pub fn publish(&self, pair: &Pair) {
        self.put("Secret", json!({"stringData": {"tls.crt": pair.cert, "tls.key": pair.key}}));
    }

    /// Waits for `condition`, and meanwhile annotates the pod, which makes the kubelet update its
    /// volumes now and not in a minute.
    #[track_caller]
    pub fn sync_until(&self, pod: &str, what: &str, mut condition: impl FnMut() -> bool) {
        afresh_testkit::wait_until(what, || {
            let mark = format!("sync={}", fastrand::u64(..));
            self.kubectl(&["annotate", "--overwrite", "pod", pod, &mark]);
            (0..3).any(|_| condition())
        });
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        lab::kubectl(&[&["-n", &self.name], arguments].concat())
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Option<String> {
        lab::try_kubectl(&[&["-n", &self.name], arguments].concat())
    }

    /// Runs a command in the sidecar, and gives its stdout if it succeeds.
    #[track_caller]
    pub fn exec(&self, pod: &str, words: &[&str]) -> Option<String> {
        lab::exec(&self.name, &[&[pod, "-c", "afresh", "--"], words].concat())
    }

    pub fn pod_status(&self, pod: &str) -> Value {
        let json = self.kubectl(&["get", "pod", pod, "-o", "jsonpath={.status}"]);
        serde_json::from_str(&json).unwrap()
    }

    #[track_caller]
    pub fn container_status(&self, pod: &str, container: &str) -> Value {
        wait_for("the container's status", || {
            let status = self.pod_status(pod);
            let mut all = status["containerStatuses"].as_array()?.iter();
            all.find(|status| status["name"] == container).cloned()
        })
    }

    #[track_caller]
    pub fn address(&self, pod: &str) -> String {
        wait_for("the pod's address", || Some(self.pod_status(pod)["podIP"].as_str()?.to_owned()))
    }

    pub fn log(&self, pod: &str) -> String {
        self.try_kubectl(&["logs", pod, "-c", "afresh"]).unwrap_or_default()
    }

    fn put(&self, kind: &str, mut object: Value) {
        object["apiVersion"] = "v1".into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": "web", "namespace": self.name});
        lab::apply(&object.to_string());
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.try_kubectl(&["get", "pods,events"]).unwrap_or_default());
            for pod in self.try_kubectl(&["get", "pods", "-o", "name"]).unwrap_or_default().lines()
            {
                let logs = self.try_kubectl(&["logs", pod, "--all-containers", "--tail=40"]);
                eprintln!("--- {pod} ---\n{}", logs.unwrap_or_default());
            }
        }
        self.try_kubectl(&["delete", "namespace", &self.name, "--wait=false"]);
    }
}

/// Holds afresh, which is its entry point, and nginx.
pub static IMAGE: LazyLock<String> =
    LazyLock::new(|| lab::image("afresh-sidecar-test", &[env!("CARGO_BIN_EXE_afresh"), "nginx"]));

const NGINX_CONF: &str = "
daemon off; pid /tmp/nginx.pid; error_log stderr notice; events {}
http {
  access_log off;
  client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c;
  uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  server { listen 8443 ssl; ssl_certificate /etc/tls/tls.crt; ssl_certificate_key /etc/tls/tls.key; }
}";
