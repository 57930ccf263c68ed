//! The chart `afresh`, and what does not depend on a workload.

use std::process::Output;
use std::sync::LazyLock;
use std::time::Duration;

use afresh_testkit::pki::{Ca, params};
use afresh_testkit::process::stdout_of;
use afresh_testkit::{lab, wait_until, wait_within};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, IMAGE_REPOSITORY, NGINX_IMAGE, Namespace};

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn for_the_whole_cluster_it_skips_kube_system_and_renews_its_certificate() {
    let _alone = CONTROL_PLANE.write();
    let release = Release::install("whole", "namespaces=null,replicas=2");
    assert!(injects("default"));
    assert!(!injects("kube-system"));

    // Without its certificate in the bundle, each replica issues a new one.
    let configuration = format!("mutatingwebhookconfiguration/{}", release.name());
    let bundle = || {
        release.namespace.kubectl(&format!(
            "get {configuration} -o jsonpath={{.webhooks[0].clientConfig.caBundle}}"
        ))
    };
    let before = bundle();
    let removal = r#"[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]"#;
    release.namespace.kubectl(&format!("patch {configuration} --type=json -p {removal}"));
    wait_until("a second certificate in each replica", || {
        release.namespace.logs().matches("issued a certificate").count() == 4
    });
    assert_ne!(bundle(), before);
    wait_until("every call to be answered", || (0..6).all(|_| injects("default")));

    let holder = || {
        release
            .namespace
            .kubectl(&format!("get lease {} -o jsonpath={{.spec.holderIdentity}}", release.name()))
    };
    let leader = holder();
    release
        .namespace
        .kubectl(&format!("delete pod {} --wait=false", leader.split('_').next().unwrap()));
    wait_until("another leader", || ![&*leader, ""].contains(&&*holder()));
    release.assert_nothing_was_refused();
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn with_a_secret_of_yours_it_has_no_right_to_its_configuration() {
    let _stable = CONTROL_PLANE.read();
    let (namespace, ca) = (Namespace::create("given"), Ca::new("webhook"));
    let host = format!("{0}.{0}.svc", namespace.0);
    let pair = ca.issue_with(params("webhook", &[&host]));
    namespace.put("Secret", "given", json!({"tls.crt": pair.cert, "tls.key": pair.key}));
    let release = Release::install_in(
        namespace,
        &format!("webhook.tlsSecret=given,webhook.caBundle={}", ca.pem),
    );

    let ask = format!(
        "auth can-i update mutatingwebhookconfigurations/{0} --as system:serviceaccount:{0}:{0}",
        release.name()
    );
    assert_eq!(release.namespace.try_kubectl(&ask), None);
    release.assert_nothing_was_refused();
}

/// A release that acts in its own namespace, and has that namespace's name.
pub struct Release {
    pub namespace: Namespace,
}

impl Release {
    /// Returns once the webhook answers, if there is one.
    pub fn install(purpose: &str, values: &str) -> Self {
        Self::install_in(Namespace::create(purpose), values)
    }

    fn install_in(namespace: Namespace, values: &str) -> Self {
        LazyLock::force(&NGINX_IMAGE);
        let release = Self { namespace };
        let name = release.name();
        let defaults =
            format!("image.repository={},namespaces={{{name}}},replicas=1", *IMAGE_REPOSITORY);
        let chart = lab::repository().join("deploy/helm/afresh");
        stdout_of(
            release.helm("install").arg(chart).args(["--set", &format!("{defaults},{values}")]),
        );
        release.namespace.kubectl(&format!("rollout status deployment/{name} --timeout=90s"));
        wait_until("the webhook", || values.contains("webhook.enabled=false") || injects(name));
        release
    }

    pub fn name(&self) -> &str {
        &self.namespace.0
    }

    pub fn scale(&self, replicas: usize) {
        self.namespace.kubectl(&format!("scale deployment/{} --replicas={replicas}", self.name()));
        wait_until("the controller's pods", || {
            self.namespace.list("pods -l afresh/controller").len() == replicas
        });
    }

    /// Runs `afresh status` for this namespace.
    pub fn status(&self, more: &[&str]) -> Output {
        let mut afresh = lab::command(env!("CARGO_BIN_EXE_afresh"));
        afresh.args(["status", "--kubeconfig", lab::KUBECONFIG, "-n", self.name()]);
        afresh.args(more).output().unwrap()
    }

    /// Gives the workload's entry once `condition` holds for it.
    #[track_caller]
    pub fn wait_for(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        wait_within(Duration::from_secs(150), &format!("the status of {name}"), || {
            let fleet: Value = serde_json::from_slice(&self.status(&["--json"]).stdout).unwrap();
            let entry =
                fleet["workloads"].as_array()?.iter().find(|it| it["name"] == name)?.clone();
            if std::mem::replace(&mut last, entry.clone()) != entry {
                eprintln!("{entry}");
            }
            std::thread::sleep(Duration::from_millis(200));
            condition(&entry).then_some(entry)
        })
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        self.wait_for(name, |workload| workload["state"] == state)
    }

    pub fn assert_nothing_was_refused(&self) {
        for request in self.namespace.requests_of(self.name()) {
            assert_ne!(request["responseStatus"]["code"], 403, "{request}");
        }
    }

    fn helm(&self, verb: &str) -> std::process::Command {
        let mut helm = lab::command("helm");
        helm.args([verb, self.name(), "--kubeconfig", lab::KUBECONFIG, "-n", self.name()]);
        helm
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let line = "logs -l afresh/controller --tail=60";
            eprintln!("{}", self.namespace.try_kubectl(line).unwrap_or_default());
        }
        let _ = self.helm("uninstall").output();
    }
}

/// A Deployment of busybox that runs `script`.
pub fn deployment(name: &str, replicas: usize, script: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "app", "image": "localhost/busybox", "imagePullPolicy": "Never", "command": ["sh", "-c", script],
            }],
        }},
    }})
}

/// Mounts the ConfigMap `name` at `/etc/app`, and asks for `reload`.
pub fn with_reload(mut workload: Value, name: &str, reload: &str) -> Value {
    let template = &mut workload["spec"]["template"];
    template["metadata"]["annotations"] = json!({"afresh/reload": reload});
    template["spec"]["volumes"] = json!([{"name": "app", "configMap": {"name": name}}]);
    template["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "app", "mountPath": "/etc/app"}]);
    workload
}

/// Whether a pod would get the sidecar there.
pub fn injects(namespace: &str) -> bool {
    let mut pod =
        with_reload(deployment("probe", 0, "true"), "none", "HUP")["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        ("v1".into(), "Pod".into(), "probe".into());
    let create = format!(
        "kubectl --kubeconfig {} -n {namespace} create --dry-run=server -o json -f -",
        lab::KUBECONFIG
    );
    lab::sh(&format!("echo '{pod}' | {create} || true")).contains("afresh-install")
}
