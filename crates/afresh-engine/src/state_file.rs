//! How any file of the state directory is named, read and written.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use afresh_core::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::private_file::write_private;
use crate::process::shortage;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    format: u32,
    #[serde(flatten)]
    record: R,
}

/// A record that cannot be read is moved aside with a warning, and counts as absent.
pub fn load<R: DeserializeOwned>(path: &Path) -> Option<R> {
    peek(path).unwrap_or_else(|cause| {
        let aside = path.with_extension("json.unreadable");
        let is_kept = shortage::of(&cause).is_none() && fs::rename(path, &aside).is_ok();
        let kept = is_kept.then(|| format!("it is kept as {}", aside.display()));
        let remedy = kept.as_deref().unwrap_or("check --state-dir");
        tracing::warn!(
            "{}: the state cannot be read ({cause}), so afresh goes on without it; {remedy}",
            path.display()
        );
        None
    })
}

pub fn save(path: &Path, record: impl Serialize) -> io::Result<()> {
    write_private(path, &serde_json::to_vec_pretty(&Stored { format: FORMAT, record })?)
}

/// Reads a record, and does not move it aside if it is damaged.
pub fn peek<R: DeserializeOwned>(path: &Path) -> io::Result<Option<R>> {
    let mut bytes = Vec::new();
    match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?.take(LARGEST).read_to_end(&mut bytes)?,
    };
    // The parser's message may quote the file, which holds hashes of secrets.
    let damaged =
        |it: serde_json::Error| io::Error::other(format!("it is damaged at line {}", it.line()));
    let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            Err(io::Error::other(format!("a newer afresh wrote it, in format {format}")))
        }
        _ => Ok(Some(serde_json::from_slice::<Stored<R>>(&bytes).map_err(damaged)?.record)),
    }
}

/// A distinct file name for any rule name.
pub fn name_for(rule: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if rule.len() <= 64 && rule.chars().all(is_plain) {
        return format!("{rule}.json");
    }
    let readable = String::from_iter(rule.chars().take(64)).replace(|c| !is_plain(c), "_");
    let hash = Digest::of(rule.as_bytes()).expose_hex();
    format!("{readable}.{}.json", &hash[..16])
}

const FORMAT: u32 = 1;
const LARGEST: u64 = 16 << 20;
