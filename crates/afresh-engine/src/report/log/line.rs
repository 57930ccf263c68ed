//! One line of the log, as text or as JSON.

use std::fmt::{self, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::Level;
use tracing::field::{Field, Visit};

use crate::options::LogFormat;
use crate::report::text::{escape, escape_json, shorten};

pub struct Line {
    level: Level,
    rule: Option<String>,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn new(level: Level, message: String) -> Self {
        Self { level, rule: None, message, fields: Vec::new() }
    }

    /// Ends in a newline, and has no other control character.
    pub fn render(self, format: LogFormat, time: Timestamp) -> String {
        let mut line = match format {
            LogFormat::Text => escape(&self.into_text(time)),
            LogFormat::Json => escape_json(&self.into_json(time)),
        };
        line.push('\n');
        line
    }

    fn into_text(self, time: Timestamp) -> String {
        // A wrapped program writes to the same stream, so each line says whose it is.
        let mut text = format!("{time:.3} afresh {:<5} ", self.level.as_str());
        if let Some(rule) = self.rule {
            let _ = write!(text, "[{rule}] ");
        }
        text += &self.message;
        for (name, value) in self.fields {
            let _ = match value.as_str().filter(|word| !word.contains([' ', '"'])) {
                Some(word) => write!(text, " {name}={word}"),
                None => write!(text, " {name}={value}"),
            };
        }
        text
    }

    fn into_json(self, time: Timestamp) -> String {
        let level = self.level.as_str().to_ascii_lowercase();
        let mut json = format!(r#"{{"time":"{time:.3}","logger":"afresh","level":"{level}""#);
        let rule = self.rule.map(|rule| ("rule", Value::from(rule)));
        let message = ("message", Value::from(self.message));
        for (name, value) in rule.into_iter().chain([message]).chain(self.fields) {
            let _ = write!(json, ",{}:{value}", Value::from(name));
        }
        json + "}"
    }

    fn record_text(&mut self, field: &Field, text: String) {
        let text = shorten(text, LONGEST_VALUE);
        match field.name() {
            "message" => self.message = text,
            "rule" => self.rule = Some(text),
            name => self.fields.push((name, text.into())),
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_text(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_text(field, value.to_owned());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

const LONGEST_VALUE: usize = 8 * 1024;

#[cfg(test)]
mod tests {
    use super::*;

    fn line() -> Line {
        Line {
            rule: Some("web".to_owned()),
            fields: vec![("pid", 7.into()), ("path", "/a".into()), ("error", "no such".into())],
            ..Line::new(Level::WARN, "one\ntwo".to_owned())
        }
    }

    #[test]
    fn text_is_one_line() {
        assert_eq!(
            line().render(LogFormat::Text, Timestamp::UNIX_EPOCH),
            "1970-01-01T00:00:00.000Z afresh WARN  [web] one\\ntwo pid=7 path=/a error=\"no such\"\n"
        );
    }

    #[test]
    fn json_keeps_values_and_their_types() {
        let json = line().render(LogFormat::Json, Timestamp::UNIX_EPOCH);
        assert_eq!(json.lines().count(), 1);
        assert_eq!(
            serde_json::from_str::<Value>(&json).unwrap(),
            serde_json::json!({
                "time": "1970-01-01T00:00:00.000Z", "logger": "afresh", "level": "warn",
                "rule": "web", "message": "one\ntwo", "pid": 7, "path": "/a", "error": "no such",
            })
        );
    }
}
