//! Whether a reload has worked, by the workers that the target has started since.

use std::cell::RefCell;
use std::time::Duration;

use afresh_rules::InstanceId;
use async_trait::async_trait;

use super::{Answer, Question, Verify};
use crate::process::{Instance, procfs};
use crate::{blocking, duration};

pub struct WorkersProbe {
    /// How long new workers have to live.
    min_age: Duration,
    last: RefCell<Option<Reload>>,
}

struct Reload {
    process: InstanceId,
    /// All workers just before the reload.
    workers: Vec<Worker>,
    /// Workers that an earlier successful reload replaced. They may keep running for a long time.
    retired: Vec<Worker>,
    /// Stays true once set, since workers come and go.
    has_worked: bool,
}

/// A child of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Worker {
    pid: u32,
    /// Since boot.
    started: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum Generation {
    New,
    Young,
    /// So few workers are new that they may only replace crashed ones.
    Partial,
    Same,
}

impl WorkersProbe {
    pub fn new(min_age: Duration) -> Self {
        Self { min_age, last: RefCell::default() }
    }
}

#[async_trait(?Send)]
impl Verify for WorkersProbe {
    fn describe(&self) -> String {
        format!("see new workers live for {} after a reload", duration::format(self.min_age))
    }

    fn needs_reload(&self) -> bool {
        true
    }

    async fn before_reload(&self, process: Option<&Instance>) {
        let last = self.last.take();
        let Some(process) = process else { return };
        let last = last.filter(|last| last.process == *process.id());
        let retired = last.map(|last| if last.has_worked { last.workers } else { last.retired });
        let (workers, retired) = (workers_of(process).await, retired.unwrap_or_default());
        let process = process.id().clone();
        self.last.replace(Some(Reload { process, workers, retired, has_worked: false }));
    }

    async fn verify(&self, Question { process, .. }: &Question) -> Answer {
        let Some(process) = process else { return Answer::Silent };
        let (workers, pid) = (workers_of(process).await, process.pid());
        let mut last = self.last.borrow_mut();
        let last = last.as_mut().filter(|last| last.process == *process.id());
        let Some(last) = last.filter(|last| !(last.workers.is_empty() && workers.is_empty()))
        else {
            return match workers.is_empty() {
                true => Answer::Unknown(format!(
                    "process {pid} has no workers; --verify workers needs the process that starts them"
                )),
                false => Answer::Idle,
            };
        };
        let cutoff = procfs::uptime().saturating_sub(self.min_age);
        match generation(&last.workers, &last.retired, &workers, cutoff) {
            _ if last.has_worked => Answer::Reloaded,
            Generation::New => {
                last.has_worked = true;
                Answer::Reloaded
            }
            Generation::Young => Answer::NotReloaded(format!(
                "the new workers of process {pid} have not lived for {} yet",
                duration::format(self.min_age)
            )),
            Generation::Partial => Answer::Unknown(format!(
                "process {pid} has too few new workers to tell a reload from a respawn, while old ones live"
            )),
            Generation::Same => {
                Answer::NotReloaded(format!("process {pid} has no new workers since the reload"))
            }
        }
    }
}

async fn workers_of(process: &Instance) -> Vec<Worker> {
    let parent = process.pid();
    let worker = |pid| Some(Worker { pid, started: procfs::started(pid)? });
    let is_alive = |pid: &u32| procfs::state(*pid) != Some('Z');
    blocking::run(move || procfs::children(parent).filter(is_alive).filter_map(worker).collect())
        .await
}

/// Workers that started at or before `cutoff` have lived long enough.
fn generation(
    before: &[Worker],
    retired: &[Worker],
    now: &[Worker],
    cutoff: Duration,
) -> Generation {
    let last = Vec::from_iter(before.iter().filter(|worker| !retired.contains(worker)));
    let is_gone = last.iter().all(|worker| !now.contains(worker));
    let is_generation = |count: usize| count > 0 && (is_gone || 2 * count > last.len());
    let new = || now.iter().filter(|worker| !before.contains(worker));
    match (new().filter(|worker| worker.started <= cutoff).count(), new().count()) {
        (lasted, _) if is_generation(lasted) => Generation::New,
        (_, 0) => Generation::Same,
        (lasted, all) if is_generation(all) || lasted < all => Generation::Young,
        _ => Generation::Partial,
    }
}

#[cfg(test)]
mod tests {
    use super::Generation::*;
    use super::*;

    #[test]
    fn a_generation_is_told_from_a_respawn_and_from_workers_that_keep_dying() {
        // A worker's number is also the second in which it started, over ten. Those below 10 are retired.
        let workers = |pids: &[u32]| {
            let started = |pid| Duration::from_secs(u64::from(pid / 10) * 10);
            Vec::from_iter(pids.iter().map(|&pid| Worker { pid, started: started(pid) }))
        };
        for (before, now, expected) in [
            (&[10, 11][..], &[10, 11][..], Same),
            (&[10, 11], &[], Same),
            (&[10, 11], &[20, 21], New),
            (&[10, 11], &[10, 11, 20, 21], New),
            (&[10, 11, 12, 13], &[20], New),
            (&[1, 2, 3, 10, 11], &[1, 2, 3, 20, 21], New),
            (&[10, 11], &[10, 20], Partial),
            (&[10, 11, 12, 20], &[10, 11, 20, 30], Partial),
            (&[10, 11], &[90, 91], Young),
            (&[10, 11], &[10, 11, 20, 90], Young),
        ] {
            let found = generation(
                &workers(before),
                &workers(&[1, 2, 3]),
                &workers(now),
                Duration::from_secs(50),
            );
            assert_eq!(found, expected, "{before:?} {now:?}");
        }
    }
}
