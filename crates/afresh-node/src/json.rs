//! The Kubernetes objects that are written in JSON.
//!
//! Kubernetes parses text that starts with a brace only as JSON. So it refuses a trailing comma or
//! a comment, which YAML allows, and accepts tabs, which YAML does not.

use afresh_kube::yaml;
use serde::de::IgnoredAny;
use serde_json::Value;

/// A manifest, or a config with a `kind`. Errors give a position and never the text.
pub fn parse_or_yaml(bytes: &[u8]) -> Result<Value, String> {
    // Go accepts invalid UTF-8 in a string.
    let text = String::from_utf8_lossy(bytes);
    if !text.trim_start().starts_with('{') {
        return yaml::parse(bytes);
    }
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| {
        format!(
            "line {}, column {} is not valid JSON, which a file that starts with {{ has to be; \
             look for a stray comma, a comment or a missing quote",
            error.line(),
            error.column()
        )
    })?;
    // Sound JSON may still hold what a `Value` cannot, such as the number 1e999.
    serde_json::from_str(&text).or_else(|_| yaml::parse(bytes))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_leading_brace_means_json_alone() {
        for text in [r#"{"a": 1,}"#, "\n {a: 1}", "{\"a\": 1}\n# b", "{}\n{}", r#"{"a": hunter2}"#]
        {
            let error = parse_or_yaml(text.as_bytes()).unwrap_err();
            assert!(error.contains("not valid JSON") && !error.contains("hunter2"), "{error}");
        }
        for text in ["{\"a\": 1}\n\t\n", "a: 1", "# b\n{a: 1,}", "\u{feff}{a: 1,}"] {
            assert_eq!(parse_or_yaml(text.as_bytes()), Ok(json!({"a": 1})), "{text}");
        }
        for text in [&br#"{"a": 1, "b": 1e999}"#[..], b"{\"a\": 1, \"b\": \"\xe9\"}"] {
            assert_eq!(parse_or_yaml(text).unwrap()["a"], 1);
        }
    }
}
