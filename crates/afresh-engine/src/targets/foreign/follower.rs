//! Follows a selector from one process to the next.
//!
//! Rules with the same selector share a follower. While a process lives, the follower sleeps on its
//! pidfd. Followers that have to poll do so on a shared tick, so that one wake-up and one scan of
//! `/proc` serve them all.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use afresh_rules::{ExitKind, Finding};
use tokio::sync::watch;
use tokio::time::sleep_until;

use super::by_name::{self, ExitedMaster, Known, Wanted};
use super::pid_file;
use super::pid_file::Reading;
use super::pod::{self, BackOff};
use super::selector::{self, Selector};
use super::table::{Entry, Table};
use crate::blocking::Call;
use crate::process::Instance;
use crate::targets::Presence;

pub struct Follower {
    pub selector: Selector,
    pub presence: watch::Sender<Presence>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    /// Why the last look found nothing, if that is worth a warning.
    miss: Option<Finding>,
    exited_masters: Vec<ExitedMaster>,
    back_off: BackOff,
    /// The last read of the pid file got no answer.
    is_hung: bool,
    /// What the pid file held at the last look. `None` before the first.
    named: Option<Option<u32>>,
}

impl State {
    fn known(&self) -> Known<'_> {
        let held = self.held.as_ref().and_then(|held| held.entry.as_ref());
        Known { held, exited_masters: &self.exited_masters }
    }

    /// Drops the process, and remembers it so that its leftover workers can be recognised.
    fn release(&mut self) -> Option<Instance> {
        let Held { process, entry, container } = self.held.take()?;
        if self.exited_masters.len() == REMEMBERED {
            self.exited_masters.remove(0);
        }
        self.exited_masters.extend(entry.map(ExitedMaster::now));
        if let Some(container) = container.filter(|_| process.has_exited()) {
            self.back_off.exited(container, process.started().elapsed(), Instant::now());
        }
        Some(process)
    }
}

/// A live process, with the facts that cannot be read once it has exited.
struct Held {
    process: Instance,
    entry: Option<Entry>,
    container: Option<String>,
}

impl Follower {
    pub fn shared(selector: Selector) -> Rc<Self> {
        let start = || {
            let (selector, presence) = (selector.clone(), watch::Sender::new(UNKNOWN));
            let follower = Rc::new(Self { selector, presence, state: RefCell::default() });
            tokio::task::spawn_local(follower.clone().follow());
            follower
        };
        FOLLOWERS.with_borrow_mut(|all| all.entry(selector.clone()).or_insert_with(start).clone())
    }

    /// Why there is no process, unless there is one or it is merely restarting.
    pub fn miss(&self) -> Option<Finding> {
        self.state.borrow().miss.clone()
    }

    /// Checks again that the name is unique. A second match may have appeared since the last look,
    /// or may have been selected between two runs.
    pub fn ambiguity(&self) -> Option<String> {
        let wanted = match &self.selector {
            Selector::Name(name, _) => Wanted::Name(name),
            Selector::Preset(preset, _) => Wanted::Preset(preset),
            _ => return None,
        };
        let container = self.selector.container();
        match by_name::find(wanted, container, self.state.borrow().known(), Instant::now()) {
            Err(Finding::Broken(reason)) => Some(reason),
            _ => None,
        }
    }

    /// When the kubelet's back-off should end, if that is what keeps the process away.
    pub fn expected_back(&self) -> Option<Instant> {
        self.state.borrow().back_off.wait(Instant::now())?.1
    }

    async fn follow(self: Rc<Self>) {
        let mut reader = Call::default();
        // Accept any scan since startup, so that all rules of a config file share one.
        self.look(&mut reader, *EPOCH).await;
        let mut last_exit = Instant::now();
        loop {
            let held = self.presence.borrow().process().cloned();
            let Some(process) = held else {
                if !self.selector.has_successors() {
                    return;
                }
                // A supervisor is mostly quick, so look often at first.
                self.look(&mut reader, next_tick(last_exit.elapsed() / 8).await).await;
                continue;
            };
            let look_again = async {
                self.look(&mut reader, next_tick(process.started().elapsed() / 8).await).await
            };
            tokio::select! {
                biased;
                () = process.exited() => {
                    last_exit = Instant::now();
                    self.release_exited();
                }
                () = look_again, if self.may_move_on() => {}
            }
        }
    }

    /// Whether the selector may switch to another process while this one lives.
    fn may_move_on(&self) -> bool {
        match self.selector {
            Selector::Pid(_) | Selector::Container(_) => false,
            // A start script may yet start the program that it is named after.
            Selector::Name(..) | Selector::Preset(..) => {
                self.state.borrow().held.as_ref().is_some_and(|held| {
                    held.entry.as_ref().is_some_and(|entry| entry.is_shell)
                        && held.process.started().elapsed() < START_SCRIPT
                })
            }
            // A new master may take over while the old one drains.
            Selector::PidFile(_) | Selector::PidFileOrName(..) => true,
        }
    }

    /// Selects a process, using data from `moment` or later. A live process is only ever dropped in
    /// favour of another.
    async fn look(&self, reader: &mut Call<Reading>, moment: Instant) {
        let container = self.selector.container();
        let named = |wanted| by_name::find(wanted, container, self.state.borrow().known(), moment);
        let held = self.presence.borrow().process().cloned();
        let held = held.as_ref();
        let (mut is_hung, mut new_pid) = (false, None);
        let found = match &self.selector {
            Selector::Pid(pid) => by_pid(*pid),
            Selector::Container(name) => by_name::find_main(name, moment),
            Selector::Name(name, _) => named(Wanted::Name(name)),
            Selector::Preset(preset, _) => named(Wanted::Preset(preset)),
            Selector::PidFile(path) | Selector::PidFileOrName(path, _) => {
                let reading = pid_file::read(reader, path).await;
                let error = reading.as_ref().err().map(io::Error::kind);
                is_hung = error == Some(ErrorKind::TimedOut);
                let pid = reading.as_ref().ok().and_then(|(pid, _)| *pid);
                let named_before = self.state.borrow_mut().named.replace(pid);
                new_pid = pid.filter(|_| named_before.is_some_and(|before| before != pid));
                // Do not fall back to the name if the file is unreadable: it may name another
                // process.
                let may_go_by_name =
                    held.is_none() && matches!(error, None | Some(ErrorKind::NotFound));
                pid_file::find(path, reading, held).or_else(|miss| match &self.selector {
                    Selector::PidFileOrName(_, name) if may_go_by_name => named(Wanted::Name(name)),
                    _ => Err(miss),
                })
            }
        };
        let mut state = self.state.borrow_mut();
        if let (Err(miss), Some(held), true) = (&found, held, is_hung && !state.is_hung) {
            tracing::warn!("{}; process {} stays the target", miss.text(), held.pid());
        }
        match found {
            Ok(process) if Some(&process) == held => {}
            Ok(process) => {
                let entry = Entry::read_with_names(process.pid()).map(|(entry, _)| entry);
                let container = pod::sibling_container(process.pid());
                state.release();
                state.held = Some(Held { process: process.clone(), entry, container });
                state.miss = None;
                self.publish(Presence::Running(process));
            }
            Err(_) if held.is_some() => {}
            Err(miss) => {
                let reason = match (&miss, state.back_off.wait(Instant::now())) {
                    (Finding::Doubtful(_), Some((kubelet, _))) => kubelet,
                    _ => miss.text().to_owned(),
                };
                // Absence is expected between two runs, and in a sidecar, which starts before the
                // target.
                let may_come = !state.exited_masters.is_empty() || container.is_some();
                let expected = may_come && matches!(miss, Finding::Doubtful(_));
                state.miss = Some(miss).filter(|_| !expected);
                self.publish(
                    match new_pid.filter(|&pid| matches!(selector::open(pid), Ok(None))) {
                        Some(pid) => {
                            let cause =
                                format!("process {pid} exited as soon as it started; see its log");
                            Presence::Died(cause, ExitKind::Unknown)
                        }
                        None => Presence::Absent(reason),
                    },
                );
            }
        }
        state.is_hung = is_hung;
    }

    /// Lets go of a process that has exited.
    fn release_exited(&self) {
        let Some(process) = self.state.borrow_mut().release() else { return };
        let mut reason = format!("process {} has exited", process.pid());
        if !self.selector.has_successors() {
            reason += "; to follow a program across restarts, use --pid-file or --process-name";
        }
        self.publish(Presence::Absent(reason));
    }

    fn publish(&self, presence: Presence) {
        self.presence.send_if_modified(|now| std::mem::replace(now, presence) != *now);
    }
}

/// Waits until the presence of every target that was selected so far is known.
pub async fn await_first_lookups() {
    for follower in FOLLOWERS.with_borrow(|all| Vec::from_iter(all.values().cloned())) {
        let _ = follower.presence.subscribe().wait_for(|now| *now != UNKNOWN).await;
    }
}

fn by_pid(pid: u32) -> Result<Instance, Finding> {
    if pid == std::process::id() {
        return Err(pod::not_found(format!("--pid {pid} is afresh itself")));
    }
    selector::open(pid).map_err(Finding::Broken)?.ok_or_else(|| {
        pod::not_found(format!(
            "--pid {pid} is not a running process (--pid-file and --process-name wait for one)"
        ))
    })
}

/// Sleeps for about `period`, until a moment shared with other followers, and returns that moment.
async fn next_tick(period: Duration) -> Instant {
    // On a machine with very many processes, scanning must not crowd out the rules.
    let period = period.clamp(QUICKEST, SLOWEST).max(Table::cost() * 10).min(SLOWEST * 4);
    let period = period.as_millis().next_power_of_two();
    let next = (EPOCH.elapsed().as_millis() / period + 1) * period;
    let moment = *EPOCH + Duration::from_millis(next as u64);
    sleep_until(moment.into()).await;
    moment
}

thread_local! {
    static FOLLOWERS: RefCell<HashMap<Selector, Rc<Follower>>> = RefCell::default();
}
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Until the first look.
const UNKNOWN: Presence = Presence::Absent(String::new());
const QUICKEST: Duration = Duration::from_millis(16);
const SLOWEST: Duration = Duration::from_millis(1024);
/// How long a start script may take to get to its program.
const START_SCRIPT: Duration = Duration::from_secs(60);
/// How many exited masters to remember, to recognise their workers.
const REMEMBERED: usize = 8;
