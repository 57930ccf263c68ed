//! Web servers and proxies, and Prometheus.

use afresh_testkit::process::http_get;
use afresh_testkit::{free_port, wait_until};

use crate::machine::isolation::isolated;
use crate::machine::programs::{self, APACHE, CADDY, GUNICORN, HAPROXY, NGINX};
use crate::machine::{Machine, NOBODY};
use crate::{append, install_weak_pair, renew_and_prove};

#[test]
#[ignore = "needs root, openssl and nginx"]
fn nginx() {
    let (machine, plain) = (Machine::new(), free_port());
    let first = machine.renew();
    let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
    let site = format!("{site} listen 127.0.0.1:{plain}; access_log /run/access.log;");
    programs::configure_nginx(&machine, &site);
    let _afresh = machine.afresh(&format!("afresh run --preset nginx --file /etc/tls -- {NGINX}"));
    let good = renew_and_prove(&machine, None, &first);

    install_weak_pair(&machine);
    machine.wait_for_refusal("validate", "`nginx -t -q` exited with 1");
    assert!(machine.serves(None, &good));
    machine.wait_for_proof(None, &machine.renew());
    // One handshake has shown that the other port is plain, unless nginx was not yet taking any.
    assert!((1..=2).contains(&machine.read("/run/access.log").lines().count()));
}

#[test]
#[ignore = "needs root, unshare and nginx"]
fn nginx_is_found_by_name_and_needs_no_certificate() {
    isolated(|| {
        let machine = Machine::new();
        let configure = |word| {
            programs::configure_nginx(&machine, &format!("listen 127.0.0.1:80; return 200 {word};"))
        };
        let says = |word| http_get(machine.port, "/").as_deref() == Some(word);
        configure("first");
        let _nginx = machine.start(NGINX);
        wait_until("nginx", || says("first"));
        let _afresh = machine.afresh("afresh watch --preset nginx --file /etc/nginx");
        configure("second");
        wait_until("the new config", || says("second"));
        machine.wait_for_state("current");

        configure("too many words");
        machine.wait_for_refusal("validate", "nginx");
        assert!(says("second"));
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and haproxy"]
fn haproxy() {
    isolated(|| {
        let (machine, proxied) = (Machine::new(), free_port());
        let renew = |name: &str| {
            let pair = machine.ca.issue_with(afresh_testkit::pki::params(name, &[name]));
            let path = format!("/etc/haproxy/{name}.pem");
            machine.write_exactly(&path, &format!("{}{}", pair.cert, pair.key));
            pair
        };
        let (first, _) = (renew("localhost"), renew("inner.test"));
        let binds = format!(
            "bind 127.0.0.1:443 ssl crt /etc/haproxy/localhost.pem\n bind 127.0.0.1:{}\n \
             bind 127.0.0.1:{proxied} accept-proxy ssl crt /etc/haproxy/inner.test.pem",
            free_port()
        );
        programs::configure_haproxy(&machine, &binds);
        let _haproxy = machine.start(HAPROXY);
        let _afresh = machine.afresh("afresh watch --preset haproxy --file /etc/haproxy");
        machine.wait_for_proof(None, &first);
        let good = renew("localhost");
        let status = machine.wait_for_proof(None, &good);
        let certificates = status["certificates"].as_array().unwrap();
        assert!(certificates.len() == 2 && certificates.iter().all(|it| it["verified"] == true));

        // By now the master has the environment of one that only waits, and reads no config.
        append(&machine, "/etc/haproxy/haproxy.cfg", "no such keyword");
        machine.wait_for_refusal("validate", "haproxy");
        assert!(machine.serves(None, &good));
    });
}

#[test]
#[ignore = "needs root, openssl and apache2"]
fn apache() {
    let machine = Machine::new();
    let first = machine.renew();
    programs::configure_apache(&machine, "${WORD}", "");
    let mut afresh = machine.afresh(&format!(
        "env WORD=first afresh run --preset apache --file /etc/tls --file /etc/apache2 -- {APACHE}"
    ));
    let good = renew_and_prove(&machine, None, &first);

    // Apache would exit on either.
    install_weak_pair(&machine);
    machine.wait_for_refusal("validate", "an RSA key of 1024 bits");
    programs::configure_apache(&machine, "second", "NoSuchDirective on");
    let next = machine.renew();
    machine.wait_for_refusal("validate", "`apache2 -t` exited with 1");
    assert!(machine.serves(None, &good) && afresh.is_running());

    programs::configure_apache(&machine, "third", "");
    machine.wait_for_proof(None, &next);
}

#[test]
#[ignore = "needs root, unshare, openssl and apache2"]
fn apache_gets_no_weak_key_that_came_before_afresh() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        programs::configure_apache(&machine, "first", "");
        let mut apache = machine.start(APACHE);
        machine.wait_until_served(None, &first);
        install_weak_pair(&machine);
        let _afresh = machine.afresh("afresh watch --preset apache --file /etc/tls");
        machine.wait_for_refusal("validate", "1024 bits");
        assert!(machine.serves(None, &first) && apache.is_running());
        machine.wait_for_proof(None, &machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and apache2"]
fn apache_that_passes_the_stage_by_is_not_reloaded_while_a_pair_is_broken() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let other = machine.install("/etc/tls/other", machine.ca.issue(), NOBODY);
        let host = "<VirtualHost 127.0.0.2>
                    ServerName other.test
                    SSLEngine on
                    SSLCertificateFile /etc/tls/other/tls.crt
                    SSLCertificateKeyFile /etc/tls/other/tls.key
                    </VirtualHost>";
        programs::configure_apache(&machine, "first", host);
        let mut apache = machine.start(APACHE);
        machine.wait_until_served(None, &first);
        let afresh =
            machine.afresh("afresh watch --preset apache --file /etc/tls --stage /var/stage");
        wait_until("the stage", || machine.read("/var/stage/tls.crt") == first.cert);

        machine.write_exactly("/etc/tls/other/tls.crt", &machine.ca.issue().cert);
        let next = machine.renew();
        wait_until("the refusal", || afresh.output().contains("and not the stage"));
        assert!(machine.serves(None, &first) && apache.is_running());
        machine.write_exactly("/etc/tls/other/tls.crt", &other.cert);
        machine.wait_until_served(None, &next);
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and caddy"]
fn caddy() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let configure = |site| programs::configure_caddy(&machine, "localhost:2019", site);
        configure("respond first");
        let _afresh = machine.afresh(&format!(
            "afresh run --preset caddy --file /etc/tls --file /etc/caddy -- {CADDY}"
        ));
        let good = renew_and_prove(&machine, None, &first);

        configure("no_such_directive");
        machine.wait_for_refusal("validate", "caddy");
        assert!(machine.serves(None, &good));
        configure("respond second");
        machine.wait_for_state("current");
        assert_eq!(machine.run("curl -sk --noproxy '*' https://localhost:PORT/"), "second");
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and caddy"]
fn caddy_is_reloaded_on_its_own_admin_socket_and_no_other() {
    isolated(|| {
        let other = Machine::new();
        let theirs = other.renew();
        programs::configure_caddy(&other, "localhost:2019", "respond other");
        let _other = other.start(CADDY);
        other.wait_until_served(None, &theirs);

        let machine = Machine::new();
        let file = format!("unix/{}", machine.path("/run/admin").display());
        for admin in [format!("127.0.0.1:{}", free_port()), file, "off".to_owned()] {
            let first = machine.renew();
            programs::configure_caddy(&machine, &admin, "respond own");
            let _afresh =
                machine.afresh(&format!("afresh run --preset caddy --file /etc/tls -- {CADDY}"));
            if admin != "off" {
                renew_and_prove(&machine, None, &first);
                continue;
            }
            machine.wait_until_served(None, &first);
            machine.renew();
            machine.wait_for_refusal("reload", "no admin socket");
        }
        assert!(other.serves(None, &theirs));
    });
}

#[test]
#[ignore = "needs root, openssl and gunicorn"]
fn gunicorn() {
    let machine = Machine::new();
    let says = |word| http_get(machine.port, "/").as_deref() == Some(word);
    programs::configure_gunicorn(&machine, "first");
    let _afresh =
        machine.afresh(&format!("afresh run --preset gunicorn --file /etc/gunicorn -- {GUNICORN}"));
    wait_until("gunicorn", || says("first"));
    programs::configure_gunicorn(&machine, "second");
    wait_until("the new config", || says("second"));
    machine.wait_for_state("current");

    // Its master would exit.
    programs::configure_gunicorn(&machine, "'");
    machine.wait_for_refusal("validate", "gunicorn");
    assert!(says("second"));
}

#[test]
#[ignore = "needs root, openssl and gunicorn"]
fn gunicorn_is_checked_in_the_directory_that_it_has_left() {
    let machine = Machine::new();
    let says = |word| http_get(machine.port, "/").as_deref() == Some(word);
    programs::configure_gunicorn(&machine, "first");
    machine.write("/src/app.py", &machine.read("/app.py"));
    let _afresh = machine.afresh(&format!(
        "env PWD=/ afresh run --preset gunicorn --file /etc/gunicorn -- {GUNICORN} --chdir src"
    ));
    wait_until("gunicorn", || says("first"));
    programs::configure_gunicorn(&machine, "second");
    wait_until("the new config", || says("second"));
}

#[test]
#[ignore = "needs root, openssl and gunicorn"]
fn gunicorn_is_not_reloaded_on_a_bad_default_config_that_it_has_left_behind() {
    for (env, refusal) in [("", "exited with 1"), ("env -u PWD", "no argument names")] {
        let machine = Machine::new();
        let is_up = || http_get(machine.port, "/").as_deref() == Some("first");
        programs::configure_gunicorn(&machine, "first");
        machine.write("/src/app.py", &machine.read("/app.py"));
        let config = machine.read("/etc/gunicorn/gunicorn.conf.py") + "chdir = 'src'\n";
        machine.write("/gunicorn.conf.py", &config);
        let gunicorn = machine.start(&format!("{env} gunicorn --bind 127.0.0.1:PORT"));
        wait_until("gunicorn", is_up);
        let _afresh = machine.afresh(&format!(
            "afresh watch --preset gunicorn --pid {} --file gunicorn.conf.py",
            gunicorn.pid()
        ));
        machine.wait_for_state("current");
        machine.write("/gunicorn.conf.py", &(config + "workers = ("));
        machine.wait_for_refusal("validate", refusal);
        assert!(is_up());
    }
}

#[test]
#[ignore = "needs root, openssl and gunicorn"]
fn gunicorn_may_compute_the_path_of_its_key() {
    let (machine, path) = (Machine::new(), "/etc/gunicorn/gunicorn.conf.py");
    let first = machine.renew();
    programs::configure_gunicorn(&machine, "first");
    let (tls, start) = (machine.path("/etc/tls").display().to_string(), machine.read(path));
    let name_key = |key: &str| {
        let config =
            format!("{start}certfile = '{tls}/tls.crt'\nKEY = '{tls}/tls.key'\nkeyfile = {key}\n");
        machine.write_exactly(path, &config);
    };
    name_key("certfile.replace('.crt', '.key')");
    let _afresh =
        machine.afresh(&format!("afresh run --preset gunicorn --file /etc/tls -- {GUNICORN}"));
    machine.wait_for_proof(None, &first);
    for key in ["KEY".to_owned(), format!("'{tls}/%s.key' % 'tls'")] {
        name_key(&key);
        let next = machine.renew();
        // It serves a new pair with no reload, so only the status shows a refusal.
        machine.wait_for_proof(None, &next);
    }
    name_key(&format!("'{tls}/absent.key'"));
    machine.renew();
    machine.wait_for_refusal("validate", "is missing");
}

#[test]
#[ignore = "needs root, unshare, openssl and gunicorn"]
fn gunicorn_with_a_stage_never_sees_a_weak_key() {
    isolated(|| {
        let machine = Machine::new();
        let renew = |pair| machine.install("/etc/source", pair, NOBODY);
        let first = renew(machine.ca.issue());
        programs::configure_gunicorn(&machine, "first");
        let _afresh =
            machine.afresh("afresh watch --preset gunicorn --file /etc/source --stage /etc/tls");
        wait_until("the stage", || machine.read("/etc/tls/tls.crt") == first.cert);
        let _gunicorn = machine
            .start(&format!("{GUNICORN} --certfile /etc/tls/tls.crt --keyfile /etc/tls/tls.key"));
        machine.wait_for_proof(None, &first);
        let good = renew(machine.ca.issue());
        machine.wait_for_proof(None, &good);

        renew(machine.weak_pair());
        machine.wait_for_refusal("validate", "1024 bits");
        assert!(machine.serves(None, &good));
    });
}

#[test]
#[ignore = "needs root, prometheus and promtool"]
fn prometheus() {
    let machine = Machine::new();
    let has_label = |label| {
        let config = http_get(machine.port, "/prom/api/v1/status/config").unwrap_or_default();
        config.contains(&format!("version: {label}"))
    };
    programs::configure_prometheus(&machine, "first");
    let line = programs::PROMETHEUS.replace("--web.enable-lifecycle", "--web.route-prefix=/prom");
    let _afresh =
        machine.afresh(&format!("afresh run --preset prometheus --file /etc/prometheus -- {line}"));
    wait_until("Prometheus", || has_label("first"));
    programs::configure_prometheus(&machine, "second");
    wait_until("the new config", || has_label("second"));
    machine.wait_for_state("current");

    programs::configure_prometheus(&machine, "[");
    machine.wait_for_refusal("validate", "promtool");
    assert!(has_label("second"));
}

#[test]
#[ignore = "needs root, openssl, prometheus and promtool"]
fn prometheus_with_tls() {
    let machine = Machine::new();
    let first = machine.renew();
    programs::configure_prometheus(&machine, "first");
    let web = "tls_server_config:\n  cert_file: /etc/tls/tls.crt\n  key_file: /etc/tls/tls.key\n";
    machine.write("/etc/web.yml", web);
    let _afresh = machine.afresh(&format!(
        "afresh run --preset prometheus --file /etc/tls -- {} --web.config.file /etc/web.yml",
        programs::PROMETHEUS
    ));
    renew_and_prove(&machine, None, &first);
}
