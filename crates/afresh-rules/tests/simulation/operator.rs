//! Pauses, orders, windows and what only a restart delivers, with exact counts and times.

use afresh_rules::status::State;
use afresh_rules::{Event, Order, Pause, RestartWindow, TargetKind};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::afresh::Task;
use crate::disk::Content::{Garbage, Good, Poison};
use crate::disk::{FIRST_EXPIRY, HOUR, Ms, SECOND, wall};
use crate::world::{Setup, World, setup};

fn each_way(words: &str) -> [Setup; 2] {
    [false, true].map(|is_staged| Setup { is_staged, ..setup(&[words]) })
}

fn actions(world: &World) -> (usize, usize) {
    (world.log.reloads.len(), world.log.restarts.len())
}

/// With no afresh meanwhile, which saves simulating its probes.
fn skip_to(world: &mut World, time: Ms) {
    world.kill_afresh();
    world.pass(time - world.now - 10 * SECOND);
    world.start_afresh();
    world.pass(time - world.now);
}

/// It opens once a week for an hour, and `at` is one of those times.
fn with_window(mut setup: Setup, at: Ms) -> World {
    let clock = |time| TimeZone::UTC.to_datetime(Timestamp::try_from(wall(time)).unwrap());
    let (days, start, end) = (vec![clock(at).weekday()], clock(at).time(), clock(at + HOUR).time());
    setup.rule.windows =
        vec![RestartWindow { days, start, end, zone: TimeZone::UTC, text: "weekly".into() }];
    World::new(setup)
}

#[test]
fn a_pause_holds_every_change_and_the_newest_follows_in_one_action() {
    for (words, expected) in [("reload exec", (1, 0)), ("restart exec", (0, 1))] {
        for setup in each_way(words) {
            let mut world = World::new(setup);
            world.pause(true);
            assert_eq!(
                (world.status().state, world.status().hold),
                (State::Current, Some("pause".into()))
            );
            for version in [1, 2] {
                world.write(0, 0, Good(version));
                world.pass(HOUR);
            }
            assert_eq!((actions(&world), world.status().state), ((0, 0), State::Pending));
            assert!(world.status().reason.unwrap().starts_with("paused"));
            world.pause(false);
            world.pass(HOUR);
            assert_eq!((actions(&world), world.loaded().unwrap()[0][0]), (expected, Good(2)));
        }
    }
}

#[test]
fn a_pause_for_a_time_ends_by_itself() {
    let mut world = World::new(setup(&["reload"]));
    let end = world.now + HOUR;
    world.later(0, Task::Tell(Event::Paused(Some(Pause { until: Some(wall(end)) }))));
    world.write(0, 0, Good(1));
    world.pass(2 * HOUR);
    assert!(matches!(world.log.reloads[..], [at] if (end..end + SECOND).contains(&at)));
    assert_eq!(world.status().hold, None);
}

#[test]
fn a_pause_that_outlasts_the_warning_of_expiry_is_a_problem() {
    let mut world = World::new(setup(&["reload leaf"]));
    skip_to(&mut world, FIRST_EXPIRY - 73 * HOUR);
    world.pause(true);
    world.write(0, 0, Good(1));
    world.pass(2 * HOUR);
    let problems = world.status().problems;
    assert!(
        matches!(&problems[..], [it] if it.kind == "expiring" && it.message.contains("resume"))
    );
}

#[test]
fn a_paused_wrapper_starts_its_program_on_what_the_stage_has() {
    let mut setup = Setup { is_staged: true, ..setup(&["restart"]) };
    setup.rule.target = TargetKind::Child;
    let mut world = World::new(setup);
    world.pause(true);
    world.write(0, 0, Good(1));
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.loaded().unwrap()[0][0], Good(0));
}

#[test]
fn an_order_is_one_action_and_delivers_what_a_pause_holds() {
    for (words, order, expected) in [
        ("reload validate exec", Order::Reload, (1, 0)),
        ("restart validate exec", Order::Restart, (0, 1)),
    ] {
        for (setup, version) in
            each_way(words).into_iter().flat_map(|it| [(it.clone(), 0), (it, 1)])
        {
            let mut world = World::new(setup);
            world.pause(true);
            world.write(0, 0, Good(version));
            world.pass(HOUR);
            world.order(order).unwrap();
            world.pass(HOUR);
            assert_eq!((actions(&world), &world.log.orders[..]), (expected, &[Ok(())][..]));
            assert_eq!(
                (world.loaded().unwrap()[0][0], world.status().state),
                (Good(version), State::Current)
            );
        }
    }
}

#[test]
fn an_order_skips_no_check() {
    for order in [Order::Reload, Order::Restart] {
        for setup in each_way("reload restart validate") {
            let mut world = World::new(setup);
            world.faults.validator_refuses = true;
            world.order(order).unwrap();
            world.pass(HOUR);
            assert_eq!(
                (actions(&world), &world.log.orders[..]),
                ((0, 0), &[Err("it is refused".into())][..])
            );
        }
        let mut world = World::new(setup(&["reload restart"]));
        world.write(0, 0, Garbage);
        world.pass(SECOND);
        assert!(world.order(order).is_err());
    }
    // Nothing says that anyone would start it again.
    assert!(World::new(setup(&["reload"])).order(Order::Restart).is_err());
}

#[test]
fn a_pause_calls_off_an_order_that_waits_for_its_turn() {
    let mut world = World::new(setup(&["restart"]));
    world.faults.permit_is_withheld = true;
    world.order(Order::Restart).unwrap();
    world.pass(HOUR);
    world.pause(true);
    world.faults.permit_is_withheld = false;
    world.pause(false);
    world.pass(HOUR);
    assert!(actions(&world) == (0, 0) && matches!(world.log.orders[..], [Err(_)]));
}

#[test]
fn accepting_tries_what_was_rolled_back_once_more() {
    let mut world = World::new(Setup { is_staged: true, ..setup(&["restart exec"]) });
    assert_eq!(world.accept(), [""; 0]);
    world.write(0, 0, Poison);
    world.pass(HOUR);
    for restarts in [1, 2] {
        assert_eq!((actions(&world).1, world.loaded().unwrap()[0][0]), (restarts, Good(0)));
        assert_eq!(world.status().problems[0].kind, "rolled_back");
        assert_eq!(world.accept().len(), 1);
        world.pass(HOUR);
    }
}

#[test]
fn accepting_ends_the_hold_on_a_restart_after_a_refused_reload() {
    let mut world = World::new(setup(&["reload restart exec"]));
    world.faults.reload_is_refused = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((actions(&world).1, &*world.status().problems[0].kind), (0, "held"));
    assert!(world.order(Order::Restart).unwrap_err().contains("afresh ctl accept"));
    world.accept();
    world.pass(HOUR);
    assert_eq!((actions(&world).1, world.status().state), (1, State::Current));

    world.write(0, 0, Good(2));
    world.pass(HOUR);
    assert_eq!(actions(&world).1, 1);
}

#[test]
fn a_restart_waits_for_its_window_and_a_reload_does_not() {
    for setup in each_way("restart exec") {
        let mut world = with_window(setup, 5 * HOUR);
        for version in [1, 2] {
            world.write(0, 0, Good(version));
            world.pass(HOUR);
        }
        let status = world.status();
        assert_eq!((status.state, status.hold), (State::Pending, Some("window".into())));
        assert_eq!(
            (status.until, status.problems),
            (Timestamp::try_from(wall(5 * HOUR)).ok(), Vec::new())
        );
        world.pass(4 * HOUR);
        assert!(
            matches!(world.log.restarts[..], [at] if (5 * HOUR..5 * HOUR + SECOND).contains(&at))
        );
        assert_eq!(world.loaded().unwrap()[0][0], Good(2));
    }
    let mut world = with_window(setup(&["reload restart exec"]), 5 * HOUR);
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((actions(&world), world.status().hold), ((1, 0), None));
}

#[test]
fn a_window_gives_way_to_a_certificate_that_is_about_to_expire() {
    let (renewed, warned) = (FIRST_EXPIRY - 73 * HOUR, FIRST_EXPIRY - 72 * HOUR);
    // It opens after the end, or between the warning and the end.
    for (opens, expected) in [(FIRST_EXPIRY + HOUR, renewed), (FIRST_EXPIRY - HOUR, warned)] {
        for setup in each_way("restart leaf") {
            let mut world = with_window(setup, opens);
            skip_to(&mut world, renewed);
            world.write(0, 0, Good(1));
            world.pass(2 * HOUR);
            assert!(
                matches!(world.log.restarts[..], [at] if (expected..expected + 2 * SECOND).contains(&at))
            );
        }
    }
}

#[test]
fn an_operator_can_end_the_wait_for_a_window() {
    let ways: [fn(&mut World); 2] = [|it| _ = it.accept(), |it| it.order(Order::Restart).unwrap()];
    for (setup, end) in
        each_way("restart exec").into_iter().flat_map(|it| ways.map(|way| (it.clone(), way)))
    {
        let mut world = with_window(setup, 5 * HOUR);
        for (version, restarts) in [(1, 0), (2, 1)] {
            world.write(0, 0, Good(version));
            world.pass(HOUR);
            assert_eq!(actions(&world).1, restarts);
            end(&mut world);
            world.pass(HOUR);
            assert_eq!(world.loaded().unwrap()[0][0], Good(version));
        }
    }
}

#[test]
fn the_environment_takes_a_restart_and_the_other_files_a_reload() {
    for mut setup in each_way("reload environment exec") {
        setup.rule.target = TargetKind::Child;
        let mut world = World::new(setup);
        for (version, files, expected) in
            [(1, &[0][..], (1, 0)), (2, &[1], (1, 1)), (3, &[0, 1], (1, 2))]
        {
            world.sets[0].is_whole = false;
            world.source(0).is_whole = false;
            files.iter().for_each(|&file| world.write(0, file, Good(version)));
            world.pass(HOUR);
            assert_eq!((actions(&world), world.status().state), (expected, State::Current));
            assert_eq!(world.loaded().unwrap()[0][files[0]], Good(version));
        }
    }
}
