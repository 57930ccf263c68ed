use serde_json::json;

use super::*;
use crate::yaml::{self, items};

fn deployment() -> Value {
    json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": {
        "metadata": {"annotations": {"afresh/reload": "nginx"}},
        "spec": {
            "containers": [{
                "name": "app", "image": "nginx", "command": ["nginx"], "ports": [{"name": "https", "containerPort": 8443}],
                "volumeMounts": [{"name": "tls", "mountPath": "/etc/tls"}],
            }],
            "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
        },
    }}})
}

/// The deployment with each value set at its path in the template. `/a/` stands for the
/// annotations, and `/c/` for the container.
fn edited(edits: &[(&str, Value)]) -> Value {
    let mut object = deployment();
    for (path, value) in edits {
        let template = &mut object["spec"]["template"];
        match path.split_at(3) {
            ("/a/", key) => template["metadata"]["annotations"][key] = value.clone(),
            ("/c/", key) => template["spec"]["containers"][0][key] = value.clone(),
            _ => template["spec"][path] = value.clone(),
        }
    }
    object
}

fn settings() -> Settings {
    Settings { image: Some("afresh".into()), resources: None }
}

/// The pod's spec.
#[track_caller]
fn injected(edits: &[(&str, Value)]) -> Value {
    let mut object = edited(edits);
    let outcome = inject(&mut object, &settings());
    assert!(outcome.is_changed, "{outcome:?}");
    let mut again = object.clone();
    assert!(!inject(&mut again, &settings()).is_changed);
    assert_eq!(again, object);
    object["spec"]["template"]["spec"].take()
}

fn line(container: &Value) -> String {
    Vec::from_iter(items(&container["command"]).iter().map(text)).join(" ")
}

#[test]
fn the_sidecar_is_like_the_program_and_the_program_reads_the_stage() {
    let context = json!({"runAsUser": 101, "capabilities": {"add": ["NET_BIND_SERVICE"]}});
    let spec = injected(&[
        ("/c/securityContext", context.clone()),
        ("initContainers", json!([{"name": "first"}])),
    ]);
    let [first, installer, sidecar] = items(&spec["initContainers"]) else { panic!("{spec}") };
    assert_eq!(
        [&first["name"], &installer["image"], &sidecar["image"]],
        ["first", "afresh", "nginx"]
    );
    assert_eq!(sidecar["securityContext"], context);
    assert_eq!(installer["securityContext"]["runAsUser"], 101);
    assert_eq!(
        line(sidecar),
        "/afresh/afresh watch --file=/afresh/source --stage=/afresh/stage --stage-link=tls=/etc/tls --container=app --preset=nginx"
    );
    assert_eq!(sidecar["readinessProbe"], Value::Null);
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["name"], "afresh-own-links-0");

    let unstaged = injected(&[("/a/afresh/stage", json!("false"))]);
    assert_eq!(unstaged["containers"], deployment()["spec"]["template"]["spec"]["containers"]);
}

#[test]
fn a_restart_takes_turns_and_drains_unless_the_arguments_say_otherwise() {
    let probe = json!({"httpGet": {"port": "https", "scheme": "HTTPS", "path": "/ready?$(X)"}});
    let spec = injected(&[
        ("/a/afresh/reload", json!("restart")),
        ("/c/readinessProbe", probe.clone()),
        ("/a/afresh/args", json!("--drain 1s")),
    ]);
    let sidecar = &spec["initContainers"][1];
    let expected = "--restart --ready=https://[$(AFRESH_POD_IP)]:8443/ready?$$(X) --lease=afresh-web --kube-events --drain 1s";
    assert!(line(sidecar).ends_with(expected), "{}", line(sidecar));
    assert_eq!(sidecar["readinessProbe"]["httpGet"]["path"], "/serving");
    assert_eq!(spec["containers"][0]["readinessProbe"], probe);

    let spec =
        injected(&[("/a/afresh/reload", json!("restart")), ("/a/afresh/inject", json!("wrapper"))]);
    assert!(line(&spec["containers"][0]).ends_with("--drain=5s --kube-events -- nginx"));
    assert_eq!(spec["initContainers"][0]["readinessProbe"]["httpGet"]["path"], "/serving");
    assert_eq!(spec["shareProcessNamespace"], Value::Null);
}

#[test]
fn what_afresh_reads_at_its_start_comes_from_the_source() {
    let spec = injected(&[(
        "/a/afresh/args",
        json!("--require-issuer /etc/tls/ca.crt --password-file=/etc/tls/p"),
    )]);
    let expected =
        "--require-issuer /afresh/source/tls/ca.crt --password-file=/afresh/source/tls/p";
    assert!(line(&spec["initContainers"][1]).ends_with(expected), "{spec}");
}

#[test]
fn a_pod_keeps_its_class_of_service() {
    let fixed = json!({"cpu": "100m", "memory": "128Mi"});
    for (declared, expected) in [
        (json!({}), json!({})),
        (json!({"requests": {"cpu": "1"}}), json!({"requests": {"cpu": "10m"}})),
        (
            json!({"limits": {"memory": "1Gi"}}),
            json!({"requests": {"memory": "32Mi"}, "limits": {"memory": "128Mi"}}),
        ),
        (
            json!({"limits": {"cpu": "1", "memory": "1Gi"}}),
            json!({"requests": fixed, "limits": fixed}),
        ),
    ] {
        let spec = injected(&[("/c/resources", declared)]);
        assert!(
            items(&spec["initContainers"]).iter().all(|it| it["resources"] == expected),
            "{spec}"
        );
    }
}

#[test]
fn what_cannot_work_changes_nothing_and_names_the_remedy() {
    let restart = ("/a/afresh/reload", json!("restart"));
    let twins = deployment()["spec"]["template"]["spec"]["containers"][0].take();
    for (edits, remedy) in [
        (vec![("/a/afresh/reload", json!("true"))], "a signal such as HUP"),
        (vec![("/a/afresh/reload", json!("15"))], "give restart"),
        (vec![("/a/afresh/args", json!("--cert /etc/tls/tls.crt"))], "followed already"),
        (vec![("/a/afresh/args", json!("-f /etc"))], "followed already"),
        (vec![("/a/afresh/container", json!("other"))], "names none"),
        (vec![("containers", json!([twins, twins]))], "name it in afresh/container"),
        (
            vec![("/c/volumeMounts", json!([{"name": "tls", "mountPath": "/k", "subPath": "k"}]))],
            "afresh/roll",
        ),
        (vec![("/a/afresh/args", json!("--verfy tls://a:1"))], "--verify"),
        (vec![("/a/afresh/args", json!("--exec 'a"))], "open quote"),
        (vec![("/a/afresh/args", json!("--drain 1s"))], "add --restart"),
        (vec![("/a/afresh/args", json!("--dry-run"))], "leave it out"),
        (vec![("/a/afresh/args", json!("--status-addr host.invalid:1"))], ":PORT"),
        (vec![("/a/afresh/inject", json!("wrapper")), ("/c/command", Value::Null)], "a `command`"),
        (vec![("hostNetwork", json!(true))], "--status-addr=:PORT"),
        (vec![("/c/ports", json!([{"containerPort": 9779}]))], "--status-addr=:PORT"),
        (vec![("hostPID", json!(true))], "wrapper"),
        (vec![("/c/name", json!("afresh"))], "rename"),
        (vec![restart.clone(), ("restartPolicy", json!("Never"))], "wrapper"),
        (vec![restart.clone(), ("/c/ports", Value::Null)], "--ready=exec:CMD"),
        (vec![restart, ("automountServiceAccountToken", json!(false))], "afresh/roll"),
    ] {
        let mut object = edited(&edits);
        let warnings = inject(&mut object, &settings()).warnings;
        assert!(
            matches!(&warnings[..], [only] if only.contains(remedy)),
            "{edits:?}: {warnings:?}"
        );
        assert_eq!(object, edited(&edits));
    }
}

#[test]
fn what_would_do_nothing_is_warned_of() {
    let mut misplaced = deployment();
    misplaced["metadata"]["annotations"] =
        misplaced["spec"]["template"]["metadata"]["annotations"].take();
    let mut unrolled = edited(&[("/c/envFrom", json!([{"secretRef": {"name": "db"}}]))]);
    unrolled["metadata"]["annotations"] = json!({"afresh/roll": "false"});
    for (mut object, expected) in [
        (unrolled, "the Secret db"),
        (misplaced, "put it in the metadata of the pod template"),
        (edited(&[("/a/afresh/roll", json!("true"))]), "does nothing on a pod"),
        (edited(&[("/a/afresh/contianer", json!("app"))]), "knows no annotation"),
        (edited(&[("/a/afresh.io/stage", json!("false"))]), "knows no annotation"),
        (edited(&[("/a/afresh/stage", json!(false))]), "in quotes"),
        (edited(&[("/c/envFrom", json!([{"secretRef": {"name": "db"}}]))]), "the Secret db"),
    ] {
        let warnings = inject(&mut object, &settings()).warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn no_shape_of_manifest_makes_it_panic() {
    fn pointers(value: &Value, here: &str, all: &mut Vec<String>) {
        all.push(here.to_owned());
        items(value)
            .iter()
            .enumerate()
            .for_each(|(index, it)| pointers(it, &format!("{here}/{index}"), all));
        for (key, it) in value.as_object().into_iter().flatten() {
            pointers(it, &format!("{here}/{}", key.replace('/', "~1")), all);
        }
    }
    for kind in ["sidecar", "wrapper"] {
        let base = edited(&[
            ("/a/afresh/reload", json!("restart")),
            ("/a/afresh/inject", json!(kind)),
            ("/c/env", json!([{}])),
            ("/c/securityContext", json!({})),
            ("/c/resources", json!({"limits": {}})),
        ]);
        let mut all = Vec::new();
        pointers(&base, "", &mut all);
        for (pointer, odd) in all.iter().flat_map(|it| {
            [json!(null), json!(1), json!("x"), json!([1]), json!({})].map(|odd| (it, odd))
        }) {
            let mut object = base.clone();
            *object.pointer_mut(pointer).unwrap() = odd;
            inject(&mut object, &settings());
        }
    }
}

#[test]
fn other_documents_stay_as_they_are_and_a_second_pass_changes_nothing() {
    let list = json!({"kind": "List", "items": [deployment(), deployment()]});
    let other = "# mine\r\nkind: ConfigMap\r\ndata: {a: 0440}  # too\r\n";
    let stream = format!(
        "{other}--- # next\n# Source: a\n{}---\n---\n{list}\n{}",
        yaml::write(&deployment()).unwrap(),
        deployment()
    );
    let (output, warnings) = manifests::inject_all(&stream, &settings()).unwrap();
    assert!(
        output.starts_with(&format!("{other}--- # next\n# Source: a\nkind: Deployment\n")),
        "{output}"
    );
    assert_eq!((output.matches("name: afresh-install").count(), warnings), (4, vec![]));
    assert_eq!(manifests::inject_all(&output, &settings()).unwrap().0, output);
    let error = manifests::inject_all("a: 1\n---\na: [\n", &settings()).unwrap_err();
    assert!(error.starts_with("document 2: line"), "{error}");
}
