//! The report of a drill on stdout: tables that fill as it goes, in colour on a terminal.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use afresh_engine::failure::Failure;

/// The values are ANSI SGR codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Doubtful = 33,
}

/// A heading and a width. As in `printf`, a negative width aligns to the left.
pub type Column = (&'static str, isize);

pub fn say(text: &str) -> Result<(), Failure> {
    line(Tone::Plain, text)
}

pub fn line(tone: Tone, text: &str) -> Result<(), Failure> {
    print(&format!("{}\n", paint(tone, text)))
}

pub fn headings(columns: &[Column]) -> Result<(), Failure> {
    let cells: Vec<_> = columns.iter().map(|&(heading, _)| (Tone::Faint, heading)).collect();
    end_row(columns, &cells)
}

/// Prints the cells that are known before the work, to show what is going on.
pub fn begin_row(columns: &[Column], cells: &[(Tone, &str)]) -> Result<(), Failure> {
    print(&lay_out(columns, cells))
}

/// Prints the cells of the last columns.
pub fn end_row(columns: &[Column], cells: &[(Tone, &str)]) -> Result<(), Failure> {
    print(&(lay_out(&columns[columns.len() - cells.len()..], cells) + "\n"))
}

/// Leaves a row that will not be finished.
pub fn abandon_line() {
    let _ = print("\n");
}

/// Shows what a program printed last.
pub fn quote(lines: &[String]) -> Result<(), Failure> {
    lines.iter().try_for_each(|text| line(Tone::Faint, &format!("    | {text}")))
}

fn lay_out(columns: &[Column], cells: &[(Tone, &str)]) -> String {
    let mut row = String::new();
    for (&(_, width), &(tone, text)) in columns.iter().zip(cells) {
        let padding = " ".repeat(width.unsigned_abs().saturating_sub(text.chars().count()));
        let (before, after) = if width > 0 { (&*padding, "") } else { ("", &*padding) };
        row += &format!("  {before}{}{after}", paint(tone, text));
    }
    row
}

fn paint(tone: Tone, text: &str) -> String {
    let colour = io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_some_and(|term| term != "dumb");
    match colour && tone != Tone::Plain {
        true => format!("\x1b[{}m{text}\x1b[0m", tone as u8),
        false => text.to_owned(),
    }
}

/// A measured time, with no more digits than mean something.
pub fn elapsed(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", time.as_secs_f64()),
    }
}

fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(|error| failure!("cannot write the report: {error}"))
}
