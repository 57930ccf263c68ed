//! Durations as the command line spells them: `500ms`, `30s`, `1m30s`.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, String> {
    const REMEDY: &str = "write a number and a unit (ms, s, m, h), as in 500ms or 1m30s";
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let mut rest = text;
    let mut seconds = 0.0;
    loop {
        let (number, tail) = split_where(rest, |c| !c.is_ascii_digit() && c != '.');
        let (unit, tail) = split_where(tail, |c| c.is_ascii_digit());
        let (Ok(number), Some((_, scale))) =
            (number.parse::<f64>(), UNITS.iter().find(|(name, _)| *name == unit))
        else {
            return Err(REMEDY.to_owned());
        };
        seconds += number * (*scale as f64) / 1000.0;
        ensure!(seconds <= LONGEST.as_secs_f64(), "it is longer than a year; give at most 8760h");
        if tail.is_empty() {
            return Ok(Duration::from_secs_f64(seconds));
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
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "5", "s", "-1s", "1 s", "1sec", "1e9s", "1..2s", "8760h1s", "1é"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse_positive("0s").is_err());
    }
}
