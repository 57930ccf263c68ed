//! Real servers on loopback, each with a config of its own.
//!
//! A function named after a server prepares it, and gives the line that runs it in the foreground.
//! Unless it says otherwise, the server reads the pair in `/etc/tls`.

use afresh_testkit::free_port;

use super::Machine;

pub const NGINX: &str = "nginx -e stderr -c /etc/nginx/nginx.conf -g 'daemon off;'";
pub const HAPROXY: &str = "haproxy -W -f /etc/haproxy/haproxy.cfg -p /run/haproxy.pid";
pub const APACHE: &str = "apache2 -DFOREGROUND -f /etc/apache2/apache2.conf";
pub const PROMETHEUS: &str = "prometheus --config.file /etc/prometheus/prometheus.yml \
    --storage.tsdb.path /var/data --web.listen-address 127.0.0.1:9090 --web.enable-lifecycle";
pub const CADDY: &str = "caddy run --config /etc/caddy/Caddyfile";
pub const MOSQUITTO: &str = "mosquitto -c /etc/mosquitto/mosquitto.conf";
pub const GUNICORN: &str = "gunicorn -c /etc/gunicorn/gunicorn.conf.py -b 127.0.0.1:8000";
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// With one server block, which holds `server`.
pub fn configure_nginx(machine: &Machine, server: &str) {
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path /run/{name};"))
        .concat();
    let config = format!(
        "pid /run/nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {scratch} server {{ {server} }} }}"
    );
    machine.write("/etc/nginx/nginx.conf", &config);
}

pub fn nginx_site(cert: &str, key: &str) -> String {
    format!("listen 127.0.0.1:443 ssl; ssl_certificate {cert}; ssl_certificate_key {key};")
}

/// With one frontend, which holds `frontend`.
pub fn configure_haproxy(machine: &Machine, frontend: &str) {
    let head = "global\n maxconn 20\ndefaults\n mode http\n timeout client 5s\nfrontend site\n";
    machine.write("/etc/haproxy/haproxy.cfg", &format!("{head} {frontend}\n"));
}

/// It answers every request with `word`.
pub fn configure_apache(machine: &Machine, word: &str, more: &str) {
    let modules = ["mpm_event", "authz_core", "ssl"]
        .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"))
        .concat();
    machine.give_to_nobody("/run/apache2");
    let config = format!(
        "{modules}ServerName localhost
         User #65534
         Group #65534
         DefaultRuntimeDir /run/apache2
         PidFile /run/apache2/apache2.pid
         ErrorLog /run/apache2/error.log
         DocumentRoot /run/apache2
         ErrorDocument 404 \"{word}\"
         Listen 127.0.0.1:443
         SSLEngine on
         SSLCertificateFile /etc/tls/tls.crt
         SSLCertificateKeyFile /etc/tls/tls.key
         {more}\n"
    );
    machine.write("/etc/apache2/apache2.conf", &config);
}

/// `label` shows in `/api/v1/status/config`.
pub fn configure_prometheus(machine: &Machine, label: &str) {
    let config = format!("global:\n  external_labels:\n    version: {label}\n");
    machine.write("/etc/prometheus/prometheus.yml", &config);
}

/// It contacts no CA, installs no root, and keeps its state on the machine.
pub fn configure_caddy(machine: &Machine, admin: &str, site: &str) {
    let config = format!(
        "{{\n admin {admin}\n auto_https off\n skip_install_trust\n \
         storage file_system /var/lib/caddy\n}}\n\
         https://localhost:PORT {{\n bind 127.0.0.1\n tls /etc/tls/tls.crt /etc/tls/tls.key\n \
         {site}\n}}\n"
    );
    machine.write("/etc/caddy/Caddyfile", &config);
}

/// It gives up root for `nobody`.
pub fn configure_mosquitto(machine: &Machine, more: &str) {
    let config = format!(
        "user nobody\nlistener PORT 127.0.0.1\ncertfile /etc/tls/tls.crt\n\
         keyfile /etc/tls/tls.key\n{more}\n"
    );
    machine.write("/etc/mosquitto/mosquitto.conf", &config);
}

/// It answers every request with `word`.
pub fn configure_gunicorn(machine: &Machine, word: &str) {
    let app =
        "import os\ndef app(_, start):\n start('200 OK', [])\n return [os.environb[b'WORD']]\n";
    machine.write("/app.py", app);
    let config = format!("wsgi_app = 'app:app'\nraw_env = ['WORD={word}']\n");
    machine.write("/etc/gunicorn/gunicorn.conf.py", &config);
}

/// With TLS on the machine's port, where it asks for a client certificate.
pub fn redis(machine: &Machine, more: &str) -> String {
    machine.write_exactly("/etc/ca.crt", &machine.ca.pem);
    format!(
        "redis-server --bind 127.0.0.1 --tls-port PORT --tls-cert-file /etc/tls/tls.crt \
         --tls-key-file /etc/tls/tls.key --tls-ca-cert-file /etc/ca.crt --save '' {more}"
    )
}

pub fn postgresql(machine: &Machine) -> String {
    // Debian keeps these off the PATH.
    let program =
        |name| format!("$(command -v {name} || ls /usr/lib/postgresql/*/bin/{name} | tail -1)");
    let data = "/var/lib/postgresql/data";
    machine.give_to_nobody(data);
    machine.run(&format!("{AS_NOBODY} {} --no-sync -D {data}", program("initdb")));
    machine.write(
        &format!("{data}/postgresql.conf"),
        "listen_addresses = '127.0.0.1'\nport = PORT\nunix_socket_directories = ''\nssl = on\n\
         ssl_cert_file = '../../../../etc/tls/tls.crt'\nssl_key_file = '../../../../etc/tls/tls.key'\n",
    );
    format!("{AS_NOBODY} {} -D {data}", program("postgres"))
}

pub fn mariadb(machine: &Machine) -> String {
    // A server that starts deletes all temporary tables in its tmpdir, so two cannot share one.
    let data = "--no-defaults --datadir /var/lib/mysql --tmpdir /var/cache/mysql --innodb-log-file-size=4M";
    for dir in ["/var/lib/mysql", "/var/cache/mysql", "/run/mysqld"] {
        machine.give_to_nobody(dir);
    }
    // This script takes a value only after a `=`, where no path is localised.
    let joined = machine.localise(data).replace("dir /", "dir=/");
    machine.run(&format!(
        "{AS_NOBODY} mariadb-install-db {joined} --skip-test-db --auth-root-socket-user=nobody"
    ));
    format!(
        "{AS_NOBODY} mariadbd {data} --socket /run/mysqld/mysqld.sock --bind-address 127.0.0.1 \
         --port PORT --ssl-cert /etc/tls/tls.crt --ssl-key /etc/tls/tls.key"
    )
}

pub struct Dovecot {
    pub line: &'static str,
    /// IMAP has the machine's port.
    pub pop3_port: u16,
}

pub fn dovecot(machine: &Machine) -> Dovecot {
    let (tls, pop3_port) = (machine.path("/etc/tls").display().to_string(), free_port());
    let service = |name, port| {
        format!(
            "service {name}-login {{
               inet_listener {name} {{\n port = {port}\n }}
               inet_listener {name}s {{\n port = 0\n }}
             }}"
        )
    };
    let config = format!(
        "base_dir = /run/dovecot
         state_dir = /var/lib/dovecot
         log_path = /dev/stderr
         protocols = imap pop3
         listen = 127.0.0.1
         ssl_cert = <{tls}/tls.crt
         ssl_key = <{tls}/tls.key
         passdb {{\n driver = static\n args = nologin=y\n }}
         {}\n{}\n",
        service("imap", machine.port),
        service("pop3", pop3_port)
    );
    machine.write("/etc/dovecot/dovecot.conf", &config);
    Dovecot { line: "dovecot -F -c /etc/dovecot/dovecot.conf", pop3_port }
}

/// `chain_files` are those of `smtpd_tls_chain_files`. It has no way to deliver mail.
pub fn postfix(machine: &Machine, chain_files: &str) -> &'static str {
    let main = format!(
        "compatibility_level = 3.6\n\
         queue_directory = /var/spool/postfix\n\
         data_directory = /var/lib/postfix\n\
         maillog_file_prefixes = /var/log\n\
         maillog_file = /var/log/mail.log\n\
         myhostname = mail.test\n\
         inet_interfaces = 127.0.0.1\n\
         inet_protocols = ipv4\n\
         alias_maps =\n\
         local_recipient_maps =\n\
         smtpd_peername_lookup = no\n\
         smtpd_tls_security_level = may\n\
         smtpd_tls_chain_files = {chain_files}\n"
    );
    machine.write("/etc/postfix/main.cf", &main);
    machine.write(
        "/etc/postfix/master.cf",
        "127.0.0.1:25 inet n - n - - smtpd\n\
         tlsmgr unix - - n - 1 tlsmgr\n\
         postlog unix-dgram n - n - 1 postlogd\n",
    );
    machine.write("/var/log/mail.log", "");
    machine.run("install -d /var/spool/postfix/pid");
    for dir in ["/var/spool/postfix/private", "/var/spool/postfix/public", "/var/lib/postfix"] {
        machine.run(&format!("install -d -o postfix {dir}"));
    }
    // Postfix reads a config that is not yet a second or two old again and again.
    machine.run("touch -d yesterday /etc/postfix/main.cf /etc/postfix/master.cf");
    // The master needs a session of its own to take its children along, and so a parent.
    machine.write(
        "/run/postfix",
        "/usr/lib/postfix/sbin/master -c /etc/postfix & trap 'kill $!' TERM; wait; wait",
    );
    "sh /run/postfix"
}

pub fn slapd(machine: &Machine) -> String {
    machine.give_to_nobody("/etc/ldap/slapd.d");
    machine.give_to_nobody("/run/slapd");
    machine.write(
        "/etc/ldap/first.ldif",
        "dn: cn=config\n\
         objectClass: olcGlobal\n\
         olcPidFile: /run/slapd/slapd.pid\n\
         olcTLSCertificateFile: /etc/tls/tls.crt\n\
         olcTLSCertificateKeyFile: /etc/tls/tls.key\n\n\
         dn: olcDatabase={0}config,cn=config\n\
         objectClass: olcDatabaseConfig\n\
         olcRootDN: gidNumber=0+uidNumber=0,cn=peercred,cn=external,cn=auth\n",
    );
    machine.run(&format!("{AS_NOBODY} slapadd -n0 -F /etc/ldap/slapd.d -l /etc/ldap/first.ldif"));
    format!("{AS_NOBODY} slapd -d none -F /etc/ldap/slapd.d -h 'ldap://127.0.0.1:389 ldapi:///'")
}

/// Builds `Server.java` into `/var/lib/app/app.jar`.
pub fn build_java_server(machine: &Machine) {
    machine.write_exactly("/Server.java", include_str!("Server.java"));
    machine.run("javac -nowarn -d classes Server.java");
    machine.run("mkdir -p /var/lib/app");
    machine.run("jar --create --file /var/lib/app/app.jar --main-class Server -C classes .");
}
