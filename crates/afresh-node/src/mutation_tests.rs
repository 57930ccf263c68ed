//! Damaged files, from a fixed seed: nothing panics, and no edit changes more than it should.

use std::path::Path;

use afresh_kube::yaml;
use afresh_testkit::pki::Ca;
use base64::Engine;

use super::discovery::{Flags, Manifest, endpoints};
use super::host::annotate::{KEY, annotate};
use super::knowledge::{Kind, Release};
use super::validate;

#[test]
fn a_damaged_manifest_is_read_or_refused_and_never_spoiled() {
    let json = yaml::parse(MANIFEST.as_bytes()).unwrap().to_string();
    let (mut read, mut edited) = (0, 0);
    for mutant in mutants(MANIFEST, 1500).chain(mutants(&json, 500)) {
        let Ok(before) = Manifest::parse(Path::new("pod.yaml"), &mutant) else { continue };
        read += 1;
        endpoints::health(&before.program);
        let Some(bytes) = annotate(&mutant, "1-2") else { continue };
        edited += 1;
        let mut after = Manifest::parse(Path::new("pod.yaml"), &bytes).unwrap();
        assert_eq!(after.annotations.remove(KEY).as_deref(), Some("1-2"));
        assert!(after == before, "{}", String::from_utf8_lossy(&bytes));
        let mut kept = bytes.iter();
        assert!(
            mutant.iter().all(|byte| kept.any(|kept| kept == byte)),
            "the edit removed something"
        );
    }
    assert!(read > 300 && edited * 10 > read * 9, "{read} read, {edited} edited");
}

#[test]
fn a_damaged_config_gets_a_verdict_that_quotes_nothing() {
    let pair = Ca::new("ca").issue();
    let encode = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    let kubeconfig = format!(
        "clusters:\n- cluster: {{server: 'https://hunter2'}}\nusers:\n- user:\n    token: hunter2\n    client-certificate-data: {}\n    client-key-data: {}\n",
        encode(&pair.cert),
        encode(&pair.key),
    );
    let (release, flags) = (Some(Release(1, 34)), Flags::default());
    let both = pair.cert + &pair.key;
    for (kind, sample) in [
        (Kind::AuditPolicy, POLICY),
        (Kind::Kubeconfig, &kubeconfig),
        (Kind::Pair, &both),
        (Kind::Encryption, ENCRYPTION),
        (Kind::TokenTable, "hunter2,me,1,\"a,b\"\n"),
    ] {
        assert_eq!(validate::check(kind, &[sample.as_bytes()], release, &flags), Ok(Vec::new()));
        let causes: Vec<String> = mutants(sample, 400)
            .flat_map(|it| {
                validate::check(kind, &[&it], release, &flags).unwrap_or_else(|it| vec![it])
            })
            .collect();
        assert!(!causes.is_empty(), "{kind:?}");
        assert_eq!(
            causes.iter().find(|cause| cause.contains("hunter2") || cause.contains('\n')),
            None
        );
    }
}

fn mutants(sample: &str, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(6);
    (0..count).map(move |_| {
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..=bytes.len());
            let end = (at + random.usize(..12)).min(bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(at),
                1 | 2 => drop(bytes.drain(at..end)),
                3 => bytes.insert(at, random.u8(..)),
                4 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
                _ => drop(bytes.splice(at..at, PIECES[random.usize(..PIECES.len())].bytes())),
            }
        }
        bytes
    })
}

const PIECES: [&str; 23] = [
    "\n", "\r\n", "\t", " ", "  ", ": ", "- ", "? ", " #", "&a ", "*a", "<<: ", "{", "}", "[",
    "\"", "'", "|\n", "\n---\n", "!!str ", "é", "$(A)", "!x,",
];

const MANIFEST: &str = "\
# The API server.
apiVersion: v1
kind: Pod
metadata:
  annotations:
    note: \"é\" # why
  labels: &labels {tier: control-plane}
  name: kube-apiserver
spec:
  hostNetwork: true
  containers:
  - command: [kube-apiserver, --audit-policy-file=$(A)/policy.yaml]
    env: [{name: A, value: /etc/a}]
    name: api
    image: kube-apiserver:v1.34.3
    readinessProbe: {httpGet: {path: /readyz, port: 6443, scheme: HTTPS}}
    volumeMounts: [{name: a, mountPath: /etc/a}]
  volumes: [{name: a, hostPath: {path: /srv/a}}]
";

const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [hunter2]
  nonResourceURLs: [/healthz*]
- {level: Request, resources: [{group: apps, resources: [deployments]}]}
";

const ENCRYPTION: &str = "\
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc: {keys: [{name: a, secret: hunter2hunter2hunter2hunter2AAAA}]}
";
