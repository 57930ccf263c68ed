//! Good and bad files get the same verdict from afresh as from the real kube-apiserver.

use afresh_testkit::pki::Ca;
use base64::Engine;

use crate::bench::Bench;

const GOOD: bool = true;
const BAD: bool = false;

#[test]
#[ignore = "needs kube-apiserver"]
fn audit_policies() {
    let head = "apiVersion: audit.k8s.io/v1\nkind: Policy\n";
    let rules = "rules:\n- level: None\n";
    let top = |more: &str| format!("{head}{more}\n{rules}").into_bytes();
    let rule = |more: &str| format!("{head}{rules}  {more}\n").into_bytes();
    let whole = |text: String| text.into_bytes();
    let json = |tail: &str| {
        let policy =
            r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "None"}]}"#;
        format!("{policy}{tail}").into_bytes()
    };
    let marked = format!("\u{feff}{head}{rules}");
    let cases = [
        (GOOD, top("")),
        (GOOD, whole(format!("\u{feff}---\n{head}{rules}").replace('\n', "\r\n"))),
        (GOOD, marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (GOOD, whole(r#"{"apiVersion":	"audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Request"}]}"#.to_owned())),
        (GOOD, whole(format!("apiVersion: audit.k8s.io/v1\n{rules}"))),
        (GOOD, whole(format!("APIVERSION: audit.k8s.io/v1\nKind: Policy\n{rules}"))),
        (GOOD, whole(format!("{head}{rules}---\n[: not YAML"))),
        (GOOD, whole(format!("{head}base: &base {{level: Request}}\nrules:\n- <<: *base\n- *base\n"))),
        (GOOD, top("unknown: {field: 1}\nomitStages: [RequestReceived, Panic]\nomitManagedFields: yes")),
        (GOOD, top("metadata: {name: Not A Name, creationTimestamp: null}")),
        (GOOD, top("rules: []")),
        (GOOD, rule("level: RequestResponse")),
        (GOOD, rule("verbs: [no-such-verb]\n  users: [tRUE, 2024-01-01, 1:30, 1e999, null, 'no']")),
        (GOOD, rule("nonResourceURLs: ['*', /, /api*, '/*']")),
        (GOOD, rule("nonResourceURLs: [/a]\n  resources: []\n  namespaces:")),
        (GOOD, rule("resources: [{group: ''}, {group: a-b.k8s.io, resources: [x/*], resourceNames: [UP]}]")),
        (BAD, rule("resources: [{resources: [x], resourceNames: [Y]}]")),
        (GOOD, rule("users: [\n  a,\n  ]\t# tab")),
        (GOOD, rule("users: [\"a\"]#comment")),
        (GOOD, rule("users: [\n\ta,\n\t]")),
        (GOOD, rule("omitManagedFields: !!bool \"true\"")),
        (GOOD, whole(format!("{head}{rules}note: |\n  no line end"))),
        (BAD, whole(format!("{head}{rules}\t\n"))),
        (GOOD, rule("users: [\"it\\'s\", ._5]")),
        (GOOD, json("\r\n\t \n")),
        (BAD, json("\n\"}]}\n")),
        (BAD, json("\n# comment\n")),
        (BAD, json("\n---\n")),
        (BAD, [json("\n"), json("\n")].concat()),
        (GOOD, [b"# comment\n".to_vec(), json("\n# comment\n")].concat()),
        (BAD, whole("{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}".to_owned())),
        (BAD, top("\t# comment")),
        (BAD, whole(format!("{head}rules:\n-\tlevel: None\n"))),
        (BAD, Vec::new()),
        (BAD, whole(head.to_owned())),
        (BAD, whole(format!("{head}rules: []\n"))),
        (BAD, whole(format!("{head}Rules:\n- level: None\n"))),
        (BAD, whole(format!("{head}rules:\n  level: None\n"))),
        (BAD, whole(format!("{head}{rules}-\n"))),
        (BAD, whole(format!("{head}rules:\n\t- level: None\n"))),
        (BAD, whole(format!("kind: Policy\n{rules}"))),
        (BAD, whole(format!("apiVersion: audit.k8s.io/v1beta1\nkind: Policy\n{rules}"))),
        (BAD, whole(format!("apiVersion: audit.k8s.io/v1\nkind: policy\n{rules}"))),
        (BAD, whole(format!("---\n---\n{head}{rules}"))),
        (BAD, whole("- level: None\n".to_owned())),
        (BAD, [top(""), b"# caf\xe9\n".to_vec()].concat()),
        (BAD, [top(""), vec![0; 8]].concat()),
        (BAD, top("omitStages: [Received]")),
        (BAD, top("omitStages: Panic")),
        (BAD, top("metadata: {name: 3}")),
        (BAD, top("metadata: {creationTimestamp: today}")),
        (BAD, top("limit: .inf")),
        (BAD, rule("level: metadata")),
        (BAD, rule("level:")),
        (BAD, rule("omitStages: [panic]")),
        (BAD, rule("omitManagedFields: 'true'")),
        (BAD, rule("namespaces: [no]")),
        (BAD, rule("users: [1234]")),
        (BAD, rule("verbs: get")),
        (BAD, rule("verbs: [*]")),
        (BAD, rule("verbs: [get")),
        (BAD, rule("nonResourceURLs: [healthz]")),
        (BAD, rule("nonResourceURLs: ['']")),
        (BAD, rule("nonResourceURLs: [/a*/b]")),
        (BAD, rule("nonResourceURLs: [/a]\n  namespaces: [b]")),
        (BAD, rule("nonResourceURLs: [/a]\n  resources: [{group: ''}]")),
        (BAD, rule("resources: [pods]")),
        (BAD, rule("resources: [{group: apps/v1}]")),
        (BAD, rule("resources: [{group: Apps}]")),
        (BAD, rule("resources: [{group: '*'}]")),
        (BAD, rule("resources: [{resourceNames: [a]}]")),
    ];
    let bench = Bench::new();
    bench.agree(
        cases.iter().map(|(good, policy)| (*good, "--audit-policy-file=FILE", policy.as_slice())),
    );
}

#[test]
#[ignore = "needs kube-apiserver"]
fn a_config_in_braces_is_json_and_a_kubeconfig_is_yaml() {
    let typed = |kind: &str, rest: &str| {
        format!(r#"{{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "{kind}"{rest}"#)
    };
    let kubeconfig =
        r#"{"clusters": [{"cluster": {"server": "https://127.0.0.1:1"}}], "users": [{"user": {}}]"#;
    let unclosed = [
        (true, "--admission-control-config-file=FILE", typed("AdmissionConfiguration", "")),
        (true, "--authentication-config=FILE", typed("AuthenticationConfiguration", "")),
        (
            true,
            "--tracing-config-file=FILE",
            typed("TracingConfiguration", r#", "endpoint": "127.0.0.1:1""#),
        ),
        (false, "--authentication-token-webhook-config-file=FILE", kubeconfig.to_owned()),
    ];
    let cases = Vec::from_iter(unclosed.iter().flat_map(|(is_json, flag, text)| {
        [(*is_json, *flag, format!("{text}}}\n\t\n")), (!is_json, *flag, format!("{text},}}"))]
    }));
    Bench::new().agree(cases.iter().map(|(good, flag, text)| (*good, *flag, text.as_bytes())));
}

#[test]
#[ignore = "needs kube-apiserver"]
fn other_configs_and_credentials() {
    let bench = Bench::new();
    let typed = |version: &str, kind: &str, rest: &str| {
        format!("apiVersion: apiserver.config.k8s.io/{version}\nkind: {kind}\n{rest}\n")
    };
    let ca = Ca::new("ca");
    let (one, other) = (ca.issue(), ca.issue());
    let encode = |text: &str| base64::engine::general_purpose::STANDARD.encode(text);
    let client = |cert: &str, key: &str| {
        format!("client-certificate-data: {}, client-key-data: {}", encode(cert), encode(key))
    };
    let kubeconfig = |cluster: &str, user: &str| {
        format!(
            "clusters:\n- cluster: {{server: 'https://127.0.0.1:1', {cluster}}}\nusers:\n- user: {{{user}}}\n"
        )
    };

    let trust = format!("certificate-authority-data: {}", encode(&ca.pem));

    let (admission, authn) =
        ("--admission-control-config-file=FILE", "--authentication-config=FILE");
    let (authz, encryption) = ("--authorization-config=FILE", "--encryption-provider-config=FILE");
    let (egress, tracing) = ("--egress-selector-config-file=FILE", "--tracing-config-file=FILE");
    let (webhook, tokens) =
        ("--authentication-token-webhook-config-file=FILE", "--token-auth-file=FILE");
    let (authority, pair) = ("--client-ca-file=FILE", "--tls-sni-cert-key=FILE,FILE");
    let cases = [
        (
            GOOD,
            admission,
            typed(
                "v1",
                "AdmissionConfiguration",
                "plugins: [{name: EventRateLimit, path: missing}]",
            ),
        ),
        (GOOD, admission, "imagePolicy: {}\n".to_owned()),
        (GOOD, admission, "podNodeSelectorPluginConfig: {a: b}\n".to_owned()),
        (BAD, admission, "podNodeSelectorPluginDefaultConfig: {a: b}\n".to_owned()),
        (BAD, admission, typed("v1", "AdmissionConfiguration", "plugins: []\nplugins: []")),
        (
            BAD,
            admission,
            typed("v1", "AdmissionConfiguration", "plugins: [{name: PodSecurity, path: missing}]"),
        ),
        (BAD, admission, "plugins: []\n".to_owned()),
        (BAD, admission, String::new()),
        (GOOD, authn, typed("v1", "AuthenticationConfiguration", "")),
        (BAD, authn, "jwt: []\n".to_owned()),
        (BAD, authn, typed("v1", "AuthorizationConfiguration", "")),
        (
            GOOD,
            authz,
            typed("v1", "AuthorizationConfiguration", "authorizers: [{type: RBAC, name: rbac}]"),
        ),
        (BAD, authz, typed("v1", "AuthorizationConfiguration", "")),
        (BAD, authz, "authorizers: [{type: RBAC, name: rbac}]\n".to_owned()),
        (
            GOOD,
            encryption,
            typed(
                "v1",
                "EncryptionConfiguration",
                "resources: [{resources: [secrets], providers: [{identity: {}}]}]",
            ),
        ),
        (BAD, encryption, typed("v1", "EncryptionConfiguration", "")),
        (
            BAD,
            encryption,
            "resources: [{resources: [secrets], providers: [{identity: {}}]}]\n".to_owned(),
        ),
        (
            GOOD,
            egress,
            "apiVersion: apiserver.k8s.io/v1beta1\nkind: EgressSelectorConfiguration\n".to_owned(),
        ),
        (BAD, egress, "egressSelections: []\n".to_owned()),
        (GOOD, tracing, typed("v1", "TracingConfiguration", "endpoint: 127.0.0.1:1")),
        (GOOD, tracing, typed("v1", "TracingConfiguration", "endpoint: DNS:///127.0.0.1:1")),
        (BAD, tracing, typed("v1", "Tracing", "")),
        (GOOD, webhook, kubeconfig("", "")),
        (
            GOOD,
            webhook,
            kubeconfig(
                &format!("certificate-authority-data: {}", encode(&ca.pem)),
                &client(&one.cert, &one.key),
            ),
        ),
        (BAD, webhook, kubeconfig("", &client(&one.cert, &other.key))),
        (BAD, webhook, kubeconfig("", &client(&one.cert, ""))),
        (BAD, webhook, kubeconfig("certificate-authority-data: cut-off", "")),
        (BAD, webhook, kubeconfig(&format!("certificate-authority-data: {}", encode("text")), "")),
        (BAD, webhook, kubeconfig("", "") + "current-context: missing\n"),
        (BAD, webhook, kubeconfig(&format!("{trust}, insecure-skip-tls-verify: true"), "")),
        (BAD, webhook, kubeconfig(&format!("{trust}, certificate-authority: ../server.crt"), "")),
        (BAD, webhook, kubeconfig("", "client-certificate: ../server.crt")),
        (BAD, webhook, String::new()),
        (GOOD, tokens, "a,b,c\r\n\r\nd,e,f,\"g,h\"\r\n".to_owned()),
        (GOOD, tokens, String::new()),
        (BAD, tokens, "a,b,c\nd,e\n".to_owned()),
        (GOOD, authority, format!("text\n{}{}", ca.pem.replace('\n', "\r\n"), &ca.pem[..200])),
        (BAD, authority, format!("\u{feff}{}", ca.pem)),
        (BAD, authority, ca.pem[..200].to_owned()),
        (GOOD, pair, format!("{}{}{}", one.key, one.cert, ca.pem)),
        (BAD, pair, format!("{}{}{}", one.key, ca.pem, one.cert)),
        (BAD, pair, format!("{}{}", one.cert, other.key)),
        (BAD, pair, one.cert.clone()),
    ];
    bench.agree(cases.iter().map(|(good, flag, content)| (*good, *flag, content.as_bytes())));
}
