//! Servers with their own mounts, network and PIDs, which are stale before afresh starts.

use std::fs;

use afresh_testkit::pki::Pair;
use afresh_testkit::process::Running;
use afresh_testkit::{wait_for, wait_until};

use crate::machine::programs::{self, CADDY, NGINX};
use crate::machine::{Machine, NOBODY};

#[test]
#[ignore = "needs root, unshare, nsenter, openssl and nginx"]
fn nginx_is_judged_by_its_own_config() {
    let machine = Machine::new();
    let first = machine.renew();
    let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
    programs::configure_nginx(&machine, &site);
    let container = Container::start(&machine, NGINX, None, &first);
    // At the same path, the host has a config that `nginx -t` would refuse.
    machine.write("/etc/nginx/nginx.conf", "no such directive;");
    let _afresh = container.catch_up_and_renew("nginx");

    programs::configure_nginx(&machine, &site);
    machine.write("/image/nginx/nginx.conf", "no such directive;");
    container.renew();
    machine.wait_for_refusal("validate", "nginx");
}

#[test]
#[ignore = "needs root, unshare, nsenter, openssl and caddy"]
fn caddy() {
    let machine = Machine::new();
    let first = machine.renew();
    programs::configure_caddy(&machine, "localhost:2019", "respond first");
    Container::start(&machine, CADDY, None, &first).catch_up_and_renew("caddy");
}

#[test]
#[ignore = "needs root, unshare, nsenter, openssl and redis-server"]
fn redis() {
    let machine = Machine::new();
    let (first, line) = (machine.renew(), programs::redis(&machine, "--port 6379"));
    Container::start(&machine, &line, None, &first).catch_up_and_renew("redis");
}

#[test]
#[ignore = "needs root, unshare, nsenter, setpriv, openssl and postgresql"]
fn postgres() {
    let machine = Machine::new();
    let (first, line) = (machine.renew(), programs::postgresql(&machine));
    Container::start(&machine, &line, Some("postgres"), &first).catch_up_and_renew("postgres");
}

#[test]
#[ignore = "needs root, unshare, nsenter, setpriv, openssl and mariadb"]
fn mariadb() {
    let machine = Machine::new();
    let (first, line) = (machine.renew(), programs::mariadb(&machine));
    Container::start(&machine, &line, Some("mysql"), &first).catch_up_and_renew("mariadb");
}

/// It has what the machine's `/etc` held at its start, which from then on is the machine's `/image`.
struct Container<'a> {
    machine: &'a Machine,
    starttls: Option<&'a str>,
    pid: u32,
    unshare: Running,
}

impl<'a> Container<'a> {
    fn start(machine: &'a Machine, line: &str, starttls: Option<&'a str>, first: &Pair) -> Self {
        machine.run("cp -a etc image");
        machine
            .write("/run/init", &format!("mount --bind image etc\nip link set lo up\nexec {line}"));
        let unshare =
            machine.start("unshare --net --pid --fork --mount-proc --kill-child sh -e /run/init");
        let children = format!("/proc/{0}/task/{0}/children", unshare.pid());
        let pid = wait_for("its init", || fs::read_to_string(&children).ok()?.trim().parse().ok());
        let container = Self { machine, starttls, pid, unshare };
        wait_until("the server", || container.serves(first));
        container
    }

    fn renew(&self) -> Pair {
        self.machine.install("/image/tls", self.machine.ca.issue(), NOBODY)
    }

    fn serves(&self, pair: &Pair) -> bool {
        let flag = self.starttls.map(|it| format!("-starttls {it}")).unwrap_or_default();
        let line = format!(
            "nsenter -t {} -n timeout 10 openssl s_client -connect 127.0.0.1:PORT \
             -servername localhost {flag}",
            self.pid
        );
        let output = self.machine.command(&line).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(&pair.cert)
    }

    /// With a rule such as `afresh scan` prints.
    fn catch_up_and_renew(&self, preset: &str) -> Running {
        let (machine, missed) = (self.machine, self.renew());
        let (pid, files) = (self.pid, machine.path("/etc/tls"));
        let rule = format!(
            "[[rule]]\npreset = '{preset}'\npid = {pid}\nin-target = true\nfile = [{files:?}]"
        );
        machine.write_exactly("/afresh.toml", &rule);
        let afresh = machine.afresh("afresh watch --config afresh.toml");
        let prove = |pair: &Pair| {
            wait_until("the new certificate", || self.serves(pair));
            machine.wait_for_state("current");
        };
        prove(&missed);
        prove(&self.renew());
        afresh
    }
}

impl Drop for Container<'_> {
    /// `unshare` ignores TERM, and its end kills all within.
    fn drop(&mut self) {
        self.unshare.signal(rustix::process::Signal::KILL);
    }
}
