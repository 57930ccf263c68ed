//! The commands of `docs/reference/presets.md`, with every preset, against the real program.

use afresh_testkit::pki::Pair;
use afresh_testkit::process::http_get;
use afresh_testkit::{docs, free_port, wait_until, writers};

use crate::machine::Machine;
use crate::machine::isolation::isolated;
use crate::machine::programs::{
    self, APACHE, CADDY, GUNICORN, HAPROXY, MOSQUITTO, NGINX, PROMETHEUS,
};

#[test]
#[ignore = "needs root, unshare, openssl and nginx"]
fn nginx() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
        programs::configure_nginx(&machine, &site);
        let afresh = machine.afresh(&recipe("nginx"));
        let _nginx = machine.start_with(&mounts("nginx"), NGINX);
        rotate_and_prove(&machine, None, &first, || machine.renew());

        machine.write("/etc/nginx/nginx.conf", "no such directive;");
        machine.wait_for_refusal("validate", "exited with");
        assert!(!afresh.output().contains("while it runs"), "the candidate was put in place");
        let second_port = free_port();
        let server = format!("{site} listen 127.0.0.1:{second_port}; return 200;");
        programs::configure_nginx(&machine, &server);
        wait_until("the new configuration", || http_get(second_port, "/").is_some());
        machine.wait_for_state("current");
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and nginx"]
fn the_validator_of_a_recipe_sees_the_candidate_and_not_the_source() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let site = programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key");
        programs::configure_nginx(&machine, &site);
        let _afresh = machine.afresh(&recipe("nginx"));
        let _nginx = machine.start_with(&mounts("nginx"), NGINX);
        machine.wait_until_served(None, &first);

        // `nginx -t` would refuse this pair, which the stage leaves out.
        machine.write_exactly("/etc/tls/tls.crt", &machine.ca.issue().cert);
        let second_port = free_port();
        let server = format!("{site} listen 127.0.0.1:{second_port}; return 200;");
        programs::configure_nginx(&machine, &server);
        wait_until("the new configuration", || http_get(second_port, "/").is_some());
        machine.wait_until_served(None, &first);
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and haproxy"]
fn haproxy() {
    isolated(|| {
        let machine = Machine::new();
        let renew = || {
            let pair = machine.ca.issue();
            machine.write_exactly("/etc/haproxy/site.pem", &format!("{}{}", pair.cert, pair.key));
            pair
        };
        let first = renew();
        programs::configure_haproxy(&machine, "bind 127.0.0.1:443 ssl crt /etc/haproxy/site.pem");
        let _afresh = machine.afresh(&recipe("HAProxy"));
        let mut haproxy = machine.start_with(&mounts("HAProxy"), HAPROXY);
        rotate_and_prove(&machine, None, &first, renew);

        machine.write("/etc/haproxy/haproxy.cfg", "no such section\n");
        machine.wait_for_refusal("validate", "exited with");
        assert!(haproxy.is_running());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and apache2"]
fn apache() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        programs::configure_apache(&machine, "first", "");
        let _afresh = machine.afresh(&recipe("Apache"));
        let mut apache = machine.start_with(&mounts("Apache"), APACHE);
        rotate_and_prove(&machine, None, &first, || machine.renew());

        programs::configure_apache(&machine, "second", "NoSuchDirective on");
        machine.wait_for_refusal("validate", "exited with");
        assert!(apache.is_running());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and caddy"]
fn caddy() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        programs::configure_caddy(&machine, "localhost:2019", "respond first");
        let _afresh = machine.afresh(&recipe("Caddy"));
        let _caddy = machine.start_with(&mounts("Caddy"), CADDY);
        rotate_and_prove(&machine, None, &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and mosquitto"]
fn mosquitto() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        programs::configure_mosquitto(&machine, "");
        let _afresh = machine.afresh(&recipe("Mosquitto"));
        let _mosquitto = machine.start_with(&mounts("Mosquitto"), MOSQUITTO);
        rotate_and_prove(&machine, None, &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, prometheus and promtool"]
fn prometheus() {
    isolated(|| {
        let machine = Machine::new();
        let configure = |label| programs::configure_prometheus(&machine, label);
        let wait_for_label = |label| {
            let config = || http_get(machine.port, "/api/v1/status/config").unwrap_or_default();
            wait_until(label, || config().contains(&format!("version: {label}")));
        };
        configure("first");
        let _afresh = machine.afresh(&recipe("Prometheus"));
        let _prometheus = machine.start_with(&mounts("Prometheus"), PROMETHEUS);
        wait_for_label("first");
        configure("second");
        wait_for_label("second");
        machine.wait_for_state("current");
        configure("[");
        machine.wait_for_refusal("validate", "exited with");
        configure("third");
        wait_for_label("third");
        machine.wait_for_state("current");
    });
}

#[test]
#[ignore = "needs root, unshare and gunicorn"]
fn gunicorn() {
    isolated(|| {
        let machine = Machine::new();
        let configure = |word| programs::configure_gunicorn(&machine, word);
        let wait_for_word = |word| {
            wait_until(word, || http_get(machine.port, "/").as_deref() == Some(word));
            machine.wait_for_state("current");
        };
        configure("first");
        let _afresh = machine.afresh(&recipe("Gunicorn"));
        let mut gunicorn = machine.start_with(&mounts("Gunicorn"), GUNICORN);
        wait_for_word("first");
        configure("second");
        wait_for_word("second");
        configure("'");
        machine.wait_for_refusal("validate", "exited with");
        configure("third");
        wait_for_word("third");
        assert!(gunicorn.is_running());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl, redis-server and redis-cli"]
fn redis() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let _afresh = machine.afresh(&recipe("Redis"));
        let _redis = machine.start_with(
            &mounts("Redis"),
            &programs::redis(&machine, "--port 0 --unixsocket /run/redis.sock"),
        );
        rotate_and_prove(&machine, None, &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl and postgresql"]
fn postgresql() {
    isolated(|| {
        let machine = Machine::new();
        let (first, line) = (machine.renew(), programs::postgresql(&machine));
        let _afresh = machine.afresh(&recipe("PostgreSQL"));
        let _postgres = machine.start_with(&mounts("PostgreSQL"), &line);
        rotate_and_prove(&machine, Some("postgres"), &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl and mariadb"]
fn mariadb() {
    isolated(|| {
        let machine = Machine::new();
        let (first, line) = (machine.renew(), programs::mariadb(&machine));
        let _afresh = machine.afresh(&recipe("MariaDB"));
        let _mariadb = machine.start_with(&mounts("MariaDB"), &line);
        rotate_and_prove(&machine, Some("mysql"), &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and dovecot"]
fn dovecot() {
    isolated(|| {
        let machine = Machine::new();
        let (first, dovecot) = (machine.renew(), programs::dovecot(&machine));
        let _afresh = machine.afresh(&recipe("Dovecot"));
        let _dovecot = machine.start_with(&mounts("Dovecot"), dovecot.line);
        rotate_and_prove(&machine, Some("imap"), &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, openssl and postfix"]
fn postfix() {
    isolated(|| {
        let machine = Machine::new();
        let first = machine.renew();
        let line = programs::postfix(&machine, "/etc/tls/tls.key /etc/tls/tls.crt");
        let _afresh = machine.afresh(&recipe("Postfix"));
        let _postfix = machine.start_with(&mounts("Postfix"), line);
        rotate_and_prove(&machine, Some("smtp"), &first, || machine.renew());
    });
}

#[test]
#[ignore = "needs root, unshare, setpriv, openssl, slapd and ldapmodify"]
fn slapd() {
    let machine = Machine::new();
    let (first, line) = (machine.renew(), programs::slapd(&machine));
    machine
        .write("/etc/ldap/tls.ldif", &docs::code_block("reference/presets.md", "## slapd", "ldif"));
    let _afresh = machine.afresh(&recipe("slapd"));
    let _slapd = machine.start_with(&mounts("slapd"), &line);
    rotate_and_prove(&machine, Some("ldap"), &first, || machine.renew());
}

#[test]
#[ignore = "needs a JDK and openssl"]
fn java() {
    let machine = Machine::new();
    programs::build_java_server(&machine);
    let first = machine.renew_keystore("jks", "server");
    let _afresh = machine.afresh(&recipe("Java").replace("java -jar", "java -Dport=PORT -jar"));
    machine.wait_for_proof(None, &first);
    machine.wait_for_proof(None, &machine.renew_keystore("jks", "server"));
}

#[test]
#[ignore = "needs root, unshare, openssl and nginx"]
fn certbot() {
    isolated(|| {
        let machine = Machine::new();
        let live = machine.path("/etc/letsencrypt/live/site");
        machine.write("/etc/letsencrypt/live/site/README", "This directory contains your keys.\n");
        let mut renewals = 1..;
        let mut renew = || {
            let (pair, number) = (machine.ca.issue(), renewals.next().unwrap());
            let full_chain = format!("{}{}", pair.cert, machine.ca.pem);
            let files = [
                ("cert", &pair.cert),
                ("privkey", &pair.key),
                ("chain", &machine.ca.pem),
                ("fullchain", &full_chain),
            ];
            for (name, content) in files {
                let archived = format!("archive/site/{name}{number}.pem");
                machine.write_exactly(&format!("/etc/letsencrypt/{archived}"), content);
                writers::repoint(&live.join(format!("{name}.pem")), format!("../../{archived}"));
            }
            pair
        };
        let first = renew();
        let site = "/etc/letsencrypt/live/site";
        let (cert, key) = (format!("{site}/fullchain.pem"), format!("{site}/privkey.pem"));
        programs::configure_nginx(&machine, &programs::nginx_site(&cert, &key));
        let _afresh = machine.afresh(&recipe("certbot"));
        let _nginx = machine.start_with(&mounts("certbot"), NGINX);
        rotate_and_prove(&machine, None, &first, renew);
    });
}

/// A server with no section of its own gets the page's first command, with its preset and paths.
fn recipe(title: &str) -> String {
    let block = |heading: &str| docs::code_block("reference/presets.md", heading, "sh");
    let (preset, files) = match title {
        "slapd" | "Java" => return block(&format!("## {title}")),
        "nginx" => return block("# Presets"),
        "certbot" => ("nginx", "/etc/letsencrypt/live"),
        "HAProxy" => ("haproxy", "/etc/haproxy"),
        "Apache" => ("apache", "/etc/apache2 --file /etc/tls"),
        "Caddy" => ("caddy", "/etc/caddy --file /etc/tls"),
        "Prometheus" => ("prometheus", "/etc/prometheus"),
        "Gunicorn" => ("gunicorn", "/etc/gunicorn"),
        "PostgreSQL" => ("postgres", "/etc/tls"),
        other => (&*other.to_lowercase(), "/etc/tls"),
    };
    block("# Presets").replace("/etc/nginx --file /etc/tls", files).replace("nginx", preset)
}

/// The stage over each of the sources, as the host guide has it for systemd.
fn mounts(title: &str) -> String {
    let line = recipe(title);
    let words = Vec::from_iter(line.split_whitespace());
    let values = |flag| words.windows(2).filter(move |it| it[0] == flag).map(|it| it[1]);
    let stage = values("--stage").next().unwrap();
    let binds = values("--file").map(|source| format!("{stage}:{source}"));
    format!("BindReadOnlyPaths={}", Vec::from_iter(binds).join(" "))
}

/// Each of two new certificates must be served, and afresh must know it.
#[track_caller]
fn rotate_and_prove(
    machine: &Machine,
    starttls: Option<&str>,
    first: &Pair,
    mut renew: impl FnMut() -> Pair,
) {
    machine.wait_for_proof(starttls, first);
    for _ in 0..2 {
        let status = machine.wait_for_proof(starttls, &renew());
        assert_eq!(status["last_action"]["result"], "success", "{status}");
    }
}
