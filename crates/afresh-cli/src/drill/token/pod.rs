//! What a client finds in a pod: two variables, and a service account at a fixed path.

use std::env;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use afresh_engine::failure::Failure;
use afresh_engine::process::View;
use rustix::thread::{CapabilitySet, capabilities};

/// Where the client sees the account.
pub const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Where the drill stores the account.
pub fn account(scratch: &Path) -> PathBuf {
    scratch.join(ACCOUNT.trim_start_matches("/var/"))
}

/// Has `command` run in a mount namespace with that account, and with no kubeconfig to prefer.
pub fn enter(command: &mut Command, scratch: &Path, api: SocketAddr) -> Result<(), Failure> {
    command.env("KUBERNETES_SERVICE_HOST", api.ip().to_string());
    command.env("KUBERNETES_SERVICE_PORT", api.port().to_string()).env_remove("KUBECONFIG");
    let may_mount =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_ADMIN));
    let view = binds(scratch).map(|binds| View { binds, needs_user_namespace: !may_mount });
    view.and_then(|view| view.apply_to(command))
        .map_err(|error| failure!("--in-cluster: cannot make a copy of {RUN}: {error}"))
}

/// Nothing may be created in the real `/var/run`, so a directory with the same entries covers it.
fn binds(scratch: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let (cover, mut binds) = (scratch.join("run"), Vec::new());
    // In a real pod, the real account is left out this way.
    for (below, left_out) in [("", "secrets"), ("secrets", "kubernetes.io")] {
        let entries = fs::read_dir(Path::new(RUN).join(below)).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name() != left_out) {
            let (kind, place) = (entry.file_type()?, cover.join(below).join(entry.file_name()));
            if kind.is_symlink() {
                symlink(fs::read_link(entry.path())?, place)?;
                continue;
            }
            if kind.is_dir() { fs::create_dir(&place) } else { File::create(&place).map(drop) }?;
            binds.push((entry.path(), place));
        }
    }
    if let Some(own) = env::home_dir().map(|home| home.join(".kube")).filter(|it| it.is_dir()) {
        let empty = scratch.join("kube");
        fs::create_dir(&empty)?;
        binds.push((empty, own));
    }
    binds.push((cover, RUN.into()));
    Ok(binds)
}

const RUN: &str = "/var/run";
