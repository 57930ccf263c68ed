//! Every command of `docs/recipes.md`, against the real program.

use std::fs;
use std::os::unix::fs::chown;

use afresh_testkit::pki::Pair;
use afresh_testkit::process::{http_get, rule_status, stdout_of, wait_for_state};
use afresh_testkit::tls::served_leaf;
use afresh_testkit::{docs, wait_until, writers};

use crate::machine::Machine;

#[test]
#[ignore = "needs the programs of the other recipes"]
fn every_recipe_has_a_test() {
    let tests = include_str!("recipes.rs");
    for title in docs::page("recipes.md").lines().filter_map(|line| line.strip_prefix("## ")) {
        assert!(tests.contains(&format!("recipe(\"{title}\")")), "no test runs {title}");
    }
}

#[test]
#[ignore = "needs root, unshare and nginx"]
fn nginx() {
    let machine = Machine::new();
    let first = machine.renew();
    let config = nginx_config("/etc/tls/tls.crt", "/etc/tls/tls.key");
    machine.write("/etc/nginx/nginx.conf", &config);
    let _afresh = machine.afresh(&recipe("nginx"));
    let _nginx = machine.start_with(&mounts("nginx"), NGINX);
    wait_until_served(&machine, &first);
    rotate_and_prove(&machine, || machine.renew());

    machine.write("/etc/nginx/nginx.conf", "no such directive;");
    wait_for_refusal(&machine);
    let second_port = afresh_testkit::free_port();
    let listen = format!("listen 127.0.0.1:{second_port}; listen");
    machine.write("/etc/nginx/nginx.conf", &config.replace("listen", &listen));
    wait_until("the new configuration", || http_get(second_port, "/").is_some());
    wait_for_state(machine.status_port, "unverified");
}

#[test]
#[ignore = "needs root, unshare and nginx"]
fn the_validator_of_a_recipe_sees_the_candidate_and_not_the_source() {
    let machine = Machine::new();
    let first = machine.renew();
    let config = nginx_config("/etc/tls/tls.crt", "/etc/tls/tls.key");
    machine.write("/etc/nginx/nginx.conf", &config);
    let _afresh = machine.afresh(&recipe("nginx"));
    let _nginx = machine.start_with(&mounts("nginx"), NGINX);
    wait_until_served(&machine, &first);

    // `nginx -t` would refuse this pair, which the stage leaves out.
    machine.write_exactly("/etc/tls/tls.crt", &machine.ca.issue().cert);
    let second_port = afresh_testkit::free_port();
    let listen = format!("listen 127.0.0.1:{second_port}; listen");
    machine.write("/etc/nginx/nginx.conf", &config.replace("listen", &listen));
    wait_until("the new configuration", || http_get(second_port, "/").is_some());
    wait_until_served(&machine, &first);
}

#[test]
#[ignore = "needs root, unshare and haproxy"]
fn haproxy() {
    let machine = Machine::new();
    let renew = || {
        let pair = machine.ca.issue();
        machine.write_exactly("/etc/haproxy/site.pem", &format!("{}{}", pair.cert, pair.key));
        pair
    };
    let first = renew();
    machine.write(
        "/etc/haproxy/haproxy.cfg",
        "global\n maxconn 20\ndefaults\n mode http\n timeout client 5s\n\
         frontend site\n bind 127.0.0.1:443 ssl crt /etc/haproxy/site.pem\n",
    );
    let _afresh = machine.afresh(&recipe("HAProxy"));
    let mut haproxy = machine.start_with(
        &mounts("HAProxy"),
        "haproxy -W -f /etc/haproxy/haproxy.cfg -p /run/haproxy.pid",
    );
    wait_until_served(&machine, &first);
    rotate_and_prove(&machine, renew);

    machine.write("/etc/haproxy/haproxy.cfg", "no such section\n");
    wait_for_refusal(&machine);
    assert!(haproxy.is_running());
}

#[test]
#[ignore = "needs root, unshare, prometheus and promtool"]
fn prometheus() {
    let machine = Machine::new();
    let configure = |label| {
        let config = format!("global:\n  external_labels:\n    version: {label}\n");
        machine.write("/etc/prometheus/prometheus.yml", &config);
    };
    let wait_for_label = |label| {
        let config = || http_get(machine.port, "/api/v1/status/config").unwrap_or_default();
        wait_until(label, || config().contains(&format!("version: {label}")));
    };
    configure("first");
    let _afresh = machine.afresh(&recipe("Prometheus"));
    let _prometheus = machine.start_with(
        &mounts("Prometheus"),
        "prometheus --config.file /etc/prometheus/prometheus.yml --storage.tsdb.path /var/data \
         --web.listen-address 127.0.0.1:9090 --web.enable-lifecycle",
    );
    wait_for_label("first");
    configure("second");
    wait_for_label("second");
    configure("[");
    wait_for_refusal(&machine);
    configure("third");
    wait_for_label("third");
}

#[test]
#[ignore = "needs root, unshare and gunicorn"]
fn gunicorn() {
    let machine = Machine::new();
    machine.write(
        "/app.py",
        "import os\ndef app(_, start):\n start('200 OK', [])\n return [os.environb[b'WORD']]\n",
    );
    let configure = |word| {
        let config = format!("wsgi_app = 'app:app'\nraw_env = ['WORD={word}']\n");
        machine.write("/etc/gunicorn/gunicorn.conf.py", &config);
    };
    let wait_for_word =
        |word| wait_until(word, || http_get(machine.port, "/").as_deref() == Some(word));
    configure("first");
    let _afresh = machine.afresh(&recipe("Gunicorn"));
    let mut gunicorn = machine.start_with(
        &mounts("Gunicorn"),
        "gunicorn -c /etc/gunicorn/gunicorn.conf.py -b 127.0.0.1:8000 --pid /run/gunicorn.pid",
    );
    wait_for_word("first");
    configure("second");
    wait_for_word("second");
    configure("'");
    wait_for_refusal(&machine);
    configure("third");
    wait_for_word("third");
    assert!(gunicorn.is_running());
}

#[test]
#[ignore = "needs root, unshare, redis-server and redis-cli"]
fn redis() {
    let machine = Machine::new();
    let first = machine.renew();
    machine.write_exactly("/etc/ca.crt", &machine.ca.pem);
    let _afresh = machine.afresh(&recipe("Redis"));
    let _redis = machine.start_with(
        &mounts("Redis"),
        "redis-server --bind 127.0.0.1 --port 0 --tls-port PORT --unixsocket /run/redis.sock \
         --tls-cert-file /etc/tls/tls.crt --tls-key-file /etc/tls/tls.key \
         --tls-ca-cert-file /etc/ca.crt --save ''",
    );
    wait_until_served(&machine, &first);
    rotate_and_prove(&machine, || machine.renew());
}

#[test]
#[ignore = "needs root, setpriv, openssl and postgresql"]
fn postgresql() {
    const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let machine = Machine::new();
    let renew = || {
        let pair = machine.ca.issue();
        machine.write_exactly("/etc/tls/tls.key.tmp", &pair.key);
        let line = "install -o 65534 -m 600 /etc/tls/tls.key.tmp /etc/tls/tls.key";
        stdout_of(&mut machine.command(line));
        machine.write_exactly("/etc/tls/tls.crt", &pair.cert);
        pair
    };
    let wait_for_pair = |pair: Pair| {
        let mut client =
            machine.command("openssl s_client -starttls postgres -connect 127.0.0.1:5432");
        wait_until("the certificate", || {
            String::from_utf8_lossy(&client.output().unwrap().stdout).contains(&pair.cert)
        });
    };
    let data = machine.path("/var/lib/postgresql/data");
    fs::create_dir_all(&data).unwrap();
    chown(data, Some(65534), Some(65534)).unwrap();
    // Debian keeps these off the PATH.
    let program =
        |name| format!("$(command -v {name} || ls /usr/lib/postgresql/*/bin/{name} | tail -1)");
    let init = format!("{AS_NOBODY} {} --no-sync -D /var/lib/postgresql/data", program("initdb"));
    stdout_of(&mut machine.command(&init));

    let first = renew();
    machine.write(
        "/var/lib/postgresql/data/postgresql.conf",
        "listen_addresses = '127.0.0.1'\nport = PORT\nunix_socket_directories = ''\nssl = on\n\
         ssl_cert_file = '../../../../etc/tls/tls.crt'\nssl_key_file = '../../../../etc/tls/tls.key'\n",
    );
    let _afresh = machine.afresh(&recipe("PostgreSQL"));
    let _postgres = machine.start_with(
        &mounts("PostgreSQL"),
        &format!("{AS_NOBODY} {} -D /var/lib/postgresql/data", program("postgres")),
    );
    wait_for_pair(first);
    for _ in 0..2 {
        wait_for_pair(renew());
    }
}

#[test]
#[ignore = "needs root, unshare and nginx"]
fn certbot() {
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
    let config = nginx_config(&format!("{site}/fullchain.pem"), &format!("{site}/privkey.pem"));
    machine.write("/etc/nginx/nginx.conf", &config);
    let _afresh = machine.afresh(&recipe("certbot"));
    let _nginx = machine.start_with(&mounts("certbot"), NGINX);
    wait_until_served(&machine, &first);
    rotate_and_prove(&machine, renew);
}

#[test]
#[ignore = "needs no other program, but belongs with its page"]
fn afresh_itself() {
    let machine = Machine::new();
    let configure =
        |keys| machine.write("/etc/afresh.toml", &format!("[[rule]]\nfile = 'data'\n{keys}"));
    machine.write("/etc/data", "0");
    configure("exec = 'cp /etc/data /run/first'");
    // No status port, which both processes would take from the environment.
    let afresh = machine.start(&recipe("afresh itself"));
    let mut versions = 1..;
    let mut wait_for_copy = |copy| {
        let before = machine.read(copy);
        wait_until(copy, || {
            machine.write("/etc/data", &versions.next().unwrap().to_string());
            machine.read(copy) != before
        });
    };
    wait_for_copy("/run/first");
    configure("exce = 'true'");
    afresh.wait_for_output("did you mean `exec`?");
    wait_for_copy("/run/first");
    configure("exec = 'cp /etc/data /run/second'");
    wait_for_copy("/run/second");
}

fn recipe(title: &str) -> String {
    docs::code_block("recipes.md", &format!("## {title}"), "sh")
}

fn mounts(title: &str) -> String {
    docs::code_block("recipes.md", &format!("## {title}"), "ini")
}

/// Each of two new certificates must be served, and afresh must know it.
#[track_caller]
fn rotate_and_prove(machine: &Machine, mut renew: impl FnMut() -> Pair) {
    wait_until("the first probe", || {
        rule_status(machine.status_port).unwrap()["certificates"][0]["verified"] == true
    });
    for _ in 0..2 {
        wait_until_served(machine, &renew());
        let status = wait_for_state(machine.status_port, "current");
        assert_eq!(status["last_action"]["result"], "success", "{status}");
    }
}

#[track_caller]
fn wait_until_served(machine: &Machine, pair: &Pair) {
    wait_until("the certificate", || {
        served_leaf(machine.port, &machine.ca).as_ref() == Some(&pair.der)
    });
}

#[track_caller]
fn wait_for_refusal(machine: &Machine) {
    wait_until("--validate to refuse", || {
        let action = rule_status(machine.status_port).unwrap()["last_action"].take();
        action["action"] == "validate" && action["result"] == "failure"
    });
}

fn nginx_config(cert: &str, key: &str) -> String {
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path /run/{name};"))
        .concat();
    format!(
        "pid /run/nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {scratch}
           server {{ listen 127.0.0.1:443 ssl; ssl_certificate {cert}; ssl_certificate_key {key};
                     return 200; }} }}"
    )
}

const NGINX: &str = "nginx -e stderr -c /etc/nginx/nginx.conf -g 'daemon off;'";
