//! `afresh install`, for an init container whose image has no `cp`.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use afresh_engine::failure::Failure;
use afresh_engine::process::requests::Requests;
use futures_util::future::OptionFuture;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The directory that gets the file `afresh`
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// Then keep running, as a sidecar that carries the wrapper's readiness probe
    #[arg(long)]
    stay: bool,
}

pub async fn main(Args { directory, stay }: Args) -> Result<ExitCode, Failure> {
    let remedy = "give a directory that exists and is writable";
    let failure =
        |error| failure!("{}: cannot put afresh there: {error}; {remedy}", directory.display());
    let requests = stay.then(Requests::catch);
    copy_self(&directory).map_err(failure)?;
    OptionFuture::from(requests.map(Requests::shutdown)).await;
    Ok(ExitCode::SUCCESS)
}

/// Copies to a temporary file and renames it, since a running binary cannot be overwritten.
fn copy_self(directory: &Path) -> io::Result<()> {
    let mut copy = tempfile::NamedTempFile::new_in(directory)?;
    io::copy(&mut File::open(std::env::current_exe()?)?, copy.as_file_mut())?;
    copy.as_file().set_permissions(Permissions::from_mode(0o755))?;
    copy.as_file().sync_all()?;
    copy.persist(directory.join("afresh"))?;
    Ok(())
}
