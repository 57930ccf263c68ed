//! What afresh knows of common servers.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::process::Signal;

#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    /// The file names of its executable or script.
    programs: &'static [&'static str],
    pub has_workers: bool,
}

impl Preset {
    pub fn parser() -> impl TypedValueParser<Value = &'static Self> {
        let names = PossibleValuesParser::new(ALL.iter().map(|preset| preset.name));
        names.try_map(|name| Self::named(&name).ok_or("there is no such preset"))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|preset| preset.name == name)
    }

    /// The signal on which it reloads, if it has one.
    pub fn signal(&self) -> Option<Signal> {
        (self.name == "nginx").then_some(Signal::HUP)
    }

    /// The preset for a process that has this executable or script.
    pub fn of_program(program: &str) -> Option<&'static Self> {
        ALL.iter().find(|preset| preset.programs.contains(&program))
    }
}

const ALL: &[Preset] = &[
    Preset { name: "nginx", programs: &["nginx"], has_workers: true },
    Preset { name: "haproxy", programs: &["haproxy"], has_workers: true },
    Preset { name: "apache", programs: &["apache2", "httpd"], has_workers: true },
    Preset { name: "caddy", programs: &["caddy"], has_workers: false },
    Preset { name: "postgres", programs: &["postgres"], has_workers: false },
    Preset { name: "mariadb", programs: &["mariadbd"], has_workers: false },
    Preset { name: "redis", programs: &["redis-server"], has_workers: false },
    Preset { name: "mosquitto", programs: &["mosquitto"], has_workers: false },
    Preset { name: "postfix", programs: &["master"], has_workers: false },
    Preset { name: "dovecot", programs: &["dovecot"], has_workers: false },
    Preset { name: "prometheus", programs: &["prometheus"], has_workers: false },
    Preset { name: "gunicorn", programs: &["gunicorn"], has_workers: true },
];
