//! What afresh knows of common servers.

pub struct Preset {
    pub name: &'static str,
    /// The file names of its executable or script.
    programs: &'static [&'static str],
}

impl Preset {
    /// The preset for a process that has this executable or script.
    pub fn of_program(program: &str) -> Option<&'static Self> {
        ALL.iter().find(|preset| preset.programs.contains(&program))
    }
}

const ALL: &[Preset] = &[
    Preset { name: "nginx", programs: &["nginx"] },
    Preset { name: "haproxy", programs: &["haproxy"] },
    Preset { name: "apache", programs: &["apache2", "httpd"] },
    Preset { name: "caddy", programs: &["caddy"] },
    Preset { name: "postgres", programs: &["postgres"] },
    Preset { name: "mariadb", programs: &["mariadbd"] },
    Preset { name: "redis", programs: &["redis-server"] },
    Preset { name: "mosquitto", programs: &["mosquitto"] },
    Preset { name: "postfix", programs: &["master"] },
    Preset { name: "dovecot", programs: &["dovecot"] },
    Preset { name: "prometheus", programs: &["prometheus"] },
    Preset { name: "gunicorn", programs: &["gunicorn"] },
];
