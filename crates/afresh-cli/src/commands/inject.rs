//! `afresh inject`.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use afresh_engine::failure::Failure;
use afresh_engine::report::text::print;
use afresh_kube::inject::{Settings, manifests};

#[derive(clap::Args, Debug)]
#[command(
    mut_arg("image", |arg| arg.required(true).env("AFRESH_IMAGE")),
    after_help = "Warnings go to stderr. A workload that afresh cannot be added to passes unchanged. Example:
  afresh inject --image registry.example/afresh:0.1.0 <app.yaml | kubectl apply -f -"
)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
}

pub fn main(Args { settings }: Args) -> Result<ExitCode, Failure> {
    if io::stdin().is_terminal() {
        return Err(Failure::usage("give the manifests on stdin, as in `afresh inject <app.yaml`"));
    }
    let mut bytes = Vec::new();
    io::stdin().take(LARGEST + 1).read_to_end(&mut bytes).map_err(|it| failure!("stdin: {it}"))?;
    ensure!(bytes.len() as u64 <= LARGEST, "stdin: it is larger than 64 MiB; give it in parts");
    let stream = afresh_core::text::decode(&bytes);
    let stream = stream.ok_or_else(|| failure!("stdin: it is not text; save it as UTF-8"))?;
    let (output, warnings) =
        manifests::inject_all(&stream, &settings).map_err(|cause| failure!("stdin: {cause}"))?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    print(output).map(|()| ExitCode::SUCCESS)
}

const LARGEST: u64 = 64 << 20;
