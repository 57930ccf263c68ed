//! `afresh.toml`, and through it the values of flags: command lines, probes, signals and URLs.

#![no_main]

use std::sync::LazyLock;

use afresh_cli::config;
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    match config::load(FILE.path()) {
        Ok(rules) => assert!(!rules.is_empty()),
        Err(failure) => {
            let place = format!("{}:", FILE.path().display());
            let message = failure.to_string();
            let line = message.strip_prefix(&place).and_then(|rest| rest.split_once(':'));
            assert!(line.is_some_and(|(line, _)| line.parse::<u32>().is_ok()), "{message}");
        }
    }
});
