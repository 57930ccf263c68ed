//! Disks, processes, a supervisor and afresh, joined by a queue of things that are going to happen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use afresh_core::Digest;
use afresh_rules::status::{Notice, RuleStatus};
use afresh_rules::{
    Event, LoadMode, Need, Order, Outcome, Pacing, ReadBy, RuleConfig, SetConfig, TargetKind, Time,
};

use crate::afresh::{Afresh, Task};
use crate::disk::{Content, Files, Ms, SECOND, path, wall};
use crate::server::Server;
use crate::stage::Stage;

pub struct World {
    pub setup: Setup,
    pub faults: Faults,
    pub now: Ms,
    /// What the server reads.
    pub sets: Vec<Files>,
    pub stage: Option<Stage>,
    /// The one in service, and the newcomer of an overlap.
    pub server: Option<Server>,
    pub newcomer: Option<Server>,
    pub afresh: Option<Afresh>,
    /// The state directory, as JSON.
    pub stored: Option<String>,
    pub holds_permit: bool,
    /// Since when another rule of the same process has had invalid files.
    pub sibling_broke: Option<Ms>,
    /// Since when the rule has been paused.
    pub paused: Option<Ms>,
    /// An operator's order has yet to end.
    pub order: Option<Order>,
    pub log: Log,
    pub random: fastrand::Rng,
    queue: BTreeMap<(Ms, u64), Happening>,
    counter: u64,
    origin: Instant,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub rule: RuleConfig,
    pub sets: Vec<(SetConfig, Probe)>,
    pub files: usize,
    pub in_target: bool,
    /// For one set.
    pub is_staged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    None,
    /// It sees the first file alone.
    Leaf,
    Exec,
    /// It sees whether a reload has worked since the last was asked for.
    Workers,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub reload_fails: bool,
    /// The reload succeeds and has no effect.
    pub reload_is_swallowed: bool,
    /// The server reads the files, and keeps the old ones.
    pub reload_is_refused: bool,
    pub reload_is_deferred: bool,
    pub is_short_of_means: bool,
    pub new_process_is_unready: bool,
    pub probe_cannot_tell: bool,
    /// It asks another server, which has a certificate of the same name.
    pub probe_is_misdirected: bool,
    pub validator_refuses: bool,
    pub permit_is_withheld: bool,
    pub stage_is_full: bool,
    /// The most that a step of afresh, news of a write, a write of the record, and a server's read take.
    pub latency: Ms,
    pub watch_lag: Ms,
    pub record_lag: Ms,
    pub read_delay: Ms,
}

/// What afresh has done.
#[derive(Default)]
pub struct Log {
    pub reloads: Vec<Ms>,
    pub restarts: Vec<Ms>,
    pub needs: Vec<Need>,
    pub outcomes: Vec<Outcome>,
    pub notices: Vec<Notice>,
    pub orders: Vec<Result<(), String>>,
    pub recoveries: usize,
    pub gave_up: usize,
    /// The server has changed by itself, which nobody can know before the next probe.
    pub drifted: bool,
    /// For each set, the last event after which afresh may rightly doubt what is loaded.
    pub doubted: Vec<Ms>,
    /// And the start of its last reload that did not fail.
    pub reloaded: Vec<Ms>,
    /// And of the one before.
    pub reloaded_before: Vec<Ms>,
    /// And the revision of its last reload.
    pub asked: Vec<Digest>,
    /// The last contents of each set that worked, for a rollback.
    pub kept: Vec<Option<Vec<Content>>>,
    /// And the last that its validator accepted.
    pub accepted: Vec<Option<Vec<Content>>>,
    /// And the last that afresh read.
    pub seen: Vec<Vec<Content>>,
}

pub enum Happening {
    Read(u32),
    Ready(u32),
    Reload(u32, usize),
    Exit(u32),
    /// The supervisor starts the server, if none runs.
    Respawn,
    /// By the run of afresh with this number.
    Task(u32, Task),
}

impl World {
    /// A process that has version 0 of every file, with afresh at rest beside it.
    pub fn new(setup: Setup) -> Self {
        let mut world = Self::unwatched(setup);
        world.start_afresh();
        world.pass(5 * SECOND);
        world
    }

    #[allow(clippy::disallowed_methods, reason = "any instant will do as the origin")]
    pub fn unwatched(setup: Setup) -> Self {
        let count = setup.sets.len();
        let mut world = Self {
            faults: Faults::default(),
            now: SECOND,
            sets: vec![Files::new(setup.files); count],
            stage: setup.is_staged.then(|| Stage::new(Files::new(setup.files))),
            server: None,
            newcomer: None,
            afresh: None,
            stored: None,
            holds_permit: false,
            sibling_broke: None,
            paused: None,
            order: None,
            log: Log {
                doubted: vec![0; count],
                reloaded: vec![0; count],
                reloaded_before: vec![0; count],
                asked: vec![Digest::of(b""); count],
                kept: vec![None; count],
                accepted: vec![None; count],
                seen: vec![Vec::new(); count],
                ..Log::default()
            },
            random: fastrand::Rng::with_seed(setup.rule.seed),
            queue: BTreeMap::new(),
            counter: 0,
            origin: Instant::now(),
            setup,
        };
        if !world.is_wrapper() {
            world.server = Some(world.spawn());
        }
        world.pass(5 * SECOND);
        world
    }

    pub fn write(&mut self, set: usize, file: usize, content: Content) {
        self.pass(1);
        let now = self.now;
        self.source(set).write(file, content, now);
        self.log.doubted[set] = self.now;
        let lag = self.up_to(self.faults.watch_lag);
        self.later(lag, Task::Watch(set));
    }

    pub fn set_readable(&mut self, set: usize, is_readable: bool) {
        self.source(set).is_readable = is_readable;
        self.later(0, Task::Watch(set));
    }

    /// The files that the user writes.
    pub fn source(&mut self, set: usize) -> &mut Files {
        self.stage.as_mut().map_or(&mut self.sets[set], |stage| &mut stage.source)
    }

    /// By a signal from outside.
    pub fn crash(&mut self) {
        self.server.iter_mut().for_each(|server| server.is_killed = true);
        self.exit_with_error();
    }

    pub fn exit_with_error(&mut self) {
        if let Some(server) = &self.server {
            self.happen(Happening::Exit(server.id.pid));
        }
    }

    pub fn pass(&mut self, time: Ms) {
        let end = self.now + time;
        for _ in 0..1_000_000 {
            let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return;
            };
            self.now = next.key().0;
            let happening = next.remove();
            self.happen(happening);
            self.check_status();
        }
        panic!("the machine spins");
    }

    pub fn status(&self) -> RuleStatus {
        let machine = &self.afresh.as_ref().unwrap().machine;
        let mut status = machine.status(self.time());
        machine.add_lists(&mut status);
        status
    }

    pub fn loaded(&self) -> Option<&Vec<Vec<Content>>> {
        self.server.as_ref()?.loaded.as_ref()
    }

    pub fn is_wrapper(&self) -> bool {
        matches!(self.setup.rule.target, TargetKind::Child | TargetKind::OverlappingChild)
    }

    pub fn time(&self) -> Time {
        Time { instant: self.instant(self.now), wall: wall(self.now) }
    }

    pub fn instant(&self, time: Ms) -> Instant {
        self.origin + Duration::from_millis(time)
    }

    pub fn ms(&self, instant: Instant) -> Ms {
        (instant - self.origin).as_nanos().div_ceil(1_000_000) as Ms
    }

    pub fn after(&mut self, delay: Ms, happening: Happening) {
        self.counter += 1;
        self.queue.insert((self.now + delay, self.counter), happening);
    }

    pub fn up_to(&mut self, most: Ms) -> Ms {
        self.random.u64(0..=most)
    }

    pub fn spawn(&mut self) -> Server {
        self.counter += 1;
        let pid = self.counter as u32;
        // With no probe, afresh allows a process half a second to read its files.
        let most = if self.setup.rule.has_ready { Ms::MAX } else { 400 };
        let delay = 1 + self.up_to(self.faults.read_delay.min(most));
        self.after(delay, Happening::Read(pid));
        Server::new(pid, self.now)
    }

    fn happen(&mut self, happening: Happening) {
        let (server, newcomer) = (self.server.as_mut(), self.newcomer.as_mut());
        let find = |pid| server.into_iter().chain(newcomer).find(|it| it.id.pid == pid);
        match happening {
            Happening::Read(pid) => {
                match find(pid).map(|server| server.read_at_start(&self.sets)) {
                    Some(true) => self.after(1, Happening::Ready(pid)),
                    Some(false) => self.after(1, Happening::Exit(pid)),
                    None => {}
                }
                self.open(0);
                let machine = self.afresh.as_ref().map(|afresh| &afresh.machine);
                if let Some(it) =
                    machine.filter(|it| it.watches_for_starts()).and_then(|it| it.newest_of(0))
                {
                    self.later(
                        0,
                        Task::Tell(Event::Read(0, it.digest, ReadBy::Target(path(0, 0)))),
                    );
                }
            }
            Happening::Ready(pid) => match find(pid) {
                Some(_) if self.faults.new_process_is_unready => {
                    self.after(SECOND, Happening::Ready(pid))
                }
                Some(server) => server.is_ready = true,
                None => {}
            },
            Happening::Reload(pid, set) => {
                let Some(server) = find(pid) else { return };
                if !self.faults.reload_is_refused {
                    let has_environment = !self.setup.sets[set].0.start_only.is_empty();
                    server.reload(set, &self.sets[set], has_environment);
                }
                self.open(set);
                for file in 0..self.setup.files {
                    let reading = ReadBy::Target(path(set, file));
                    self.later(0, Task::Tell(Event::Read(set, self.log.asked[set], reading)));
                }
            }
            Happening::Exit(pid) => {
                self.newcomer.take_if(|it| it.id.pid == pid);
                if let Some(server) = self.server.take_if(|it| it.id.pid == pid) {
                    self.later(0, Task::NoticeExit(server.id.clone(), server.death()));
                    if !self.is_wrapper() {
                        self.after(300, Happening::Respawn);
                    }
                }
            }
            Happening::Respawn if self.server.is_none() => {
                self.server = Some(self.spawn());
                let delay = self.up_to(self.faults.latency);
                self.later(delay, Task::NoticeProcess);
            }
            Happening::Respawn => {}
            Happening::Task(run, task) => self.run_task(run, task),
        }
    }
}

/// A rule that follows a process, with a readiness probe, a permit, a store and the default pacing.
/// Each set is described by words such as `"reload restart exec"`.
pub fn setup(sets: &[&str]) -> Setup {
    let set = |(index, words): (usize, &&str)| {
        let has = |word| words.split(' ').any(|given| given == word);
        let probe = match (has("leaf"), has("exec")) {
            (true, _) => Probe::Leaf,
            (_, true) => Probe::Exec,
            _ if has("workers") => Probe::Workers,
            _ => Probe::None,
        };
        let config = SetConfig {
            name: format!("set {index}"),
            inputs: Digest::of(b"paths"),
            load_mode: match (has("reload"), has("itself")) {
                (true, _) => LoadMode::OnReload,
                (_, true) => LoadMode::ByItself,
                _ => LoadMode::AtStart,
            },
            restart: has("restart"),
            start_only: Vec::from_iter(has("environment").then(|| path(index, 1))),
            withheld: has("withheld").then(|| "restart it yourself".to_owned()),
            validate: has("validate"),
            validate_always: has("always"),
            verify: probe != Probe::None,
            verify_timeout: Duration::from_secs(30),
            is_known: has("known"),
            keeps_copy: has("copy"),
        };
        (config, probe)
    };
    let rule = RuleConfig {
        target: TargetKind::Followed,
        pacing: Pacing::new(None, None, Duration::ZERO),
        start_timeout: Duration::from_secs(360),
        min_healthy: Duration::from_secs(2),
        before_expiry: Duration::from_secs(72 * 3600),
        windows: Vec::new(),
        has_ready: true,
        has_permits: true,
        has_store: true,
        catch_up: false,
        rolls_back: false,
        seed: 1,
    };
    Setup {
        rule,
        sets: sets.iter().enumerate().map(set).collect(),
        files: 2,
        in_target: false,
        is_staged: false,
    }
}
