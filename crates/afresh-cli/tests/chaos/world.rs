//! Plays a plan against the binary, and judges the outcome.

use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use afresh_testkit::pki::Pair;
use afresh_testkit::process::{Running, Signal, rule_status};
use afresh_testkit::{PATIENCE, free_port, wait_until};
use serde_json::Value;

use crate::plan::{Command, Plan, Step};
use crate::reader::{freeze, is_at_rest, problem, send};
use crate::scene::{Scene, children, is_dead, process_field};

pub fn play(plan: &Plan) {
    let mut world = World::new(plan);
    for &(step, pause) in &plan.steps {
        world.take(step);
        thread::sleep(Duration::from_millis(pause));
    }
    world.mend();
    world.resume();
    world.wait_for_calm(is_at_rest);
    if plan.is_staged {
        world.poison_and_start_anew();
    }
}

struct World<'a> {
    plan: &'a Plan,
    afresh: Running,
    condition: Condition,
    /// The killed ones, whose logs show if the seed fails.
    earlier: Vec<Running>,
    supervisor: Option<Running>,
    status_port: u16,
    /// The valid versions, in the order in which they were written.
    history: Vec<Version>,
    /// What the files hold, which may be unusable.
    disk: Version,
    poisons: u32,
    scene: Scene,
}

impl<'a> World<'a> {
    fn new(plan: &'a Plan) -> Self {
        let (scene, status_port) = (Scene::new(), free_port());
        let disk = Version { pair: scene.first.clone(), config: "version 0\n".to_owned() };
        scene.write("app.conf", &disk.config);
        let supervise =
            || (plan.command == Command::Watch).then(|| scene.supervise(&plan.server_line()));
        // A stage is filled before its reader starts.
        let (supervisor, afresh) = if plan.is_staged {
            let afresh = start_afresh(&scene, plan, status_port);
            scene.wait_for_file("live/app.conf", &disk.config);
            (supervise(), afresh)
        } else {
            (supervise(), start_afresh(&scene, plan, status_port))
        };
        let mut world = Self {
            plan,
            afresh,
            condition: Condition::Awake,
            earlier: Vec::new(),
            supervisor,
            status_port,
            history: vec![disk.clone()],
            disk,
            poisons: 0,
            scene,
        };
        world.wait_for_rest();
        world.scene.wait_for_record();
        if plan.is_staged {
            world.scene.wait_for_confidence("good");
        }
        world
    }

    fn take(&mut self, step: Step) {
        let Version { pair, config } = self.newest().clone();
        match step {
            Step::Rotate => self.publish(Version { pair: self.scene.ca.issue(), config }),
            Step::Edit => {
                self.publish(Version { pair, config: format!("version {}\n", self.history.len()) });
            }
            Step::GoBack if self.disk != *self.newest() => self.mend(),
            Step::GoBack => {
                self.publish(self.history[self.history.len().saturating_sub(2)].clone())
            }
            Step::Garbage => {
                let cert = pair.cert[..200].to_owned();
                self.write(Version { pair: Pair { cert, ..pair }, config });
            }
            Step::HalfRotate => {
                let cert = self.scene.ca.issue().cert;
                self.write(Version { pair: Pair { cert, ..pair }, config });
            }
            Step::Poison => self.poison(),
            Step::Crash => self.crash_server(),
            Step::Freeze => self.freeze(),
            Step::Kill => self.kill(),
            Step::Resume => self.resume(),
        }
    }

    /// Each is new, so that none is refused for having been rolled back before.
    fn poison(&mut self) {
        self.poisons += 1;
        let config = format!("poison {}\n", self.poisons);
        self.write(Version { config, ..self.newest().clone() });
    }

    fn poison_and_start_anew(&mut self) {
        // Until then, an earlier revision is the last that is known to work.
        wait_until("the trial to end", || {
            matches!(self.scene.confidence().as_deref(), Some("presumed" | "good"))
        });
        self.poison();
        // A reload that no probe covers is refused without a word.
        let has_settled = |rule: &Value| rule["state"] != "pending" && rule["state"] != "current";
        self.wait_for_calm(has_settled);
        if self.plan.command == Command::Run {
            self.kill();
            self.resume();
        } else {
            self.crash_server();
        }
        self.wait_for_calm(|rule| {
            rule["state"] == "invalid" || problem(rule, "rolled_back").is_some()
        });
    }

    fn newest(&self) -> &Version {
        self.history.last().unwrap()
    }

    fn publish(&mut self, version: Version) {
        self.history.push(version.clone());
        self.write(version);
    }

    fn mend(&mut self) {
        self.write(self.newest().clone());
    }

    /// Replaces the files that differ, one by one.
    fn write(&mut self, new: Version) {
        for (name, before, after) in [
            ("tls/tls.crt", &self.disk.pair.cert, &new.pair.cert),
            ("tls/tls.key", &self.disk.pair.key, &new.pair.key),
            ("app.conf", &self.disk.config, &new.config),
        ] {
            if before != after {
                self.scene.write(name, after);
            }
        }
        self.disk = new;
    }

    fn crash_server(&self) {
        let supervisor = self.supervisor.as_ref().unwrap().pid().to_string();
        let server = self.scene.entries("start").pop().unwrap();
        // It may have exited long ago, and left its number to a stranger.
        if process_field(&server, "PPid") == Some(supervisor) {
            send(&server, Signal::KILL);
        }
    }

    fn freeze(&mut self) {
        if self.condition == Condition::Awake {
            self.assert_alive();
            freeze(&self.afresh);
            self.condition = Condition::Frozen;
        }
    }

    fn kill(&mut self) {
        if self.condition == Condition::Killed {
            return;
        }
        // Frozen, it starts no process and reaps none, so the list of its children stays true.
        self.freeze();
        if self.plan.command == Command::Run {
            for child in children(self.afresh.pid()) {
                send(&child, Signal::KILL);
                wait_until("the child's end", || is_dead(&child));
            }
        }
        self.afresh.signal(Signal::KILL);
        self.afresh.wait();
        self.condition = Condition::Killed;
    }

    fn resume(&mut self) {
        match mem::replace(&mut self.condition, Condition::Awake) {
            Condition::Awake => {}
            Condition::Frozen => self.afresh.signal(Signal::CONT),
            // The first child gets the files with no validator, and may rightly end `run`.
            Condition::Killed if self.plan.command == Command::Run && !self.plan.is_staged => {
                self.mend();
                self.start_again();
                self.wait_for_rest();
            }
            Condition::Killed => self.start_again(),
        }
    }

    fn start_again(&mut self) {
        let next = start_afresh(&self.scene, self.plan, self.status_port);
        self.earlier.push(mem::replace(&mut self.afresh, next));
    }

    fn wait_for_rest(&mut self) {
        wait_until("afresh to come up", || {
            self.assert_alive();
            self.is_newest_in_use()
                && rule_status(self.status_port).is_some_and(|rule| is_at_rest(&rule))
        });
    }

    /// Waits until all is well, and the server has been left alone for a while.
    fn wait_for_calm(&mut self, is_final: impl Fn(&Value) -> bool) {
        let began = Instant::now();
        let (mut story, mut calm_since, mut last_truthful) = (String::new(), began, began);
        while calm_since.elapsed() < CALM {
            thread::sleep(Duration::from_millis(100));
            self.assert_alive();
            let rule = rule_status(self.status_port).unwrap_or_default();
            let (is_in_use, latest) = (self.is_newest_in_use(), self.scene.story());
            if is_in_use || rule["state"] != "current" {
                last_truthful = Instant::now();
            }
            assert!(last_truthful.elapsed() < TIME_TO_NOTICE, "`current` is false: {rule}");
            if !is_in_use || !is_final(&rule) || latest != story {
                let fault = if is_in_use { "no rest" } else { "the newest version is not in use" };
                assert!(began.elapsed() < PATIENCE, "{fault}: {rule}");
                (story, calm_since) = (latest, Instant::now());
            }
        }
    }

    fn is_newest_in_use(&self) -> bool {
        let Some(server) = self.scene.entries("ready").pop() else { return false };
        let loaded = fs::read_to_string(self.scene.path(&format!("loaded.{server}"))).unwrap();
        !is_dead(&server) && loaded == self.newest().pair.cert.clone() + &self.newest().config
    }

    #[track_caller]
    fn assert_alive(&mut self) {
        assert!(self.afresh.is_running(), "afresh has exited");
    }
}

fn start_afresh(scene: &Scene, plan: &Plan, status_port: u16) -> Running {
    scene.spawn(&format!("env AFRESH_STATUS_ADDR=127.0.0.1:{status_port} {}", plan.afresh_line()))
}

#[derive(Clone, PartialEq)]
struct Version {
    pair: Pair,
    config: String,
}

/// afresh's.
#[derive(PartialEq)]
enum Condition {
    Awake,
    Frozen,
    Killed,
}

/// Longer than the time for which a process counts as loading after a reload.
const CALM: Duration = Duration::from_millis(2500);

/// For how long the status may lag behind the disk and the server, on a busy machine.
const TIME_TO_NOTICE: Duration = Duration::from_secs(10);
