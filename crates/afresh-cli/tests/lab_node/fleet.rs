//! Further API servers on the lab's etcd. Each is a static pod of the real kubelet, and has an agent
//! of its own, which sees no other manifest and reaches the Lease through that very server.

use afresh_testkit::lab;
use afresh_testkit::process::Running;
use serde_json::Value;

use crate::agent::{Afterwards, Agent, has_problem, patiently, policy, says, the_lab, write};
use crate::long;

const ROOT: &str = "/etc/kubernetes/fleet";

struct Server {
    name: String,
    port: u16,
}

impl Server {
    fn new(letter: char) -> Self {
        Self { name: format!("api-{letter}"), port: 7000 + letter as u16 }
    }

    fn path(&self, file: &str) -> String {
        format!("{ROOT}/{}/{file}", self.name)
    }

    /// A copy of the lab's manifest, with `flags` and with `pinned` mounted as a single file in `/`.
    fn launch(&self, flags: &[String], pinned: Option<&str>) {
        let Self { name, port } = self;
        write(&self.path("policy.yaml"), &policy("None"));
        let mut flags = flags.to_vec();
        flags.extend([
            format!("--audit-policy-file={}", self.path("policy.yaml")),
            format!("--audit-log-path={}", self.path("audit.log")),
        ]);
        flags.push("--endpoint-reconciler-type=none".to_owned());
        let flags: String = flags.iter().map(|flag| format!("    - {flag}\n")).collect();
        let (mut mounts, mut volumes) = (String::new(), String::new());
        // Not inside the directory's mount, where a rename on the host would undo it.
        let pinned = pinned.map(|file| (self.path(file), format!("/{file}")));
        for (n, (path, inside)) in
            [(self.path(""), self.path(""))].into_iter().chain(pinned).enumerate()
        {
            mounts += &format!("    - {{name: fleet{n}, mountPath: {inside}}}\n");
            volumes += &format!("  - {{name: fleet{n}, hostPath: {{path: {path}}}}}\n");
        }
        let manifest = lab::sh("cat /etc/kubernetes/manifests/kube-apiserver.yaml")
            .replace("\n  name: kube-apiserver\n", &format!("\n  name: {name}\n"))
            .replace("    tier: control-plane\n", "")
            .replace("6443", &port.to_string())
            .replace("cpu: 250m", "cpu: 10m")
            .replace("    image: ", &format!("{flags}    image: "))
            .replace("    volumeMounts:\n", &format!("    volumeMounts:\n{mounts}"))
            .replace("  volumes:\n", &format!("  volumes:\n{volumes}"));
        write(&self.path("staged"), &manifest);
        lab::sh(&format!(
            "cd {ROOT}/{name}; mv staged /etc/kubernetes/manifests/{name}.yaml; mkdir manifests; ln -s /etc/kubernetes/manifests/{name}.yaml manifests; \
             sed s/:6443/:{port}/ /etc/kubernetes/super-admin.conf >admin.conf"
        ));
    }

    fn agent(&self, flags: &[&str]) -> Agent {
        let own = [
            format!("--manifests={}", self.path("manifests")),
            format!("--state-dir={}", self.path("state")),
            format!("--node-name={}", self.name),
        ];
        Agent::start(
            &[&own.each_ref().map(String::as_str), &["--lease=lab-fleet"][..], flags].concat(),
        )
    }

    fn get(&self, path: &str) -> bool {
        lab::try_kubectl(&[
            "--server",
            &format!("https://10.77.0.1:{}", self.port),
            "get",
            "--raw",
            path,
        ])
        .is_some()
    }

    /// The level at which it logs a request that is made now.
    fn audits_at(&self, level: &str) -> bool {
        let mark = format!("mark-{}", fastrand::u64(..));
        self.get(&format!("/version?{mark}"))
            && lab::sh(&format!("grep {mark} {} || true", self.path("audit.log")))
                .contains(&format!(r#""level":"{level}""#))
    }
}

/// The servers would linger for their whole grace period.
fn afterwards() -> Afterwards {
    Afterwards(format!(
        "rm -f /etc/kubernetes/manifests/api-?.yaml; sleep 2; \
         for pid in $(grep -ls -- '[-]-audit-log-path={ROOT}/' /proc/[0-9]*/cmdline | cut -d/ -f3); do \
         [ \"$(cat /proc/$pid/comm)\" != kube-apiserver ] || kill -KILL $pid; done 2>/dev/null; \
         rm -rf {ROOT}; kubectl -n kube-system delete lease lab-fleet --ignore-not-found >/dev/null"
    ))
}

fn lease() -> Value {
    serde_json::from_str(&lab::kubectl(&[
        "-n",
        "kube-system",
        "get",
        "lease",
        "lab-fleet",
        "-o",
        "json",
    ]))
    .unwrap()
}

#[test]
#[ignore = "needs the lab"]
fn three_servers_take_a_new_policy_in_turn_even_if_the_holder_is_killed() {
    let (_lab, _afterwards) = (the_lab(), afterwards());
    let servers = ['a', 'b', 'c'].map(Server::new);
    servers.iter().for_each(|server| server.launch(&[], None));
    let mut agents = servers.each_ref().map(|server| server.agent(&[]));
    let mut pids = [0, 1, 2].map(|n| agents[n].wait_until_well(&servers[n].name, None));
    let mut client = lab::command("python3");
    client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab_node/failover.py")).arg(ROOT);
    let _client = Running::start(client.args(servers.iter().map(|server| server.port.to_string())));

    // When the first to restart is killed: with its server gone, never, or with that still draining.
    let rounds = [
        ("Metadata", Some("waiting for the kubelet to start")),
        ("Request", None),
        ("RequestResponse", Some(" to stop")),
    ];
    for (level, kill_at) in rounds.into_iter().take(if long() { 3 } else { 1 }) {
        let seen = agents.each_ref().map(|agent| agent.process.output().len());
        servers.iter().for_each(|server| write(&server.path("policy.yaml"), &policy(level)));
        let killed = kill_at.map(|step| {
            let holder = patiently("the first restart", || {
                (0..3).find(|&n| agents[n].process.output()[seen[n]..].contains(step))
            });
            agents[holder].kill();
            holder
        });
        for n in (0..3).filter(|&n| Some(n) != killed) {
            pids[n] = agents[n].wait_until_well(&servers[n].name, Some(pids[n]));
        }
        if let Some(n) = killed {
            assert!(
                agents.iter().any(|agent| agent.process.output().contains("which had gone silent"))
            );
            agents[n] = servers[n].agent(&[]);
            pids[n] = agents[n].wait_until_well(&servers[n].name, Some(pids[n]));
        }
        assert!(servers.iter().all(|server| server.audits_at(level)));
    }
    let tally: Value = serde_json::from_str(&lab::sh(&format!("cat {ROOT}/tally.json"))).unwrap();
    eprintln!("{tally}");
    assert!(
        tally["requests"].as_u64() > Some(20) && tally["failed"] == 0 && tally["most_down"] == 1,
        "{tally}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_config_that_stops_the_server_is_rolled_back_and_halts_until_the_good_one_is_applied() {
    let (_lab, _afterwards) = (the_lab(), afterwards());
    let server = Server::new('d');
    // afresh does not check the spelling of a toleration's key, and the server does.
    let admission = |key: &str| {
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n- name: PodTolerationRestriction\n  configuration:\n    \
             {{apiVersion: podtolerationrestriction.admission.k8s.io/v1alpha1, kind: Configuration, whitelist: [{{key: {key}}}]}}\n"
        )
    };
    let config = server.path("admission.yaml");
    write(&config, &admission("good"));
    let plugin = "--enable-admission-plugins=PodTolerationRestriction".to_owned();
    server.launch(&[format!("--admission-control-config-file={config}"), plugin], None);
    let agent = server.agent(&["--rollback"]);
    let first = agent.wait_until_well(&server.name, None);

    write(&config, &admission("not a key"));
    let second = agent.wait_until_well(&server.name, Some(first));
    assert!(server.get("/readyz"));
    assert_eq!(lab::sh(&format!("cat {config}")), admission("good"));
    assert_eq!(
        lab::sh(&format!("cat {}/*/rejected/*{config}", server.path("state/node"))),
        admission("not a key")
    );

    let log = lab::sh(&format!("cat {}/*/rejected/*/pod.log", server.path("state/node")));
    assert!(log.contains("not a key"), "{log}");

    agent.wait_for(&server.name, "both problems", |rule| {
        has_problem(rule, "rolled_back", &config) && has_problem(rule, "halted", "lab-fleet")
    });

    write(&config, &admission("not a key"));
    let refusing =
        agent.wait_for(&server.name, "a refusal", |rule| says(rule, "rolled back before"));
    assert_eq!(refusing["pid"], second);
    assert!(lease().to_string().contains("kept exiting"), "{}", lease());

    write(&config, &admission("good"));
    let well = agent.wait_for(&server.name, "the end of the halt", |rule| {
        rule["state"] == "current" && rule["problems"].as_array().is_none_or(Vec::is_empty)
    });
    assert!(well["pid"] == second && !lease().to_string().contains("kept exiting"), "{}", lease());
}

#[test]
#[ignore = "needs the lab"]
fn a_reload_is_proved_by_the_metrics_and_a_pinned_file_gets_a_restart() {
    let (_lab, _afterwards) = (the_lab(), afterwards());
    let server = Server::new('e');
    let authentication = |rest: &str| {
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n{rest}\n"
        )
    };
    let (config, name) = (server.path("authn.yaml"), &server.name);
    write(&config, &authentication(""));
    let sni = server.path("sni.pem");
    let ca = afresh_testkit::pki::Ca::new("ca");
    let renew = || {
        let pair = ca.issue();
        write(&format!("{sni}.new"), &(pair.cert + &pair.key));
        lab::sh(&format!("mv {sni}.new {sni}"));
    };
    renew();
    server.launch(
        &[
            format!("--authentication-config={config}"),
            "--tls-sni-cert-key=/sni.pem,/sni.pem:sni.test".to_owned(),
        ],
        Some("sni.pem"),
    );
    let agent = server.agent(&[]);
    let first = agent.wait_until_well(name, None);

    let reloaded = |content: &str| {
        let seen = agent.process.output().len();
        write(&config, content);
        patiently("the change", || {
            agent.process.output()[seen..].contains("authn.yaml").then_some(())
        });
        agent.wait_for(name, "the proof", |rule| rule["state"] == "current")
    };
    assert_eq!(reloaded(&authentication("jwt: []"))["pid"], first);

    if long() {
        // afresh compiles no CEL. The server refuses it, and would not start with it.
        let issuer = "issuer: {url: 'https://127.0.0.1:1', audiences: [a]}";
        let jwt = format!("jwt: [{{{issuer}, claimMappings: {{username: {{expression: '('}}}}}}]");
        write(&config, &authentication(&jwt));
        assert_eq!(
            agent.wait_for(name, "held", |rule| says(rule, "refused to reload")
                && rule["state"] == "stale")["pid"],
            first
        );
        assert_eq!(reloaded(&authentication("# mended"))["pid"], first);
    }

    renew();
    agent.wait_until_well(name, Some(first));
    assert!(agent.process.output().contains("still leads to the old one"));
}
