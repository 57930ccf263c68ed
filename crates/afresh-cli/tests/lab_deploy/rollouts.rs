//! Workloads that the controller rolls.

use afresh_testkit::pki::{Ca, Pair};
use afresh_testkit::{lab, wait_until};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE, Namespace};
use crate::controller::{Release, deployment, with_reload};

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn each_rolls_once_for_a_good_change_and_never_for_a_mismatched_pair() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("roll", "reloaderAnnotations=true");
    let (namespace, ca) = (&release.namespace, Ca::new("roll"));
    publish(namespace, &ca.issue());
    namespace.put("ConfigMap", "settings", json!({"LEVEL": "1"}));
    let (ours, theirs) =
        (json!({"afresh/roll": "true"}), json!({"reloader.stakater.com/auto": "true"}));
    let workloads = [
        workload("Deployment", "env", &ours, false),
        workload("StatefulSet", "path", &ours, true),
        workload("DaemonSet", "their-env", &theirs, false),
        workload("Deployment", "their-path", &theirs, true),
    ];
    let wait_for =
        |state| workloads.iter().for_each(|it| drop(release.wait_for_state(name(it), state)));
    let revisions = || workloads.each_ref().map(|it| revisions(namespace, name(it)));
    workloads.iter().for_each(|it| assert_eq!(namespace.apply(it), ""));
    wait_for("unverified");

    publish(namespace, &Pair { key: ca.issue().key, ..ca.issue() });
    namespace.put("ConfigMap", "settings", json!({"LEVEL": "2"}));
    wait_for("invalid");
    assert_eq!(revisions(), [1; 4]);
    wait_until("an Event", || {
        namespace.kubectl("describe deployment/env").contains("FilesInvalid")
    });

    let pair = ca.issue();
    let object = |kind: &str, name: &str, field: &str, data: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: data});
    let both = [
        object("Secret", "tls", "stringData", json!({"tls.crt": pair.cert, "tls.key": pair.key})),
        object("ConfigMap", "settings", "data", json!({"LEVEL": "3"})),
    ];
    namespace.apply(json!({"apiVersion": "v1", "kind": "List", "items": both}));
    wait_for("current");
    assert_eq!(revisions(), [2; 4]);
    assert_eq!(namespace.exec("path-0 -- cat /tls.crt"), pair.cert);
    assert!(namespace.exec("daemonset/their-env -- env").contains("LEVEL=3"));

    // Neither the same contents nor a pause lets a rollout through. The operator's own restart counts.
    namespace.kubectl("annotate deployment/env afresh/roll=paused --overwrite");
    namespace.kubectl("label secret/tls touched=yes");
    release.wait_for_state("path", "current");
    namespace.put("ConfigMap", "other", json!({"LEVEL": "1"}));
    namespace.kubectl("set env deployment/env --from=configmap/other --prefix=OTHER_");
    release.wait_for_state("env", "current");
    namespace.put("ConfigMap", "other", json!({"LEVEL": "2"}));
    release.wait_for("env", |it| {
        it["members"][0]["rules"][0]["reason"].to_string().contains("paused")
    });
    namespace.kubectl("rollout restart deployment/env");
    release.wait_for_state("env", "current");
    assert_eq!(revisions(), [4, 2, 2, 2]);
    release.assert_nothing_was_refused();
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn without_the_controller_pods_start_and_a_change_waits_for_its_return() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("absent", "");
    let (namespace, ca) = (&release.namespace, Ca::new("absent"));
    publish(namespace, &ca.issue());
    namespace.put("ConfigMap", "settings", json!({"LEVEL": "1"}));
    namespace.apply(workload("Deployment", "env", &json!({"afresh/roll": "true"}), false));
    namespace.apply(workload(
        "Deployment",
        "theirs",
        &json!({"reloader.stakater.com/auto": "true"}),
        false,
    ));
    release.wait_for_state("env", "unverified");

    release.scale(0);
    namespace.apply(with_reload(deployment("late", 1, "sleep 999"), "settings", "HUP"));
    namespace.kubectl("rollout status deployment/late --timeout=90s");
    release.wait_for_state("late", "uninjected");
    release.wait_for_state("env", "unknown");
    publish(namespace, &ca.issue());

    for _ in 0..2 {
        release.scale(1);
        release.wait_for_state("env", "current");
        assert_eq!(["env", "theirs"].map(|name| revisions(namespace, name)), [2, 1]);
        release.scale(0);
    }
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn a_rollout_that_is_undone_is_neither_repeated_nor_called_current() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("undo", "webhook.enabled=false");
    let namespace = &release.namespace;
    publish(namespace, &Ca::new("undo").issue());
    namespace.put("ConfigMap", "settings", json!({"LEVEL": "good"}));
    let mut app = workload("Deployment", "app", &json!({"afresh/roll": "true"}), false);
    let check =
        json!({"exec": {"command": ["sh", "-c", "test $LEVEL != bad"]}, "periodSeconds": 1});
    app["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = check;
    namespace.apply(app);
    namespace.kubectl("rollout status deployment/app --timeout=90s");
    release.wait_for_state("app", "unverified");

    namespace.put("ConfigMap", "settings", json!({"LEVEL": "bad"}));
    release.wait_for("app", |it| {
        it["members"][0]["rules"][0]["reason"].to_string().contains("under way")
    });
    namespace.kubectl("rollout undo deployment/app");
    release
        .wait_for("app", |it| it["members"][0]["rules"][0]["problems"][0]["kind"] == "rolled_back");
    namespace.put("ConfigMap", "settings", json!({"LEVEL": "better"}));
    release.wait_for_state("app", "current");
    assert_eq!(revisions(namespace, "app"), 3);
}

#[test]
#[ignore = "needs the lab, helm and AFRESH_DIST"]
fn one_change_costs_the_same_requests_among_many_workloads() {
    let _stable = CONTROL_PLANE.read();
    let release = Release::install("many", "webhook.enabled=false");
    let namespace = &release.namespace;
    let objects = (0..40).flat_map(|number| {
        let name = format!("app-{number}");
        let mut app = deployment(&name, 0, "true");
        app["metadata"]["annotations"] = json!({"afresh/roll": "true"});
        app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": name}}]);
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"A": "1"}});
        [secret, app]
    });
    namespace.apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)}));
    wait_until("all to be followed", || {
        String::from_utf8(release.status(&[]).stdout).unwrap().matches(" unverified ").count() == 40
    });
    let requests =
        || {
            let all = namespace.requests_of(release.name()).into_iter();
            let all = all.filter(|it| {
                it["stage"] == "RequestReceived" && it["objectRef"]["resource"] != "leases"
            });
            Vec::from_iter(all.map(|it| {
                format!("{} {}", it["verb"], it["objectRef"]["resource"]).replace('"', "")
            }))
        };
    let before = requests().len();
    namespace.put("Secret", "app-7", json!({"A": "2"}));
    release.wait_for_state("app-7", "current");
    wait_until("the Event", || requests().last().is_some_and(|it| it == "create events"));
    // A Deployment's own controller may write first, and then the two are repeated.
    let mut since = requests().split_off(before);
    assert!(since.len() <= 5, "{since:?}");
    assert_eq!(
        since.split_off(since.len() - 3),
        ["get secrets", "patch deployments", "create events"]
    );

    let records = namespace
        .kubectl("get deployment/app-1 deployment/app-2 -o jsonpath={..annotations.afresh/record}");
    let records = serde_json::Deserializer::from_str(&records).into_iter::<Value>();
    let digest = |record: Value| {
        record["objects"].as_object().unwrap().values().next().unwrap()["digest"].clone()
    };
    let digests = Vec::from_iter(records.map(|it| digest(it.unwrap())));
    assert_ne!(digests[0], digests[1], "equal data must not show");
    let plugin = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_afresh"), plugin.path().join("kubectl-afresh"))
        .unwrap();
    let (path, config) = (plugin.path().display(), lab::KUBECONFIG);
    let table =
        lab::sh(&format!("PATH={path}:$PATH kubectl afresh -A --kubeconfig {config} || true"));
    assert!(table.contains("deployment/app-39"), "{table}");
}

/// It reads the ConfigMap by `envFrom`, and the Secret by that or by `subPath`.
fn workload(kind: &str, name: &str, annotations: &Value, has_sub_path: bool) -> Value {
    let mut workload = deployment(name, 1, "exec sleep 999");
    (workload["kind"], workload["metadata"]["annotations"]) = (kind.into(), annotations.clone());
    workload["spec"].as_object_mut().unwrap().remove("replicas");
    let spec = &mut workload["spec"]["template"]["spec"];
    let mut sources = vec![json!({"configMapRef": {"name": "settings"}})];
    if has_sub_path {
        spec["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
        spec["containers"][0]["volumeMounts"] =
            json!([{"name": "tls", "mountPath": "/tls.crt", "subPath": "tls.crt"}]);
    } else {
        sources.push(json!({"secretRef": {"name": "tls"}}));
    }
    spec["containers"][0]["envFrom"] = sources.into();
    workload
}

fn name(workload: &Value) -> &str {
    workload["metadata"]["name"].as_str().unwrap()
}

/// How many pod templates it has had.
fn revisions(namespace: &Namespace, name: &str) -> usize {
    namespace.list(&format!("replicasets,controllerrevisions -l app={name}")).len()
}

fn publish(namespace: &Namespace, pair: &Pair) {
    namespace.put("Secret", "tls", json!({"tls.crt": pair.cert, "tls.key": pair.key}));
}
