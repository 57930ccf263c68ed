//! afresh under real systemd, in the QEMU guest of `tools/systemd-guest`. The scripts run there.

use std::fs;
use std::process::Command;

use afresh_testkit::docs;
use afresh_testkit::lab::repository;
use afresh_testkit::pki::Ca;
use afresh_testkit::process::stdout_of;
use tempfile::TempDir;

#[test]
#[ignore = "needs the systemd guest, nginx and openssl"]
fn the_host_guide_gets_renewals_into_nginx() {
    let mut guest = Guest::new();
    guest.add_units(&["afresh.service"]);
    let steps = [
        docs::commands("guides/host.md", "## 1. Find what is stale"),
        docs::commands("guides/host.md", "## 2. Write the rules"),
        docs::commands("guides/host.md", "## 3. Start the service"),
        docs::commands("guides/host.md", "## 4. Add a way back"),
    ];
    for (number, step) in (1..).zip(steps) {
        guest.add_text(&step.concat(), &format!("/guide/{number}"));
    }
    let rule = docs::code_block("guides/host.md", "## 4. Add a way back", "toml");
    guest.add_text(&rule, "/guide/afresh.toml");
    let sample = fs::read_to_string(repository().join("deploy/systemd/afresh.toml")).unwrap();
    assert!(sample.contains(&rule), "the sample config is not the guide's");
    for path in ["/lib/systemd/system/nginx.service", "/usr/sbin/nginx", "/usr/bin/openssl"] {
        guest.add(path, path);
    }
    guest.add_pairs();
    guest.run("nginx.sh");
}

#[test]
#[ignore = "needs the systemd guest and cc"]
fn a_wrapped_program_has_its_socket_and_its_watchdog() {
    let mut guest = Guest::new();
    let server = guest.dir.path().join("server");
    let mut compile = Command::new("cc");
    compile.arg(format!("{HERE}/server.c")).args(["-l:libsystemd.so.0", "-o"]);
    stdout_of(compile.arg(&server));
    guest.add(server.to_str().unwrap(), "/usr/local/bin/server");
    guest.run("wrapper.sh");
}

#[test]
#[cfg(feature = "kube")]
#[ignore = "needs the systemd guest and etcd"]
fn the_shipped_node_unit_follows_etcd_and_may_restart_it() {
    let mut guest = Guest::new();
    let programs = std::env::var("KUBE_LAB_BIN").unwrap_or_else(|_| "/opt/kube-lab/bin".to_owned());
    guest.add(&format!("{programs}/etcd"), "/usr/local/bin/etcd");
    guest.add_units(&["afresh-node.service"]);
    let start = &docs::commands("guides/control-plane.md", "## 3. Run the agent")[0];
    guest.add_text(start, "/guide/start");
    guest.add_pairs();
    guest.run("node.sh");
}

struct Guest {
    dir: TempDir,
    files: Vec<String>,
}

impl Guest {
    fn new() -> Self {
        let mut guest = Self { dir: TempDir::new().unwrap(), files: Vec::new() };
        guest.add(env!("CARGO_BIN_EXE_afresh"), "/usr/local/bin/afresh");
        guest.add(&format!("{HERE}/helpers.sh"), "/helpers.sh");
        guest
    }

    fn add(&mut self, file: &str, path: &str) {
        self.files.push(format!("{file}:{path}"));
    }

    fn add_text(&mut self, text: &str, path: &str) {
        let file = self.dir.path().join(path.replace('/', "-"));
        fs::write(&file, text).unwrap();
        self.add(file.to_str().unwrap(), path);
    }

    fn add_units(&mut self, names: &[&str]) {
        for name in names {
            self.add(&format!("deploy/systemd/{name}"), &format!("{UNITS}/{name}"));
        }
    }

    /// `/pairs` gets `ca.crt`, and `old` and `new`, each with a `.crt` and a `.key`.
    fn add_pairs(&mut self) {
        let ca = Ca::new("ca");
        let (old, new) = (ca.issue(), ca.issue());
        let names = ["ca.crt", "old.crt", "old.key", "new.crt", "new.key"];
        for (name, pem) in names.into_iter().zip([ca.pem, old.cert, old.key, new.cert, new.key]) {
            self.add_text(&pem, &format!("/pairs/{name}"));
        }
    }

    #[track_caller]
    fn run(&self, script: &str) {
        let mut command = Command::new(repository().join("tools/systemd-guest"));
        command.current_dir(repository()).args(["run", &format!("{HERE}/{script}")]);
        print!("{}", stdout_of(command.args(&self.files)));
    }
}

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers_systemd");
const UNITS: &str = "/etc/systemd/system";
