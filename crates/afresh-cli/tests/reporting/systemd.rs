//! What a service manager hears, and what the child inherits. `servers_systemd` has the real one.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use afresh_testkit::{PATIENCE, wait_for};

use super::*;

struct Manager(UnixDatagram);

impl Manager {
    fn at(address: &SocketAddr) -> Self {
        let socket = UnixDatagram::bind_addr(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn of(site: &Site, command: &mut Command) -> Self {
        command.env("NOTIFY_SOCKET", site.path("notify"));
        Self::at(&SocketAddr::from_pathname(site.path("notify")).unwrap())
    }

    /// Gives the messages up to the first that starts with `start`, that one included.
    #[track_caller]
    fn until(&self, start: &str) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 2048]);
        wait_for(start, || {
            let length = self.0.recv(&mut buffer).ok()?;
            heard += str::from_utf8(&buffer[..length]).unwrap();
            buffer[..length].starts_with(start.as_bytes()).then(|| heard.clone())
        })
    }
}

#[test]
fn readiness_reaches_systemd_by_either_kind_of_socket() {
    for is_abstract in [false, true] {
        let site = Site::new();
        let path = site.path("notify").to_str().unwrap().to_owned();
        let (address, variable) = match is_abstract {
            true => (SocketAddr::from_abstract_name(&path), format!("@{path}")),
            false => (SocketAddr::from_pathname(&path), path),
        };
        let manager = Manager::at(&address.unwrap());
        let _afresh = Running::start(site.copier().env("NOTIFY_SOCKET", variable));
        manager.until("READY=1\n");
        assert!(http_get(site.port, "/readyz").is_some());
        site.deliver("1");
    }
}

#[test]
fn a_wrapper_is_ready_only_while_its_child_is_and_feeds_the_watchdog_meanwhile() {
    let site = Site::new();
    let mut command = site.afresh(&["run", "--file=app.conf", "--settle=0", "--min-interval=0"]);
    command.args(["--ready=exec:test -e ready", "--", "sleep", "600"]);
    let manager = Manager::of(&site, command.env("WATCHDOG_USEC", "900000"));
    let _afresh = site.start(&mut command);
    let stays_unready = || {
        let heard = [(); 3].map(|()| manager.until("WATCHDOG=1")).concat();
        assert!(!heard.contains("READY"), "{heard}");
        fs::write(site.path("ready"), "").unwrap();
        manager.until("READY=1");
    };
    manager.until("STATUS=unverified");
    stays_unready();

    fs::remove_file(site.path("ready")).unwrap();
    writers::replace(&site.path("app.conf"), "1");
    manager.until("RELOADING=1\nMONOTONIC_USEC=");
    stays_unready();
}

#[test]
fn a_wrapper_does_not_exit_in_the_middle_of_a_reload() {
    let site = Site::new();
    let mut command = site.afresh(&["run", "--file=app.conf", "--settle=0", "--min-interval=0"]);
    command.args(["--ready=exec:test -e ready", "--", "sh", "-c"]);
    command.arg("grep -q 0 app.conf && touch ready && exec sleep 600");
    let manager = Manager::of(&site, &mut command);
    let mut afresh = site.start(&mut command);
    manager.until("READY=1");
    fs::remove_file(site.path("ready")).unwrap();
    writers::replace(&site.path("app.conf"), "1");
    manager.until("RELOADING=1");
    assert_eq!(afresh.wait().code(), Some(1));
    manager.until("READY=1");
}

#[test]
fn what_names_the_wrapper_names_the_child_or_is_left_out() {
    let site = Site::new();
    let mut command = Command::new("sh");
    let start =
        r#"LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$0" run --file=app.conf -- sh -c "$1" 3<app.conf"#;
    let child = r#"echo "$$ $LISTEN_PID $WATCHDOG_PID ${LISTEN_PIDFDID-$$}""#;
    command.args(["-c", start, env!("CARGO_BIN_EXE_afresh"), child]).current_dir(&site.dir);
    command.envs([("LISTEN_FDS", "1"), ("LISTEN_PIDFDID", "77"), ("WATCHDOG_USEC", "9000000")]);
    let _manager = Manager::of(&site, &mut command);
    let output = afresh_testkit::process::stdout_of(&mut command);
    let numbers = Vec::from_iter(output.split_whitespace());
    assert_eq!(numbers, [numbers[0]; 4]);
}
