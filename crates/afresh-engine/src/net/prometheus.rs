//! Reading a few samples out of Prometheus's text format.

/// The labels, as written, and the value of each sample of one metric.
pub fn samples<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    text.lines().filter_map(move |line| {
        let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ', '\t']))?;
        let (labels, rest) = match rest.starts_with('{') {
            true => rest.split_at(rest.len() - split_labels(rest)?.1.len()),
            false => ("", rest),
        };
        // A time may follow the value.
        Some((labels, rest.split_whitespace().next()?.parse().ok()?))
    })
}

/// Parses `{name="value",...}`, and leaves escapes in the values. Empty text has no labels.
pub fn labels(text: &str) -> Option<Labels> {
    match text {
        "" => Some(Vec::new()),
        _ => split_labels(text).filter(|(_, rest)| rest.is_empty()).map(|(labels, _)| labels),
    }
}

/// Returns the labels, and the text after the closing brace.
fn split_labels(text: &str) -> Option<(Labels, &str)> {
    let (mut labels, mut rest) = (Vec::new(), text.strip_prefix('{')?);
    loop {
        rest = rest.trim_start_matches([' ', ',']);
        if let Some(rest) = rest.strip_prefix('}') {
            return Some((labels, rest));
        }
        let (name, value) = rest.split_once('=')?;
        let value = value.trim_start().strip_prefix('"')?;
        let mut is_escaped = false;
        let end = value.find(|c| {
            let ends = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            ends
        })?;
        labels.push((name.trim().to_owned(), value[..end].to_owned()));
        rest = &value[end + 1..];
    }
}

type Labels = Vec<(String, String)>;
