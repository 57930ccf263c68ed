//! A config value with its path, and checks on it.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;

use afresh_engine::duration;
use afresh_kube::yaml;
use serde_json::Value;

/// The cause of a refusal. It names a field or a line, and never a value.
pub type Checked<T = ()> = Result<T, String>;

/// Displays as its path. An absent field is null and, as in Go, reads as empty or zero.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn document(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    /// A field with the same path and another value.
    pub fn with<'b>(&self, value: &'b Value) -> Field<'b> {
        Field { value, path: self.path.clone() }
    }

    /// `names` are joined by dots.
    pub fn get(&self, names: &str) -> Self {
        self.child(names, names.split('.').fold(self.value, |value, name| &value[name]))
    }

    pub fn child<'b>(&self, name: &str, value: &'b Value) -> Field<'b> {
        let dot = if self.path.is_empty() { "" } else { "." };
        Field { value, path: format!("{}{dot}{name}", self.path) }
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (path, items) = (self.path.clone(), yaml::items(self.value).iter().enumerate());
        items.map(move |(n, value)| Self { value, path: format!("{path}[{n}]") })
    }

    pub fn text(&self) -> &'a str {
        yaml::text(self.value)
    }

    pub fn seconds(&self) -> f64 {
        duration::seconds(self.text()).unwrap_or_default()
    }

    pub fn is_set(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(list) => !list.is_empty(),
            _ => true,
        }
    }

    pub fn required(&self) -> Checked<&Self> {
        ensure!(self.is_set(), "{self} is missing or empty");
        Ok(self)
    }

    pub fn one_of(&self, allowed: &[&str]) -> Checked<&'a str> {
        match allowed {
            _ if allowed.contains(&self.text()) => Ok(self.text()),
            [only] => bail!("{self} must be {only}"),
            _ => bail!("{self} must be one of {}", allowed.join(", ")),
        }
    }

    /// For a field that has a default.
    pub fn if_set<T>(&self, check: impl FnOnce(&Self) -> Checked<T>) -> Checked {
        if self.is_set() { check(self).map(drop) } else { Ok(()) }
    }

    pub fn within(&self, range: RangeInclusive<i32>) -> Checked {
        let (least, most) = (*range.start(), *range.end());
        match self.value.as_f64().unwrap_or_default() {
            number if most == i32::MAX && number >= least.into() => Ok(()),
            number if (f64::from(least)..=most.into()).contains(&number) => Ok(()),
            _ if most == i32::MAX => bail!("{self} must be at least {least}"),
            _ => bail!("{self} must be from {least} to {most}"),
        }
    }

    pub fn absolute_path(&self) -> Checked {
        ensure!(self.text().starts_with('/'), "{self} must be an absolute path");
        Ok(())
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.path.is_empty() { "the document" } else { &self.path })
    }
}

pub fn unique<'a>(mut fields: impl Iterator<Item = Field<'a>>) -> Checked {
    let mut seen = HashSet::new();
    let repeated = fields.find(|field| !seen.insert(field.text()));
    repeated.map_or(Ok(()), |field| Err(format!("{field} repeats an earlier entry")))
}
