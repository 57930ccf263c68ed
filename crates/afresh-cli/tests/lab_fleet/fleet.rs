//! A Deployment of nginx under `afresh run`, in a namespace of its own.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use afresh_testkit::pki::Pair;
use afresh_testkit::{lab, wait_within};
use serde_json::{Value, json};

pub struct Fleet {
    pub namespace: String,
    replicas: usize,
}

pub struct Pod {
    pub name: String,
    pub ip: String,
    pub ready: bool,
}

impl Fleet {
    /// `action` is `restart`, `exit`, or `stage` for restarts with a stage.
    pub fn start(action: &str, replicas: usize, pair: &Pair) -> Self {
        static IMAGE: LazyLock<String> =
            LazyLock::new(|| lab::image("afresh-fleet", &[env!("CARGO_BIN_EXE_afresh"), "nginx"]));
        let fleet = Self { namespace: format!("fleet-{action}-{}", std::process::id()), replicas };
        lab::kubectl(&["create", "namespace", &fleet.namespace]);
        fleet.kubectl(&["create", "serviceaccount", "app"]);
        for role in ["lease.yaml", "events.yaml"] {
            let role =
                fs::read_to_string(lab::repository().join("deploy/rbac").join(role)).unwrap();
            lab::apply(&role.replace(
                "\nmetadata:\n",
                &format!("\nmetadata:\n  namespace: {}\n", fleet.namespace),
            ));
        }
        fleet.write_secret(pair, SOUND);

        let (action, files) = match action {
            "stage" => ("restart --stage /live", "/live"),
            other => (other, "/secret"),
        };
        let flags = format!(
            "run --cert /secret/tls.crt --key /secret/tls.key --file /secret/nginx.conf --{action} \
             --lease app --ready tcp://127.0.0.1:8443 --verify tls://127.0.0.1:8443 \
             --min-interval 1s --kube-events --status-addr :9779 -- sh -c"
        );
        // A slow start makes each outage long enough for any sample to see.
        let program = format!("sleep 2; exec nginx -e stderr -c {files}/nginx.conf");
        let args: Vec<_> = flags.split(' ').chain([&*program]).collect();
        fleet.apply(&json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "app"},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": {"app": "app"}},
                "template": {
                    "metadata": {"labels": {"app": "app"}},
                    "spec": {
                        "serviceAccountName": "app",
                        // Not the pod's name, which afresh has to find out by itself.
                        "hostname": "other",
                        "terminationGracePeriodSeconds": 2,
                        "securityContext": {"runAsUser": 65534, "runAsGroup": 65534},
                        "volumes": [
                            {"name": "secret", "secret": {"secretName": "app"}},
                            {"name": "live", "emptyDir": {"medium": "Memory"}},
                        ],
                        "containers": [{
                            "name": "app",
                            "image": *IMAGE,
                            "imagePullPolicy": "Never",
                            "args": args,
                            "volumeMounts": [
                                {"name": "secret", "mountPath": "/secret"},
                                {"name": "live", "mountPath": "/live"},
                            ],
                            "readinessProbe": {
                                "tcpSocket": {"port": 8443},
                                "periodSeconds": 1,
                                "timeoutSeconds": 10,
                                "failureThreshold": 1,
                            },
                        }],
                    },
                },
            },
        }));
        fleet.wait_until_all_serve(pair);
        fleet
    }

    pub fn publish(&self, pair: &Pair, directive: &str) {
        self.write_secret(pair, directive);
        // A change to a pod makes the kubelet update its volumes now, and not within a minute.
        let nudge = format!("nudge={}", fastrand::u64(..));
        self.kubectl(&["annotate", "pods", "--all", "--overwrite", &nudge]);
    }

    /// And until the rollout is over.
    pub fn wait_until_all_serve(&self, pair: &Pair) {
        patiently("all pods to serve the certificate", || {
            let ready = self.pods().iter().filter(|pod| pod.ready).count() == self.replicas;
            (ready && self.count_serving(pair) == self.replicas).then_some(())
        });
        patiently("the Lease to be free", || {
            self.lease()["spec"]["holderIdentity"].is_null().then_some(())
        });
    }

    /// Waits until the Lease shows a halt and all other pods say so, and names the failed pod.
    pub fn wait_until_halted(&self) -> String {
        let failed = patiently("a halt", || {
            let lease = self.lease();
            let record = lease["metadata"]["annotations"]["afresh/rollout"].as_str()?;
            let record: Value = serde_json::from_str(record).unwrap();
            Some(record["halts"][0]["member"]["replica"]["name"].as_str()?.to_owned())
        });
        self.wait_until_the_rest_say(&format!("the restart of {failed} failed"));
        failed
    }

    /// Waits until all pods but one are ready, raise the alert, and give this reason.
    pub fn wait_until_the_rest_say(&self, reason: &str) {
        let explains = |pod: &&Pod| {
            let alert = get(pod, "metrics")
                .lines()
                .any(|line| line.starts_with("afresh_rollout_halted{") && line.ends_with(" 1"));
            alert && get(pod, "status").contains(reason)
        };
        patiently("the others to say why they wait", || {
            let waiting = self.pods().iter().filter(|pod| pod.ready).filter(explains).count();
            (waiting == self.replicas - 1).then_some(())
        });
    }

    /// Leaves the Lease to a holder that has vanished, and whose clock ran centuries ahead.
    pub fn abandon_lease(&self) {
        let replica = json!({"name": "gone", "namespace": self.namespace, "uid": "0"});
        let turn = json!({"member": {"replica": replica, "rule": "default"}});
        let record = json!({"format": 1, "turn": turn, "fromALaterRelease": true});
        self.apply(&json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "app", "annotations": {"afresh/rollout": record.to_string()}},
            "spec": {
                "holderIdentity": "gone/default",
                "leaseDurationSeconds": 1,
                "renewTime": "2999-01-01T00:00:00.000000Z",
            },
        }));
    }

    pub fn count_serving(&self, pair: &Pair) -> usize {
        let serves = |pod: &&Pod| {
            let script = format!(
                "timeout 10 openssl s_client -connect {}:8443 2>&1 </dev/null || true",
                pod.ip
            );
            lab::sh(&script).contains(pair.cert.trim())
        };
        self.pods().iter().filter(serves).count()
    }

    /// Those that have an address.
    pub fn pods(&self) -> Vec<Pod> {
        let columns = format!("custom-columns=NAME:.metadata.name,IP:.status.podIP,READY:{READY}");
        let table = self.kubectl(&["get", "pods", "--no-headers", "-o", &columns]);
        let pod = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, ip, ready] if ip != "<none>" => {
                Some(Pod { name: name.into(), ip: ip.into(), ready: ready == "True" })
            }
            _ => None,
        };
        table.lines().filter_map(pod).collect()
    }

    pub fn lease(&self) -> Value {
        let json = self.kubectl(&["get", "lease", "app", "--ignore-not-found", "-o", "json"]);
        serde_json::from_str(&json).unwrap_or_default()
    }

    pub fn apply(&self, object: &Value) {
        let mut object = object.clone();
        object["metadata"]["namespace"] = json!(self.namespace);
        lab::apply(&object.to_string());
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        lab::kubectl(&[&["-n", &self.namespace], args].concat())
    }

    fn write_secret(&self, pair: &Pair, directive: &str) {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path /tmp;"));
        let config = format!(
            "daemon off; pid /tmp/nginx.pid; {directive} events {{}}
             http {{ access_log off; {}
               server {{ listen 8443 ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key; }} }}",
            temporary.concat()
        );
        self.apply(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "app"},
            "stringData": {"tls.crt": pair.cert, "tls.key": pair.key, "nginx.conf": config},
        }));
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let kubectl = |args: &[&str]| lab::try_kubectl(&[&["-n", &self.namespace], args].concat());
        if std::thread::panicking() {
            for report in [
                &["get", "pods,leases", "-o", "wide"][..],
                &["logs", "-l", "app", "--prefix", "--tail", "40"],
            ] {
                eprintln!("{}", kubectl(report).unwrap_or_default());
            }
        }
        kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]);
    }
}

/// Allows for the kubelet's back-off and its minute between volume updates. Each attempt starts
/// programs, so they are spaced out.
#[track_caller]
pub fn patiently<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    wait_within(Duration::from_secs(180), what, || {
        attempt().or_else(|| {
            std::thread::sleep(Duration::from_millis(500));
            None
        })
    })
}

pub fn get(pod: &Pod, page: &str) -> String {
    lab::http_get(&format!("http://{}:9779/{page}", pod.ip)).unwrap_or_default()
}

pub const SOUND: &str = "";
pub const BROKEN: &str = "no_such_directive;";
pub const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
