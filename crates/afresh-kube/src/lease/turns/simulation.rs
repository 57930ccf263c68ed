//! A fleet in simulated time, under seeded faults: changes that break the program, crashes of
//! afresh, deleted pods, partitions, lost and late writes, and wall clocks that say anything.

use fastrand::Rng;

use super::*;

#[test]
fn never_two_down_and_every_rollout_ends() {
    let mut seen = Coverage::default();
    for seed in 0..300 {
        let mut world = World::new(seed, &mut seen);
        (0..900).for_each(|_| world.tick(true));
        // The faults stop, and a version that works is published.
        world.publish(true);
        (0..900).for_each(|_| world.tick(false));
        for pod in &world.pods {
            assert_eq!(
                pod.process,
                Process::Serving(world.version),
                "seed {seed}: {:?}",
                world.lease
            );
        }
        assert_eq!(world.lease.record.halts, [], "seed {seed}");
    }
    let Coverage { turns, halts, takeovers, successors, late_writes } = seen;
    assert!(
        [turns, halts, takeovers, successors, late_writes].iter().all(|n| *n >= 10),
        "{seen:?}"
    );
}

/// How often the runs got into each situation.
#[derive(Clone, Copy, Debug, Default)]
struct Coverage {
    turns: u32,
    halts: u32,
    takeovers: u32,
    successors: u32,
    late_writes: u32,
}

struct World<'a> {
    seed: u64,
    rng: Rng,
    epoch: Instant,
    second: i64,
    version: u32,
    works: bool,
    pods: Vec<Pod>,
    lease: Lease,
    resource_version: u64,
    /// Writes that their senders have given up on, with the version that they were based on.
    in_flight: Vec<(u64, Lease)>,
    seen: &'a mut Coverage,
}

struct Pod {
    name: String,
    created: i64,
    process: Process,
    /// The pod went down in a turn, and has not served since.
    disrupted: bool,
    agent: Option<Agent>,
    cut_off_until: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Process {
    Serving(u32),
    Starting { until: i64 },
    Broken(u32),
}

struct Agent {
    turns: Turns,
    wants: bool,
    /// This agent began the restart that is under way.
    restarting: bool,
    owes_recovery: bool,
}

impl<'a> World<'a> {
    fn new(seed: u64, seen: &'a mut Coverage) -> Self {
        let mut rng = Rng::with_seed(seed);
        let pods =
            (0..rng.usize(2..=5)).map(|index| Pod::new(index, 0, Process::Serving(0))).collect();
        Self {
            seed,
            rng,
            epoch: Instant::now(),
            second: 0,
            version: 0,
            works: true,
            pods,
            lease: Lease::default(),
            resource_version: 0,
            in_flight: Vec::new(),
            seen,
        }
    }

    fn publish(&mut self, works: bool) {
        (self.version, self.works) = (self.version + 1, works);
    }

    fn tick(&mut self, faults: bool) {
        self.second += 1;
        if faults && self.one_in(120) {
            let works = !self.one_in(3);
            self.publish(works);
        }
        if self.one_in(3)
            && let Some((based_on, lease)) = self.in_flight.pop()
            && self.store(based_on, lease)
        {
            self.seen.late_writes += 1;
        }
        let mut order: Vec<_> = (0..self.pods.len()).collect();
        self.rng.shuffle(&mut order);
        // All pods read before any of them writes, so their writes race.
        let read = (self.resource_version, self.lease.clone());
        for index in order {
            if faults {
                self.inject_faults(index);
            }
            self.drive(index);
            if self.second >= self.pods[index].cut_off_until {
                self.look(index, &read, faults);
            } else if let Some(agent) = &mut self.pods[index].agent {
                agent.turns.reset_healthy_period();
            }
        }
    }

    fn inject_faults(&mut self, index: usize) {
        let odds = if self.pods[index].disrupted { 40 } else { 600 };
        if self.one_in(odds) {
            self.pods[index].agent = None;
        }
        if self.one_in(odds * 2) {
            self.pods[index].cut_off_until = self.second + self.rng.i64(1..150);
        }
        if self.one_in(odds * 2) {
            self.pods[index] = Pod::new(index, self.second, self.starting());
        }
    }

    /// Simulates the program, and the rule that calls the permit.
    fn drive(&mut self, index: usize) {
        let (now, starting, revives) = (self.now(), self.starting(), self.one_in(10));
        let pod = &mut self.pods[index];
        match pod.process {
            Process::Starting { until } if self.second >= until => {
                pod.process =
                    if self.works { Process::Serving } else { Process::Broken }(self.version);
                pod.disrupted &= !self.works;
            }
            // A repair needs no turn.
            Process::Broken(version) if version != self.version => pod.process = starting,
            _ => {}
        }
        if pod.agent.is_none() && revives {
            pod.agent = Some(Agent::new(&pod.name, pod.created));
        }
        let Some(agent) = &mut pod.agent else { return };
        match pod.process {
            Process::Serving(_) if agent.restarting => {
                agent.restarting = false;
                agent.turns.finish(Outcome::Succeeded, now);
            }
            Process::Broken(_) if agent.restarting => {
                (agent.restarting, agent.owes_recovery) = (false, true);
                agent.turns.finish(Outcome::Failed("it exited".to_owned()), now);
            }
            Process::Serving(version) if version != self.version && !agent.wants => {
                agent.wants = true;
                agent.turns.want();
            }
            Process::Serving(version) if version == self.version && agent.owes_recovery => {
                agent.owes_recovery = false;
                agent.turns.recovered(now);
            }
            _ => {}
        }
    }

    fn look(&mut self, index: usize, (version, lease): &(u64, Lease), faults: bool) {
        let Some(mut agent) = self.pods[index].agent.take() else { return };
        let wall = Timestamp::from_second(self.rng.i64(0..4_000_000_000)).unwrap();
        let now = Now { instant: self.now(), wall };
        let mut answers = Answers::default();
        let decision = loop {
            match agent.turns.decide(lease, &answers, now) {
                Ok(decision) => break decision,
                Err(Question::Own) => answers.own = Some(self.pods[index].peer().health),
                Err(Question::Health(it)) => {
                    answers.others.push((*it.clone(), self.health(&it.name)))
                }
                Err(Question::Budget) => {
                    let is_spent = faults && self.one_in(8);
                    answers.budget =
                        Some(if is_spent { Budget::Forbids(String::new()) } else { Budget::Allows })
                }
                Err(Question::Peers) => {
                    answers.peers = Some(Ok(self.pods.iter().map(Pod::peer).collect()))
                }
            }
        };
        match decision {
            Decision::Write(next) => {
                self.check_write(index, lease, &next);
                if faults && self.one_in(8) {
                    self.in_flight.push((*version, *next));
                } else {
                    self.store(*version, *next);
                }
            }
            Decision::Go => {
                self.check_turn(index, lease);
                (agent.wants, agent.restarting) = (false, true);
                self.pods[index].process = self.starting();
                self.pods[index].disrupted = true;
            }
            _ => {}
        }
        self.pods[index].agent = Some(agent);
    }

    fn check_turn(&mut self, index: usize, lease: &Lease) {
        let (seed, name) = (self.seed, &self.pods[index].name);
        assert!(self.pods.iter().all(|pod| !pod.disrupted), "seed {seed}: two are down");
        let halts = &lease.record.halts;
        assert!(halts.iter().all(|halt| halt.member.replica.name == *name), "seed {seed}: halted");
        self.seen.turns += 1;
    }

    fn check_write(&mut self, index: usize, old: &Lease, new: &Lease) {
        let (seed, writer) = (self.seed, &self.pods[index]);
        if old.holder.is_some() && new.holder.is_some() && old.holder != new.holder {
            let all_up = self.pods.iter().all(|pod| pod.peer().health == Health::Up);
            assert!(all_up, "seed {seed}: taken over while a peer is down");
            self.seen.takeovers += 1;
        }
        let remains = |halt: &&Halt| new.record.halts.iter().any(|it| it.member.is(&halt.member));
        for lifted in old.record.halts.iter().filter(|halt| !remains(halt)) {
            let failed = &lifted.member.replica.name;
            assert_eq!(writer.peer().health, Health::Up, "seed {seed}: lifted by a broken pod");
            if *failed != writer.name {
                assert_eq!(self.health(failed), Health::Gone, "seed {seed}: lifted by another");
                assert!(writer.created > 0, "seed {seed}: lifted by an old pod");
                self.seen.successors += 1;
            }
        }
        self.seen.halts += u32::from(new.record.halts.len() > old.record.halts.len());
    }

    fn store(&mut self, based_on: u64, lease: Lease) -> bool {
        let is_current = based_on == self.resource_version;
        if is_current {
            (self.lease, self.resource_version) = (lease, based_on + 1);
        }
        is_current
    }

    fn health(&self, name: &str) -> Health {
        self.pods.iter().find(|pod| pod.name == name).map_or(Health::Gone, |pod| pod.peer().health)
    }

    /// Some starts take longer than the Lease lasts.
    fn starting(&mut self) -> Process {
        let longest = if self.one_in(8) { 100 } else { 10 };
        Process::Starting { until: self.second + self.rng.i64(1..longest) }
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_secs(self.second.unsigned_abs())
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(0..odds) == 0
    }
}

impl Pod {
    fn new(index: usize, created: i64, process: Process) -> Self {
        let name = format!("web-{index}-{created}");
        Self { name, created, process, disrupted: false, agent: None, cut_off_until: 0 }
    }

    fn peer(&self) -> Peer {
        let health = match self.process {
            Process::Serving(_) => Health::Up,
            _ => Health::Down("is not ready".to_owned()),
        };
        Peer { name: self.name.clone(), health, created: Timestamp::from_second(self.created).ok() }
    }
}

impl Agent {
    fn new(name: &str, created: i64) -> Self {
        let mut turns = Turns::new("web", Duration::from_secs(60));
        let replica =
            Replica { name: name.into(), namespace: Some("shop".into()), ..Replica::default() };
        turns.identify(replica, Timestamp::from_second(created).ok());
        Self { turns, wants: false, restarting: false, owes_recovery: true }
    }
}
