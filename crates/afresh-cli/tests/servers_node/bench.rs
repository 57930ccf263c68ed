//! Puts one file before afresh and before the real program.

use std::process::Command;

use afresh_testkit::pki::Ca;
use afresh_testkit::process::{Running, Signal, stdout_of};
use afresh_testkit::{free_port, listener, wait_for};

use crate::lab_program;
use crate::toy_node::{API, Node, kubeconfig};

pub struct Bench {
    pub node: Node,
    /// Of Kubernetes 1.
    pub minor: u32,
}

/// Whether it was accepted, and the last words on it.
pub type Verdict = (bool, String);

impl Bench {
    /// `etc` has a pair, its CA, and `hook.conf`, a kubeconfig for a closed port on loopback.
    pub fn new() -> Self {
        let (mut node, ca) = (Node::new(), Ca::new("ca"));
        let pair = ca.issue();
        for prefix in ["", "etc/"] {
            node.write(&format!("{prefix}server.crt"), &pair.cert);
            node.write(&format!("{prefix}server.key"), &pair.key);
        }
        node.write("etc/ca.crt", ca.pem);
        node.write("etc/hook.conf", kubeconfig(""));
        let version = stdout_of(Command::new(lab_program(API)).arg("--version"));
        node.image_tag = version.trim().strip_prefix("Kubernetes ").unwrap().to_owned().leak();
        Self { minor: version.split('.').nth(1).unwrap().parse().unwrap(), node }
    }

    /// Each case is the expected verdict, a flag in which `FILE` stands for the file, and its content.
    pub fn agree<'a>(&self, cases: impl Iterator<Item = (bool, &'a str, &'a [u8])>) {
        let mut disagreements = Vec::new();
        for (good, flag, content) in cases {
            let (ours, theirs) = self.verdicts(API, flag, content);
            if (ours.0, theirs.0) != (good, good) {
                let content = String::from_utf8_lossy(content);
                disagreements.push(format!(
                    "{flag}, expected good: {good}\n{content}\nafresh: {}\nserver: {}\n",
                    ours.1, theirs.1
                ));
            }
        }
        assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    }

    /// That of afresh, and that of the program. In `flags`, `FILE` stands for the file.
    pub fn verdicts(&self, program: &str, flags: &str, content: &[u8]) -> (Verdict, Verdict) {
        self.node.write("etc/file", content);
        let flags = flags.replace("FILE", self.node.path("etc/file").to_str().unwrap());
        let flags = Vec::from_iter(flags.split(' '));
        self.node.write_manifest(program, &[&[program], &flags[..]].concat(), "");
        let (code, lines) = self.node.dry_run(&[]);
        std::fs::remove_file(self.node.path(&format!("manifests/{program}.yaml"))).unwrap();
        let errors = Vec::from_iter(lines.into_iter().filter(|line| line.starts_with("error")));
        let theirs = if program == API { self.api_server(&flags) } else { self.scheduler(&flags) };
        ((code == 0, errors.join("; ")), theirs)
    }

    /// Admission is the last thing that it configures before it waits for etcd.
    fn api_server(&self, flags: &[&str]) -> Verdict {
        let (_silent_etcd, etcd_port) = listener();
        let mut command = self.command(API, flags);
        command.args([
            &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
            &format!("--secure-port={}", free_port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=192.0.2.1",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
        ]);
        if self.minor == 29 && flags.iter().any(|flag| flag.contains("tion-config=")) {
            let gate = if flags[0].contains("authen") { "Authentication" } else { "Authorization" };
            command.arg(format!("--feature-gates=Structured{gate}Configuration=true"));
        }
        let mut server = Running::start(&mut command);
        let starts = wait_for("the API server's verdict", || {
            // With a KMS plugin in a sound config, it first waits long for that.
            let signs =
                ["admission controller(s) successfully", "create connection to unix socket"];
            let configured = signs.iter().any(|sign| server.output().contains(sign));
            (configured || !server.is_running()).then_some(configured)
        });
        if server.is_running() {
            server.signal(Signal::KILL);
        }
        (starts, last_words(&server.output()))
    }

    /// It builds its plugins before it writes its config and exits.
    fn scheduler(&self, flags: &[&str]) -> Verdict {
        let mut command = self.command("kube-scheduler", flags);
        let output = command.args(["--secure-port=0", "--write-config-to=/dev/null"]).output();
        let output = output.unwrap();
        (output.status.success(), last_words(&String::from_utf8_lossy(&output.stderr)))
    }

    /// With no environment, it finds no kubeconfig of the machine's.
    fn command(&self, program: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(lab_program(program));
        command.current_dir(self.node.path("")).env_clear().args(flags);
        command
    }
}

fn last_words(output: &str) -> String {
    let panic = output.lines().find(|line| line.starts_with("panic"));
    panic.or(output.lines().rfind(|line| !line.is_empty())).unwrap_or_default().to_owned()
}
