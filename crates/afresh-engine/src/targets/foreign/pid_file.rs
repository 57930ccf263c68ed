//! Reads a pid file, finds the process that it names, and checks that the file is not stale.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use afresh_rules::Finding;

use super::access::Credentials;
use super::{pod, selector};
use crate::blocking::Call;
use crate::process::Instance;

/// The process ID, if the file holds one, and the file's owner and time.
pub type Reading = io::Result<(Option<u32>, Metadata)>;

/// On another thread, so that a hung mount holds up no other rule.
pub async fn read(call: &mut Call<Reading>, path: &Path) -> Reading {
    let cause = "its file system does not answer; look for a hung disk or network mount";
    let path = path.to_owned();
    let reading = call.run(c"pid-file", HUNG, move || read_now(&path)).await;
    reading.unwrap_or_else(|| Err(io::Error::new(ErrorKind::TimedOut, cause)))
}

fn read_now(path: &Path) -> Reading {
    // Opening a FIFO would wait for a writer.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    // Read before the text, so that a new mtime is never paired with an old PID.
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = Vec::with_capacity(LONGEST);
    file.take(LONGEST as u64).read_to_end(&mut text)?;
    Ok((parse(&text), metadata))
}

pub fn parse(text: &[u8]) -> Option<u32> {
    let line = text.split(|&byte| byte == b'\n').next()?;
    let pid: i32 = str::from_utf8(line).ok()?.trim().parse().ok()?;
    u32::try_from(pid).ok().filter(|&pid| pid > 0)
}

/// The process that the file names. `held`, which an earlier look found, is not checked again.
pub fn find(path: &Path, reading: Reading, held: Option<&Instance>) -> Result<Instance, Finding> {
    let file = path.display();
    let (pid, metadata) = reading.map_err(|error| match error.kind() {
        ErrorKind::NotFound => pod::no_pid_file(path),
        _ => Finding::Broken(format!("cannot read the pid file {file}: {error}")),
    })?;
    // The text is never shown: the flag may name a secret by mistake.
    let Some(pid) = pid else {
        return Err(Finding::Doubtful(format!("the first line of {file} is not a process ID")));
    };
    if let Some(held) = held.filter(|held| held.pid() == pid) {
        return Ok(held.clone());
    }
    if pid == std::process::id() {
        return Err(pod::not_found(format!("{file} names process {pid}, which is afresh itself")));
    }
    let stale = |why| pod::not_found(format!("the pid file {file} is stale: process {pid} {why}"));
    let process = selector::open(pid).map_err(Finding::Broken)?;
    let process = process.ok_or_else(|| stale("does not exist"))?;
    if metadata.modified().is_ok_and(|written| written < process.started_at() - CLOCK_SLACK) {
        return Err(stale("started after it was written"));
    }
    // Otherwise the file's owner could point a privileged afresh at any process.
    let owner = metadata.uid();
    if ![0, rustix::process::geteuid().as_raw()].contains(&owner)
        && let Some(target) = Credentials::of(pid).filter(|target| !target.has_uid(owner))
    {
        return Err(Finding::Broken(format!(
            "the pid file {file} belongs to uid {owner}, but names process {pid} of uid {}; make \
             that user or root its owner",
            target.uid()
        )));
    }
    Ok(process)
}

/// Covers file systems that keep whole seconds, and small corrections of the clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
const LONGEST: usize = 64;
const HUNG: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn takes_the_first_line() {
        for text in ["42", "42\n", "  42 \r\n", "42\n/var/lib/postgresql\n1700000000\n"] {
            assert_eq!(parse(text.as_bytes()), Some(42), "{text:?}");
        }
    }

    #[test]
    fn refuses_what_kill_would_take_for_a_group() {
        for text in ["", "\n42", "0", "-1", "-42", "4294967295", "42 43", "pid"] {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
