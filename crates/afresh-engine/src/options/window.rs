//! The value of `--window`: days, hours and a time zone.

use afresh_rules::RestartWindow;
use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

pub fn parse(text: &str) -> Result<RestartWindow, String> {
    // Normalise spacing and dashes, as in text pasted from a document.
    let text = Vec::from_iter(text.split_whitespace()).join(" ").replace('\u{2013}', "-");
    let text = text.replace(", ", ",").replace(" - ", "-");
    let mut words = text.split(' ').peekable();
    let days = words.next_if(|word| days(word).is_some()).and_then(days);
    let hours = words
        .next_if(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(hours)
        .transpose()?;
    let name = words.next();
    ensure!((days.is_some() || hours.is_some()) && words.next().is_none(), "{REMEDY}");
    let zone = name.map_or_else(own_zone, zone)?;
    let text = match name {
        Some(_) => text.clone(),
        None => format!("{text} {}", zone.iana_name().unwrap_or("local time")),
    };
    let (start, end) = hours.unwrap_or_default();
    let days = days.unwrap_or_else(|| Weekday::Monday.cycle_forward().take(7).collect());
    Ok(RestartWindow { days, start, end, zone, text })
}

/// `Mon-Fri`, `Sat,Sun` or `Fri..Mon`.
fn days(word: &str) -> Option<Vec<Weekday>> {
    let day = |name: &str| {
        let is_meant =
            |day: &Weekday| format!("{day:?}").to_lowercase().starts_with(&name.to_lowercase());
        Weekday::Monday.cycle_forward().take(7).find(is_meant).filter(|_| name.len() >= 3)
    };
    let mut days = Vec::new();
    for range in word.replace("..", "-").split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        days.extend(first.cycle_forward().take(1 + first.until(last) as usize));
    }
    Some(days)
}

fn hours(word: &str) -> Result<(Time, Time), String> {
    let time = |text: &str| Time::strptime("%H:%M", text).ok();
    let (start, end) = word.split_once('-').ok_or(REMEDY)?;
    match (time(start), time(end)) {
        (Some(start), None) if end == "24:00" => Ok((start, Time::midnight())),
        (Some(start), Some(end)) if start != end => Ok((start, end)),
        (Some(_), Some(_)) => bail!("it ends when it begins; for whole days, give only the days"),
        _ => bail!("write the hours as on a 24-hour clock, such as 22:00-04:30"),
    }
}

fn own_zone() -> Result<TimeZone, String> {
    match (TimeZone::try_system(), std::env::var_os("TZ")) {
        (Err(_), Some(_)) => bail!("the time zone in TZ is not known; mend that, or name one here"),
        (zone, _) => Ok(zone.unwrap_or(TimeZone::UTC)),
    }
}

fn zone(name: &str) -> Result<TimeZone, String> {
    // Require daylight saving rules: in a bare POSIX offset, UTC+2 is west of Greenwich.
    let by_rules = || TimeZone::posix(name).ok().filter(|_| name.contains(','));
    TimeZone::get(name).ok().or_else(by_rules).ok_or_else(|| {
        "that time zone is not known; give a name such as Europe/Berlin, or UTC".to_owned()
    })
}

const REMEDY: &str =
    "give days, hours or both, and then a time zone, as in 'Sat,Sun 02:00-04:00 Europe/Berlin'";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_people_write_it() {
        for (text, days, hours) in [
            ("Sat,Sun 02:00-04:00 UTC", "67", "02:00:00 04:00:00"),
            (" sat, SUNDAY\t2:00 \u{2013} 4:00  utc ", "67", "02:00:00 04:00:00"),
            ("Fri..Mon,Wed 22:30-24:00", "56713", "22:30:00 00:00:00"),
            ("Tues-Thurs", "234", "00:00:00 00:00:00"),
            ("23:00-01:00 CET-1CEST,M3.5.0,M10.5.0/3", "1234567", "23:00:00 01:00:00"),
        ] {
            let window = parse(text).unwrap();
            let read = String::from_iter(
                window.days.iter().map(|it| it.to_monday_one_offset().to_string()),
            );
            assert_eq!(
                (&*read, &*format!("{} {}", window.start, window.end)),
                (days, hours),
                "{text}"
            );
        }
    }

    #[test]
    fn a_mistake_gets_its_remedy() {
        for (text, remedy) in [
            ("", "give days, hours or both"),
            ("UTC", "give days, hours or both"),
            ("Satruday 02:00-04:00", "give days, hours or both"),
            ("02:00-04:00 Sat UTC", "give days, hours or both"),
            ("02:00", "give days, hours or both"),
            ("2am-4am", "24-hour clock"),
            ("25:00-26:00", "24-hour clock"),
            ("02:00-02:00", "ends when it begins"),
            ("02:00-04:00 Europe/Berln", "time zone"),
            ("02:00-04:00 UTC+2", "time zone"),
        ] {
            assert!(parse(text).unwrap_err().contains(remedy), "{text}");
        }
    }
}
