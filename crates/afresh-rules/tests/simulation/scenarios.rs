//! One case each, with exact counts and times.

use std::time::Duration;

use afresh_rules::status::{Notice, State};
use afresh_rules::{Need, Outcome, Pacing, TargetKind};

use crate::disk::Content::{Absent, Garbage, Good, Poison};
use crate::disk::{FIRST_EXPIRY, HOUR, SECOND};
use crate::world::{World, setup};

#[test]
fn a_whole_set_is_reloaded_at_once_and_another_after_quiet() {
    let mut world = world("reload");
    for (version, wait) in [(1, 0), (2, 100)] {
        world.sets[0].is_whole = wait == 0;
        world.write(0, 0, Good(version));
        let written = world.now;
        world.pass(HOUR);
        assert!(matches!(world.log.reloads.pop().unwrap() - written - wait, 0 | 1));
    }
}

#[test]
fn constant_writing_postpones_by_ten_settle_times_at_most() {
    let mut world = world("reload");
    world.sets[0].is_whole = false;
    let first = world.now + 1;
    for version in 1..30 {
        world.write(0, 0, Good(version));
        world.pass(50);
    }
    assert!(matches!(world.log.reloads[0] - first, 1000 | 1001));
}

/// As a static pod that names no file has.
#[test]
fn a_rule_with_no_set_follows_its_process_and_does_nothing() {
    for target in [TargetKind::Followed, TargetKind::Repairable] {
        let mut setup = setup(&[]);
        setup.rule.target = target;
        let mut world = World::new(setup);
        for disturb in [World::crash, World::kill_afresh, World::start_afresh, World::crash] {
            disturb(&mut world);
            world.pass(HOUR);
        }
        assert_eq!((world.status().state, world.log.restarts.len()), (State::Unverified, 0));
    }
}

#[test]
fn changes_to_several_sets_give_one_restart() {
    let mut world = World::new(setup(&["restart", "restart"]));
    world.write(0, 0, Good(1));
    world.pass(SECOND / 2);
    world.write(1, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), &world.log.outcomes[..]), (1, &[Outcome::Succeeded][..]));
}

#[test]
fn a_change_that_is_undone_in_time_needs_nothing() {
    let mut world = world("restart");
    [Garbage, Good(1), Good(0)].into_iter().for_each(|content| world.write(0, 0, content));
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), warnings(&world)), (0, 0));
}

#[test]
fn the_same_while_the_process_starts_needs_a_restart_unless_a_probe_says_otherwise() {
    for (words, restarts) in [("restart", 1), ("restart exec", 0), ("restart leaf", 0)] {
        let mut world = world(words);
        world.crash();
        world.pass(310);
        [Good(1), Good(0)].into_iter().for_each(|content| world.write(0, 0, content));
        world.pass(HOUR);
        assert_eq!(world.log.restarts.len(), restarts, "{words}");
    }
}

#[test]
fn a_program_that_writes_the_same_files_anew_at_each_start_comes_to_rest() {
    let mut world = world("restart");
    world.crash();
    let mut last = 0;
    for _ in 0..6000 {
        world.pass(100);
        if world
            .server
            .as_ref()
            .is_some_and(|it| std::mem::replace(&mut last, it.started) != it.started)
        {
            [Garbage, Good(0)].into_iter().for_each(|content| world.write(0, 1, content));
        }
    }
    assert_eq!((world.log.restarts.len(), world.status().state), (2, State::Unverified));
}

#[test]
fn invalid_files_are_warned_of_once_after_two_seconds() {
    let mut world = world("reload");
    world.write(0, 0, Garbage);
    world.pass(1999);
    assert_eq!((world.status().state, warnings(&world)), (State::Invalid, 0));
    world.pass(HOUR);
    assert_eq!(warnings(&world), 1);
}

#[test]
fn the_splay_delays_a_change_within_its_bound() {
    let mut setup = setup(&["reload"]);
    setup.rule.pacing = Pacing::new(None, None, Duration::from_secs(10));
    let mut world = World::new(setup);
    let delays = Vec::from_iter((1..20).map(|version| {
        world.write(0, 0, Good(version));
        let written = world.now;
        world.pass(HOUR);
        world.log.reloads.pop().unwrap() - written
    }));
    let (least, most) = (delays.iter().min().unwrap(), delays.iter().max().unwrap());
    assert!(*least < 4 * SECOND && (6 * SECOND..11 * SECOND).contains(most), "{delays:?}");
}

#[test]
fn a_failed_reload_backs_off_to_a_minute() {
    let mut world = world("reload");
    world.faults.reload_fails = true;
    world.write(0, 0, Good(1));
    world.pass(200 * SECOND);
    let pauses =
        Vec::from_iter(world.log.reloads.windows(2).map(|pair| (pair[1] - pair[0]) / SECOND));
    assert_eq!(
        (&pauses[..], world.status().state),
        (&[1, 2, 4, 8, 16, 32, 60, 60][..], State::Stale)
    );
}

#[test]
fn a_swallowed_reload_falls_back_to_one_restart() {
    let mut world = world("reload restart leaf");
    world.faults.reload_is_swallowed = true;
    world.write(0, 0, Good(1));
    world.pass(29 * SECOND);
    assert_eq!((world.status().state, actions(&world)), (State::Pending, (1, 0)));
    world.pass(HOUR);
    assert_eq!((world.status().state, actions(&world)), (State::Current, (1, 1)));
}

#[test]
fn a_freeze_does_not_use_up_the_time_that_a_reload_has() {
    let mut world = world("reload restart leaf");
    world.faults.reload_is_swallowed = true;
    world.write(0, 0, Good(1));
    world.pass(SECOND);
    world.freeze();
    world.pass(HOUR);
    world.thaw();
    world.pass(20 * SECOND);
    assert_eq!((world.status().state, actions(&world)), (State::Pending, (1, 0)));
}

#[test]
fn a_shortage_is_no_failure_of_the_target_and_is_reported_if_it_lasts() {
    let mut world = world("reload restart leaf");
    world.faults.is_short_of_means = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((world.status().state, problems(&world)), (State::Pending, "stuck".to_owned()));
    world.faults.is_short_of_means = false;
    world.pass(HOUR);
    assert_eq!((world.status().state, actions(&world)), (State::Current, (1, 0)));
}

#[test]
fn drift_is_found_within_a_minute_and_mended() {
    for (words, expected) in [("reload restart leaf", (1, 0)), ("restart leaf", (0, 1))] {
        let mut world = world(words);
        drift(&mut world);
        assert_eq!((world.status().state, actions(&world)), (State::Current, expected));
    }
}

#[test]
fn a_refused_reload_holds_the_restart_until_the_certificate_in_use_expires() {
    let mut world = World::unwatched(setup(&["reload restart leaf"]));
    world.pass(FIRST_EXPIRY - 3 * HOUR);
    world.start_afresh();
    world.pass(5 * SECOND);
    world.write(0, 1, Poison);
    world.pass(HOUR);
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((world.status().state, problems(&world)), (State::Stale, "held".to_owned()));
    world.pass(FIRST_EXPIRY - world.now - SECOND);
    assert!(world.log.restarts.is_empty());
    // A reload that is being tried again has its 30 s first.
    world.pass(32 * SECOND);
    assert_eq!(world.log.restarts.len(), 1);
}

#[test]
fn a_refused_reload_is_followed_by_a_restart_that_overlaps() {
    let mut setup = setup(&["reload restart exec"]);
    setup.rule.target = TargetKind::OverlappingChild;
    let mut world = World::new(setup);
    world.write(0, 1, Poison);
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), world.loaded().unwrap()[0][1]), (1, Good(0)));
}

#[test]
fn a_probe_that_never_matched_or_cannot_tell_restarts_nothing() {
    for (is_misdirected, state) in [(true, State::Stale), (false, State::Unverified)] {
        let mut world = World::unwatched(setup(&["reload restart leaf"]));
        (world.faults.probe_is_misdirected, world.faults.probe_cannot_tell) =
            (is_misdirected, !is_misdirected);
        world.start_afresh();
        world.pass(HOUR);
        world.write(0, 0, Good(1));
        world.pass(HOUR);
        assert_eq!((world.status().state, world.log.restarts.len()), (state, 0));
    }
}

#[test]
fn a_target_that_reloads_itself_is_restarted_only_if_it_does_not() {
    let mut world = world("itself restart leaf");
    world.write(0, 0, Good(1));
    world.pass(20 * SECOND);
    world.server.as_mut().unwrap().reload(0, &world.sets[0], false);
    world.pass(HOUR);
    assert_eq!(world.log.restarts.len(), 0);
    world.write(0, 0, Good(2));
    world.pass(HOUR);
    assert_eq!((world.status().state, world.log.restarts.len()), (State::Current, 1));
}

#[test]
fn a_file_that_is_the_operators_to_deliver_holds_other_restarts() {
    let mut world = World::new(setup(&["restart known", "withheld known"]));
    (0..2).for_each(|set| world.write(set, 0, Good(1)));
    world.pass(HOUR);
    let reason = world.status().reason.unwrap();
    assert!(world.log.restarts.is_empty() && reason.contains("any restart would put"), "{reason}");
    world.crash();
    world.pass(HOUR);
    assert_eq!((world.status().state, world.log.restarts.len()), (State::Current, 0));
}

#[test]
fn a_failed_restart_halts_and_the_next_version_repairs() {
    let mut world = world("restart");
    world.faults.new_process_is_unready = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert!(matches!(world.log.outcomes[..], [Outcome::Failed(_)]));
    assert_eq!((world.status().state, problems(&world)), (State::Stale, "halted".to_owned()));
    assert_eq!((world.log.restarts.len(), world.log.recoveries), (1, 1));

    world.write(0, 0, Good(2));
    world.pass(1200);
    world.faults.new_process_is_unready = false;
    world.pass(HOUR);
    assert_eq!(world.log.needs, [Need::Disrupt, Need::Repair]);
    assert!(world.status().behind_since.is_none() && world.log.recoveries == 2);
}

#[test]
fn a_process_that_started_after_the_change_needs_nothing() {
    let mut world = world("restart");
    world.faults.permit_is_withheld = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    world.crash();
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), &world.log.outcomes[..]), (0, &[Outcome::Unused][..]));
}

#[test]
fn with_no_record_only_catching_up_acts_on_newer_files() {
    let mut world = World::unwatched(setup(&["reload"]));
    world.write(0, 0, Good(1));
    world.start_afresh();
    world.pass(HOUR);
    assert!(world.log.reloads.is_empty() && world.status().notes[0].contains("--catch-up"));
    // The record of that run must not pass the baseline off as a delivery.
    world.setup.rule.catch_up = true;
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.log.reloads.len(), 1);
}

#[test]
fn a_file_of_the_clock_tick_of_a_start_is_assumed_unless_catching_up() {
    for catch_up in [true, false] {
        let mut world = World::unwatched(setup(&["restart"]));
        world.setup.rule.catch_up = catch_up;
        let pid = world.server.as_ref().map(|server| server.id.pid);
        world.crash();
        while world.server.as_ref().is_none_or(|server| Some(server.id.pid) == pid) {
            world.pass(1);
        }
        world.pass(3);
        world.write(0, 0, Good(0));
        world.start_afresh();
        world.pass(HOUR);
        assert_eq!(world.log.restarts.len(), usize::from(catch_up));
        let status = world.status();
        let evidence = if catch_up { "started" } else { "assumed" };
        assert_eq!((status.files[0].evidence.as_deref(), status.notes.len()), (Some(evidence), 0));
    }
}

#[test]
fn a_record_neither_repeats_nor_loses_an_action() {
    let mut world = world("restart");
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.log.restarts.len(), 1);
    world.kill_afresh();
    world.write(0, 0, Good(2));
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.log.restarts.len(), 2);
}

#[test]
fn files_that_were_unusable_at_the_start_are_a_change_in_the_next_run_too() {
    let mut world = World::unwatched(setup(&["reload"]));
    world.write(0, 0, Garbage);
    world.start_afresh();
    world.pass(SECOND);
    world.kill_afresh();
    world.write(0, 0, Good(1));
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.log.reloads.len(), 1);
}

#[test]
fn a_file_that_left_and_came_back_costs_a_later_process_nothing() {
    let mut world = World::new(setup(&["restart"]));
    world.write(0, 1, Absent);
    world.pass(1);
    world.kill_afresh();
    world.write(0, 1, Good(1));
    world.crash();
    world.pass(5 * SECOND);
    world.start_afresh();
    world.pass(HOUR);
    assert_eq!(world.log.restarts.len(), 0);
}

#[test]
fn a_wrapper_waits_for_usable_files_until_its_start_timeout() {
    let mut setup = setup(&["restart"]);
    setup.rule.target = TargetKind::Child;
    let mut world = World::new(setup);
    world.faults.latency = 500;
    world.write(0, 0, Good(1));
    while world.log.restarts.is_empty() {
        world.pass(1);
    }
    world.write(0, 0, Garbage);
    world.pass(350 * SECOND);
    assert_eq!(
        (world.server.is_some(), world.log.gave_up, problems(&world)),
        (false, 0, "down".to_owned())
    );
    world.pass(20 * SECOND);
    assert_eq!(world.log.gave_up, 1);
}

#[test]
fn an_old_child_that_dies_in_a_reload_is_started_again_only_if_its_files_moved() {
    for (moves, is_killed) in [(true, false), (false, false), (true, true)] {
        let mut setup = setup(&["reload"]);
        setup.rule.target = TargetKind::Child;
        let mut world = World::new(setup);
        world.pass(HOUR);
        world.write(0, 0, Good(1));
        world.pass(50);
        if moves {
            world.write(0, 1, Good(1));
        }
        match is_killed {
            true => world.crash(),
            false => world.exit_with_error(),
        }
        world.pass(HOUR);
        let lives = moves && !is_killed;
        assert_eq!((world.server.is_some(), world.log.gave_up), (lives, usize::from(!lives)));
    }
}

#[test]
fn a_target_that_keeps_exiting_goes_back_to_the_last_good_files_and_halts_the_rollout() {
    for is_our_restart in [true, false] {
        let mut setup = setup(&["restart known copy"]);
        (setup.rule.target, setup.rule.rolls_back) = (TargetKind::Repairable, true);
        let mut world = World::new(setup);
        world.write(0, 0, Good(1));
        world.pass(HOUR);
        world.write(0, 0, if is_our_restart { Poison } else { Garbage });
        if !is_our_restart {
            world.crash();
        }
        world.pass(HOUR);
        assert_eq!(world.loaded(), Some(&vec![vec![Good(1), Good(0)]]));
        assert!(matches!(world.log.outcomes[..], [Outcome::Succeeded, Outcome::Failed(_)]));
        assert_eq!(
            (world.status().state, problems(&world)),
            (State::Current, "rolled_back".to_owned())
        );
    }
}

#[test]
fn a_certificate_in_use_is_expiring_and_then_expired_with_no_event() {
    let mut world = world("reload");
    for (time, expected) in
        [(FIRST_EXPIRY - 73 * HOUR, ""), (2 * HOUR, "expiring"), (72 * HOUR, "expired")]
    {
        world.pass(time);
        assert_eq!(problems(&world), expected);
    }
    world.write(0, 0, Good(1));
    world.pass(SECOND);
    assert_eq!(problems(&world), "");
}

fn world(words: &str) -> World {
    World::new(setup(&[words]))
}

/// The server changes to another leaf, for no reason that afresh could see.
fn drift(world: &mut World) {
    world.log.drifted = true;
    world.server.as_mut().unwrap().loaded.as_mut().unwrap()[0][0] = Good(9);
    world.pass(65 * SECOND);
}

fn actions(world: &World) -> (usize, usize) {
    (world.log.reloads.len(), world.log.restarts.len())
}

fn warnings(world: &World) -> usize {
    world.log.notices.iter().filter(|notice| matches!(notice, Notice::Invalid(_))).count()
}

fn problems(world: &World) -> String {
    Vec::from_iter(world.status().problems.into_iter().map(|problem| problem.kind)).join(" ")
}
