//! Decodes a config as its component would: checks its type, its fields and their types.

use std::ops::RangeInclusive;

use afresh_engine::duration;
use afresh_kube::yaml;
use serde_json::{Map, Value};

use super::field::{Checked, Field};
use super::pem::decode_base64;
use super::schema::{Member, Shape, TABLE, is_a_field};
use crate::knowledge::Release;

/// What a decoder does with a field that it does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decoder {
    /// Refuses it, and a repeated key too.
    Strict,
    /// Ignores it.
    Lenient,
    /// As lenient, but takes names in any case, and a number or a flag for a string.
    Loose,
}

/// Pairs of an `apiVersion` prefix and a `kind`. The first pair is the usual one.
pub type Types = &'static [(&'static str, &'static str)];

/// Validates one file, and collects the warnings.
pub struct Validator<'a> {
    pub release: Option<Release>,
    bytes: &'a [u8],
    warnings: Vec<String>,
}

impl<'a> Validator<'a> {
    pub fn new(bytes: &'a [u8], release: Option<Release>) -> Self {
        Self { release, bytes, warnings: Vec::new() }
    }

    /// Returns the warnings. An error also mentions any misspelt field, which is often its cause.
    pub fn conclude(self, checked: Checked) -> Checked<Vec<String>> {
        match (checked, self.warnings.iter().find(|it| it.contains("did you mean"))) {
            (Ok(()), _) => Ok(self.warnings),
            (Err(cause), Some(typo)) => Err(format!("{cause}. Also, {typo}")),
            (Err(cause), None) => Err(cause),
        }
    }

    /// Whether the release is known to be this one or a later one.
    pub fn is_from(&self, minor: u32) -> bool {
        self.release >= Some(Release(1, minor))
    }

    fn is_known(&self) -> bool {
        self.release.is_some_and(|it| TABLE.releases.contains(&it))
    }

    pub fn strict_from(&self, minor: u32, before: Decoder) -> Decoder {
        if self.is_from(minor) { Decoder::Strict } else { before }
    }

    /// Keeps an error if the release is in the table. Otherwise turns it into a warning, since that
    /// release may accept the config.
    pub fn in_known_releases(&mut self, checked: Checked) -> Checked {
        let Err(cause) = checked else { return Ok(()) };
        let (first, last) = (TABLE.releases.start(), TABLE.releases.end());
        let release = match self.release {
            Some(_) if self.is_known() => return Err(cause),
            Some(release) => format!("and not {release}"),
            None => "and cannot tell the version here".to_owned(),
        };
        self.warn(format!(
            "{cause} (afresh knows Kubernetes {first} to {last}, {release}, so it lets this pass)"
        ));
        Ok(())
    }

    /// Decodes a document by its `apiVersion` and `kind`, and checks it with `rules`.
    pub fn typed(
        &mut self,
        document: &Field,
        types: Types,
        decoder: Decoder,
        rules: impl FnOnce(&mut Self, &Field) -> Checked,
    ) -> Checked {
        let (version, kind) = type_of(document)?;
        let (version_field, kind_field) = (document.get("apiVersion"), document.get("kind"));
        ensure!(types.iter().any(|it| it.1 == kind), "{kind_field} must be {}", types[0].1);
        ensure!(!version.is_empty(), "{version_field} is missing");
        let versions = TABLE.documents.iter().filter(|it| self.has(&it.releases));
        let versions = versions.filter_map(|it| it.name.strip_suffix(kind)?.strip_suffix(' '));
        let is_of_type =
            |version: &&str| types.iter().any(|it| it.1 == kind && version.starts_with(it.0));
        let versions = Vec::from_iter(versions.filter(is_of_type));
        if !versions.contains(&version) {
            let versions = versions.join(" or ");
            return self.in_known_releases(Err(format!("{version_field} must be {versions}")));
        }
        self.of_type(document, &format!("{version} {kind}"), decoder, rules)
    }

    /// Like `typed`, for a document whose type is known from context. A type that is not in the
    /// table passes.
    pub fn of_type(
        &mut self,
        document: &Field,
        name: &str,
        decoder: Decoder,
        rules: impl FnOnce(&mut Self, &Field) -> Checked,
    ) -> Checked {
        let known = TABLE.documents.iter().find(|it| it.name == name && self.has(&it.releases));
        let Some(known) = known else { return Ok(()) };
        // A plugin's inline config reaches its decoder as JSON, with no repeats left.
        if let Some(line) = yaml::repeated_key(std::mem::take(&mut self.bytes)) {
            let cause = format!("line {line} repeats a key of its mapping");
            self.refuse_or_warn(decoder, cause, "so the earlier one has no effect")?;
        }
        let decoded = self.decode(document, &known.shape, decoder)?;
        let checked = rules(self, &document.with(&decoded));
        self.in_known_releases(checked)
    }

    /// Returns the value as the component would decode it, without the fields that it ignores.
    fn decode(&mut self, field: &Field, shape: &Shape, decoder: Decoder) -> Checked<Value> {
        let whole =
            |limit: f64| field.value.as_f64().is_some_and(|n| n % 1.0 == 0.0 && n.abs() <= limit);
        let (fits, expected) = match (shape, field.value) {
            (Shape::Any, _) | (_, Value::Null) => (true, ""),
            (Shape::List(shape), Value::Array(_)) => {
                return field.items().map(|item| self.decode(&item, shape, decoder)).collect();
            }
            (Shape::Map(shape), Value::Object(map)) => {
                for value in map.values() {
                    self.decode(&field.child("*", value), shape, decoder)?;
                }
                (true, "")
            }
            (Shape::Object(members), Value::Object(map)) => {
                return self.decode_object(field, map, members, decoder);
            }
            (Shape::String, Value::Bool(_) | Value::Number(_)) if decoder == Decoder::Loose => {
                return Ok(field.value.to_string().into());
            }
            (Shape::String, Value::Bool(_) | Value::Number(_)) => {
                (false, "a string; put it in quotes")
            }
            (Shape::String, value) => (value.is_string(), "a string"),
            (Shape::Bool, value) => (value.is_boolean(), "true or false, without quotes"),
            (Shape::Number, value) => (value.is_number(), "a number, without quotes"),
            (Shape::Int32, _) => {
                (whole(2f64.powi(31)), "a whole number of 32 bits, without quotes")
            }
            (Shape::Int64, _) => (whole(2f64.powi(64)), "a whole number, without quotes"),
            (Shape::Duration, _) => {
                (duration::seconds(field.text()).is_some(), "a duration with a unit, such as 30s")
            }
            (Shape::Time, _) => (
                field.text().parse::<jiff::Timestamp>().is_ok(),
                "a time such as 2026-01-31T12:00:00Z",
            ),
            (Shape::Base64, Value::String(text)) => {
                (decode_base64(text, &['\r', '\n']).is_some(), "base64; it may be cut off")
            }
            (Shape::Base64, value) => (value.is_array(), "base64"),
            (Shape::List(_), _) => (false, "a list"),
            (Shape::Map(_) | Shape::Object(_), _) => (false, "a mapping"),
        };
        ensure!(fits, "{field} must be {expected}");
        Ok(field.value.clone())
    }

    fn decode_object(
        &mut self,
        field: &Field,
        map: &Map<String, Value>,
        members: &[Member],
        decoder: Decoder,
    ) -> Checked<Value> {
        let mut decoded = Map::new();
        for (key, value) in map {
            let any_case =
                |it: &&Member| decoder == Decoder::Loose && it.name.eq_ignore_ascii_case(key);
            match members.iter().find(|it| it.name == *key || any_case(it)) {
                Some(member) if self.has(&member.releases) => {
                    let value = self.decode(&field.child(key, value), &member.shape, decoder)?;
                    decoded.insert(member.name.clone(), value);
                }
                Some(Member { releases, .. }) => {
                    let (field, since) = (field.child(key, value), releases.start());
                    let cause = format!("{field} is a field only from Kubernetes {since} on");
                    self.refuse_or_warn(decoder, cause, "so it has no effect")?;
                }
                None => {
                    let (cause, remedy) = unknown(field, key, members);
                    match decoder {
                        _ if decoder == Decoder::Strict || !self.is_known() => {
                            self.in_known_releases(Err(format!("{cause}; {remedy}")))?
                        }
                        _ => self.refuse_or_warn(
                            decoder,
                            cause,
                            &format!("so it has no effect; {remedy}"),
                        )?,
                    }
                }
            }
        }
        Ok(decoded.into())
    }

    /// An error under a strict decoder. Otherwise a warning, since ignoring the field is seldom
    /// what the author meant.
    fn refuse_or_warn(&mut self, decoder: Decoder, cause: String, effect: &str) -> Checked {
        if decoder == Decoder::Strict || !self.is_known() {
            return self.in_known_releases(Err(cause));
        }
        self.warn(format!("{cause}, {effect}"));
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Whether our release is in `releases`. A release outside the table is assumed to have every
    /// field.
    fn has(&self, releases: &RangeInclusive<Release>) -> bool {
        self.release.is_none_or(|it| releases.contains(&it) || !TABLE.releases.contains(&it))
    }
}

/// The cause and remedy for an unknown key. A mangled line can turn a secret into a key, so a key
/// is quoted only if it resembles a known field.
fn unknown(object: &Field, key: &str, members: &[Member]) -> (String, String) {
    let field = object.child(key, &Value::Null);
    let names = || members.iter().map(|it| it.name.as_str());
    let shortened = || names().find(|name| key.len() > 3 && name.starts_with(key));
    match resembles(key, names(), 2).or_else(shortened) {
        Some(name) => (format!("{field} is not a known field"), format!("did you mean {name}?")),
        None if key.len() < 64 && is_a_field(key) => {
            (format!("{field} is not a known field there"), "check its indentation".to_owned())
        }
        None => (format!("{object} has an unknown field"), "check its spelling".to_owned()),
    }
}

/// The nearest of `known` that is at most `edits` letters away, whatever the case.
pub fn resembles<'a>(
    word: &str,
    known: impl Iterator<Item = &'a str>,
    edits: usize,
) -> Option<&'a str> {
    let near = known.filter(|it| it.len().abs_diff(word.len()) <= edits);
    let distances =
        near.map(|it| (strsim::osa_distance(&it.to_lowercase(), &word.to_lowercase()), it));
    distances.min().filter(|(distance, _)| *distance <= edits).map(|(_, it)| it)
}

/// `apiVersion` and `kind`. Unlike other fields, their names are case-insensitive.
pub fn type_of<'a>(document: &Field<'a>) -> Checked<(&'a str, &'a str)> {
    ensure!(document.value.is_object() || document.value.is_null(), "{document} must be a mapping");
    let field = |name: &str| {
        let mut fields = document.value.as_object().into_iter().flatten();
        match fields.rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()) {
            Some((_, value)) => {
                value.as_str().ok_or_else(|| format!("{} must be a string", document.get(name)))
            }
            None => Ok(""),
        }
    };
    Ok((field("apiVersion")?, field("kind")?))
}

const MOST_WARNINGS: usize = 5;
