//! Why afresh may not read or signal a process, and what to change.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::pod;
use crate::process::procfs::Status;

/// Why we cannot read the files of `pid`. `None` if we can.
pub fn unreadable(pid: u32) -> Option<String> {
    let denied = fs::read_link(format!("/proc/{pid}/root")).err()?;
    if denied.kind() != ErrorKind::PermissionDenied {
        return None;
    }
    // A process that is exiting looks like one that is not dumpable.
    let target = Credentials::of(pid).filter(|target| target.has_memory)?;
    let why = why_unreadable(&Credentials::own()?, &target, pod::is_pod());
    Some(format!("cannot read the files of process {pid}: {why}"))
}

/// Why we cannot signal `pid`. `None` if we can.
pub fn unsignallable(pid: u32) -> Option<String> {
    if test_kill_process(Pid::from_raw(pid.try_into().ok()?)?) != Err(Errno::PERM) {
        return None;
    }
    let why = why_unsignallable(&Credentials::own()?, &Credentials::of(pid)?, pod::is_pod());
    Some(format!("cannot signal process {pid}: {why}"))
}

/// Follows the checks of ptrace(2), "Ptrace access mode checking", in their order.
fn why_unreadable(own: &Credentials, target: &Credentials, in_pod: bool) -> String {
    let (uid, gid, own_gid) = (target.uid(), target.gids[EFFECTIVE], own.gids[EFFECTIVE]);
    if uid != own.uid() {
        let group = format!(" and `runAsGroup: {gid}`");
        let group = if gid == own_gid { "" } else { &group };
        return other_user(own, target, in_pod, group);
    }
    if gid != own_gid {
        let remedy = match in_pod {
            true => format!("set `runAsGroup: {gid}` {IN_CONTEXT}"),
            false => format!("run afresh with gid {gid}"),
        };
        return format!("it runs with gid {gid}, and afresh with {own_gid}; {remedy}");
    }
    let cause = if target.capabilities & !own.capabilities != 0 {
        "it has capabilities that afresh lacks"
    } else if !target.dumpable {
        "it is not dumpable, as after a change of user, with file capabilities or by its own wish"
    } else {
        return "a security module such as AppArmor or SELinux forbids it; allow afresh to read \
                the process (ptrace), or give it the files and drop --in-target"
            .to_owned();
    };
    let remedy = match in_pod {
        true => format!(
            "mount the volume in afresh's container too and drop --in-target, or set \
             `runAsUser: 0` and `capabilities: {{add: [SYS_PTRACE, KILL]}}` {IN_CONTEXT}"
        ),
        false => "drop --in-target, or run afresh as root with CAP_SYS_PTRACE".to_owned(),
    };
    format!("{cause}; {remedy}")
}

fn why_unsignallable(own: &Credentials, target: &Credentials, in_pod: bool) -> String {
    if target.uids[REAL] == own.uid() {
        return "a security module such as AppArmor or SELinux forbids it; allow afresh to send \
                it signals"
            .to_owned();
    }
    other_user(own, target, in_pod, "")
}

fn other_user(own: &Credentials, target: &Credentials, in_pod: bool, group: &str) -> String {
    let uid = target.uid();
    let remedy = match in_pod {
        true => format!(
            "set `runAsUser: {uid}`{group} {IN_CONTEXT}, or for an injected one in the program's"
        ),
        false if uid == 0 => "run afresh as root".to_owned(),
        false => format!("run afresh as uid {uid}, or as root with its capabilities"),
    };
    format!("it runs as uid {uid}, and afresh as uid {}; {remedy}", own.uid())
}

/// Who a process is, from `/proc/PID/status`, which everyone may read.
pub struct Credentials {
    /// Real, effective and saved.
    uids: [u32; 3],
    gids: [u32; 3],
    /// The permitted set.
    capabilities: u64,
    dumpable: bool,
    has_memory: bool,
}

impl Credentials {
    pub fn of(pid: u32) -> Option<Self> {
        let status = Status::read(pid)?;
        let ids = |name| status.ids(name)?.first_chunk::<3>().copied();
        let (uids, gids, capabilities) = (ids("Uid")?, ids("Gid")?, status.mask("CapPrm")?);
        // The `/proc` files of a process that is not dumpable belong to root.
        let dumpable = fs::metadata(format!("/proc/{pid}/status")).ok()?.uid() == uids[EFFECTIVE];
        Some(Self {
            uids,
            gids,
            capabilities,
            dumpable,
            has_memory: status.field("VmSize").is_some(),
        })
    }

    fn own() -> Option<Self> {
        Self::of(std::process::id())
    }

    pub fn uid(&self) -> u32 {
        self.uids[EFFECTIVE]
    }

    pub fn has_uid(&self, uid: u32) -> bool {
        self.uids.contains(&uid)
    }
}

const REAL: usize = 0;
const EFFECTIVE: usize = 1;
const IN_CONTEXT: &str = "in the securityContext of afresh's container";

#[cfg(test)]
mod tests {
    use super::*;

    fn user(uid: u32, gid: u32) -> Credentials {
        Credentials {
            uids: [uid; 3],
            gids: [gid; 3],
            capabilities: 0,
            dumpable: true,
            has_memory: true,
        }
    }

    #[test]
    fn each_obstacle_gets_its_own_remedy() {
        let capable = Credentials { capabilities: 0x400, ..user(1000, 1000) };
        let undumpable = Credentials { dumpable: false, ..user(1000, 1000) };
        for (target, cause, remedy) in [
            (user(101, 1000), "as uid 101", "`runAsUser: 101` in"),
            (user(101, 102), "as uid 101", "`runAsUser: 101` and `runAsGroup: 102` in"),
            (user(1000, 0), "with gid 0", "`runAsGroup: 0` in"),
            (capable, "capabilities that afresh lacks", "SYS_PTRACE"),
            (undumpable, "not dumpable", "drop --in-target"),
            (user(1000, 1000), "AppArmor", "ptrace"),
        ] {
            let why = why_unreadable(&user(1000, 1000), &target, true);
            assert!(why.contains(cause) && why.contains(remedy), "{why}");
            let elsewhere = why_unreadable(&user(1000, 1000), &target, false);
            assert!(elsewhere.contains(cause) && !elsewhere.contains("runAs"), "{elsewhere}");
        }
    }
}
