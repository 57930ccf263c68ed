//! Injection into a stream of manifests. A document that does not ask for afresh is copied
//! unchanged.

use serde_json::Value;

use super::{Settings, inject};
use crate::yaml::{self, text};

/// Returns the new stream and the warnings. Each warning names its object.
pub fn inject_all(stream: &str, settings: &Settings) -> Result<(String, Vec<String>), String> {
    let (mut output, mut warnings) = (String::new(), Vec::new());
    for (index, (separator, document)) in documents(stream).into_iter().enumerate() {
        let located = |cause| format!("document {}: {cause}", index + 1);
        let mut objects = read(document).map_err(located)?;
        let mut is_changed = false;
        for object in &mut objects {
            is_changed |= inject_into(object, settings, &mut warnings);
        }
        output += separator;
        if !is_changed {
            output += document;
            continue;
        }
        // Helm names each document's source in a comment.
        output.extend(document.split_inclusive('\n').take_while(|line| line.starts_with('#')));
        let written = objects.iter().map(yaml::write).collect::<Result<Vec<_>, _>>();
        output += &written.map_err(located)?.join("---\n");
    }
    Ok((output, warnings))
}

fn inject_into(object: &mut Value, settings: &Settings, warnings: &mut Vec<String>) -> bool {
    if text(&object["kind"]).ends_with("List") {
        let items = object["items"].as_array_mut().into_iter().flatten();
        return items.fold(false, |changed, it| inject_into(it, settings, warnings) | changed);
    }
    let outcome = inject(object, settings);
    let subject = format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
    warnings.extend(outcome.warnings.iter().map(|warning| format!("{subject}: {warning}")));
    outcome.is_changed
}

/// Splits the stream as kubectl does. Returns each document with the separator line before it.
fn documents(stream: &str) -> Vec<(&str, &str)> {
    let (mut found, mut separator, mut start, mut at) = (Vec::new(), "", 0, 0);
    for line in stream.split_inclusive('\n') {
        let rest = line.strip_prefix("---").map(str::trim);
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')) {
            found.push((separator, &stream[start..at]));
            (separator, start) = (line, at + line.len());
        }
        at += line.len();
    }
    found.push((separator, &stream[start..]));
    found.retain(|&parts| parts != ("", ""));
    found
}

/// kubectl also takes JSON objects that follow one another.
fn read(document: &str) -> Result<Vec<Value>, String> {
    let json = serde_json::Deserializer::from_str(document).into_iter().collect::<Result<_, _>>();
    json.or_else(|_| {
        // The YAML parser would stop at such a line, and the rest would be lost.
        let second = document.lines().position(|line| line.starts_with("--- "));
        if let Some(line) = second {
            bail!("line {} has text after its ---; move that to the next line", line + 1);
        }
        Ok(vec![yaml::parse(document.as_bytes())?])
    })
}
