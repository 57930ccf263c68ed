//! Reads a pid file on another thread, so that a hung mount holds up no other rule.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use crate::blocking::Call;

/// The process ID, if the file holds one, and the file's owner and time.
pub type Reading = io::Result<(Option<u32>, Metadata)>;

pub async fn read(call: &mut Call<Reading>, path: &Path) -> Reading {
    let cause = "its file system does not answer; look for a hung disk or network mount";
    let path = path.to_owned();
    let reading = call.run(HUNG, move || read_now(&path)).await;
    reading.unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::TimedOut, cause)))
}

fn read_now(path: &Path) -> Reading {
    // Opening a FIFO would wait for a writer.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    // Taken before the text, so that a new time never vouches for an old number.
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
