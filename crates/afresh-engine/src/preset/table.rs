//! The presets. `docs/reference/presets.md` has the same facts for people.

use super::Passed::{All, Options, Value};
use super::{Check, Preset, Reload, ReloadProof, Start, Tool};
use crate::net::StartTls;
use crate::probe::ports::Preamble;
use crate::process::Signal;

pub(super) static ALL: &[Preset] = &[
    Preset {
        name: "nginx",
        programs: &["nginx"],
        checks: &[Check {
            words: &["-t", "-q"],
            passes: Options(&["-c", "-p", "-g", "-e"]),
            ..CHECK
        }],
        reload_proof: Some(ReloadProof::Workers),
        preamble: Preamble::TlsOrProxy,
        ..USUAL
    },
    Preset {
        name: "haproxy",
        programs: &["haproxy"],
        reload: Reload::MasterSignal(Signal::USR2, "start it with -W"),
        checks: &[Check { words: &["-c"], passes: Options(&["-f", "-C", "-L", "--"]), ..CHECK }],
        reload_proof: Some(ReloadProof::Workers),
        preamble: Preamble::TlsOrProxy,
        ..USUAL
    },
    Preset {
        name: "apache",
        programs: &["apache2", "httpd"],
        reload: Reload::Signal(Signal::USR1),
        checks: &[Check {
            words: &["-t"],
            passes: Options(&["-f", "-d", "-D", "-C", "-c"]),
            ..CHECK
        }],
        needs_check: true,
        needs_usable_keys: true,
        reload_proof: Some(ReloadProof::Workers),
        ..USUAL
    },
    Preset {
        name: "caddy",
        programs: &["caddy"],
        reload: Reload::Caddy,
        checks: &[Check { words: &["validate"], passes: Options(CADDY_CONFIG), ..CHECK }],
        reload_proof: Some(ReloadProof::CaddyLoads),
        ..USUAL
    },
    Preset {
        name: "postgres",
        programs: &["postgres", "postmaster"],
        // It reads the whole config to print one setting.
        checks: &[Check {
            words: &["-C", "ssl"],
            passes: Options(&["-D", "-c", "--config-file", "--config_file"]),
            start: Start::Pwd,
            ..CHECK
        }],
        preamble: Preamble::StartTls(StartTls::Postgres),
        ..USUAL
    },
    Preset {
        name: "mariadb",
        programs: &["mariadbd"],
        reload: Reload::MariaDb,
        preamble: Preamble::StartTls(StartTls::Mysql),
        ..USUAL
    },
    Preset { name: "redis", programs: &["redis-server"], reload: Reload::Redis, ..USUAL },
    Preset {
        name: "mosquitto",
        programs: &["mosquitto"],
        // It reads its options in order, and gets to -h only past a good config.
        checks: &[Check {
            passes: Options(&["-c", "--config-file"]),
            trailing_args: &["-h"],
            prints: Some("Usage: mosquitto"),
            ..CHECK
        }],
        needs_check: true,
        needs_usable_keys: true,
        ..USUAL
    },
    Preset {
        name: "postfix",
        programs: &["master"],
        path_has: Some("postfix"),
        checks: &[
            // This finds mistakes in master.cf too, but none in a value.
            Check {
                tool: Tool::Other("postconf"),
                words: &["-n"],
                passes: Options(&["-c"]),
                ..CHECK
            },
            // It reads main.cf as a reload does, and succeeds if no master of its name is running.
            Check {
                tool: Tool::OwnAs("master-check"),
                words: &["-d", "-t"],
                passes: Options(&["-c"]),
                ..CHECK
            },
        ],
        needs_check: true,
        needs_usable_keys: true,
        preamble: Preamble::Mail,
        ..USUAL
    },
    Preset {
        name: "dovecot",
        programs: &["dovecot"],
        checks: &[Check {
            tool: Tool::Other("doveconf"),
            words: &["-n", "-x"],
            passes: Options(&["-c"]),
            start: Start::Pwd,
            ..CHECK
        }],
        needs_usable_keys: true,
        preamble: Preamble::Mail,
        ..USUAL
    },
    Preset {
        name: "prometheus",
        programs: &["prometheus"],
        checks: &[Check {
            tool: Tool::Other("promtool"),
            words: &["check", "config"],
            passes: Value("--config.file", "prometheus.yml"),
            ..CHECK
        }],
        reload_proof: Some(ReloadProof::PrometheusLoads),
        ..USUAL
    },
    Preset {
        name: "gunicorn",
        programs: &["gunicorn", "gunicorn3"],
        checks: &[Check {
            tool: Tool::Command,
            passes: All,
            trailing_args: &["--check-config"],
            start: Start::PwdIfNeeded { config: "gunicorn.conf.py", options: &["-c", "--config"] },
            ..CHECK
        }],
        needs_check: true,
        needs_usable_keys: true,
        reload_proof: Some(ReloadProof::Workers),
        ..USUAL
    },
];

pub(super) const CADDY_CONFIG: &[&str] = &["--config", "--adapter"];

const USUAL: Preset = Preset {
    name: "",
    programs: &[],
    path_has: None,
    reload: Reload::Signal(Signal::HUP),
    checks: &[],
    needs_check: false,
    needs_usable_keys: false,
    reload_proof: None,
    preamble: Preamble::Tls,
};

const CHECK: Check = Check {
    tool: Tool::Own,
    words: &[],
    passes: Options(&[]),
    trailing_args: &[],
    prints: None,
    start: Start::Present,
};
