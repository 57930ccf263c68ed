//! The times at which a restart may begin.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

/// A weekly period, in the local time of `zone`. An hour that daylight saving skips is lost, and an
/// hour that it repeats counts twice.
#[derive(Clone, Debug)]
pub struct RestartWindow {
    /// The days on which it opens.
    pub days: Vec<Weekday>,
    pub start: Time,
    /// If this is not later than `start`, the window ends on the next day.
    pub end: Time,
    pub zone: TimeZone,
    /// The window as messages show it: "Sat,Sun 02:00-04:00 Europe/Berlin".
    pub text: String,
}

impl RestartWindow {
    pub fn is_open(&self, at: Timestamp) -> bool {
        let clock = self.zone.to_datetime(at);
        let (day, time) = (clock.weekday(), clock.time());
        let has_opened_today = self.days.contains(&day) && self.start <= time;
        match self.start < self.end {
            true => has_opened_today && time < self.end,
            false => has_opened_today || (self.days.contains(&day.previous()) && time < self.end),
        }
    }

    /// The one of `windows` that opens first, and when. `None` if one is open, or there is none.
    pub fn next_of(windows: &[Self], now: Timestamp) -> Option<(Timestamp, &Self)> {
        let openings = windows.iter().filter_map(|it| Some((it.opens(now)?, it)));
        openings.min_by_key(|(opens, _)| *opens).filter(|(opens, _)| *opens > now)
    }

    /// The first moment from `now` on at which it is open.
    pub fn opens(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_open(now) {
            return Some(now);
        }
        // A window opens when local time reaches its start, or when a clock change jumps into it.
        let days = self.zone.to_datetime(now).date().series(jiff::Span::new().days(1));
        let mut starts = days.take(HORIZON).flat_map(|day| {
            let start = self.zone.to_ambiguous_timestamp(day.to_datetime(self.start));
            [start.earlier(), start.later()].into_iter().flatten()
        });
        let mut jumps = self.zone.following(now).take(2).map(|jump| jump.timestamp());
        let is_opening = |&at: &Timestamp| at > now && self.is_open(at);
        starts.find(is_opening).into_iter().chain(jumps.find(is_opening)).min()
    }
}

impl fmt::Display for RestartWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// How many days to search. Daylight saving may skip a weekly window once.
const HORIZON: usize = 16;

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use jiff::civil::Weekday::{Friday, Saturday, Sunday};

    use super::*;

    /// In 2027 its clocks go from 02:00 to 03:00 on 28 March, and from 03:00 to 02:00 on 31 October.
    fn in_berlin(days: &[Weekday], start: &str, end: &str) -> RestartWindow {
        RestartWindow {
            days: days.to_vec(),
            start: start.parse().unwrap(),
            end: end.parse().unwrap(),
            zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
            text: String::new(),
        }
    }

    #[test]
    fn it_opens_by_the_clock_on_the_wall() {
        for (start, end, now, opens) in [
            ("04:00", "05:00", "2027-03-20T12:00Z", "2027-03-21T03:00Z"),
            ("04:00", "05:00", "2027-03-27T12:00Z", "2027-03-28T02:00Z"),
            ("04:00", "05:00", "2027-03-28T02:59Z", "2027-03-28T02:59Z"),
            ("04:00", "05:00", "2027-03-28T03:00Z", "2027-04-04T02:00Z"),
            // The clock change skips the window's start in the first case, and all of it in the
            // second.
            ("02:30", "04:00", "2027-03-27T12:00Z", "2027-03-28T01:00Z"),
            ("02:00", "03:00", "2027-03-21T12:00Z", "2027-04-04T00:00Z"),
            // The clock change repeats the window.
            ("02:10", "02:20", "2027-10-30T12:00Z", "2027-10-31T00:10Z"),
            ("02:10", "02:20", "2027-10-31T00:20Z", "2027-10-31T01:10Z"),
            ("01:00", "02:30", "2027-10-31T00:45Z", "2027-10-31T01:00Z"),
        ] {
            let found = in_berlin(&[Sunday], start, end).opens(now.parse().unwrap());
            assert_eq!(found, opens.parse().ok(), "{start}-{end} at {now}");
        }
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_begins() {
        let window = in_berlin(&[Friday], "22:00", "02:00");
        for (at, is_open) in [
            ("2027-01-08T01:00+01", false),
            ("2027-01-08T22:00+01", true),
            ("2027-01-09T01:59+01", true),
            ("2027-01-09T02:00+01", false),
            ("2027-01-09T23:00+01", false),
        ] {
            assert_eq!(window.is_open(at.parse().unwrap()), is_open, "{at}");
        }
    }

    #[test]
    fn the_opening_is_the_first_open_minute() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut time = || format!("{:02}:{:02}", random.u8(..5), 30 * random.u8(..2));
            let window = in_berlin(&[Saturday, Sunday], &time(), &time());
            let jump = ["2027-03-28T01:00Z", "2027-10-31T01:00Z"][random.usize(..2)];
            let now = jump.parse::<Timestamp>().unwrap() + (15 * random.i64(-100..20)).minutes();
            let first = now.series(15.minutes()).find(|&at| window.is_open(at));
            assert_eq!(window.opens(now), first, "{window:?} at {now}");
        }
    }
}
