//! Checks that etcd would restart with its data. On an empty directory, it would start too and
//! report itself healthy.

use std::path::{Path, PathBuf};

use crate::discovery::{Plan, Program};
use crate::knowledge::Component;

/// Blocks. `pid` is the process that runs now.
pub fn check(plan: &Plan, pid: u32) -> Result<(), String> {
    let (next, running, title) = (plan.program(), plan.running(), plan.title());
    if next.component != Some(Component::Etcd) {
        return Ok(());
    }
    let directory = data_directory(next);
    let inside = directory.strip_prefix("/").unwrap_or(&directory);
    let member = Path::new(&format!("/proc/{pid}/root")).join(inside).join("member");
    // For a pod, afresh does not know what the config said at the start, so check that the data
    // exists.
    let is_empty = plan.owner.manifest().is_some()
        && next.flags.value("config-file").is_some()
        && member.try_exists().is_ok_and(|exists| !exists);
    let has_moved = directory != data_directory(running)
        || next.flags.value("wal-dir") != running.flags.value("wal-dir");
    ensure!(
        !is_empty && !has_moved,
        "{title} would look for its data in another place, and could start with none; mend its \
         data-dir and wal-dir, or move the data and restart it yourself"
    );
    ensure!(
        !next.flags.is_true("force-new-cluster"),
        "{title} would drop the other members, since force-new-cluster is set; unset that, or \
         restart it yourself"
    );
    Ok(())
}

fn data_directory(program: &Program) -> PathBuf {
    let usual = format!("{}.etcd", program.flags.value("name").unwrap_or("default"));
    program.absolute(program.flags.value("data-dir").unwrap_or(&usual))
}
