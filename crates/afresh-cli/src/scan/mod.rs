//! `afresh scan`.

use std::process::ExitCode;

use crate::failure::Failure;
use crate::preset::Preset;
use crate::process::{procfs, sockets};
use crate::report::text;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Look only at the process with this ID
    #[arg(long, value_name = "N", required = true)]
    pid: Vec<u32>,
}

pub async fn main(args: Args) -> Result<ExitCode, Failure> {
    for pid in args.pid {
        let name = procfs::read(pid, "comm").unwrap_or_default();
        let preset = Preset::of_program(name.trim()).map_or("-", |preset| preset.name);
        for listener in sockets::listening(pid).map_err(|it| failure!("process {pid}: {it}"))? {
            let state = if listener.connect().await.is_ok() { "open" } else { "closed" };
            text::print(format!("{pid} {preset} {} {state}\n", listener.address))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
