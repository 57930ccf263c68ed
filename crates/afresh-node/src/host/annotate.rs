//! The one edit that afresh makes to a manifest: it sets one annotation.
//!
//! A broken manifest makes the kubelet remove the pod. So the text is spliced at a position from
//! the parser, and the result is used only if it parses as the original plus the annotation.

use std::ops::Range;

use afresh_kube::yaml;
use libyaml_safer::{Event, EventData as Data, MappingStyle};

use crate::json;

pub const KEY: &str = "afresh/replaces";

/// `None` if this manifest cannot be edited safely. `value` must need no escapes.
pub fn annotate(manifest: &[u8], value: &str) -> Option<Vec<u8>> {
    let mut expected = json::parse_or_yaml(manifest).ok()?;
    let annotations =
        expected.get_mut("metadata")?.as_object_mut()?.entry("annotations").or_insert(().into());
    if annotations.is_null() {
        *annotations = serde_json::json!({});
    }
    annotations.as_object_mut()?.insert(KEY.to_owned(), value.into());

    let whole = str::from_utf8(manifest).ok()?;
    let text = whole.strip_prefix('\u{feff}').unwrap_or(whole);
    let (range, inserted) = splice(text, value)?;
    let mark = &whole[..whole.len() - text.len()];
    let edited =
        [mark, text.get(..range.start)?, &inserted, text.get(range.end..)?].concat().into_bytes();
    (json::parse_or_yaml(&edited).ok()? == expected).then_some(edited)
}

fn splice(text: &str, value: &str) -> Option<(Range<usize>, String)> {
    let events = yaml::events(text).ok()?;
    let (_, metadata) = Node::at(&events)?.entry("metadata")?;
    let (value, flow) = (format!("\"{value}\""), format!("{{\"{KEY}\": \"{value}\"}}"));
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let Some((key, annotations)) = metadata.entry("annotations") else {
        let block = |indent: &str| format!("annotations:{newline}{indent}  {KEY}: {value}");
        return metadata.prepend(newline, format!("\"annotations\": {flow}"), block);
    };
    if annotations.scalar().is_some() {
        // The value is null, explicitly or by omission. Only the key's colon is sure to be there.
        let colon = key.range()?.end + text.get(key.range()?.end..)?.find(':')? + 1;
        let rest = text[colon..].trim_start_matches([' ', '\t']);
        let spelled =
            ["null", "Null", "NULL", "~"].into_iter().find_map(|null| rest.strip_prefix(null));
        let end = spelled.map_or(colon, |rest| text.len() - rest.len());
        return Some((colon..end, format!(" {flow}")));
    }
    match annotations.entry(KEY) {
        Some((_, old)) => Some((old.range()?, value)),
        None => annotations
            .prepend(newline, format!("\"{KEY}\": {value}"), |_| format!("{KEY}: {value}")),
    }
}

/// The events from the start of one node onwards.
#[derive(Clone, Copy)]
struct Node<'a>(&'a [Event]);

impl<'a> Node<'a> {
    fn range(self) -> Option<Range<usize>> {
        let Event { start_mark, end_mark, .. } = self.0.first()?;
        Some(start_mark.index.try_into().ok()?..end_mark.index.try_into().ok()?)
    }

    fn scalar(self) -> Option<&'a str> {
        let Data::Scalar { value, .. } = &self.0.first()?.data else { return None };
        Some(value)
    }

    /// The next sibling. `None` at the end of the enclosing mapping or list.
    fn next(self) -> Option<Self> {
        let mut depth = 0;
        let last = self.0.iter().position(|event| {
            match event.data {
                Data::MappingStart { .. } | Data::SequenceStart { .. } => depth += 1,
                Data::MappingEnd | Data::SequenceEnd => depth -= 1,
                _ => {}
            }
            depth == 0
        })?;
        Self::at(&self.0[last + 1..])
    }

    fn at(events: &'a [Event]) -> Option<Self> {
        let ends = matches!(events.first()?.data, Data::MappingEnd | Data::SequenceEnd);
        (!ends).then_some(Self(events))
    }

    /// If this node is a mapping, its style and the events after its start.
    fn mapping(self) -> Option<(MappingStyle, &'a [Event])> {
        let Data::MappingStart { style, .. } = self.0.first()?.data else { return None };
        Some((style, &self.0[1..]))
    }

    /// The key and the value of a mapping's entry.
    fn entry(self, name: &str) -> Option<(Self, Self)> {
        let (_, rest) = self.mapping()?;
        let mut key = Self::at(rest)?;
        while key.scalar() != Some(name) {
            key = key.next()?.next()?;
        }
        Some((key, key.next()?))
    }

    /// Inserts a first entry. A flow mapping gets JSON syntax, since the manifest may be JSON.
    fn prepend(
        self,
        newline: &str,
        flow: String,
        block: impl Fn(&str) -> String,
    ) -> Option<(Range<usize>, String)> {
        let (style, rest) = self.mapping()?;
        let start = Self(rest).range()?.start;
        let indent = " ".repeat(rest.first()?.start_mark.column.try_into().ok()?);
        let inserted = match style {
            MappingStyle::Flow if Self::at(rest).is_some() => flow + ", ",
            MappingStyle::Flow => flow,
            _ => format!("{}{newline}{indent}", block(&indent)),
        };
        Some((start..start, inserted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(manifest: &str) -> Option<String> {
        annotate(manifest.as_bytes(), "7").map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn changes_nothing_but_the_annotation() {
        for (before, after) in [
            (
                "# é\nmetadata:\n  name: a # b\n",
                "# é\nmetadata:\n  annotations:\n    afresh/replaces: \"7\"\n  name: a # b\n",
            ),
            (
                "\u{feff}metadata:\r\n annotations:\r\n    a: b\r\n",
                "\u{feff}metadata:\r\n annotations:\r\n    afresh/replaces: \"7\"\r\n    a: b\r\n",
            ),
            (
                "metadata:\n  annotations:\n    afresh/replaces: '6' # c\n",
                "metadata:\n  annotations:\n    afresh/replaces: \"7\" # c\n",
            ),
            (
                "metadata:\n  annotations: {}\n",
                "metadata:\n  annotations: {\"afresh/replaces\": \"7\"}\n",
            ),
            (
                "metadata:\n  annotations: # c\n  name: a\n",
                "metadata:\n  annotations: {\"afresh/replaces\": \"7\"} # c\n  name: a\n",
            ),
            (
                r#"{"metadata":{"annotations":null}}"#,
                r#"{"metadata":{"annotations": {"afresh/replaces": "7"}}}"#,
            ),
            (
                r#"{"metadata":{"name":"a"}}"#,
                r#"{"metadata":{"annotations": {"afresh/replaces": "7"}, "name":"a"}}"#,
            ),
        ] {
            assert_eq!(edited(before).as_deref(), Some(after));
            assert_eq!(edited(after).as_deref(), Some(after));
        }
    }

    #[test]
    fn declines_where_the_edit_would_reach_further() {
        assert_eq!(
            edited("metadata:\n  annotations: &shared\n    a: b\n  labels: *shared\n"),
            None
        );
        assert_eq!(edited("x: &x {a: b}\nmetadata:\n  annotations: *x\n"), None);
    }
}
