//! What the tests need from the lab.

use std::sync::{LazyLock, RwLock};

use afresh_testkit::lab;
use serde_json::{Value, json};

/// Written to by the test that restarts the API server.
pub static CONTROL_PLANE: RwLock<()> = RwLock::new(());

/// The image that `tools/release` has built, under the name that the patches give it.
pub static IMAGE_REPOSITORY: LazyLock<&str> = LazyLock::new(|| {
    let (repository, version) = ("registry.example/afresh", env!("CARGO_PKG_VERSION"));
    let dist = std::env::var("AFRESH_DIST").expect("AFRESH_DIST");
    lab::sh(&format!(
        "ctr images import --base-name {repository} '{dist}/afresh-{version}.oci.tar'"
    ));
    repository
});

/// It also goes by the name that the sidecar's patch gives it.
pub static NGINX_IMAGE: LazyLock<()> = LazyLock::new(|| {
    let image = lab::image("deploy-nginx", &["nginx"]);
    lab::sh(&format!("ctr images tag --force {image} registry.example/nginx:1"));
});

/// A page of a pod's afresh.
pub fn fetch(pod: &Value, path: &str) -> Option<String> {
    lab::http_get(&format!("http://{}:9779/{path}", ip(pod)))
}

/// The status of a pod's one rule. `Null` until it has one.
pub fn rule(pod: &Value) -> Value {
    let status = fetch(pod, "status").map(|it| serde_json::from_str::<Value>(&it).unwrap());
    status.unwrap_or_default()["rules"][0].clone()
}

pub fn ip(pod: &Value) -> &str {
    pod["status"]["podIP"].as_str().unwrap()
}

/// Of all its containers together.
pub fn restarts(pod: &Value) -> u64 {
    statuses(pod).map(|container| container["restartCount"].as_u64().unwrap()).sum()
}

/// Sends TERM to a container's main process. A `kubectl exec` might have to be repeated.
pub fn stop(pod: &Value, container: &str) {
    let id = statuses(pod).find(|it| it["name"] == container).unwrap()["containerID"].as_str();
    lab::sh(&format!("ctr tasks kill {}", id.unwrap().trim_start_matches("containerd://")));
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["containerStatuses", "initContainerStatuses"].map(|it| &pod["status"][it]);
    lists.into_iter().flat_map(|list| list.as_array().unwrap())
}

pub fn serves(pod: &Value, certificate: &str) -> bool {
    let ask = format!("openssl s_client -connect {}:8443 </dev/null 2>&1 || true", ip(pod));
    lab::sh(&ask).contains(certificate)
}

/// A namespace that is deleted with all in it, and shows its logs if the test failed.
pub struct Namespace(pub String);

impl Namespace {
    pub fn create(purpose: &str) -> Self {
        let name = format!("{purpose}-{}", std::process::id());
        lab::kubectl(&["create", "namespace", &name]);
        Self(name)
    }

    /// Runs commands of the manual, with this as the default namespace.
    #[track_caller]
    pub fn type_in(&self, commands: &str) -> String {
        lab::type_in(env!("CARGO_BIN_EXE_afresh"), &self.0, commands)
    }

    /// Runs kubectl in this namespace. `args` are split at spaces.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        lab::kubectl(&self.args(args))
    }

    /// Runs `kubectl exec` with a command that has to succeed. `args` are split at spaces.
    #[track_caller]
    pub fn exec(&self, args: &str) -> String {
        lab::exec(&self.0, &Vec::from_iter(args.split(' '))).expect(args)
    }

    pub fn try_kubectl(&self, args: &str) -> Option<String> {
        lab::try_kubectl(&self.args(args))
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&format!("get {kind} -o json"))).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Applies an object here, and gives the warnings.
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest.to_string()).unwrap();
        let mut kubectl = lab::command("kubectl");
        kubectl.args(["--kubeconfig", lab::KUBECONFIG, "-n", &self.0, "apply", "-f"]);
        let output = kubectl.arg(file.path()).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{warnings}");
        warnings
    }

    /// Applies a Secret or a ConfigMap.
    pub fn put(&self, kind: &str, name: &str, data: Value) {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        self.apply(
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: data}),
        );
    }

    /// Of every container. From the node's files, since a stream through the kubelet may break.
    pub fn logs(&self) -> String {
        lab::sh(&format!("cat /var/log/pods/{}_*/*/*.log", self.0))
    }

    /// Those with the label `app`, unless they are being deleted.
    pub fn pods(&self, app: &str) -> Vec<Value> {
        let mut pods = self.list(&format!("pods -l app={app}"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Checks, in the API server's audit log, that the RBAC was enough for all that `account` did,
    /// and that it did each of `expected`. Also checks that it cannot do what it has no need to.
    pub fn assert_rbac_fits(&self, account: &str, expected: &[&str]) {
        let user = format!("system:serviceaccount:{}:{account}", self.0);
        let mut allowed = Vec::new();
        for entry in self.requests_of(account) {
            let resource = entry["objectRef"]["resource"].as_str().or(entry["requestURI"].as_str());
            let request = format!("{} {}", entry["verb"].as_str().unwrap(), resource.unwrap());
            match entry["annotations"]["authorization.k8s.io/decision"].as_str() {
                Some("allow") => allowed.push(request),
                // A server that is starting refuses everyone until it has loaded the roles.
                Some(_) => assert!(self.may(&user, &request, &entry), "refused: {entry}"),
                None => {}
            }
        }
        for request in expected {
            assert!(allowed.iter().any(|done| done == request), "no {request} in {allowed:?}");
        }
        for request in ["get secrets", "delete pods", "patch pods", "update leases/other"] {
            for namespace in [&self.0, "kube-system"] {
                let answer =
                    self.try_kubectl(&format!("auth can-i {request} -n {namespace} --as {user}"));
                assert_eq!(answer, None, "{request} in {namespace}");
            }
        }
    }

    /// The entries of the API server's audit log.
    pub fn requests_of(&self, account: &str) -> Vec<Value> {
        let user = format!("system:serviceaccount:{}:{account}", self.0);
        let log = lab::sh(&format!(
            r#"cat /var/log/kubernetes/audit*.log | grep -F '"username":"{user}"'"#
        ));
        // The line that a killed server was writing may be cut off.
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["user"]["username"] == user).collect()
    }

    fn may(&self, user: &str, request: &str, entry: &Value) -> bool {
        let object = &entry["objectRef"];
        let name = object["name"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
        let namespace = object["namespace"].as_str().unwrap_or(&self.0);
        self.try_kubectl(&format!("auth can-i {request}{name} -n {namespace} --as {user}"))
            .is_some()
    }

    fn args<'a>(&'a self, args: &'a str) -> Vec<&'a str> {
        ["-n", &self.0].into_iter().chain(args.split(' ')).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!("tail -n 40 /var/log/pods/{}_*/*/*.log", self.0);
            let logs = lab::command("sh").args(["-c", &logs]).output().unwrap().stdout;
            let events = self.try_kubectl("get events").unwrap_or_default();
            eprintln!("{}\n{events}", String::from_utf8_lossy(&logs));
        }
        lab::try_kubectl(&["delete", "namespace", &self.0, "--wait=false"]);
    }
}
