//! The servers. Each names its certificate in another way, and all certificates have the same names.

use std::os::unix::fs::symlink;

use afresh_testkit::free_port;

use crate::machine::programs::{self, APACHE, HAPROXY, NGINX, PROMETHEUS};
use crate::server::{Form, Place, Server};

pub const ALL: [fn() -> Server; 18] = [
    mariadb,
    postgres,
    java,
    nginx,
    nginx_in_a_container,
    haproxy,
    apache,
    caddy,
    redis,
    mosquitto_in_a_container,
    postfix,
    dovecot,
    slapd,
    prometheus,
    gunicorn,
    node_in_a_container,
    python,
    openssl,
];

/// The name of nginx's second virtual host.
pub const SHOP: &str = "shop.test";

fn on_host(name: &'static str) -> Server {
    Server::new(name, Place::Host, Form::Pair)
}

/// Virtual hosts behind a glob, a plain port, and the served certificate again in two leftovers.
fn nginx() -> Server {
    let server = on_host("nginx");
    let machine = &server.machine;
    server.add_site(SHOP);
    machine.run("cp -r /etc/tls /etc/before");
    let plain = format!(
        "listen 127.0.0.1:{}; }} include sites/*.conf; server {{ listen unix:run/s;",
        free_port()
    );
    programs::configure_nginx(machine, &plain);
    let site = |directory: &str| {
        programs::nginx_site(&format!("../{directory}/tls.crt"), &format!("../{directory}/tls.key"))
    };
    let main = format!("server {{\n# {}\n{} }}", site("before"), site("tls"));
    machine.write("/etc/nginx/sites/a.conf", &main);
    machine.write("/etc/nginx/sites/a.conf.bak", &format!("server {{ {} }}", site("before")));
    machine.write(
        "/etc/nginx/sites/b.conf",
        &format!("server {{ server_name {SHOP}; {} }}", site(SHOP)),
    );
    server.start(NGINX)
}

/// With its config at the default path.
fn nginx_in_a_container() -> Server {
    let server = Server::new("nginx in a container", Place::Root, Form::Pair);
    let machine = &server.machine;
    let site = machine.localise(&programs::nginx_site("/etc/tls/tls.crt", "/etc/tls/tls.key"));
    let config = format!(
        "daemon off; error_log stderr; events {{}} http {{ access_log off; server {{ {site} }} }}"
    );
    machine.write_exactly("/image/etc/nginx/nginx.conf", &config);
    machine.run("mkdir -p image/var/lib/nginx image/var/log/nginx");
    server.start("nginx")
}

fn haproxy() -> Server {
    let server = Server::new("haproxy", Place::Host, Form::Combined);
    let bind = |address: &str| format!("bind {address} ssl crt /etc/tls/tls.crt");
    let proxied = bind(&format!("127.0.0.1:{}", free_port()));
    programs::configure_haproxy(
        &server.machine,
        &format!("{}\n {proxied} accept-proxy", bind("127.0.0.1:443")),
    );
    server.start(HAPROXY)
}

fn apache() -> Server {
    let server = on_host("apache");
    programs::configure_apache(&server.machine, "hello", "");
    server.start(APACHE)
}

/// It manages no certificate, so it contacts no CA and installs no root.
fn caddy() -> Server {
    let server = on_host("caddy");
    let config =
        "{\n auto_https off\n skip_install_trust\n admin 127.0.0.1:2019\n}\nimport sites/*\n";
    server.machine.write_exactly("/etc/caddy/Caddyfile", config);
    let site = "https://localhost:PORT {\n tls /etc/tls/tls.crt /etc/tls/tls.key\n}\n";
    server.machine.write("/etc/caddy/sites/main", site);
    server.start(
        "env -u XDG_CONFIG_HOME -u XDG_DATA_HOME HOME=$PWD caddy run --config /etc/caddy/Caddyfile",
    )
}

fn postgres() -> Server {
    let mut server = on_host("postgres");
    server.starttls = Some("postgres");
    let line = programs::postgresql(&server.machine);
    server.start(&line)
}

fn mariadb() -> Server {
    let mut server = on_host("mariadb");
    server.starttls = Some("mysql");
    let line = programs::mariadb(&server.machine);
    // As packages do, give the server's own user an account. The preset reloads through it.
    let account = "GRANT RELOAD ON *.* TO nobody@localhost IDENTIFIED VIA unix_socket;\n";
    server.machine.write("/etc/mysql/first.sql", account);
    server.start(&format!("{line} --init-file /etc/mysql/first.sql"))
}

/// It overwrites its arguments, and its config lies beside that of another instance.
fn redis() -> Server {
    let server = on_host("redis");
    let machine = &server.machine;
    machine.run("cp -r /etc/tls /etc/other");
    let config = |port: &str, directory: &str| {
        format!(
            "port 0\ntls-port {port}\nbind 127.0.0.1\nunixsocket /run/redis.sock\nsave \"\"\n\
             tls-auth-clients no\npidfile /run/redis.pid\n\
             tls-cert-file {directory}/tls.crt\ntls-key-file {directory}/tls.key\n"
        )
    };
    machine.write("/etc/redis/redis.conf", &config("PORT", "/etc/tls"));
    machine.write("/etc/redis/other.conf", &config("6380", "/etc/other"));
    machine.run("mount -n --bind etc/redis '/etc/redis'");
    server.start("redis-server '/etc/redis/redis.conf'")
}

fn mosquitto_in_a_container() -> Server {
    let server = Server::new("mosquitto in a container", Place::Mounts, Form::Pair);
    let main = "user root\nlistener 1883 127.0.0.1\ninclude_dir /etc/mosquitto/conf.d\n";
    server.machine.write("/etc/mosquitto/mosquitto.conf", main);
    let tls = "listener PORT 127.0.0.1\ncertfile /etc/tls/tls.crt\nkeyfile /etc/tls/tls.key\n";
    server.machine.write("/etc/mosquitto/conf.d/tls.conf", tls);
    server.start("mosquitto -c /etc/mosquitto/mosquitto.conf")
}

fn postfix() -> Server {
    let mut server = on_host("postfix");
    server.starttls = Some("smtp");
    let machine = &server.machine;
    let line = programs::postfix(machine, "/etc/tls/tls.key,\n  /etc/tls/tls.crt");
    // Each new smtpd reads the files, so a second one could serve another certificate.
    let services =
        machine.read("/etc/postfix/master.cf").replace("- - smtpd", "- 1 smtpd -o max_idle=1h");
    machine.write_exactly("/etc/postfix/master.cf", &services);
    machine.run("touch -d yesterday /etc/postfix/master.cf");
    server.start(line)
}

fn dovecot() -> Server {
    let mut server = on_host("dovecot");
    server.starttls = Some("imap");
    let line = programs::dovecot(&server.machine).line;
    server.start(line)
}

fn slapd() -> Server {
    let mut server = on_host("slapd");
    (server.starttls, server.has_preset) = (Some("ldap"), false);
    let line = programs::slapd(&server.machine);
    server.start(&line)
}

fn prometheus() -> Server {
    let server = on_host("prometheus");
    programs::configure_prometheus(&server.machine, "one");
    let web = "tls_server_config:\n  cert_file: ../tls/tls.crt\n  key_file: ../tls/tls.key\n";
    server.machine.write("/etc/prometheus/web.yml", web);
    server.start(&format!("{PROMETHEUS} --web.config.file /etc/prometheus/web.yml"))
}

fn gunicorn() -> Server {
    let server = on_host("gunicorn");
    let machine = &server.machine;
    machine
        .write("/app.py", "def application(environ, start):\n start('200 OK', [])\n return []\n");
    let tls = machine.path("/etc/tls").display().to_string();
    let config =
        format!("bind = '127.0.0.1:443'\ncertfile = '{tls}/tls.crt'\nkeyfile = '{tls}/tls.key'\n");
    machine.write("/gunicorn.conf.py", &config);
    server.start("gunicorn --pid /run/gunicorn.pid app")
}

fn java() -> Server {
    let mut server = Server::new("java", Place::Host, Form::Keystore);
    server.has_preset = false;
    programs::build_java_server(&server.machine);
    server.start("java -Dport=PORT -jar /var/lib/app/app.jar /etc/app/server.p12")
}

/// It listens on `::`, and has its paths from variables.
fn node_in_a_container() -> Server {
    let mut server = Server::new("node in a container", Place::Root, Form::Pair);
    server.has_preset = false;
    let machine = &server.machine;
    let script = "const read = name => require('fs').readFileSync(process.env[name]);
        process.on('SIGTERM', () => process.exit());
        require('https').createServer({cert: read('TLS_CERT'), key: read('TLS_KEY')}).listen(PORT);";
    machine.write("/image/server.js", script);
    // An absolute link, which leads to another key on the host.
    symlink(machine.path("/etc/tls/tls.key"), machine.path("/image/key")).unwrap();
    let line = format!("env TLS_CERT={} TLS_KEY=/key node server.js", server.file().display());
    server.start(&line)
}

/// It computes its path, so nothing leads there.
fn python() -> Server {
    let mut server = on_host("python");
    server.has_preset = false;
    let script = "import http.server, os, ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*(os.path.join('etc', 'tls', 'tls.' + end) for end in ('crt', 'key')))
server = http.server.HTTPServer(('127.0.0.1', PORT), http.server.BaseHTTPRequestHandler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
";
    server.machine.write("/server.py", script);
    server.start("python3 server.py")
}

pub fn openssl() -> Server {
    let mut server = on_host("openssl");
    server.has_preset = false;
    server.start(
        "openssl s_server -www -accept 127.0.0.1:443 -cert etc/tls/tls.crt -key etc/tls/tls.key",
    )
}
