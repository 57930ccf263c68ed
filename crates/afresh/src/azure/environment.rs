//! Environment variables. An empty one counts as unset, and no error quotes a value.

use std::env;
use std::path::PathBuf;

use crate::Error;

pub(super) fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn is_set(name: &str) -> bool {
    path(name).is_some()
}

pub(super) fn text(name: &str) -> Result<Option<String>, Error> {
    let value = path(name).map(|value| value.into_os_string().into_string());
    value.transpose().map_err(|_| Error::config(format!("{name} is not valid UTF-8")))
}

pub(super) fn required(name: &str) -> Result<String, Error> {
    text(name)?.ok_or_else(|| Error::config(format!("{name} is not set")))
}

pub(super) fn is_true(name: &str) -> Result<bool, Error> {
    Ok(text(name)?
        .is_some_and(|value| matches!(value.trim().to_lowercase().as_str(), "1" | "true")))
}
