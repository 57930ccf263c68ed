//! Durations as Go spells them: `500ms`, `30s`, `1m30s`.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, String> {
    let seconds = seconds(text).filter(|seconds| *seconds >= 0.0);
    let seconds = seconds.ok_or("write a number and a unit (ms, s, m, h), as in 500ms or 1m30s")?;
    ensure!(seconds <= LONGEST.as_secs_f64(), "it is longer than a year; give at most 8760h");
    Ok(Duration::from_secs_f64(seconds.abs()))
}

/// Any duration that Go reads, a negative one too.
pub fn seconds(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0.0);
    }
    let (is_numeric, mut nanoseconds) = (|c: char| c.is_ascii_digit() || c == '.', 0.0);
    loop {
        let (number, tail) = split_where(rest, |c| !is_numeric(c));
        let (unit, tail) = split_where(tail, is_numeric);
        let scale = match unit {
            "ns" => 1,
            // The micro sign, and the Greek letter.
            "us" | "\u{b5}s" | "\u{3bc}s" => 1000,
            _ => UNITS.iter().find(|(name, _)| *name == unit)?.1 * 1_000_000,
        };
        nanoseconds += number.parse::<f64>().ok()? * scale as f64;
        if tail.is_empty() {
            return Some(sign * nanoseconds / 1e9);
        }
        rest = tail;
    }
}

/// Like [`parse`], for a period or a limit that cannot be zero.
pub fn parse_positive(text: &str) -> Result<Duration, String> {
    match parse(text)? {
        duration if duration < Duration::from_millis(1) => Err("give at least 1ms".to_owned()),
        duration => Ok(duration),
    }
}

/// The spelling that [`parse`] reads, to the millisecond.
pub fn format(duration: Duration) -> String {
    let mut rest = duration.as_millis();
    let mut text = String::new();
    for (name, scale) in UNITS {
        if rest >= scale {
            text += &format!("{}{name}", rest / scale);
            rest %= scale;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

fn split_where(text: &str, boundary: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(boundary).unwrap_or(text.len()))
}

/// In milliseconds.
const UNITS: [(&str, u128); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
/// Keeps every sum of a duration and an instant far from overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        for text in ["0s", "500ms", "30s", "1m30s", "2h5m1s20ms", "8760h"] {
            assert_eq!(format(parse(text).unwrap()), text);
        }
        for text in ["1.5s", "+1s.5s", "1500000us", "1500000µs", "1500000μs", "1s500000000ns"] {
            assert_eq!(parse(text), Ok(Duration::from_millis(1500)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "5", "s", "-1s", "1 s", "1sec", "1e9s", "1..2s", "8760h1s", "1é"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse_positive("0s").is_err());
    }
}
