//! From arguments and configs to files and ports.

use afresh_engine::net::StartTls;
use afresh_engine::settings::ports::ProbeMethod::{self, GreetingOrTls, Plain, Proxied, Tls};

use super::Fixture;

/// With certificates `/tls/a.pem`, `/tls/b.pem` and `/tls/no.pem`.
fn fixture(configs: &[(&str, &str)]) -> Fixture {
    let fixture = Fixture::new();
    for name in ["a", "b", "no"] {
        fixture.issue(&format!("/tls/{name}.pem"));
    }
    configs.iter().for_each(|(path, text)| fixture.write(path, text));
    fixture
}

fn probe_methods(fixture: &Fixture, line: &str) -> [ProbeMethod; 3] {
    let files = fixture.files(line);
    [1001, 1002, 1003].map(|port| files.probe_methods[&port])
}

#[test]
fn nginx_has_includes_from_its_first_config_and_no_comments_or_client_certificates() {
    let fixture = fixture(&[
        ("/etc/nginx/nginx.conf", "http { include sites/*; proxy_ssl_certificate /tls/no.pem; }"),
        (
            "/etc/nginx/sites/a",
            "server { listen [::]:1001 ssl; # ssl_certificate /tls/no.pem;\n\
             add_header X \"a \\\" b\n c\"; ssl_certificate\n '/tls/a.pem'; include more.conf; }\n\
             server { listen 1001; listen 1002; listen 127.0.0.1:1003 ssl proxy_protocol; }",
        ),
        ("/etc/nginx/sites/.a.swp", "ssl_certificate /tls/no.pem;"),
        ("/etc/nginx/more.conf", "ssl_certificate ../../tls/b.pem; include nginx.conf;"),
        ("/srv/own.conf", "ssl_certificate /tls/b.pem;"),
    ]);
    assert_eq!(fixture.found("nginx"), "/tls/a.pem /tls/b.pem");
    assert_eq!(probe_methods(&fixture, "nginx"), [Tls, Plain, Proxied]);
    assert_eq!(fixture.found("nginx -p /srv -c own.conf"), "/tls/b.pem");
    assert_eq!(fixture.found("nginx -c /gone.conf"), "");
}

#[test]
fn apache_has_a_server_root_and_variables() {
    let fixture = fixture(&[
        ("/etc/httpd/conf/httpd.conf", "Define NAME a\nIncludeOptional conf.d/\n"),
        (
            "/etc/httpd/conf.d/ssl.conf",
            "<VirtualHost *:1001>\n SSLEngine On\n SSLCertificateFile \\\n \"${DIR}/${NAME}.pem\"\n\
             SSLCACertificateFile /tls/no.pem\n</VirtualHost>\n<VirtualHost *:1002>\n</VirtualHost>",
        ),
    ]);
    assert_eq!(fixture.found("DIR=/tls httpd"), "/tls/a.pem");
    assert_eq!(fixture.found("httpd"), "");
    assert_eq!(probe_methods(&fixture, "httpd"), [Tls, Plain, GreetingOrTls]);
}

#[test]
fn haproxy_has_directories_and_lists() {
    let fixture = fixture(&[
        ("/conf/1.cfg", "global\n crt-base /tls\n"),
        (
            "/conf/2.cfg",
            "frontend f\n bind :1001 ssl crt a.pem crt /certs accept-proxy\n bind :1002\n\
             bind :1003 ssl crt-list /list\nbackend b\n server s 127.0.0.1:1 ssl crt no.pem",
        ),
        ("/conf/3.txt", "bind :1002 ssl crt no.pem"),
        ("/list", "# no.pem\nb.pem [alpn h2] b.test\n"),
        ("/certs/c.pem.ocsp", "not a certificate"),
    ]);
    fixture.issue("/certs/c.pem");
    fixture.issue("/certs/c.pem.20260101");
    assert_eq!(fixture.found("haproxy -f /conf"), "/tls/a.pem /certs/c.pem /tls/b.pem");
    assert_eq!(fixture.files("haproxy -f /conf").gaps, [""; 0]);
    assert_eq!(probe_methods(&fixture, "haproxy -f /conf"), [Proxied, Plain, Tls]);
}

#[test]
fn the_last_setting_of_a_database_wins() {
    let fixture = fixture(&[
        ("/pg/postgresql.conf", "ssl_cert_file = '/tls/no.pem'\ninclude_dir 'conf.d' # more"),
        ("/pg/conf.d/tls.conf", "ssl_cert_file='/tls/a.pem'"),
        ("/etc/mysql/my.cnf", "[client-server]\n!includedir /etc/mysql/conf.d/"),
        (
            "/etc/mysql/conf.d/a.cnf",
            "[mysqld]\nssl_cert=/tls/a.pem\n[client]\nssl-cert=/tls/no.pem",
        ),
    ]);
    fixture.issue("/work/server.crt");
    assert_eq!(fixture.found("postgres -c config_file=/pg/postgresql.conf"), "/tls/a.pem");
    assert_eq!(fixture.found("postgres -D/pg -c ssl_cert_file=/tls/b.pem"), "/tls/b.pem");
    assert_eq!(fixture.found("postgres"), "/work/server.crt");
    assert_eq!(fixture.found("mariadbd"), "/tls/a.pem");
    assert_eq!(fixture.found("mariadbd --ssl-cert=/tls/b.pem"), "/tls/b.pem");
    assert_eq!(fixture.found("mariadbd --no-defaults"), "");
}

#[test]
fn a_default_config_of_redis_counts_only_if_it_alone_has_the_tls_port() {
    let fixture = fixture(&[
        ("/etc/redis/redis.conf", "port 1001\ntls-port 6380\ntls-cert-file /tls/no.pem"),
        ("/etc/redis/mine.conf", "port 1002\ntls-port 1001\ntls-cert-file /tls/a.pem"),
    ]);
    assert_eq!(fixture.found("redis-server *:1002"), "/tls/a.pem");
    assert_eq!(probe_methods(&fixture, "redis-server"), [Tls, Plain, GreetingOrTls]);
    fixture.write("/etc/redis/twin.conf", "tls-port 1001\ntls-cert-file /tls/b.pem");
    assert_eq!(fixture.found("redis-server *:1002"), "");
    assert_eq!(probe_methods(&fixture, "redis-server"), [GreetingOrTls; 3]);
}

#[test]
fn mail_and_directory_servers_have_their_own_forms() {
    let fixture = fixture(&[
        (
            "/tls/main.cf",
            "smtp_tls_cert_file = /tls/no.pem\nsmtpd_tls_chain_files =\n# /tls/no.pem\n  \
             $config_directory/a.pem,",
        ),
        (
            "/tls/master.cf",
            "1001 inet n - y - - smtpd\n1002 inet n - y - - smtpd\n  -o smtpd_tls_wrappermode=yes\n  \
             -o smtpd_tls_cert_file=/tls/b.pem\n#  -o smtpd_tls_cert_file=/tls/no.pem",
        ),
        ("/etc/dovecot/dovecot.conf", "!include_try conf.d/*.conf"),
        (
            "/etc/dovecot/conf.d/ports.conf",
            "inet_listener imap {\n port = 1001\n}\nssl = yes\n\
             inet_listener pop3 {\n port = 1002\n ssl = yes\n}",
        ),
        ("/etc/dovecot/conf.d/ssl.conf", "ssl_cert = </tls/a.pem\nssl_ca = </tls/no.pem"),
        ("/etc/ldap/slapd.d/cn=config.ldif", "olcTLSCertificateFile: /tls/\n b.pem\n"),
    ]);
    assert_eq!(fixture.found("master -c /tls"), "/tls/a.pem /tls/b.pem");
    assert_eq!(
        probe_methods(&fixture, "MAIL_CONFIG=/tls master")[..2],
        [ProbeMethod::Greeting, Tls]
    );
    assert_eq!(fixture.found("dovecot"), "/tls/a.pem");
    assert_eq!(probe_methods(&fixture, "dovecot"), [ProbeMethod::Greeting, Tls, GreetingOrTls]);
    assert_eq!(fixture.found("slapd"), "/tls/b.pem");
    let slapd = probe_methods(&fixture, "slapd -h ldap://:1001/+ldaps://[::1]:1002");
    assert_eq!(slapd[..2], [ProbeMethod::StartTls(StartTls::Ldap), Tls]);
}

#[test]
fn an_unknown_program_is_followed_through_the_common_formats() {
    for (name, text) in [
        ("a.yaml", "tls:\n  # cert: /tls/no.pem\n  cert: /tls/a.pem\nclient:\n  cert: /tls/no.pem"),
        ("a.toml", "[upstream]\ncert = '/tls/no.pem'\n[tls]\ncert = \"../tls/a.pem\""),
        ("a.ini", "; cert = /tls/no.pem\ncert=/tls/a.pem\nca_file=/tls/no.pem"),
        ("a.json", r#"{"ca":"/tls/no.pem","cert":"/tls/a.pem"}"#),
        ("a.xml", "<!-- <C file='/tls/no.pem'/>\n -->\n<C certificateFile=\"/tls/a.pem\"/>"),
        ("a.properties", "!a=/tls/no.pem\nserver.ssl.certificate=file:/tls/a.pem"),
        ("a.js", "/*\n'/tls/no.pem' */ f({cert:read(`/tls/a.pem`)}) // '/tls/no.pem'"),
        ("a.py", "\"\"\"\nUse /tls/no.pem\n\"\"\"\nc.load_cert_chain('/tls/a.pem')"),
        ("a.conf", "include more/*.conf"),
    ] {
        let fixture =
            fixture(&[(&format!("/app/{name}"), text), ("/app/more/b.conf", "cert /tls/a.pem")]);
        assert_eq!(fixture.found(&format!("app /app/{name}")), "/tls/a.pem", "{name}");
    }
}

#[test]
fn an_unknown_program_is_followed_through_its_options_variables_and_descriptors() {
    let fixture = fixture(&[]);
    for line in [
        "app --tls-cert /tls/a.pem --client-ca-file=/tls/no.pem",
        "app ../tls/a.pem /tls",
        "app LISTEN:1,cert=/tls/a.pem,cafile=/tls/no.pem",
        "TLS_CERT=/tls/a.pem SSL_CERT_FILE=/tls/no.pem NODE_EXTRA_CA_CERTS=/tls/no.pem app",
        "JAVA_TOOL_OPTIONS=-Dssl.keyStore=/tls/a.pem+-Dssl.trustStore=/tls/no.pem java",
    ] {
        assert_eq!(fixture.found(line), "/tls/a.pem", "{line}");
    }
    fixture.issue("/open/tls.pem");
    fixture.issue("/open/tls.old.pem");
    assert_eq!(fixture.found("app"), "/open/tls.pem");
    assert_eq!(fixture.found("app /tls/a.pem"), "/tls/a.pem");
}

#[test]
fn a_printer_s_port_is_asked_only_if_the_process_has_a_pair() {
    let fixture = fixture(&[]);
    fixture.write("/trusted.pem", fixture.ca.issue().cert);
    assert_eq!(fixture.files("app /trusted.pem").probe_methods[&9100], ProbeMethod::Avoid);
    assert_eq!(fixture.files("app /tls/a.pem").probe_methods[&9100], GreetingOrTls);
}

#[test]
fn a_known_program_reads_what_is_named_like_a_backup() {
    let fixture = fixture(&[
        ("/etc/nginx/nginx.conf", "include sites/*;"),
        ("/etc/nginx/sites/restic-backup.conf", "ssl_certificate /tls/a.pem;"),
        ("/haproxy.cfg", "bind :1001 ssl crt /certs"),
    ]);
    fixture.issue("/certs/db-backup.pem");
    assert_eq!(fixture.found("nginx"), "/tls/a.pem");
    assert_eq!(fixture.found("haproxy -f /haproxy.cfg"), "/certs/db-backup.pem");
    assert_eq!(fixture.found("app --cert-dir /certs"), "");
}
