//! One case each of a rule with a stage, with exact counts and times.

use afresh_rules::status::State;
use afresh_rules::{Need, Outcome, TargetKind};

use crate::disk::Content::{Good, Poison};
use crate::disk::{HOUR, SECOND};
use crate::world::{World, setup};

#[test]
fn a_replica_that_rolled_back_serves_again_and_halts_until_the_source_is_mended() {
    for target in [TargetKind::Child, TargetKind::Followed, TargetKind::OverlappingChild] {
        let mut world = world(target, "restart exec");
        let recoveries = world.log.recoveries;
        world.write(0, 0, Poison);
        world.pass(HOUR);
        assert_eq!(world.loaded().unwrap()[0][0], Good(0));
        assert!(matches!(world.log.outcomes[..], [Outcome::Failed(_)]), "{target:?}");
        assert_eq!(
            (&world.log.needs[..], world.log.recoveries),
            (&[Need::Disrupt][..], recoveries)
        );
        let problems = Vec::from_iter(world.status().problems.into_iter().map(|it| it.kind));
        assert_eq!(
            (world.status().state, problems.join(" ")),
            (State::Stale, "rolled_back halted".into())
        );

        world.write(0, 0, Good(0));
        world.pass(HOUR);
        assert_eq!((world.status().state, world.log.recoveries), (State::Current, recoveries + 1));
    }
}

#[test]
fn the_stage_stays_as_it_is_while_the_replica_waits_for_its_turn() {
    let mut world = world(TargetKind::Child, "restart validate");
    world.faults.permit_is_withheld = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!(world.sets[0].contents[0], Good(0));
    // The turn comes before the newer files have settled.
    world.write(0, 0, Good(2));
    world.faults.permit_is_withheld = false;
    world.pass(HOUR);
    assert_eq!((world.loaded().unwrap()[0][0], world.log.restarts.len()), (Good(2), 1));
}

#[test]
fn a_turn_lasts_until_the_new_process_has_stayed_up() {
    for is_staged in [true, false] {
        let mut setup = setup(&["restart"]);
        setup.is_staged = is_staged;
        let mut world = World::new(setup);
        world.write(0, 0, Good(1));
        while world.log.restarts.is_empty() {
            world.pass(1);
        }
        world.pass(2 * SECOND);
        assert!(world.holds_permit);
        world.pass(SECOND);
        assert_eq!(world.log.outcomes, [Outcome::Succeeded]);
    }
}

#[test]
fn a_child_is_started_on_the_good_revision_with_no_wait() {
    let mut world = world(TargetKind::Child, "restart");
    world.write(0, 0, Poison);
    while world.log.restarts.is_empty() {
        world.pass(1);
    }
    world.pass(50);
    assert_eq!(world.loaded().unwrap()[0][0], Good(0));
}

#[test]
fn an_outage_that_stops_both_revisions_costs_the_new_one_no_more_than_a_delay() {
    let mut world = world(TargetKind::Followed, "restart");
    world.faults.new_process_is_unready = true;
    world.write(0, 0, Good(1));
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), world.sets[0].contents[0]), (2, Good(0)));
    world.faults.new_process_is_unready = false;
    world.pass(HOUR);
    assert_eq!((world.log.restarts.len(), world.loaded().unwrap()[0][0]), (3, Good(1)));
}

#[test]
fn a_supervised_process_has_to_fail_twice_on_a_revision_that_has_served() {
    let mut world = world(TargetKind::Followed, "reload");
    world.write(0, 0, Poison);
    world.pass(HOUR);
    world.crash();
    for (time, content) in [(400, Poison), (400, Good(0))] {
        world.pass(time);
        assert_eq!(world.sets[0].contents[0], content);
    }
}

#[test]
fn the_stage_stands_still_for_a_process_that_its_supervisor_is_about_to_start() {
    let mut world = world(TargetKind::Followed, "reload");
    world.crash();
    world.write(0, 0, Good(1));
    world.pass(SECOND / 2);
    assert_eq!((world.sets[0].contents[0], world.loaded().unwrap()[0][0]), (Good(0), Good(0)));
    world.pass(HOUR);
    assert_eq!(world.loaded().unwrap()[0][0], Good(1));
}

fn world(target: TargetKind, words: &str) -> World {
    let mut setup = setup(&[words]);
    (setup.rule.target, setup.is_staged) = (target, true);
    let mut world = World::new(setup);
    if target == TargetKind::Followed {
        // This process starts on the stage, which makes the first revision a good one.
        world.crash();
        world.pass(HOUR);
    }
    world
}
