//! What Go's decoder asks of a document: known fields have their types, and the rest is ignored.

use serde_json::Value;

pub enum Shape {
    Text,
    Flag,
    /// RFC 3339.
    Time,
    List(&'static Shape),
    /// Any keys, with values of one shape.
    Table(&'static Shape),
    Object(&'static [(&'static str, Shape)]),
}

pub const TEXTS: Shape = Shape::List(&Shape::Text);

impl Shape {
    /// `at` is the path of `value` in its document, and empty for the document itself.
    pub fn check(&self, value: &Value, at: &str) -> Result<(), String> {
        let dot = if at.is_empty() { "" } else { "." };
        let expected = match (self, value) {
            (_, Value::Null) | (Self::Text, Value::String(_)) | (Self::Flag, Value::Bool(_)) => {
                return Ok(());
            }
            (Self::Time, Value::String(time)) if time.parse::<jiff::Timestamp>().is_ok() => {
                return Ok(());
            }
            (Self::List(shape), Value::Array(list)) => {
                let mut items = list.iter().enumerate();
                return items.try_for_each(|(n, item)| shape.check(item, &format!("{at}[{n}]")));
            }
            (Self::Table(shape), Value::Object(table)) => {
                let at = format!("a value of {at}");
                return table.values().try_for_each(|item| shape.check(item, &at));
            }
            (Self::Object(fields), Value::Object(_)) => {
                let at = |name| format!("{at}{dot}{name}");
                return fields.iter().try_for_each(|(name, it)| it.check(&value[name], &at(name)));
            }
            (Self::Text, Value::Bool(_) | Value::Number(_)) => "a string; put it in quotes",
            (Self::Text, _) => "a string",
            (Self::Flag, _) => "true or false, without quotes",
            (Self::Time, _) => "a time such as 2026-01-31T12:00:00Z",
            (Self::List(_), _) => "a list",
            (Self::Table(_) | Self::Object(_), _) => "a mapping",
        };
        Err(format!("{} must be {expected}", if at.is_empty() { "the document" } else { at }))
    }
}

/// `apiVersion` and `kind`, which alone are matched in any case.
pub fn type_of(document: &Value) -> Result<(&str, &str), String> {
    Shape::Object(&[]).check(document, "")?;
    let field = |name: &str| {
        let mut fields = document.as_object().into_iter().flatten();
        match fields.rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null()) {
            Some((_, value)) => value.as_str().ok_or_else(|| format!("{name} must be a string")),
            None => Ok(""),
        }
    };
    Ok((field("apiVersion")?, field("kind")?))
}
