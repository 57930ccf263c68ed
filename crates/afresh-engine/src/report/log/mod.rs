//! The log on stderr.

mod line;
mod sink;

use std::sync::LazyLock;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use self::line::Line;
use self::sink::Sink;
use crate::options::LogFormat;

/// Sends `tracing` events to stderr. Called once, before the runtime starts.
pub fn init(format: LogFormat) {
    let setting = std::env::var_os("AFRESH_LOG").unwrap_or_default();
    let level = parse_level(&setting.to_string_lossy());
    SINK.start(format);
    let log = Log { format, level: level.unwrap_or(LevelFilter::INFO) };
    if tracing::subscriber::set_global_default(log).is_err() {
        return;
    }
    // The default hook writes to stderr itself, and would hang with it.
    std::panic::set_hook(Box::new(|panic| {
        let formatted = panic.payload().downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(panic.payload().downcast_ref().copied()).unwrap_or("a panic");
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        // This parser's panics are caught, and reported as a mistake in the file.
        if place.contains("libyaml-safer") {
            return;
        }
        tracing::error!("a bug in afresh at {place}: {cause}");
        flush();
    }));
    if level.is_none() {
        tracing::warn!("AFRESH_LOG names no level; give error, warn, info, debug or trace");
    }
}

/// Gives queued lines a moment to leave before the process exits.
pub fn flush() {
    SINK.flush();
}

struct Log {
    format: LogFormat,
    level: LevelFilter,
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Dependencies log headers, bodies and config files, so they are filtered out at every
        // level.
        let krate = metadata.target().split("::").next();
        metadata.is_event()
            && *metadata.level() <= self.level
            && krate.is_some_and(|name| name == "afresh" || name.starts_with("afresh_"))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line::new(*event.metadata().level(), String::new());
        event.record(&mut line);
        SINK.push(&line.render(self.format, jiff::Timestamp::now()));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

fn parse_level(setting: &str) -> Option<LevelFilter> {
    match setting.trim().to_ascii_lowercase().as_str() {
        "error" => Some(LevelFilter::ERROR),
        "warn" | "warning" => Some(LevelFilter::WARN),
        "info" | "" => Some(LevelFilter::INFO),
        "debug" => Some(LevelFilter::DEBUG),
        "trace" => Some(LevelFilter::TRACE),
        _ => None,
    }
}

static SINK: LazyLock<Sink> = LazyLock::new(Sink::default);
