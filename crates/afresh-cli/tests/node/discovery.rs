//! What `--dry-run` finds.

use afresh_testkit::pki::Ca;

use crate::toy_node::{API, Node, kubeconfig, policy};

/// The table without its heading and its last column.
fn rows(node: &Node, flags: &[&str]) -> Vec<String> {
    let (code, lines) = node.dry_run(flags);
    assert_eq!(code, 0, "{lines:#?}");
    lines.iter().filter_map(|line| line.strip_suffix(" no process")).map(str::to_owned).collect()
}

fn with_material() -> Node {
    let (node, ca) = (Node::new(), Ca::new("ca"));
    let pair = ca.issue();
    node.write("etc/ca.crt", ca.pem);
    node.write("etc/tls.crt", pair.cert);
    node.write("etc/tls.key", pair.key);
    node
}

fn edit_manifest(node: &Node, name: &str, from: &str, to: &str) {
    let path = format!("manifests/{name}.yaml");
    node.write(&path, node.read(&path).replacen(from, to, 1));
}

#[test]
fn a_manifest_reads_the_same_however_an_editor_saved_it() {
    let node = Node::new();
    node.write("etc/policy.yaml", policy("None"));
    node.write_manifest(API, &[API, "--audit-policy-file=/etc/k/policy.yaml"], "");
    let path = format!("manifests/{API}.yaml");
    let (clean, expected) = (node.read(&path), rows(&node, &[]));
    assert_eq!(expected.len(), 1);
    let utf_16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "  \n\n").into_bytes(),
        clean.trim_end().into(),
        format!("---\n{clean}...\n").into_bytes(),
        utf_16,
    ] {
        node.write(&path, &variant);
        assert_eq!(rows(&node, &[]), expected, "{}", variant.escape_ascii());
    }
}

#[test]
fn follows_flags_and_the_files_that_configs_name() {
    let node = with_material();
    node.write("etc/policy.yaml", policy("None"));
    node.write(
        "etc/admission/config.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n\
         - {name: ValidatingAdmissionWebhook, path: webhook.yaml}\n- {name: EventRateLimit, path: plugin-is-off.yaml}\n",
    );
    node.write(
        "etc/admission/webhook.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: WebhookAdmissionConfiguration\n\
         kubeConfigFile: /etc/k/hook.conf\n",
    );
    node.write("etc/hook.conf", kubeconfig("client-certificate: tls.crt, client-key: tls.key"));
    for name in ["audit.log", "novel.yaml", "novel.log"] {
        node.write(&format!("etc/{name}"), "");
    }
    let command = [
        API,
        "--audit-policy-file=/etc/k/overridden.yaml",
        "--audit-policy-file",
        "$(DIR)/policy.yaml",
        "--audit-log-path=/etc/k/audit.log",
        "--admission-control-config-file=/etc/k/admission/config.yaml",
        "--client-ca-file=/etc/k/ca.crt",
        "--etcd-cafile=/etc/k/ca.crt",
        "--oidc-ca-file=/in/the/image.crt",
        "--novel-config=/etc/k/novel.yaml",
        "--novel-log-file=/etc/k/novel.log",
    ];
    node.write_manifest(API, &command, "env: [{name: DIR, value: /etc/k}]");

    assert_eq!(
        rows(&node, &[]),
        [
            "kube-apiserver etc/ca.crt --etcd-cafile +1 is only reported (ca)",
            "kube-apiserver etc/policy.yaml --audit-policy-file restarts the pod",
            "kube-apiserver etc/admission/config.yaml --admission-control-config-file restarts the pod",
            "kube-apiserver etc/admission/webhook.yaml path in config.yaml restarts the pod",
            "kube-apiserver etc/hook.conf kubeConfigFile in webhook.yaml restarts the pod",
            "kube-apiserver etc/tls.crt client-certificate in hook.conf is reloaded",
            "kube-apiserver etc/tls.key client-key in hook.conf is reloaded",
            "kube-apiserver etc/novel.yaml --novel-config restarts the pod",
        ]
    );
    assert_eq!(
        rows(&node, &["--restart-for=ca"])[0],
        "kube-apiserver etc/ca.crt --etcd-cafile +1 restarts the pod"
    );
    assert!(!node.path("state").exists());
}

#[test]
fn what_reloads_depends_on_the_release() {
    let node = Node::new();
    node.write(
        "etc/authn.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n",
    );
    node.write_manifest(API, &[API, "--authentication-config=/etc/k/authn.yaml"], "");
    assert!(rows(&node, &[])[0].ends_with("is reloaded, with proof"));
    node.write("etc/authn.yaml", node.read("etc/authn.yaml").replace("/v1", "/v1alpha1"));
    edit_manifest(&node, API, "v1.34.3", "v1.29.0");
    assert!(rows(&node, &[])[0].ends_with("restarts the pod"));

    node.write("etc/ca.crt", Ca::new("ca").pem);
    node.write_manifest(API, &[API, "--kubelet-certificate-authority=/etc/k/ca.crt"], "");
    assert!(rows(&node, &[])[0].ends_with("is only reported (ca)"));
    edit_manifest(&node, API, "v1.34.3", "v1.36.0");
    assert!(rows(&node, &[])[0].ends_with("is reloaded"));
}

#[test]
fn an_unknown_field_is_an_error_only_in_a_release_that_is_known_to_refuse_it() {
    let mut node = Node::new();
    node.write(
        "etc/admission.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugin: []\n",
    );
    for (tag, expected, level) in [
        ("v1.31.2", 0, "warning"),
        ("v1.32.0", 1, "error"),
        ("v1.99.0", 0, "warning"),
        ("latest", 0, "warning"),
    ] {
        node.image_tag = tag;
        let flag = "--admission-control-config-file=/etc/k/admission.yaml";
        node.write_manifest(API, &[API, flag], "");
        let (code, lines) = node.dry_run(&[]);
        let said = lines.iter().find(|line| line.contains("did you mean plugins"));
        assert!(code == expected && said.is_some_and(|it| it.starts_with(level)), "{lines:#?}");
    }
}

#[test]
fn a_refusal_names_the_typo_behind_it() {
    let node = Node::new();
    node.write_manifest(API, &[API, "--audit-policy-file=/etc/k/policy.yaml"], "");
    for (word, typo) in [("rules", "rule"), ("level", "levl")] {
        node.write("etc/policy.yaml", policy("None").replace(word, typo));
        let (code, lines) = node.dry_run(&[]);
        let is_named = lines.concat().contains(&format!("did you mean {word}?"));
        assert!(code == 1 && is_named, "{lines:#?}");
    }
}

#[test]
fn a_manifest_that_only_looks_like_a_components_is_named() {
    let node = Node::new();
    node.write_manifest(API, &["kube-apiservr"], "");
    let report = node.dry_run(&[]).1.concat();
    assert!(report.contains("does not seem to run kube-apiserver"), "{report}");
}

#[test]
fn a_repeated_key_in_a_plugins_inline_config_goes_by_the_outer_decoder() {
    let mut node = Node::new();
    node.write(
        "etc/admission.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n\
         - name: PodSecurity\n  configuration: {apiVersion: pod-security.admission.config.k8s.io/v1,\n    \
         kind: PodSecurityConfiguration, defaults: {warn: baseline, warn: restricted}}\n",
    );
    for (tag, expected) in [("v1.31.0", 0), ("v1.32.0", 1)] {
        node.image_tag = tag;
        let flag = "--admission-control-config-file=/etc/k/admission.yaml";
        node.write_manifest(API, &[API, flag], "");
        assert_eq!(node.dry_run(&[]).0, expected, "{tag}");
    }
}

#[test]
fn a_component_is_found_behind_a_launcher_or_a_shell() {
    let node = Node::new();
    node.write("etc/policy.yaml", policy("None"));
    let (program, flag) =
        ("/usr/local/bin/kube-apiserver", "--audit-policy-file=/etc/k/policy.yaml");
    let script = format!("set -e; exec {program} {flag} >>/etc/k/api.log 2>&1");
    for command in [
        &["/go-runner", "--log-file=/etc/k/api.log", "--also-stdout", program, flag][..],
        &["/bin/sh", "-c", &script],
    ] {
        node.write_manifest("api", command, "");
        assert_eq!(rows(&node, &[]), ["api etc/policy.yaml --audit-policy-file restarts the pod"]);
    }
}

#[test]
fn etcd_is_configured_by_variables_or_by_its_config_file() {
    let node = with_material();
    node.write_manifest(
        "etcd",
        &["etcd", "--data-dir=/etc/k"],
        "env: [{name: ETCD_TRUSTED_CA_FILE, value: /etc/k/ca.crt}]",
    );
    edit_manifest(&node, "etcd", "v1.34.3", "3.5.21-0");
    assert_eq!(rows(&node, &[]), ["etcd etc/ca.crt --trusted-ca-file is only reported (ca)"]);

    node.write(
        "etc/etcd.yaml",
        "peer-transport-security: {cert-file: /etc/k/tls.crt, key-file: /etc/k/tls.key}\n",
    );
    edit_manifest(&node, "etcd", "--data-dir=/etc/k", "--config-file=/etc/k/etcd.yaml");
    assert_eq!(
        rows(&node, &[]),
        [
            "etcd etc/tls.crt --peer-cert-file is reloaded, with proof",
            "etcd etc/tls.key --peer-key-file is reloaded, with proof",
            "etcd etc/etcd.yaml --config-file restarts the pod",
        ]
    );
}

#[test]
fn other_pods_opt_in_and_any_pod_adds_or_excludes_files() {
    let node = with_material();
    node.write("etc/policy.yaml", policy("None"));
    node.write("etc/proxy.cfg", "");
    node.write_manifest("proxy", &["proxy", "-f", "/etc/k/proxy.cfg"], "");
    let command = [API, "--audit-policy-file=/etc/k/policy.yaml", "--etcd-cafile=/etc/k/ca.crt"];
    node.write_manifest(API, &command, "");
    let annotate = |name, annotations| {
        edit_manifest(
            &node,
            name,
            "metadata:\n",
            &format!("metadata:\n  annotations: {{{annotations}}}\n"),
        )
    };
    annotate(
        API,
        "afresh/exclude: /etc/k/policy.yaml, afresh/files: '/etc/k/ca.crt, /etc/k/tls.crt'",
    );
    let of_api_server = [
        "kube-apiserver etc/ca.crt --etcd-cafile restarts the pod",
        "kube-apiserver etc/tls.crt afresh/files restarts the pod",
    ];
    assert_eq!(rows(&node, &[]), of_api_server);

    annotate("proxy", "afresh/enabled: 'true'");
    assert_eq!(rows(&node, &[])[2..], ["proxy etc/proxy.cfg -f restarts the pod"]);
    edit_manifest(&node, API, "annotations: {", "annotations: {afresh/enabled: 'false', ");
    assert_eq!(rows(&node, &[]).len(), 1);
}

#[test]
fn warns_of_a_backup_that_shadows_a_manifest_and_of_a_broken_one() {
    let node = Node::new();
    node.write_manifest(API, &[API], "");
    let manifest = node.read("manifests/kube-apiserver.yaml");
    node.write("manifests/kube-apiserver.yaml.bak", &manifest);
    node.write("manifests/.kube-apiserver.yaml.swp", &manifest);
    node.write("manifests/broken.yaml", "a: b: c");
    let report = node.dry_run(&[]).1.join("\n");
    assert!(
        report.contains(
            "warning: manifests/kube-apiserver.yaml.bak shadows manifests/kube-apiserver.yaml:"
        ),
        "{report}"
    );
    assert!(
        report.contains("manifests/broken.yaml: line 1, column 5 is not valid YAML"),
        "{report}"
    );
    assert!(!report.contains(".swp"), "{report}");
}

#[test]
fn tells_current_from_stale_and_invalid() {
    let node = Node::with_api_server();
    let now = || {
        let (code, lines) = node.dry_run(&[]);
        (code, lines[1].split_once("restarts the pod ").unwrap().1.to_owned())
    };
    assert_eq!(now(), (0, "current".to_owned()));
    drop(node.agent(&[]));
    node.write("etc/policy.yaml", policy("Metadata"));
    assert_eq!(now(), (0, "current".to_owned()));
    node.write("etc/policy.yaml", policy("None"));
    assert_eq!(now(), (0, "stale".to_owned()));
    std::fs::remove_dir_all(node.path("state")).unwrap();
    assert_eq!(now(), (0, "newer than the process".to_owned()));
    node.write("etc/policy.yaml", policy("none"));
    assert_eq!(now(), (1, "invalid".to_owned()));
    assert_eq!(node.starts(API), 1);
}

#[test]
fn a_bundle_that_go_accepts_is_not_refused() {
    let node = with_material();
    let whole = node.read("etc/ca.crt");
    node.write("etc/ca.crt", format!("{whole}{}", &whole[..200]));
    node.write_manifest(API, &[API, "--client-ca-file=/etc/k/ca.crt"], "");
    assert_eq!(rows(&node, &[]).len(), 1);
}
