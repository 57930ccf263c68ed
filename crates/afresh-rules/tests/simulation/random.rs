//! Random rules under random changes, crashes, faults and pauses.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use afresh_rules::status::State;
use afresh_rules::{Event, LoadMode, Order, Pacing, TargetKind};
use fastrand::Rng;

use crate::afresh::Task;
use crate::disk::{Content, HOUR, Ms, path};
use crate::world::{Faults, Probe, Setup, World, setup};

/// `AFRESH_SEEDS=100000` is the long form, and `AFRESH_FIRST_SEED` replays a failure.
#[test]
fn every_promise_holds() {
    play_seeds(plan, 1000);
}

#[test]
fn every_promise_holds_with_a_stage() {
    play_seeds(staged_plan, 1000);
}

#[test]
fn every_promise_holds_whatever_an_operator_does() {
    play_seeds(operated_plan, 500);
}

fn play_seeds(plan: fn(u64) -> (Setup, Vec<Step>), seeds: u64) {
    let number =
        |name, default| std::env::var(name).map_or(default, |it| it.parse::<u64>().unwrap());
    let first = number("AFRESH_FIRST_SEED", 0);
    let failed = Vec::from_iter((first..first + number("AFRESH_SEEDS", seeds)).filter(|&seed| {
        let (setup, steps) = plan(seed);
        !holds(&setup, &steps)
    }));
    if let Some(&seed) = failed.first() {
        let (setup, steps) = plan(seed);
        let steps = shrink(&setup, steps);
        holds(&setup, &steps);
        panic!(
            "{} seeds failed: {:?}\nseed {seed}: {setup:?}\n{}",
            failed.len(),
            &failed[..failed.len().min(20)],
            Vec::from_iter(steps.iter().map(|step| format!("{step:?}"))).join("\n")
        );
    }
}

#[derive(Clone, Debug)]
enum Step {
    Write(usize, usize, Content),
    Pass(Ms),
    Faults(Faults),
    Readable(usize, bool),
    SiblingBroken(bool),
    Crash,
    Freeze,
    KillAfresh,
    /// Thaws afresh, or starts it again.
    Resume,
    Paused(bool),
    Order(Order),
    Accept,
}

fn holds(setup: &Setup, steps: &[Step]) -> bool {
    catch_unwind(AssertUnwindSafe(|| play(setup.clone(), steps))).is_ok()
}

fn shrink(setup: &Setup, mut steps: Vec<Step>) -> Vec<Step> {
    for index in (0..steps.len()).rev() {
        let step = steps.remove(index);
        if holds(setup, &steps) {
            steps.insert(index, step);
        }
    }
    steps
}

/// The world checks promises 2, 3, 5 and 6 as it goes. Promises 1 and 4 are checked at the end.
fn play(setup: Setup, steps: &[Step]) {
    let mut world = World::new(setup);
    for step in steps {
        take(&mut world, step);
        // A supervisor starts `afresh run` again.
        if std::mem::take(&mut world.log.gave_up) > 0 {
            world.kill_afresh();
        }
    }
    let was_refused = steps.iter().any(|it| matches!(it, Step::Faults(it) if it.reload_is_refused));
    world.faults = Faults { latency: world.faults.latency, ..Faults::default() };
    for set in 0..world.sets.len() {
        world.set_readable(set, true);
        for file in 0..world.setup.files {
            if world.stage.is_some() || was_refused {
                // A fault may have had an earlier version rejected, or refused unseen.
                world.write(set, file, Content::Good(9));
            } else if !world.sets[set].contents[file].is_deliverable() {
                world.write(set, file, Content::Good(file as u8 % 2));
            }
        }
    }
    [
        Step::SiblingBroken(false),
        Step::Resume,
        Step::Pass(0),
        Step::Paused(false),
        Step::Pass(HOUR / 4),
    ]
    .iter()
    .for_each(|it| take(&mut world, it));

    let status = world.status();
    assert_eq!(world.log.gave_up, 0, "promise 6: `run` has ended");
    let on_disk =
        Vec::from_iter((0..world.sets.len()).map(|set| world.source(set).contents.clone()));
    assert_eq!(world.loaded(), Some(&on_disk), "promises 1 and 4: {status:?}");
    let is_provable = world.setup.sets.iter().all(|(_, probe)| *probe == Probe::Exec);
    assert!(
        status.state <= if is_provable { State::Current } else { State::Unverified },
        "{status:?}"
    );
    assert!(status.behind_since.is_none() && status.problems.is_empty(), "{status:?}");
    assert!(world.afresh.as_ref().unwrap().machine.activity().is_at_rest);
    assert_eq!(world.order, None, "an order never ended");
    assert!(!world.holds_permit || !world.setup.rule.has_permits);

    let actions = (world.log.reloads.len(), world.log.restarts.len());
    world.pass(HOUR / 20);
    assert_eq!(actions, (world.log.reloads.len(), world.log.restarts.len()), "promise 3");

    if world.stage.is_some() && world.setup.rule.target != TargetKind::None {
        world.write(0, 0, Content::Poison);
        world.pass(HOUR / 20);
        match world.is_wrapper() {
            true => world.start_afresh(),
            false => world.crash(),
        }
        world.pass(HOUR / 20);
        assert_eq!(world.loaded(), Some(&on_disk), "promise 6: {:?}", world.status());
        assert!(world.status().state >= State::Stale && world.log.gave_up == 0);
    }
}

fn take(world: &mut World, step: &Step) {
    match *step {
        // A file that comes and goes between two looks leaves no sign, and is not promised.
        Step::Write(set, file, Content::Absent)
            if world.log.seen[set].get(file) == Some(&Content::Absent) => {}
        Step::Write(set, file, content) => world.write(set, file, content),
        Step::Pass(time) => world.pass(time),
        Step::Faults(faults) => world.faults = faults,
        Step::Readable(set, is_readable) => world.set_readable(set, is_readable),
        Step::SiblingBroken(is_broken)
            if world.afresh.as_ref().is_none_or(|it| it.frozen.is_none()) || !is_broken =>
        {
            world.sibling_broke = is_broken.then_some(world.now);
            world.later(
                0,
                Task::Tell(Event::Sibling(is_broken.then(|| "another rule is invalid".to_owned()))),
            );
        }
        Step::SiblingBroken(_) => {}
        Step::Crash => world.crash(),
        Step::Freeze => {
            world.pass(0);
            world.freeze();
        }
        Step::KillAfresh => world.kill_afresh(),
        Step::Resume if world.afresh.is_none() => world.start_afresh(),
        Step::Resume => world.thaw(),
        _ if world.afresh.as_ref().is_none_or(|it| it.frozen.is_some()) => {}
        Step::Paused(is_paused) => world.pause(is_paused),
        Step::Order(order) => _ = world.order(order),
        Step::Accept => _ = world.accept(),
    }
}

fn plan(seed: u64) -> (Setup, Vec<Step>) {
    let random = &mut Rng::with_seed(seed);
    let setup = random_setup(random, seed);
    let steps = (0..random.usize(..40)).filter_map(|_| random_step(random, &setup)).collect();
    (setup, steps)
}

fn staged_plan(seed: u64) -> (Setup, Vec<Step>) {
    let random = &mut Rng::with_seed(seed);
    let mut setup = random_setup(random, seed);
    setup.sets.truncate(1);
    (setup.is_staged, setup.rule.has_store, setup.in_target) = (true, true, false);
    setup.sets[0].0.validate_always = false;
    if setup.rule.target == TargetKind::Repairable {
        setup.rule.target = TargetKind::Followed;
    }
    let steps = (0..random.usize(..40)).filter_map(|_| match random.u8(..8) {
        0 => Some(Step::Write(0, 0, Content::Poison)),
        _ => random_step(random, &setup),
    });
    let steps = steps.collect();
    (setup, steps)
}

/// A wrapper's second file may be its environment.
fn operated_plan(seed: u64) -> (Setup, Vec<Step>) {
    let (mut setup, mut steps) =
        if seed.is_multiple_of(2) { plan(seed) } else { staged_plan(seed) };
    let random = &mut Rng::with_seed(!seed);
    if setup.rule.target == TargetKind::Child && setup.files > 1 && random.bool() {
        setup.sets[0].0.start_only = vec![path(0, 1)];
    }
    for _ in 0..random.usize(..10) {
        let step = match random.u8(..6) {
            0 | 1 => Step::Paused(true),
            2 => Step::Paused(false),
            3 => Step::Order(Order::Reload),
            4 => Step::Order(Order::Restart),
            _ => Step::Accept,
        };
        steps.insert(random.usize(..=steps.len()), step);
    }
    (setup, steps)
}

fn random_setup(random: &mut Rng, seed: u64) -> Setup {
    use TargetKind::*;
    let target = pick(random, &[None, Followed, Followed, Repairable, Child, OverlappingChild]);
    let is_wrapper = matches!(target, Child | OverlappingChild);
    let actions =
        if target == None { &["reload"][..] } else { &["reload", "restart", "reload restart"] };
    let sets = Vec::from_iter((0..if is_wrapper { 1 } else { random.usize(1..=2) }).map(|_| {
        let validation = pick(random, &["", "validate", "validate always"]);
        let probes = &["", "leaf", "exec", "workers"][..if target == None { 3 } else { 4 }];
        format!("{} {validation} {}", pick(random, actions), pick(random, probes))
    }));
    let mut setup = setup(&Vec::from_iter(sets.iter().map(String::as_str)));
    let mut time = || random.bool().then(|| Duration::from_millis(random_time(random)));
    setup.rule.pacing = Pacing::new(time(), time(), time().unwrap_or_default());
    (setup.rule.target, setup.rule.seed, setup.files) = (target, seed, random.usize(1..=3));
    setup.rule.has_ready = random.bool() || target == OverlappingChild;
    (setup.rule.has_permits, setup.rule.has_store) = (random.bool(), random.u8(..4) > 0);
    setup.in_target = target == Followed && random.u8(..4) == 0;
    setup
}

fn random_step(random: &mut Rng, setup: &Setup) -> Option<Step> {
    let (set, file) = (random.usize(..setup.sets.len()), random.usize(..setup.files));
    let is_followed = matches!(setup.rule.target, TargetKind::Followed | TargetKind::Repairable);
    let is_wrapper = !is_followed && setup.rule.target != TargetKind::None;
    Some(match random.u8(..40) {
        // Few versions, so that files often return to an earlier one.
        0..10 => Step::Write(set, file, Content::Good(random.u8(..3))),
        10..12 => Step::Write(set, file, Content::Garbage),
        12 if file == 0 => Step::Write(set, file, Content::Early),
        12 => Step::Write(set, file, Content::Absent),
        // The first child of a wrapper starts on files that no validator has seen.
        13 if setup.sets[set].0.validate && !(is_wrapper && setup.rule.has_store) => {
            Step::Write(set, file, Content::Poison)
        }
        14..17 => Step::Faults(random_faults(random, setup)),
        17 => Step::Readable(set, random.bool()),
        18 => Step::SiblingBroken(random.bool()),
        19..22 if is_followed => Step::Crash,
        22 => Step::Freeze,
        // With no record, a change made meanwhile is not promised.
        23 if setup.rule.has_store => Step::KillAfresh,
        24..27 => Step::Resume,
        27.. => Step::Pass(random_time(random)),
        _ => return None,
    })
}

fn random_faults(random: &mut Rng, setup: &Setup) -> Faults {
    let mut time = |most| if random.bool() { random.u64(..most) } else { 0 };
    let (latency, watch_lag) = (time(1000), time(10_000));
    let (record_lag, read_delay) = (time(2000), time(3000));
    let mut happens = || random.u8(..6) == 0;
    let sees_all = |(config, probe): &(afresh_rules::SetConfig, Probe)| {
        *probe == Probe::Exec || config.load_mode != LoadMode::OnReload
    };
    Faults {
        reload_fails: happens(),
        // Without a probe of every file, nobody can know of a swallowed reload.
        reload_is_swallowed: happens() && setup.sets.iter().all(sees_all),
        reload_is_refused: happens() && !setup.is_staged,
        reload_is_deferred: happens(),
        is_short_of_means: happens(),
        new_process_is_unready: happens()
            && setup.rule.has_ready
            && setup.rule.target != TargetKind::OverlappingChild,
        probe_cannot_tell: happens(),
        probe_is_misdirected: false,
        validator_refuses: happens(),
        permit_is_withheld: happens() && setup.rule.has_permits,
        stage_is_full: setup.is_staged && happens(),
        latency,
        watch_lag,
        record_lag,
        read_delay,
    }
}

fn random_time(random: &mut Rng) -> Ms {
    let most = pick(random, &[20, 200, 1000, 3000, 40_000]);
    random.u64(..most)
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
