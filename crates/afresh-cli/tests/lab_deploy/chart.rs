//! The node agent, installed by Helm.

use std::sync::LazyLock;
use std::time::Duration;

use afresh_testkit::process::stdout_of;
use afresh_testkit::{docs, lab, wait_until, wait_within};

use crate::cluster::{CONTROL_PLANE, IMAGE_REPOSITORY, Namespace};

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn the_chart_gets_a_new_audit_policy_into_use() {
    let _alone = CONTROL_PLANE.write();
    let release = Release::install();
    let namespace = &release.namespace;
    assert!(is_audited());

    release.change_policy(QUIET_POLICY, false);
    release.change_policy(&release.original_policy, true);

    let status = namespace.exec("daemonset/afresh-node -- afresh status");
    assert!(status.contains("kube-apiserver"), "{status}");
    let preflight = namespace.exec("daemonset/afresh-node -- afresh node --dry-run");
    assert!(preflight.contains(POLICY), "{preflight}");
    wait_until("an Event on the Node", || {
        let selector = "--field-selector=involvedObject.kind=Node,source=afresh";
        !namespace.kubectl(&format!("get events -n default {selector} -o name")).is_empty()
    });
    namespace.assert_rbac_fits("afresh-node", &["create events", "update leases", "get nodes"]);
    // Only a second node would make it ask.
    let account = format!("--as=system:serviceaccount:{}:afresh-node", namespace.0);
    lab::kubectl(&["auth", "can-i", "list", "pods", "-n", "kube-system", &account]);
    assert_eq!(namespace.list("pods")[0]["status"]["containerStatuses"][0]["restartCount"], 0);
}

/// Dropping it leaves the node as it was found.
struct Release {
    namespace: Namespace,
    original_policy: String,
}

impl Release {
    fn install() -> Self {
        let original_policy = lab::sh(&format!("cat {POLICY}"));
        let release = Self { namespace: Namespace::create("chart"), original_policy };
        lab::kubectl(&["label", "nodes", "--all", "--overwrite", &format!("{ROLE}=")]);
        LazyLock::force(&IMAGE_REPOSITORY);
        let install = &docs::commands("guides/control-plane.md", "## 3. Run the agent")[1];
        // `kubectl exec` breaks now and then, so the test asks for the status again.
        let install = install.replace("kube-system", &release.namespace.0);
        release.namespace.type_in(&format!("{} || true", install.trim()));
        release.namespace.kubectl("rollout status daemonset/afresh-node --timeout=90s");
        release
    }

    /// Waits until the server follows `policy`, and the agent has given the Lease back.
    fn change_policy(&self, policy: &str, audits: bool) {
        write_policy(policy);
        wait_within(Duration::from_secs(120), "the new policy to be in use", || {
            let holder = "get lease afresh-node -n kube-system -o jsonpath={.spec.holderIdentity}";
            let is_free = || self.namespace.try_kubectl(holder).is_some_and(|name| name.is_empty());
            (is_free() && is_audited() == audits && is_free()).then_some(())
        });
    }

    fn helm(&self, verb: &str) -> std::process::Command {
        let mut helm = lab::command("helm");
        helm.args([verb, "afresh", "--kubeconfig", lab::KUBECONFIG, "-n", &self.namespace.0]);
        helm
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.namespace.try_kubectl("logs daemonset/afresh-node").unwrap_or_default()
            );
        }
        let _ = self.helm("uninstall").output();
        self.namespace.try_kubectl("wait pods --all --for=delete --timeout=60s");
        if lab::sh(&format!("cat {POLICY}")) != self.original_policy {
            write_policy(&self.original_policy);
        }
        lab::sh("rm -rf /var/lib/afresh");
        lab::try_kubectl(&["delete", "lease", "afresh-node", "-n", "kube-system"]);
        lab::try_kubectl(&["label", "nodes", "--all", &format!("{ROLE}-")]);
    }
}

fn write_policy(policy: &str) {
    stdout_of(lab::command("sh").args(["-c", r#"printf %s "$0" >"$1""#, policy, POLICY]));
}

/// Whether a request for a ConfigMap is logged. One for a Secret, which always is, follows it.
fn is_audited() -> bool {
    let name = format!("probe-{}", fastrand::u64(..));
    let logged = |kind: &str| {
        let search = format!("grep -qF {kind}/{name} /var/log/kubernetes/audit*.log");
        lab::command("sh").args(["-c", &search]).status().unwrap().success()
    };
    wait_until("the API server to answer and log", || {
        let ask = |kind| lab::try_kubectl(&["get", kind, &name, "--ignore-not-found"]).is_some();
        ask("configmaps") && ask("secrets") && logged("secrets")
    });
    logged("configmaps")
}

const POLICY: &str = "/etc/kubernetes/config/audit-policy.yaml";
const ROLE: &str = "node-role.kubernetes.io/control-plane";
const QUIET_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- level: None
  resources: [{resources: [configmaps]}]
- level: Metadata
";
