//! `afresh scan` among many real servers, in namespaces that hold nothing else.

mod fleet;
#[path = "../machine/mod.rs"]
mod machine;
mod sandbox;
mod server;

use std::path::Path;
use std::process::{Command, Output};
use std::time::Instant;
use std::{fs, thread};

use afresh_testkit::process::http_get;
use afresh_testkit::wait_until;
use serde_json::Value;

use self::machine::Machine;
use self::server::{Form, Place, Server};

#[test]
#[ignore = "needs root, unshare, and the servers of `.ci/run install`"]
fn it_names_the_files_finds_the_stale_and_its_rules_make_them_current() {
    sandbox::run(|| {
        let mut servers = Vec::from(fleet::ALL.map(|start| start()));
        for server in &mut servers {
            assert_eq!(server.served(), server.fingerprint, "{}", server.name);
        }
        names_the_files(&servers);
        says_what_it_cannot_see_without_root();
        finds_the_stale(&mut servers);
        the_rules_make_them_current(&mut servers);
        // Several take seconds to end.
        thread::scope(|scope| servers.into_iter().for_each(|it| _ = scope.spawn(|| drop(it))));
    });
}

#[test]
#[ignore = "needs root, unshare and haproxy"]
fn a_master_with_no_socket_and_a_server_that_has_jailed_itself_are_found_by_pid() {
    sandbox::run(|| {
        for flags in ["-W", "-db"] {
            let server = Server::new("haproxy", Place::Host, Form::Combined);
            let frontend = "bind 127.0.0.1:443 ssl crt /etc/tls/tls.crt\nglobal\n chroot /run/";
            machine::programs::configure_haproxy(&server.machine, frontend);
            let mut server = server.start(&format!("haproxy {flags} -f /etc/haproxy/haproxy.cfg"));
            server.served();
            let output = afresh(&["--json", "--pid", &server.pid().to_string()]);
            let report = serde_json::from_slice(&output.stdout).unwrap();
            let row = row_of(&report, &server);
            assert!(row["pid"] == server.pid() && row["container"] == false, "{row:#}");
            assert_eq!(row["file"].as_str(), server.file().to_str(), "{row:#}");
        }
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and FUSE"]
fn a_hung_mount_costs_only_the_file_that_is_behind_it() {
    sandbox::run(|| {
        let mut servers = [(); 2].map(|()| fleet::openssl());
        servers.iter_mut().for_each(|server| _ = server.served());
        // Nothing ever answers on the descriptor.
        let machine = &servers[0].machine;
        let options = "fd=3,rootmode=40000,user_id=0,group_id=0";
        let script = format!(
            "exec 3<>/dev/fuse; mount -nit fuse -o {options} hung etc/tls; echo done; exec sleep 600"
        );
        machine.write_exactly("/hang", &script);
        let holder = machine.start("sh -e hang");
        holder.wait_for_output("done");

        let (report, _) = scan();
        drop(holder);
        machine.run("umount -ncl /etc/tls");
        let reason = row_of(&report, &servers[0])["reason"].to_string();
        assert!(reason.contains("look for a hung disk"), "{reason}");
        assert_eq!(row_of(&report, &servers[1])["state"], "current");
    });
}

fn names_the_files(servers: &[Server]) {
    let logs = Vec::from_iter(servers.iter().map(Server::log));
    let started = Instant::now();
    let (report, code) = scan();
    let took = started.elapsed();
    println!("{}", String::from_utf8_lossy(&afresh(&[]).stdout));

    let mut unknown = Vec::new();
    for server in servers {
        let row = row_of(&report, server);
        assert_eq!(row["fingerprint"], server.fingerprint, "{row:#}");
        assert_eq!(row["container"], server.place != Place::Host, "{row:#}");
        match row["file"].as_str() {
            Some(file) => assert!(is_file_of(server, file) && row["state"] == "current", "{row:#}"),
            None => unknown.push(server.name),
        }
    }
    println!("{} right, unknown: {unknown:?}, in {took:.1?}", servers.len() - unknown.len());
    assert_eq!((&unknown[..], code), (&["python"][..], 0));
    assert_eq!(report["unseen"], serde_json::json!([]));

    // No row for a worker or a plain port, and one more for the second virtual host.
    let rows = report["certificates"].as_array().unwrap();
    assert_eq!(rows.len(), servers.len() + 1, "{report:#}");
    let shop = rows.iter().find(|row| row["names"][0] == fleet::SHOP).unwrap();
    assert!(shop["file"].as_str().unwrap().ends_with("/shop.test/tls.crt"), "{shop:#}");
    let haproxy = rows.iter().find(|row| row["process"] == "haproxy").unwrap();
    assert_eq!(haproxy["addresses"].as_array().unwrap().len(), 2, "{haproxy:#}");

    for (server, before) in servers.iter().zip(logs) {
        let said = server.log().to_lowercase();
        let complaints =
            ["wrong version", "invalid length", "protocol error", "non-smtp", "bad packet"];
        let count = |text: &str| complaints.map(|it| text.matches(it).count());
        assert_eq!(count(&said), count(&before.to_lowercase()), "{}: {said}", server.name);
    }
}

fn says_what_it_cannot_see_without_root() {
    // The build directory may be closed to other users.
    let machine = Machine::new();
    fs::copy(env!("CARGO_BIN_EXE_afresh"), machine.path("/afresh")).unwrap();
    let table = machine.run("setpriv --reuid 65534 --regid 65534 --clear-groups ./afresh scan");
    assert!(table.contains("postgres") && !table.contains("haproxy"), "{table}");
    assert!(table.contains("of the processes; run as root to see them"), "{table}");
}

fn finds_the_stale(servers: &mut [Server]) {
    for server in servers.iter_mut() {
        match server.name {
            "openssl" => {}
            // Only on the host, which is nothing to the container.
            "node in a container" => drop(server.machine.renew()),
            _ => server.renew(),
        }
    }
    let (report, code) = scan();
    let mut stale = 0;
    for server in servers {
        // Some read their files for each connection, and are never stale.
        let (served, row) = (server.served(), row_of(&report, server));
        let expected = match server.name {
            "python" => "unknown",
            _ if served == server.fingerprint => "current",
            _ => "stale",
        };
        assert!(row["state"] == expected && row["fingerprint"] == served, "{expected}: {row:#}");
        assert!(row["file"].as_str().is_none_or(|file| is_file_of(server, file)), "{row:#}");
        stale += usize::from(expected == "stale");
    }
    println!("{stale} stale");
    let rows = report["certificates"].as_array().unwrap();
    assert_eq!((rows.iter().filter(|row| row["state"] == "stale").count(), code), (stale, 1));
    assert!(stale >= 12, "{report:#}");
}

fn the_rules_make_them_current(servers: &mut [Server]) {
    let machine = Machine::new();
    let rules = String::from_utf8(afresh(&["--rules"]).stdout).unwrap();
    println!("{rules}");
    machine.write_exactly("/afresh.toml", &rules);
    let with_preset = servers.iter().filter(|it| it.has_preset).count();
    assert_eq!(rules.matches("\npreset = ").count(), with_preset);
    assert_eq!(rules.matches("\nin-target = true").count(), 3);

    let _afresh = machine.afresh("afresh watch --config afresh.toml");
    wait_until("the rules with a preset to be current", || {
        let status: Value =
            serde_json::from_str(&http_get(machine.status_port, "/status").unwrap()).unwrap();
        let is_current = |rule: &&Value| rule["state"] == "current";
        let current = Vec::from_iter(status["rules"].as_array().unwrap().iter().filter(is_current));
        servers.iter().filter(|it| it.has_preset).all(|server| {
            let end = format!("-{}", server.machine.port);
            current.iter().any(|rule| rule["name"].as_str().unwrap().ends_with(&end))
        })
    });
    for server in servers.iter_mut().filter(|it| it.has_preset) {
        // Old workers may take a moment to leave.
        wait_until(server.name, || server.served() == server.fingerprint);
    }
    let (report, _) = scan();
    for server in servers.iter() {
        let row = row_of(&report, server);
        match server.name {
            // Their rules only report.
            "java" | "slapd" => assert_eq!(row["state"], "stale"),
            name => assert!(row["state"] == "current" || name == "python", "{row:#}"),
        }
    }
}

fn afresh(flags: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_afresh")).arg("scan").args(flags).output().unwrap()
}

fn scan() -> (Value, i32) {
    let output = afresh(&["--json"]);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (serde_json::from_slice(&output.stdout).unwrap(), output.status.code().unwrap())
}

fn row_of<'a>(report: &'a Value, server: &Server) -> &'a Value {
    let end = format!(":{}", server.machine.port);
    let is_its = |row: &&Value| {
        let mut addresses = row["addresses"].as_array().unwrap().iter();
        row["names"][0] == "localhost" && addresses.any(|it| it.as_str().unwrap().ends_with(&end))
    };
    match Vec::from_iter(report["certificates"].as_array().unwrap().iter().filter(is_its))[..] {
        [row] => row,
        _ => panic!("not one row for {}: {report:#}", server.name),
    }
}

fn is_file_of(server: &Server, file: &str) -> bool {
    Path::new(file) == server.file()
}
