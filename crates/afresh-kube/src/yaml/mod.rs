//! YAML as Kubernetes reads it.
//!
//! afresh has to accept the same files as the components do, so this follows `sigs.k8s.io/yaml`:
//! only the first document counts, a repeated key overrides, and plain scalars have their YAML 1.1
//! types. Errors give a position and never the text, which may be secret.

mod write;

use std::borrow::Cow;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libyaml_safer::{Encoding, Event, EventData as Data, Parser, ScalarStyle};
use serde_json::{Map, Value};
pub use write::write;

pub fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = decode(bytes).ok_or("it is not text; save it as UTF-8")?;
    // Go's port of libyaml also accepts the escape `\'`.
    let events = events(&text).or_else(|error| events(&text.replace("\\'", "'")).or(Err(error)))?;
    let events = events.into_iter();
    let mut reader = Reader { events, anchors: HashMap::new(), copied: 0, repeated: None };
    let value = reader.events.next().map_or(Ok(Value::Null), |event| reader.node(event))?;
    match text.lines().position(|line| line.contains(":\u{a0}")) {
        Some(line) if value.is_string() => {
            Err(format!("line {} has a no-break space; type a plain one", line + 1))
        }
        _ => Ok(value),
    }
}

/// The events of the first document's content. Their positions are byte offsets into `text`.
pub fn events(text: &str) -> Result<Vec<Event>, String> {
    // The parser panics if a block scalar has no line end after it.
    let text = if text.ends_with('\n') { text.into() } else { Cow::from(format!("{text}\n")) };
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    parser.set_encoding(Encoding::Utf8);
    let (mut events, mut depth) = (Vec::new(), 0);
    loop {
        // The parser also panics on a tag followed by a comma.
        let event = catch_unwind(AssertUnwindSafe(|| parser.parse()))
            .map_err(|_| "it is not valid YAML; check its tags, which start with !")?
            .map_err(|error| syntax_error(&error, &text))?;
        match event.data {
            Data::StreamStart { .. } | Data::DocumentStart { .. } => continue,
            Data::DocumentEnd { .. } | Data::StreamEnd => return Ok(events),
            Data::SequenceStart { .. } | Data::MappingStart { .. } => depth += 1,
            Data::SequenceEnd | Data::MappingEnd => depth -= 1,
            Data::Alias { .. } | Data::Scalar { .. } => {}
        }
        ensure!(depth <= DEEPEST, "it is nested more than {DEEPEST} levels deep");
        events.push(event);
    }
}

/// The line of the first duplicate key in any mapping.
pub fn repeated_key(bytes: &[u8]) -> Option<u64> {
    let events = events(&decode(bytes)?).ok()?.into_iter();
    let mut reader = Reader { events, anchors: HashMap::new(), copied: 0, repeated: None };
    reader.next().map(|event| reader.node(event));
    reader.repeated
}

/// The elements of a list. Empty for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string field. Like Go, it does not tell an absent one from an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

struct Reader {
    events: std::vec::IntoIter<Event>,
    anchors: HashMap<String, Value>,
    /// Roughly the bytes that anchors and aliases have cost.
    copied: usize,
    /// The line of the first repeated key.
    repeated: Option<u64>,
}

impl Reader {
    /// `None` at the end of a list or a mapping.
    fn next(&mut self) -> Option<Event> {
        self.events.next().filter(|it| !matches!(it.data, Data::SequenceEnd | Data::MappingEnd))
    }

    fn node(&mut self, event: Event) -> Result<Value, String> {
        let line = event.start_mark.line + 1;
        let (anchor, value) = match event.data {
            Data::Alias { anchor } => {
                let value = self.anchors.get(&anchor).cloned();
                let Some(value) = value else {
                    bail!("line {line}: an alias has no anchor before it")
                };
                self.charge(&value)?;
                (None, value)
            }
            Data::Scalar { anchor, tag, value, style, .. } => {
                let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    let name = tag.strip_prefix("tag:yaml.org,2002:");
                    matches!(name, Some("int" | "float" | "bool" | "null"))
                });
                let value = if is_typed { plain(&value) } else { Some(value.into()) };
                let no_number = || format!("line {line}: JSON has no such number; quote it");
                (anchor, value.ok_or_else(no_number)?)
            }
            Data::SequenceStart { anchor, .. } => (anchor, self.sequence()?),
            Data::MappingStart { anchor, .. } => (anchor, self.mapping()?),
            _ => bail!("line {line}: a value is missing"),
        };
        if let Some(anchor) = anchor {
            self.charge(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self) -> Result<Value, String> {
        let mut list = Vec::new();
        while let Some(event) = self.next() {
            list.push(self.node(event)?);
        }
        Ok(Value::Array(list))
    }

    fn mapping(&mut self) -> Result<Value, String> {
        let mut map = Map::new();
        while let Some(event) = self.next() {
            let line = event.start_mark.line + 1;
            let merges = matches!(&event.data, Data::Scalar { value, style: ScalarStyle::Plain, .. } if value == "<<");
            let key = match self.node(event)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => bail!("line {line}: a key must be a string"),
            };
            let event = self.next().ok_or("it ends too early")?;
            let sources = match self.node(event)? {
                value if !merges => {
                    if map.insert(key, value).is_some() {
                        self.repeated.get_or_insert(line);
                    }
                    continue;
                }
                Value::Array(sources) => sources,
                source => vec![source],
            };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    bail!("line {line}: only mappings can be merged");
                };
                map.extend(source);
            }
        }
        Ok(Value::Object(map))
    }

    /// Counts a copy against the limits. Aliases of aliases grow exponentially, and nest deeper
    /// than the document does.
    fn charge(&mut self, value: &Value) -> Result<(), String> {
        let mut pending = vec![(value, 0)];
        while let Some((value, depth)) = pending.pop() {
            self.copied += size_of::<Value>() + text(value).len();
            pending.extend(items(value).iter().map(|item| (item, depth + 1)));
            for (key, item) in value.as_object().into_iter().flatten() {
                self.copied += key.len();
                pending.push((item, depth + 1));
            }
            if self.copied > MOST_COPIED || depth > DEEPEST {
                bail!("its aliases expand too far; write them out");
            }
        }
        Ok(())
    }
}

fn syntax_error(error: &libyaml_safer::Error, text: &str) -> String {
    let Some(mark) = error.problem_mark() else {
        return "it holds a character that YAML does not allow".to_owned();
    };
    let nearby =
        text.lines().take(mark.line as usize + 1).skip((mark.line as usize).saturating_sub(1));
    let remedy = match nearby.flat_map(str::chars).find(|c| matches!(c, '\t' | '\u{a0}')) {
        Some('\t') => "replace the tab near it with spaces",
        Some(_) => "replace the no-break space near it with a plain one",
        None => "check indentation, quotes and brackets there",
    };
    format!("line {}, column {} is not valid YAML; {remedy}", mark.line + 1, mark.column + 1)
}

fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let text = afresh_core::text::decode(bytes)?;
    let is_forbidden = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r' | '\u{85}');
    (!text.contains(is_forbidden)).then_some(text)
}

/// The value of an unquoted scalar, unless it is an infinity or not a number.
fn plain(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF") => {
            return None;
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c| "0123456789+-.".contains(c)) || text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b"), (8, "0")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.is_empty())
        .unwrap_or((10, unsigned));
    match i64::from_str_radix(digits, radix) {
        Ok(n) if !digits.starts_with(['+', '-']) => {
            Some(if text.starts_with('-') { -n } else { n }.into())
        }
        _ => text.parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::from),
    }
}

const MOST_COPIED: usize = 32 << 20;
const DEEPEST: usize = 255;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_have_the_types_that_kubernetes_gives_them() {
        let value =
            parse(b"[no, 'no', tRUE, 0x1f, 010, 1_000, 1.5, 1e999, 1:30, ~, !!str 3, -inf]");
        let expected =
            json!([false, "no", "tRUE", 31, 8, 1000, 1.5, "1e999", "1:30", null, "3", "-inf"]);
        assert_eq!(value, Ok(expected));
    }

    #[test]
    fn reads_the_first_document_with_merges_and_repeated_keys() {
        let value = parse(b"a: &x {b: 1, c: 1}\nd:\n  <<: *x\n  c: 2\n  c: 3\n---\n[: broken");
        assert_eq!(value.unwrap()["d"], json!({"b": 1, "c": 3}));
    }

    #[test]
    fn an_error_names_the_place_and_not_the_text() {
        let error = parse(b"user:\n  token: hunter2: x\n").unwrap_err();
        assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_panic_of_the_parser_is_an_error() {
        assert!(parse(b"a: [!x, b]").unwrap_err().contains("tags"));
    }

    #[test]
    fn refuses_aliases_that_explode() {
        let mut bomb = "a0: &a0 [x, x, x, x]\n".to_owned();
        for n in 1..30 {
            bomb += &format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(8));
        }
        assert!(parse(bomb.as_bytes()).unwrap_err().contains("aliases"));
    }
}
