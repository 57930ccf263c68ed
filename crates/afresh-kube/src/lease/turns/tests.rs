//! Tests of single scenarios. `simulation` tests a whole fleet.

use super::*;

/// A Lease, the world around it, and a clock.
struct Fixture {
    lease: Lease,
    now: Instant,
    /// Replicas not listed here are up.
    health: Vec<(&'static str, Health)>,
    budget: Budget,
}

impl Fixture {
    fn new() -> Self {
        Self {
            lease: Lease::default(),
            now: Instant::now(),
            health: Vec::new(),
            budget: Budget::Allows,
        }
    }

    fn set(&mut self, name: &'static str, health: Health) {
        self.health.insert(0, (name, health));
    }

    fn health(&self, name: &str) -> Health {
        self.health.iter().find(|(it, _)| *it == name).map_or(Health::Up, |(_, it)| it.clone())
    }

    /// Decides once, applying any writes.
    fn look(&mut self, turns: &mut Turns) -> Decision {
        let mut answers = Answers::default();
        for _ in 0..50 {
            // All wall clocks stand still.
            let now = Now { instant: self.now, wall: Timestamp::UNIX_EPOCH };
            match turns.decide(&self.lease, &answers, now) {
                Ok(Decision::Write(next)) => self.lease = *next,
                Ok(decision) => return decision,
                Err(Question::Own) => answers.own = Some(self.health(&turns.me.replica.name)),
                Err(Question::Health(it)) => {
                    answers.others.push((*it.clone(), self.health(&it.name)))
                }
                Err(Question::Budget) => {
                    let is_down = self.health(&turns.me.replica.name) == down();
                    answers.budget =
                        Some(if is_down { Budget::AlreadyUnready } else { self.budget.clone() });
                }
                Err(Question::Peers) => {
                    let created = Timestamp::from_second(OLD).ok();
                    let peer =
                        |name: &str| Peer { name: name.into(), health: self.health(name), created };
                    answers.peers = Some(Ok(["a", "b", "c"].map(peer).into()));
                }
            }
        }
        panic!("it never comes to rest");
    }

    /// Decides once a second. Returns the first `Go`, or else the last decision.
    fn look_for(&mut self, seconds: u64, turns: &mut Turns) -> Decision {
        let mut decision = self.look(turns);
        for _ in 0..seconds {
            if decision != Decision::Go {
                self.now += Duration::from_secs(1);
                decision = self.look(turns);
            }
        }
        decision
    }

    fn begin(&mut self, mut turns: Turns) -> Turns {
        turns.want();
        assert_eq!(self.look(&mut turns), Decision::Go);
        turns
    }

    fn fail(&mut self, name: &'static str) -> Turns {
        let mut turns = self.begin(pod(name, OLD));
        self.set(name, down());
        turns.finish(Outcome::Failed("it exited".to_owned()), self.now);
        self.look(&mut turns);
        turns
    }

    fn recover(&mut self, mut turns: Turns) {
        turns.recovered(self.now);
        self.look_for(30, &mut turns);
    }
}

fn pod(name: &str, created: i64) -> Turns {
    let mut turns = Turns::new("web", Duration::from_secs(60));
    let replica =
        Replica { name: name.into(), namespace: Some("shop".into()), ..Replica::default() };
    turns.identify(
        Replica { uid: Some(name.into()), ..replica },
        Timestamp::from_second(created).ok(),
    );
    turns
}

fn node(name: &str) -> Turns {
    let mut turns = Turns::new("etcd", Duration::from_secs(30));
    turns.identify(Replica { name: name.into(), ..Replica::default() }, None);
    turns
}

fn wanting(mut turns: Turns) -> Turns {
    turns.want();
    turns
}

fn down() -> Health {
    Health::Down("is not ready".to_owned())
}

#[track_caller]
fn assert_halted(decision: Decision) {
    assert!(matches!(decision, Decision::Wait(Obstacle::Failed(..))), "{decision:?}");
}

const OLD: i64 = 100;
const NEW: i64 = 200;
const DAY: u64 = 86_400;

#[test]
fn a_turn_lasts_until_the_cluster_counts_the_replica_as_ready() {
    let mut fixture = Fixture::new();
    let (mut a, mut b) = (fixture.begin(pod("a", OLD)), wanting(pod("b", OLD)));
    fixture.set("a", down());
    a.finish(Outcome::Succeeded, fixture.now);
    for _ in 0..5 {
        fixture.look_for(10, &mut a);
        assert_eq!(fixture.look(&mut b), Decision::Wait(Obstacle::Held("a/web".into())));
    }
    fixture.set("a", Health::Up);
    assert_eq!(fixture.look(&mut a), Decision::Rest(None));
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn a_pod_that_stays_unready_after_its_restart_gives_the_lease_back_and_is_waited_for() {
    let mut fixture = Fixture::new();
    let (mut a, mut b) = (fixture.begin(pod("a", OLD)), wanting(pod("b", OLD)));
    fixture.set("a", down());
    a.finish(Outcome::Succeeded, fixture.now);
    fixture.look_for(61, &mut a);
    assert_eq!(fixture.lease.holder, None);
    assert!(matches!(
        fixture.look_for(1000, &mut b),
        Decision::Wait(Obstacle::DownAfterRestart(..))
    ));
    fixture.set("a", Health::Up);
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn a_pod_that_was_unready_before_its_turn_holds_nobody_up() {
    let mut fixture = Fixture::new();
    fixture.set("a", down());
    drop(fixture.begin(pod("a", OLD)));
    // The Lease remembers it for a container that was restarted meanwhile.
    let mut a = pod("a", OLD);
    fixture.look(&mut a);
    a.recovered(fixture.now);
    fixture.look_for(2, &mut a);
    fixture.begin(pod("b", OLD));
}

#[test]
fn a_spent_budget_holds_up_only_pods_that_serve_and_leaves_the_lease_free() {
    let mut fixture = Fixture::new();
    fixture.budget = Budget::Forbids("the budget".into());
    let waits = Decision::Wait(Obstacle::Budget("the budget".into()));
    assert_eq!(fixture.look_for(1000, &mut wanting(pod("a", OLD))), waits);
    assert_eq!(fixture.lease.holder, None);
    fixture.set("b", down());
    drop(fixture.begin(pod("b", OLD)));
    fixture.set("b", Health::Up);
    let mut a = wanting(pod("a", OLD));
    assert_eq!(fixture.look_for(1000, &mut a), waits);
    fixture.budget = Budget::Allows;
    assert_eq!(fixture.look(&mut a), Decision::Go);
}

#[test]
fn a_halt_outlasts_time_and_health_and_ends_with_recovery() {
    let mut fixture = Fixture::new();
    drop(fixture.fail("a"));
    let mut b = wanting(pod("b", OLD));
    for health in [down(), Health::Gone, Health::Up] {
        fixture.set("a", health);
        fixture.now += Duration::from_secs(DAY);
        assert_halted(fixture.look_for(100, &mut b));
    }
    fixture.recover(pod("a", OLD));
    b.files_changed();
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn after_a_recovery_the_files_of_the_failure_wait_for_their_replacement() {
    let mut fixture = Fixture::new();
    let a = fixture.fail("a");
    let (mut b, mut c) = (wanting(pod("b", OLD)), wanting(pod("c", OLD)));
    assert_halted(fixture.look(&mut b));
    assert_halted(fixture.look(&mut c));
    c.files_changed();
    assert_halted(fixture.look(&mut c));
    fixture.set("a", Health::Up);
    fixture.recover(a);
    assert!(matches!(
        fixture.look_for(60, &mut b),
        Decision::Wait(Obstacle::AwaitingFixedFiles(_))
    ));
    assert_eq!(fixture.look(&mut c), Decision::Go);
    c.finish(Outcome::Succeeded, fixture.now);
    fixture.look_for(2, &mut c);
    // The files may have been sound all along.
    assert_eq!(fixture.look_for(60, &mut b), Decision::Go);
}

#[test]
fn another_rule_of_the_recovered_replica_waits_for_no_files() {
    let mut fixture = Fixture::new();
    let a = fixture.fail("a");
    let mut sibling = wanting(pod("a", OLD));
    sibling.me.rule = "db".to_owned();
    assert_halted(fixture.look(&mut sibling));
    fixture.set("a", Health::Up);
    fixture.recover(a);
    assert_eq!(fixture.look(&mut sibling), Decision::Go);
}

#[test]
fn a_replica_that_fails_after_its_turn_holds_up_those_that_still_serve() {
    let mut fixture = Fixture::new();
    for name in ["a", "b"] {
        let mut turns = fixture.begin(pod(name, OLD));
        turns.finish(Outcome::Succeeded, fixture.now);
        fixture.look_for(2, &mut turns);
    }
    fixture.set("a", down());
    let mut c = wanting(pod("c", OLD));
    let decision = fixture.look_for(1000, &mut c);
    assert!(matches!(decision, Decision::Wait(Obstacle::DownAfterRestart(..))), "{decision:?}");
    for name in ["a", "c"] {
        fixture.set(name, Health::Unknown("cannot be checked for now".to_owned()));
        assert!(matches!(fixture.look(&mut c), Decision::Wait(Obstacle::DownAfterRestart(..))));
    }
    fixture.set("c", down());
    assert_eq!(fixture.look(&mut c), Decision::Go);
}

#[test]
fn a_replica_of_an_earlier_rollout_or_that_can_never_be_checked_holds_nobody_up() {
    for (age, health) in [(7200, down()), (0, Health::Unknowable("cannot be checked".to_owned()))] {
        let mut fixture = Fixture::new();
        let mut a = fixture.begin(pod("a", OLD));
        a.finish(Outcome::Succeeded, fixture.now);
        fixture.look_for(2, &mut a);
        fixture.lease.record.restarted[0].at = Timestamp::from_second(-age).unwrap();
        fixture.set("a", health);
        fixture.begin(pod("b", OLD));
    }
}

#[test]
fn a_deleted_lease_stays_clear_although_the_failed_replica_lives_on() {
    let mut fixture = Fixture::new();
    let (mut a, mut b) = (fixture.fail("a"), wanting(pod("b", OLD)));
    assert_halted(fixture.look(&mut b));
    fixture.lease = Lease::default();
    fixture.look_for(100, &mut a);
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn the_failed_replica_may_try_again_and_only_success_lifts_its_halt() {
    let mut fixture = Fixture::new();
    let a = fixture.fail("a");
    fixture.set("a", Health::Up);
    let mut a = fixture.begin(a);
    a.finish(Outcome::Unused, fixture.now);
    fixture.look_for(5, &mut a);
    assert_halted(fixture.look(&mut wanting(pod("b", OLD))));
    let mut a = fixture.begin(a);
    a.finish(Outcome::Succeeded, fixture.now);
    fixture.look_for(5, &mut a);
    fixture.begin(pod("b", OLD));
}

#[test]
fn only_a_newer_pod_that_works_stands_in_for_a_failed_one_that_is_gone() {
    let mut fixture = Fixture::new();
    drop(fixture.fail("a"));
    let mut b = wanting(pod("b", OLD));
    fixture.recover(pod("scaled-up", NEW));
    assert_halted(fixture.look(&mut b));

    fixture.set("a", Health::Gone);
    fixture.recover(pod("c", OLD));
    fixture.look_for(30, &mut pod("not-working-yet", NEW));
    assert_halted(fixture.look(&mut b));

    fixture.recover(pod("successor", NEW));
    b.files_changed();
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn a_turn_survives_the_restart_of_its_container() {
    let mut fixture = Fixture::new();
    drop(fixture.begin(pod("a", OLD)));
    let (mut a, mut b) = (pod("a", OLD), wanting(pod("b", OLD)));
    for _ in 0..20 {
        fixture.look_for(10, &mut a);
        assert!(matches!(fixture.look(&mut b), Decision::Wait(Obstacle::Held(..))));
    }
    fixture.recover(a);
    assert_eq!(fixture.look(&mut b), Decision::Go);
}

#[test]
fn a_container_that_starts_twice_in_one_turn_halts_the_rollout() {
    let mut fixture = Fixture::new();
    drop(fixture.begin(pod("a", OLD)));
    fixture.look(&mut pod("a", OLD));
    assert_eq!(fixture.lease.record.halts, []);
    fixture.look(&mut pod("a", OLD));
    assert_halted(fixture.look(&mut wanting(pod("b", OLD))));
    fixture.recover(pod("a", OLD));
    fixture.begin(pod("b", OLD));
}

#[test]
fn expiry_permits_nothing_while_the_holder_or_another_is_down() {
    for (holder, other) in [(down(), Health::Up), (Health::Gone, down()), (Health::Up, down())] {
        let mut fixture = Fixture::new();
        drop(fixture.begin(pod("a", OLD)));
        fixture.health = vec![("a", holder), ("c", other)];
        let mut b = wanting(pod("b", OLD));
        let decision = fixture.look_for(1000, &mut b);
        assert!(matches!(decision, Decision::Wait(Obstacle::Abandoned(..))), "{decision:?}");
        fixture.health = vec![("a", Health::Gone)];
        assert_ne!(fixture.look_for(3, &mut b), Decision::Go);
        assert_eq!(fixture.look_for(3, &mut b), Decision::Go);
    }
}

#[test]
fn silence_is_timed_from_the_first_look_whatever_the_lease_says() {
    for renewed in [Timestamp::MIN, Timestamp::MAX] {
        let mut fixture = Fixture::new();
        drop(fixture.begin(pod("a", OLD)));
        fixture.lease.renewed = Some(renewed);
        let mut b = wanting(pod("b", OLD));
        assert_ne!(fixture.look_for(64, &mut b), Decision::Go);
        assert_eq!(fixture.look_for(2, &mut b), Decision::Go);
    }
}

#[test]
fn the_lease_of_another_program_is_never_taken() {
    let mut fixture = Fixture::new();
    fixture.lease.holder = Some("kube-scheduler_1".to_owned());
    assert_ne!(fixture.look_for(1000, &mut wanting(pod("b", OLD))), Decision::Go);
}

#[test]
fn nodes_register_and_a_deleted_holder_is_removed() {
    let mut fixture = Fixture::new();
    let (mut b, mut c) = (wanting(node("b")), node("c"));
    drop(fixture.begin(node("a")));
    fixture.look(&mut c);
    fixture.set("a", Health::Gone);
    assert_eq!(fixture.look_for(40, &mut b), Decision::Go);
    let names: Vec<_> = fixture.lease.record.nodes.iter().map(|node| &*node.name).collect();
    assert_eq!(names, ["c", "b"]);
}

#[test]
fn a_holder_takes_a_deleted_lease_again() {
    let mut fixture = Fixture::new();
    let mut a = fixture.begin(pod("a", OLD));
    fixture.lease = Lease::default();
    fixture.look(&mut a);
    assert_eq!(fixture.lease.holder.as_deref(), Some("a/web"));
}
