//! Writes a document that Kubernetes reads as the same value.

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use serde_json::Value;

pub fn write(value: &Value) -> Result<String, String> {
    let mut events =
        vec![Event::stream_start(Encoding::Utf8), Event::document_start(None, &[], true)];
    add(value, &mut events);
    events.extend([Event::document_end(true), Event::stream_end()]);
    let (mut bytes, mut emitter) = (Vec::new(), Emitter::new());
    emitter.set_output(&mut bytes);
    emitter.set_unicode(true);
    emitter.set_width(-1);
    events.into_iter().try_for_each(|it| emitter.emit(it)).map_err(|error| error.to_string())?;
    drop(emitter);
    String::from_utf8(bytes).map_err(|error| error.to_string())
}

fn add(value: &Value, events: &mut Vec<Event>) {
    match value {
        Value::String(text) => events.push(string(text)),
        Value::Array(items) => {
            events.push(Event::sequence_start(None, None, true, SequenceStyle::Block));
            items.iter().for_each(|item| add(item, events));
            events.push(Event::sequence_end());
        }
        Value::Object(entries) => {
            events.push(Event::mapping_start(None, None, true, MappingStyle::Block));
            for (key, item) in entries {
                events.push(string(key));
                add(item, events);
            }
            events.push(Event::mapping_end());
        }
        _ => events.push(scalar(&value.to_string(), ScalarStyle::Plain)),
    }
}

/// Quotes strings that would be read as another type, which the emitter does not do itself. Other
/// tools read `1:30` as a number.
fn string(text: &str) -> Event {
    let is_typed = !super::plain(text).is_some_and(|it| it.is_string())
        || text.starts_with(|c: char| c.is_ascii_digit())
        || matches!(text, "<<" | "=");
    let needs_quotes = is_typed || text.contains('\n');
    scalar(text, if needs_quotes { ScalarStyle::DoubleQuoted } else { ScalarStyle::Plain })
}

fn scalar(text: &str, style: ScalarStyle) -> Event {
    Event::scalar(None, None, text, true, true, style)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_is_read_again_as_it_was() {
        let pieces = [
            "", " ", "\n", "no", "0440", "1e3", "~", "<<", "#", ": ", "- ", "'", "\"", "\\", "é",
            "\u{85}", "\u{2028}", "\t", "---", "*", "a", "\u{1b}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = || {
                String::from_iter(
                    (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]),
                )
            };
            let value = json!({text(): [text(), {text(): text()}, 1, 0.5, true, null, [], {}]});
            let written = write(&value).unwrap();
            assert_eq!(crate::yaml::parse(written.as_bytes()), Ok(value), "{written}");
        }
    }
}
