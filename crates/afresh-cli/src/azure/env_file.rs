//! `--write-env`: how a sidecar hands its address and its secret to the program.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path};

use afresh_engine::failure::Failure;
use afresh_engine::private_file::write_private;
use secrecy::{ExposeSecret, SecretString};

use super::endpoint::secret_from;
use super::environment::{CHAIN, ENDPOINT, SECRET, url};

pub fn write(path: &Path, address: SocketAddr, secret: &SecretString) -> Result<(), Failure> {
    let (url, secret) = (url(address), secret.expose_secret());
    let text = format!("{HEADING}\n{ENDPOINT}={url}\n{SECRET}={secret}\n{}={}\n", CHAIN.0, CHAIN.1);
    let written = path::absolute(path).and_then(|path| write_private(&path, text.as_bytes()));
    written.map_err(|error| unusable(path, &error))
}

/// The secret that an earlier run wrote, unless another user could have chosen it or read it.
///
/// Fails for a file that afresh did not write, which must not be replaced.
pub fn read_secret(path: &Path) -> Result<Option<SecretString>, Failure> {
    let read = || -> io::Result<_> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        let mut text = String::new();
        if metadata.is_file() {
            file.take(LARGEST).read_to_string(&mut text)?;
        }
        Ok((metadata, text))
    };
    let (metadata, text) = match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| unusable(path, &error))?,
    };
    let value = |line, name| str::strip_prefix(line, name)?.strip_prefix('=');
    let secret = match Vec::from_iter(text.lines())[..] {
        [] if metadata.is_file() => return Ok(None),
        [HEADING, url, secret, chain]
            if value(url, ENDPOINT).and(value(chain, CHAIN.0)).is_some() =>
        {
            value(secret, SECRET)
        }
        _ => None,
    };
    let Some(secret) = secret else {
        bail!("--write-env {}: holds what afresh did not write; name a new file", path.display());
    };
    // Allow group access, which a pod's `fsGroup` may add.
    let is_private =
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o007 == 0;
    Ok(secret_from(secret).ok().filter(|_| is_private))
}

fn unusable(path: &Path, error: &io::Error) -> Failure {
    failure!("--write-env {}: {error}; name a file that this user may write", path.display())
}

const HEADING: &str = "# Written by afresh azure, format 1";
const LARGEST: u64 = 4096;
