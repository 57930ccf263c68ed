//! The token drill with kubectl, and with a pod's view.

#[path = "machine/isolation.rs"]
mod isolation;
mod scene;

use std::fs;
use std::path::Path;

use self::isolation::isolated;
use self::scene::Scene;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[test]
#[ignore = "needs root, curl and unprivileged user namespaces"]
fn in_cluster_a_client_finds_a_service_account_and_no_kubeconfig() {
    isolated(|| {
        let scene = Scene::bare();
        scene.write("home/.kube/config", "of a real cluster");
        let client = r#"
            [ -z "$KUBECONFIG" ] && [ ! -e ~/.kube/config ] && ls /var/run/ > seen || exit 9
            cd /var/run/secrets/kubernetes.io/serviceaccount
            while sleep 0.1; do
                curl -s --cacert ca.crt -H "Authorization: Bearer $(cat token)" \
                    "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/$(cat namespace)"
            done"#;
        scene.write("client", client);
        let had_account = Path::new(ACCOUNT).exists();
        let before =
            Vec::from_iter(fs::read_dir("/var/run").unwrap().map(|it| it.unwrap().file_name()));
        // The second has no privilege, and may mount only in a user namespace of its own.
        for user in ["", "unshare --user --map-user=1000 --map-group=1000"] {
            let drill = "afresh drill token --in-cluster -- sh client";
            let (code, report) =
                scene.finish(&format!("env KUBECONFIG=k HOME=$PWD/home {user} {drill}"));
            assert!(code == Some(0) && report.contains("followed both"), "{user}: {report}");
            let seen = fs::read_to_string(scene.path("seen")).unwrap();
            for name in before.iter().filter(|name| Path::new("/var/run").join(name).exists()) {
                let name = name.to_str().unwrap();
                assert!(
                    name.starts_with('.') || seen.lines().any(|it| it == name),
                    "{name}: {seen}"
                );
            }
        }
        assert_eq!(Path::new(ACCOUNT).exists(), had_account);
        assert!(scene.path("home/.kube/config").exists());
    });
}

#[test]
#[ignore = "needs root, and kubectl from tools/kube-lab install"]
fn kubectl_holds_its_watch_in_both_modes() {
    isolated(|| {
        let scene = Scene::bare();
        for (mode, settings) in [("", "--kubeconfig {kubeconfig}"), ("--in-cluster", "")] {
            let kubectl = format!("/opt/kube-lab/bin/kubectl {settings} get pods --watch");
            let drill = format!("afresh drill token --timeout 8s {mode} -- {kubectl}");
            let (code, report) = scene.finish(&format!("env HOME=$PWD {drill}"));
            assert!(code == Some(0) && report.contains("held one watch"), "{mode}: {report}");
        }
    });
}

#[test]
#[ignore = "needs root and curl"]
fn a_watch_from_no_version_begins_with_one() {
    isolated(|| {
        let scene = Scene::bare();
        let curl = r#"curl -s --cacert {ca} -H "Authorization: Bearer $(cat {token})""#;
        let watches = ["", "&resourceVersion=1", "&sendInitialEvents=true"]
            .map(|more| format!(r#"{curl} "{{url}}/api/v1/pods?watch=1&timeoutSeconds=1{more}""#));
        scene.finish(&format!(
            "afresh drill token -- sh -c 'exec > events; {}; exit 1'",
            watches.join(" & ") + " & wait"
        ));
        let events = fs::read_to_string(scene.path("events")).unwrap();
        let mut kinds = Vec::from_iter(events.lines().map(|line| {
            let event: serde_json::Value = serde_json::from_str(line).unwrap();
            assert_eq!(event["object"]["metadata"]["resourceVersion"], "1");
            event["type"].as_str().unwrap().to_owned()
        }));
        kinds.sort();
        assert_eq!(kinds, ["ADDED", "BOOKMARK"]);
    });
}
