//! The sidecar of `deploy/examples/sidecar-pod.yaml` in real pods: non-root, with no capabilities and no volumes.

mod namespace;

use afresh_testkit::pki::Pair;
use afresh_testkit::{lab, wait_for, wait_until};
use namespace::{IMAGE, Namespace};
use serde_json::Value;

#[test]
#[ignore = "needs the lab and nginx"]
fn nginx_serves_each_good_secret_and_is_spared_a_bad_one() {
    let namespace = Namespace::new("reload");
    let mut pair = namespace.renew();
    namespace.apply_documented("web", &[]);
    let address = namespace.address("web");
    let in_state = |state| status(&address)["state"] == state;
    let afresh_status = || namespace.exec("web", &["afresh", "status"]);
    let reloads = || namespace.kubectl(&["logs", "web", "-c", "nginx"]).matches("(SIGHUP)").count();
    wait_until("the first certificate", || serves(&address, 8443, &pair) && in_state("current"));

    for _ in 0..3 {
        pair = namespace.renew();
        namespace.sync_until("web", "the new certificate", || serves(&address, 8443, &pair));
        wait_until("afresh status", || afresh_status().is_some_and(|it| it.contains("current")));
    }
    assert_eq!(reloads(), 3);

    namespace.publish(&Pair { key: pair.key.clone(), ..namespace.ca.issue() });
    namespace.sync_until("web", "the state invalid", || in_state("invalid"));
    wait_until("a Warning Event", || {
        let selector = "--field-selector=type=Warning,reason=FilesInvalid,involvedObject.name=web";
        namespace.kubectl(&["get", "events", selector]).contains("/etc/tls/tls.")
    });
    assert_eq!(afresh_status(), None, "it must exit 1");
    assert_eq!(reloads(), 3);
    assert!(serves(&address, 8443, &pair));
    for container in ["nginx", "afresh"] {
        assert_eq!(namespace.container_status("web", container)["restartCount"], 0);
    }
}

#[test]
#[ignore = "needs the lab and nginx"]
fn kube_controller_manager_is_restarted_for_each_certificate() {
    let namespace = Namespace::new("restart");
    let first = namespace.renew();
    let image = lab::kubectl(&[
        "get",
        "pods",
        "--namespace=kube-system",
        "--selector=component=kube-controller-manager",
        "--output=jsonpath={.items[0].spec.containers[0].image}",
    ]);
    // Its service account may touch nothing, so it cannot disturb the cluster.
    let manager = format!(
        "- name: manager
      image: {image}
      imagePullPolicy: Never
      args: [--controllers=ttl-after-finished-controller, --leader-elect=false,
             --authentication-skip-lookup,
             --tls-cert-file=/etc/tls/tls.crt, --tls-private-key-file=/etc/tls/tls.key]"
    );
    namespace.apply_documented(
        "web",
        &[
            ("- name: nginx\n      image: nginxinc/nginx-unprivileged", &manager),
            ("--process-name=nginx", "--process-name=kube-controller-manager"),
            ("--signal=HUP", "--restart"),
            ("--verify=tls://127.0.0.1:8443", "--ready=tcp://127.0.0.1:10257"),
        ],
    );
    let address = namespace.address("web");
    let settled = || Some(status(&address)).filter(|rule| rule["state"] == "unverified");
    wait_until("the first certificate", || serves(&address, 10257, &first));
    let mut pid = wait_for("the first process", || settled()?["pid"].as_u64());

    for restarts in 1..=2 {
        let pair = namespace.renew();
        namespace.sync_until("web", "the change", || {
            let rule = status(&address);
            rule["state"] == "pending" || rule["pid"] != pid
        });
        if restarts == 2 {
            wait_until("the status to name the back-off", || {
                status(&address)["reason"]
                    .as_str()
                    .is_some_and(|it| it.contains("back-off of about 10s"))
            });
        }
        let rule = wait_for("the successor", || settled().filter(|rule| rule["pid"] != pid));
        assert_eq!(rule["last_action"]["result"], "success", "{rule}");
        pid = rule["pid"].as_u64().unwrap();
        assert!(serves(&address, 10257, &pair));

        let container = wait_for("the kubelet's count", || {
            Some(namespace.container_status("web", "manager"))
                .filter(|it| it["restartCount"] == restarts)
        });
        assert_eq!(container["lastState"]["terminated"]["exitCode"], 128 + 15, "{container}");
    }
    assert!(!namespace.log("web").contains("SIGKILL"));
    assert_eq!(namespace.container_status("web", "afresh")["restartCount"], 0);
}

#[test]
#[ignore = "needs the lab and nginx"]
fn a_pod_that_cannot_work_is_told_the_line_to_change() {
    const CONTEXT: &str = "# yours\n      securityContext: {";
    let namespace = Namespace::new("mistakes");
    namespace.renew();
    let sub_paths = "- {name: tls, mountPath: /etc/tls/tls.crt, subPath: tls.crt}
        - {name: tls, mountPath: /etc/tls/tls.key, subPath: tls.key}";
    // A binary that its user cannot read runs as one with file capabilities does.
    let undumpable = format!(
        "image: {}
      imagePullPolicy: Never
      command: [sh, -ec, 'cp /usr/local/bin/nginx /tmp; chmod 111 /tmp/nginx; exec /tmp/nginx -e stderr']",
        *IMAGE
    );
    let mistakes = [
        (
            "uid",
            (CONTEXT, &*format!("{CONTEXT}runAsUser: 2000, ")),
            ["as uid 2000", "`runAsUser: 101`"],
        ),
        (
            "gid",
            (CONTEXT, &*format!("{CONTEXT}runAsGroup: 2000, ")),
            ["with gid 101", "`runAsGroup: 101`"],
        ),
        (
            "sub-path",
            ("- {name: tls, mountPath: /etc/tls}", sub_paths),
            ["/etc/tls/tls.crt is a subPath mount", "remove `subPath: tls.crt`"],
        ),
        (
            "unshared",
            ("  shareProcessNamespace: true\n", ""),
            ["sees only its own container", "`shareProcessNamespace: true`"],
        ),
        (
            "undumpable",
            ("image: nginxinc/nginx-unprivileged", &undumpable),
            ["not dumpable", "drop --in-target"],
        ),
    ];
    for (pod, edit, _) in mistakes {
        namespace.apply_documented(pod, &[edit]);
    }
    for (pod, _, expected) in mistakes {
        wait_until(&format!("{expected:?} in the log of {pod}"), || {
            namespace.log(pod).lines().any(|line| expected.iter().all(|part| line.contains(part)))
        });
        let address = namespace.address(pod);
        wait_until("the same in the status", || status(&address).to_string().contains(expected[1]));
        assert_eq!(namespace.container_status(pod, "afresh")["restartCount"], 0);

        let line =
            "afresh watch --process-name nginx --in-target -f /etc/tls --dry-run; echo exit $?";
        let report = namespace.exec(pod, &["sh", "-c", line]).unwrap();
        assert!(report.contains(expected[1]) && report.ends_with("exit 1\n"), "{report}");
        print!("{report}");
    }
}

#[test]
#[ignore = "needs the lab and nginx"]
fn the_watchdog_keeps_its_arguments() {
    let namespace = Namespace::new("watchdog");
    let first = namespace.renew();
    namespace.apply_documented(
        "web",
        &[
            ("- watch\n", "- file-watcher-watchdog\n"),
            ("--in-target", "--ready-file=/tmp/ready"),
            ("--cert=/etc/tls/tls.crt", "--files=/etc/tls/tls.crt,/etc/tls/absent"),
            ("--key=", "--files="),
            ("--signal=HUP", "--termination-grace-period=30s"),
            ("--verify=tls://127.0.0.1:8443", "--interval=5s"),
            ("- --kube-events", "- -v=2"),
        ],
    );
    let address = namespace.address("web");
    wait_until("the first certificate", || serves(&address, 8443, &first));
    wait_for("the ready file", || namespace.exec("web", &["ls", "/tmp/ready"]));

    let pair = namespace.renew();
    namespace.sync_until("web", "the new certificate", || serves(&address, 8443, &pair));
    wait_until("an Event", || {
        !namespace.kubectl(&["get", "events", "--field-selector=reason=Restarted"]).is_empty()
    });
    wait_until("one restart", || namespace.container_status("web", "nginx")["restartCount"] == 1);
}

/// The sidecar's rule, or null while it does not answer or has not listed it yet.
fn status(address: &str) -> Value {
    let body = lab::http_get(&format!("http://{address}:9779/status")).unwrap_or_default();
    serde_json::from_str::<Value>(&body)
        .map(|status| status["rules"][0].clone())
        .unwrap_or_default()
}

fn serves(address: &str, port: u16, pair: &Pair) -> bool {
    lab::sh(&format!("timeout 5 openssl s_client -connect {address}:{port} </dev/null || :"))
        .contains(&pair.cert)
}
