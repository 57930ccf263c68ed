//! What afresh can tell about the Kubernetes pod around it, without asking the API.

use std::env;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use afresh_rules::Finding;

use super::table::Entry;
use crate::duration;
use crate::process::procfs;

pub fn is_pod() -> bool {
    *PID_NAMESPACE != PidNamespace::NoPod
}

/// Adds to `what` the reason why a running target might be out of sight.
pub fn not_found(what: String) -> Finding {
    const REMEDY: &str = "afresh sees only its own container; set `shareProcessNamespace: true` \
                          in the pod's spec";
    match *PID_NAMESPACE {
        PidNamespace::Alone => Finding::Broken(format!("{what}: {REMEDY}")),
        // The target may yet start in this container.
        PidNamespace::Unshared => Finding::Doubtful(format!("{what}: {REMEDY}")),
        _ if *HIDES_PROCESSES => Finding::Doubtful(format!(
            "{what}, though /proc hides those of other users (hidepid); run afresh as the \
             target's user"
        )),
        _ => Finding::Doubtful(what),
    }
}

pub fn no_pid_file(path: &Path) -> Finding {
    let what = format!("the pid file {} does not exist", path.display());
    match *PID_NAMESPACE {
        PidNamespace::Shared => Finding::Doubtful(format!(
            "{what} in afresh's container; it must be on a volume that both containers mount"
        )),
        _ => not_found(what),
    }
}

/// The cgroup of `pid`, if it is in another container of our pod. Each run has a new cgroup.
pub fn sibling_container(pid: u32) -> Option<String> {
    let theirs = (*PID_NAMESPACE == PidNamespace::Shared).then(|| procfs::read(pid, "cgroup"))?;
    theirs.filter(|theirs| Some(theirs) != procfs::read(std::process::id(), "cgroup").as_ref())
}

/// The kubelet's delay before it starts a container again, worked out from the exits we saw.
#[derive(Default)]
pub struct BackOff {
    last_container: String,
    delay: Option<Duration>,
    exited: Option<Instant>,
}

impl BackOff {
    pub fn exited(&mut self, container: String, lived: Duration, now: Instant) {
        self.exited = Some(now);
        // Several processes may come and go in one run of a container.
        if container != self.last_container {
            self.last_container = container;
            self.delay = Some(match self.delay {
                Some(delay) if lived <= BACK_OFF_RESET => (delay * 2).clamp(SHORTEST, LONGEST),
                _ => Duration::ZERO,
            });
        }
    }

    /// What we wait for, and until when if that is known. `None` if the kubelet is not involved.
    pub fn wait(&self, now: Instant) -> Option<(String, Option<Instant>)> {
        const WAITING: &str = "waiting for the kubelet to start the container again";
        let (delay, exited) = self.delay.zip(self.exited)?;
        Some(if now > exited + delay + START_UP {
            // There were exits before afresh started, or the kubelet has other settings.
            (format!("{WAITING}; its back-off can last up to {}", duration::format(LONGEST)), None)
        } else if delay.is_zero() {
            (WAITING.to_owned(), None)
        } else {
            let reason =
                format!("{WAITING}, after its back-off of about {}", duration::format(delay));
            (reason, Some(exited + delay))
        })
    }
}

#[derive(PartialEq, Eq)]
enum PidNamespace {
    NoPod,
    /// `shareProcessNamespace`: PID 1 is the pod's pause process.
    Shared,
    /// `hostPID`.
    Node,
    /// PID 1 is in our container.
    Unshared,
    /// PID 1 is afresh.
    Alone,
}

impl PidNamespace {
    fn detect() -> Self {
        // The kubelet sets the variable in every container, whatever `enableServiceLinks` says.
        if env::var_os("KUBERNETES_SERVICE_HOST").is_none_or(|host| host.is_empty()) {
            return Self::NoPod;
        }
        let names = |pid| Entry::read_with_names(pid).map(|(_, names)| names).unwrap_or_default();
        let (init, own) = (names(1), std::process::id());
        if init.iter().any(|name| name == "pause" || name == "pod") {
            Self::Shared
        } else if procfs::read(1, "cgroup") != procfs::read(own, "cgroup") {
            Self::Node
        } else if init == names(own) {
            Self::Alone
        } else {
            Self::Unshared
        }
    }
}

static PID_NAMESPACE: LazyLock<PidNamespace> = LazyLock::new(PidNamespace::detect);
static HIDES_PROCESSES: LazyLock<bool> = LazyLock::new(|| !Path::new("/proc/1/stat").exists());

const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(300);
/// A container that ran for longer than this is restarted at once.
const BACK_OFF_RESET: Duration = Duration::from_secs(600);
/// How long the kubelet may take to notice an exit and start a container.
const START_UP: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_five_minutes_and_a_long_run_resets_it() {
        let (mut back_off, now) = (BackOff::default(), Instant::now());
        assert_eq!(back_off.wait(now), None);
        let lives = [5, 5, 5, 5, 5, 5, 5, 5, 601, 5];
        let delays = lives.iter().enumerate().map(|(run, &lived)| {
            // The second exit is of another process in the same run.
            for _ in 0..2 {
                back_off.exited(format!("run {run}"), Duration::from_secs(lived), now);
            }
            back_off.wait(now).unwrap().1.map_or(0, |until| (until - now).as_secs())
        });
        assert_eq!(delays.collect::<Vec<_>>(), [0, 10, 20, 40, 80, 160, 300, 300, 0, 10]);
    }

    #[test]
    fn an_overdue_container_gets_no_estimate() {
        let (mut back_off, now) = (BackOff::default(), Instant::now());
        back_off.exited("run".to_owned(), Duration::ZERO, now);
        let (reason, until) = back_off.wait(now + Duration::from_secs(6)).unwrap();
        assert!(reason.ends_with("back-off can last up to 5m") && until.is_none(), "{reason}");
    }
}
