//! What a preset must not do, and what other flags do to it.

use std::os::unix::fs::MetadataExt;

use afresh_testkit::process::http_get;
use afresh_testkit::wait_until;

use crate::machine::isolation::isolated;
use crate::machine::programs::{self, APACHE, AS_NOBODY, GUNICORN, NGINX};
use crate::machine::{Machine, NOBODY};

#[test]
#[ignore = "needs root, openssl and haproxy"]
fn haproxy_without_a_master_gets_no_signal() {
    let machine = Machine::new();
    programs::configure_haproxy(&machine, "bind 127.0.0.1:80\n http-request return status 200");
    let _afresh = machine.afresh(
        "afresh run --preset haproxy --file /etc/haproxy -- haproxy -f /etc/haproxy/haproxy.cfg",
    );
    wait_until("HAProxy", || http_get(machine.port, "/").is_some());
    programs::configure_haproxy(&machine, "bind 127.0.0.1:80");
    machine.wait_for_refusal("reload", "start it with -W");
    assert!(http_get(machine.port, "/").is_some());
}

#[test]
#[ignore = "needs no other program, but belongs with the presets"]
fn another_program_is_neither_signalled_nor_run() {
    let machine = Machine::new();
    machine.write("/etc/file", "first");
    let mut other = machine.start("sleep 600");
    let _afresh = machine
        .afresh(&format!("afresh watch --preset nginx --pid {} --file /etc/file", other.pid()));
    machine.write("/etc/file", "second");
    machine.wait_for_refusal("reload", "is not nginx");
    assert!(other.is_running());
}

#[test]
#[ignore = "needs root, unshare and nginx"]
fn of_two_servers_neither_is_picked() {
    isolated(|| {
        let machines = [Machine::new(), Machine::new()];
        let _servers = machines.each_ref().map(|machine| {
            programs::configure_nginx(machine, "listen 127.0.0.1:80; return 200;");
            let nginx = machine.start(NGINX);
            wait_until("nginx", || http_get(machine.port, "/").is_some());
            nginx
        });
        let line = "afresh watch --preset nginx --file /etc/nginx --dry-run";
        let output = machines[0].command(line).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("2 unrelated processes are named nginx"), "{text}");
        assert!(!output.status.success());
    });
}

/// Gunicorn's config is code, which its user may write.
#[test]
#[ignore = "needs root, setpriv and gunicorn"]
fn the_check_has_the_rights_of_the_server_and_none_of_afresh() {
    let machine = Machine::new();
    machine.give_to_nobody("/run/own");
    programs::configure_gunicorn(&machine, "first");
    let gunicorn =
        machine.start(&format!("{AS_NOBODY} {GUNICORN} --name 'hunter2; touch run/own/x'"));
    wait_until("gunicorn", || http_get(machine.port, "/").is_some());
    let afresh = machine.afresh(&format!(
        "env OF_AFRESH=1 afresh watch --preset gunicorn --pid {} --file /etc/gunicorn",
        gunicorn.pid()
    ));
    machine.write(
        "/etc/gunicorn/gunicorn.conf.py",
        "import os, sys\n\
         open('run/own/seen', 'w').write(open('/proc/self/status').read() + str(os.environ))\n\
         sys.exit('given ' + ' '.join(sys.argv))\n",
    );
    machine.wait_for_refusal("validate", "gunicorn");
    afresh.wait_for_output("--name ... --check-config");
    assert!(!afresh.output().contains("hunter2") && !machine.path("/run/own/x").exists());
    assert_eq!(machine.path("/run/own/seen").metadata().unwrap().uid(), NOBODY);
    wait_until("what it saw", || {
        let seen = machine.read("/run/own/seen");
        let has = |text| seen.contains(text);
        has("CapPrm:\t0000000000000000")
            && has("NoNewPrivs:\t1")
            && has("environ(")
            && !has("OF_AFRESH")
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl, nginx and apache2"]
fn a_check_that_cannot_see_the_files_is_left_out_only_where_that_is_safe() {
    for (preset, line) in [("nginx", NGINX), ("apache", APACHE)] {
        let machine = Machine::new();
        let first = machine.renew();
        let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
        programs::configure_nginx(&machine, &site);
        programs::configure_apache(&machine, "first", "");
        let server = machine.start(&format!("unshare --mount {line}"));
        machine.wait_until_served(None, &first);
        let afresh = machine.afresh(&format!(
            "setpriv --bounding-set -sys_admin afresh watch --preset {preset} --pid {} --file /etc/tls",
            server.pid()
        ));
        let next = machine.renew();
        if preset == "nginx" {
            machine.wait_for_proof(None, &next);
            afresh.wait_for_output("the config is not checked");
        } else {
            machine.wait_for_refusal("validate", "give a check with --validate");
            assert!(machine.serves(None, &first));
        }
    }
}

/// As in a container with the usual capabilities.
#[test]
#[ignore = "needs root, setpriv, openssl and mosquitto"]
fn a_child_that_afresh_may_not_trace_is_still_checked_and_probed() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        programs::configure_mosquitto(&machine, "");
        let _afresh = machine.afresh(&format!(
            "setpriv --bounding-set -sys_admin,-sys_ptrace afresh run --preset mosquitto \
             --file /etc/tls -- {}",
            programs::MOSQUITTO
        ));
        crate::renew_and_prove(&machine, None, &first);
        programs::configure_mosquitto(&machine, "no_such_option 1");
        machine.renew();
        machine.wait_for_refusal("validate", "`mosquitto -h`");
    });
}

#[test]
#[ignore = "needs root, setpriv, openssl and nginx"]
fn with_a_stage_and_no_privilege_the_check_judges_the_candidate() {
    let machine = Machine::new();
    machine.give_to_nobody("/run");
    machine.give_to_nobody("/etc/tls");
    let renew = |pair| machine.install("/etc/source", pair, NOBODY);
    let first = renew(machine.ca.issue());
    let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
    programs::configure_nginx(&machine, &site);
    // Our own may be in a directory that is closed to others.
    machine.run("cp \"$(command -v afresh)\" afresh");
    let _afresh = machine.afresh(&format!(
        "{AS_NOBODY} ./afresh run --preset nginx --file /etc/source --stage /etc/tls -- {NGINX}"
    ));
    machine.wait_for_proof(None, &first);
    renew(machine.weak_pair());
    machine.wait_for_refusal("validate", "nginx");
    assert_eq!(machine.read("/etc/tls/tls.crt"), first.cert);
    machine.wait_for_proof(None, &renew(machine.ca.issue()));
}

/// A server that is exiting looks the same: there is a process, and it is not nginx.
#[test]
#[ignore = "needs root and nginx"]
fn a_refusal_stands_when_the_check_can_no_longer_run() {
    let machine = Machine::new();
    programs::configure_nginx(&machine, "listen 127.0.0.1:80; include /etc/staged/site;");
    machine.write("/etc/source/site", "return 200;");
    machine.write("/etc/start", &format!("{NGINX}; touch /run/ended; exec sleep 600"));
    let _afresh = machine.afresh(
        "afresh run --preset nginx --file /etc/source --stage /etc/staged -- sh /etc/start",
    );
    wait_until("nginx", || http_get(machine.port, "/").is_some());
    machine.write("/etc/source/site", "retrun 200;");
    machine.wait_for_refusal("validate", "nginx -t");
    machine.run("kill $(cat /run/nginx.pid)");
    wait_until("nginx to end", || machine.path("/run/ended").exists());
    // The first of these may have begun while nginx ran.
    let mut status = machine.wait_for_status("a status", |_| true);
    for _ in 0..2 {
        status =
            machine.wait_for_status("a retry", |it| it["last_action"] != status["last_action"]);
    }
    assert_eq!(machine.read("/etc/staged/site"), "return 200;");
    assert_eq!(status["state"], "invalid");
}

#[test]
#[ignore = "needs nginx"]
fn a_dry_run_shows_the_preset_and_each_flag_replaces_its_part() {
    let machine = Machine::new();
    machine.renew();
    let plan = |flags| {
        machine
            .run(&format!("afresh run --preset nginx --file /etc/tls --dry-run {flags} -- {NGINX}"))
    };
    let parts = ["`nginx -t -q`", "send SIGHUP", "new workers", "own TLS ports"];
    for (flags, shown) in [
        ("", [true; 4]),
        ("--validate true", [false, true, true, true]),
        ("--signal USR1", [true, false, true, true]),
        ("--exec true", [true, false, true, true]),
        ("--verify exec:true", [true, true, false, false]),
    ] {
        let plan = plan(flags);
        assert_eq!(parts.map(|part| plan.contains(part)), shown, "{plan}");
        assert!(plan.contains("preset    nginx") && !plan.contains("restart"), "{plan}");
    }
}

#[test]
#[ignore = "needs no other program, but belongs with the presets"]
fn a_wrong_name_gets_its_remedy() {
    let machine = Machine::new();
    machine.write("/afresh.toml", "[[rule]]\npreset = 'ngnix'\nfile = 'a'");
    for (line, remedy) in [
        ("afresh run --preset HUP --file a -- true", "give it with --signal"),
        ("afresh watch --config afresh.toml", "give one of nginx, haproxy"),
    ] {
        let output = machine.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy), "{output:?}");
    }
}

#[test]
#[ignore = "needs root, openssl, apache2, mosquitto and dovecot"]
fn a_config_that_names_the_wrong_key_is_refused() {
    for (preset, config, wrong, starttls) in [
        ("apache", "/etc/apache2/apache2.conf", "other/tls.key", None),
        ("mosquitto", "/etc/mosquitto/mosquitto.conf", "other/tls.key", None),
        ("mosquitto", "/etc/mosquitto/mosquitto.conf", "tls/absent.key", None),
        ("dovecot", "/etc/dovecot/dovecot.conf", "other/tls.key", Some("imap")),
    ] {
        let machine = Machine::new();
        let first = machine.renew();
        machine.install("/etc/other", machine.ca.issue(), NOBODY);
        programs::configure_apache(&machine, "first", "");
        programs::configure_mosquitto(&machine, "");
        let line = match preset {
            "apache" => APACHE,
            "mosquitto" => programs::MOSQUITTO,
            _ => programs::dovecot(&machine).line,
        };
        let _afresh =
            machine.afresh(&format!("afresh run --preset {preset} --file /etc/tls -- {line}"));
        let good = crate::renew_and_prove(&machine, starttls, &first);

        let right = machine.read(config);
        machine.write_exactly(config, &right.replace("tls/tls.key", wrong));
        let next = machine.renew();
        machine.wait_for_refusal("validate", "is missing, or is another certificate's");
        assert!(machine.serves(starttls, &good), "{preset}");
        machine.write_exactly(config, &right);
        machine.wait_for_proof(starttls, &next);
    }
}
