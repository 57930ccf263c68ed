//! A mistake in the command line, in one line.

use crate::net::redact;
use clap::error::{ContextKind, ContextValue, ErrorKind};

pub fn one_line(mut error: clap::Error) -> String {
    // A value that was refused may be a URL with a password.
    let is_about_a_value = error.kind() != ErrorKind::MissingSubcommand;
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(value)) = error.get(kind).filter(|_| is_about_a_value) {
            error.insert(kind, ContextValue::String(redact(value)));
        }
    }
    error.remove(ContextKind::Usage);
    // clap's suggestion would repeat the value.
    error.remove(ContextKind::Suggested);
    let text = error.to_string();
    let mut parts: Vec<String> = text
        .split("\n\n")
        .filter(|part| !part.starts_with("For more information"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .map(|part| part.trim_start_matches("error: ").trim_start_matches("tip: ").to_owned())
        .filter(|part| !part.is_empty())
        .collect();
    if parts.len() == 1 && std::error::Error::source(&error).is_none() {
        parts.push("see --help".to_owned());
    }
    parts.join("; ")
}
