//! Where common servers keep their configs, and what they call their certificates there.
//!
//! The names of settings are in the form that `Setting::new` gives them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Apache,
    Caddy,
    Dovecot,
    Gunicorn,
    Haproxy,
    Mosquitto,
    Mysql,
    Nginx,
    Postfix,
    Postgres,
    Prometheus,
    Redis,
    Slapd,
    /// An unknown program. Its settings are guessed from their names.
    Other,
}

pub struct Program {
    pub kind: Kind,
    names: &'static [&'static str],
    /// The options that name a config.
    pub config_options: &'static [&'static str],
    /// The configs read if no option names one.
    pub default_configs: &'static [&'static str],
    /// The patterns read when a directory is given as the config.
    pub in_directory: &'static [&'static str],
    pub certificates: &'static [&'static str],
    pub keys: &'static [&'static str],
    pub default_pid_files: &'static [&'static str],
}

impl Program {
    /// The program of a process that goes by these names.
    pub fn of(names: &[String]) -> &'static Self {
        let known = ALL.iter().find(|it| names.iter().any(|name| it.names.contains(&&**name)));
        known.unwrap_or(&OTHER)
    }

    /// Whether the program has one certificate, so that a later setting overrides an earlier one.
    pub fn takes_the_last(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Gunicorn | Mysql | Postgres | Prometheus | Redis | Slapd)
    }
}

const OTHER: Program = Program {
    kind: Kind::Other,
    names: &[],
    config_options: &[],
    default_configs: &[],
    in_directory: &["*.conf", "*.cfg", "*.hcl", "*.ini", "*.json", "*.toml", "*.yaml", "*.yml"],
    certificates: &[],
    keys: &[],
    default_pid_files: &[],
};

const ALL: &[Program] = &[
    Program {
        kind: Kind::Apache,
        names: &["apache2", "httpd"],
        config_options: &["f"],
        default_configs: &[
            "/etc/apache2/apache2.conf",
            "/etc/apache2/httpd.conf",
            "/etc/httpd/conf/httpd.conf",
            "/usr/local/apache2/conf/httpd.conf",
        ],
        in_directory: &["*"],
        certificates: &["sslcertificatefile"],
        keys: &["sslcertificatekeyfile"],
        default_pid_files: &["/run/apache2/apache2.pid", "/run/httpd/httpd.pid"],
    },
    Program {
        kind: Kind::Caddy,
        names: &["caddy"],
        config_options: &["config", "c"],
        default_configs: &["Caddyfile"],
        certificates: &["tls", "load", "certificate"],
        keys: &["key"],
        ..OTHER
    },
    Program {
        kind: Kind::Dovecot,
        names: &["dovecot"],
        config_options: &["c"],
        default_configs: &["/etc/dovecot/dovecot.conf", "/usr/local/etc/dovecot/dovecot.conf"],
        certificates: &["ssl-cert", "ssl-alt-cert", "ssl-server-cert-file"],
        keys: &["ssl-key", "ssl-alt-key", "ssl-server-key-file"],
        default_pid_files: &["/run/dovecot/master.pid"],
        ..OTHER
    },
    Program {
        kind: Kind::Gunicorn,
        names: &["gunicorn", "gunicorn3"],
        config_options: &["config", "c"],
        default_configs: &["gunicorn.conf.py"],
        certificates: &["certfile"],
        keys: &["keyfile"],
        ..OTHER
    },
    Program {
        kind: Kind::Haproxy,
        names: &["haproxy"],
        config_options: &["f"],
        in_directory: &["*.cfg"],
        certificates: &["crt"],
        keys: &["key"],
        ..OTHER
    },
    Program {
        kind: Kind::Mosquitto,
        names: &["mosquitto"],
        config_options: &["c", "config-file"],
        in_directory: &["*.conf"],
        certificates: &["certfile"],
        keys: &["keyfile"],
        ..OTHER
    },
    Program {
        kind: Kind::Mysql,
        names: &["mariadbd", "mysqld"],
        config_options: &["defaults-file"],
        default_configs: &["/etc/my.cnf", "/etc/mysql/my.cnf"],
        in_directory: &["*.cnf"],
        certificates: &["ssl-cert"],
        keys: &["ssl-key"],
        default_pid_files: &["/run/mysqld/mysqld.pid"],
    },
    Program {
        kind: Kind::Nginx,
        names: &["nginx", "openresty"],
        config_options: &["c"],
        default_configs: &[
            "/etc/nginx/nginx.conf",
            "/usr/local/nginx/conf/nginx.conf",
            "/usr/local/openresty/nginx/conf/nginx.conf",
        ],
        certificates: &["ssl-certificate"],
        keys: &["ssl-certificate-key"],
        default_pid_files: &["/run/nginx.pid"],
        ..OTHER
    },
    Program {
        kind: Kind::Postfix,
        names: &["master"],
        config_options: &["c"],
        default_configs: &["/etc/postfix"],
        in_directory: &["main.cf", "master.cf"],
        certificates: &["smtpd-tls-cert-file", "smtpd-tls-eccert-file", "smtpd-tls-chain-files"],
        keys: &["smtpd-tls-key-file", "smtpd-tls-eckey-file"],
        // It runs in its queue directory.
        default_pid_files: &["pid/master.pid"],
    },
    Program {
        kind: Kind::Postgres,
        names: &["postgres", "postmaster"],
        config_options: &["config-file"],
        // It runs in its data directory.
        default_configs: &["postgresql.conf"],
        in_directory: &["*.conf"],
        certificates: &["ssl-cert-file"],
        keys: &["ssl-key-file"],
        default_pid_files: &["postmaster.pid"],
    },
    Program {
        kind: Kind::Prometheus,
        names: &["prometheus", "alertmanager", "node_exporter", "prometheus-node-exporter"],
        config_options: &["web.config.file"],
        certificates: &["cert-file"],
        keys: &["key-file"],
        ..OTHER
    },
    Program {
        kind: Kind::Redis,
        names: &["redis-server", "valkey-server"],
        // Redis overwrites its arguments. Only a config that names its TLS port is used.
        default_configs: &[
            "/etc/redis/*.conf",
            "/etc/redis.conf",
            "/etc/valkey/*.conf",
            "/usr/local/etc/redis/*.conf",
            "*.conf",
        ],
        certificates: &["tls-cert-file"],
        keys: &["tls-key-file"],
        ..OTHER
    },
    Program {
        kind: Kind::Slapd,
        names: &["slapd"],
        config_options: &["F", "f"],
        default_configs: &[
            "/etc/ldap/slapd.d",
            "/etc/openldap/slapd.d",
            "/etc/ldap/slapd.conf",
            "/etc/openldap/slapd.conf",
        ],
        in_directory: &["cn=config.ldif"],
        certificates: &["olctlscertificatefile", "tlscertificatefile"],
        keys: &["olctlscertificatekeyfile", "tlscertificatekeyfile"],
        ..OTHER
    },
];
