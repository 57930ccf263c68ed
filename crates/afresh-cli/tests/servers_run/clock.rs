//! A wall clock that jumps. libfaketime moves it for afresh alone.

use afresh_testkit::pki;
use afresh_testkit::process::{Running, stdout_of};
use afresh_testkit::writers::replace_pair;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::scene::{Scene, give_it_a_chance};

#[test]
#[ignore = "needs faketime"]
fn a_jump_back_delays_nothing() {
    let scene = Scene::new();
    let _afresh = start(&scene, "--min-interval 300ms");
    scene.wait_for_hook(&scene.rotate());
    scene.write("clock", "-400d");
    scene.wait_for_hook(&scene.rotate());
    let long_ago = Timestamp::now() - SignedDuration::from_hours(24 * 399);
    scene.wait_for_status("a time from the moved clock", |rule| {
        rule["last_action"]["at"]
            .as_str()
            .is_some_and(|at| at.parse::<Timestamp>().unwrap() < long_ago)
    });
    assert_eq!(scene.story(), "hook hook");
}

#[test]
#[ignore = "needs faketime"]
fn a_jump_forward_triggers_nothing_and_shortens_no_interval() {
    let scene = Scene::new();
    let _afresh = start(&scene, "--min-interval 1h");
    scene.wait_for_hook(&scene.rotate());
    scene.rotate();
    scene.wait_for_state("pending");
    scene.write("clock", "+400d");
    scene.rotate();
    give_it_a_chance();
    scene.wait_for_state("pending");
    assert_eq!(scene.story(), "hook");
}

#[test]
#[ignore = "needs faketime"]
fn a_certificate_that_was_early_is_delivered_when_the_clock_catches_up() {
    let scene = Scene::new();
    let _afresh = start(&scene, "");
    let mut params = pki::params("localhost", &["localhost"]);
    params.not_before =
        (std::time::SystemTime::now() + std::time::Duration::from_secs(24 * 3600)).into();
    let early = scene.ca.issue_with(params);
    replace_pair(&scene.path("tls"), &early);
    scene.wait_for_state("pending");
    give_it_a_chance();
    assert_eq!(scene.story(), "");
    scene.write("clock", "+2d");
    scene.wait_for_hook(&early);
}

#[test]
#[ignore = "needs faketime"]
fn a_record_from_the_future_holds_nothing_up() {
    let scene = Scene::new();
    let flags = "--min-interval 300ms --state-dir state";
    let afresh = start(&scene, flags);
    scene.write("clock", "+400d");
    scene.wait_for_hook(&scene.rotate());
    scene.wait_for_rest();
    drop(afresh);

    let _afresh = start(&scene, flags);
    scene.wait_for_hook(&scene.rotate());
    assert_eq!(scene.story(), "hook hook");
}

#[test]
#[ignore = "needs faketime and tzdata"]
fn a_restart_waits_for_its_window_across_the_end_of_daylight_saving() {
    let scene = Scene::new();
    let at = sunday_of_the_change();
    let _afresh = start_with_window(&scene, at(-12, 0));
    for now in [at(-12, 0), at(2, 30)] {
        // At 02:30 UTC it would be open if summer time had not ended.
        set_clock(&scene, now);
        scene.rotate();
        scene.wait_for_status("the wait", |rule| {
            let until = rule["until"].as_str().and_then(|it| it.parse::<Timestamp>().ok());
            rule["hold"] == "window"
                && until.is_some_and(|it| it.duration_since(at(3, 0)).abs().as_secs() < 1)
        });
        give_it_a_chance();
        assert_eq!(scene.story(), "start");
    }
    set_clock(&scene, at(3, 0));
    scene.entry("start", 2);
    assert_eq!(scene.wait_for_state("unverified")["hold"], serde_json::Value::Null);
}

#[test]
#[ignore = "needs faketime and tzdata"]
fn a_restart_does_not_wait_when_the_certificate_would_expire_first() {
    let at = sunday_of_the_change();
    // Both are more than --before-expiry away.
    for (end, waits) in [(at(-24, 0), false), (at(24 * 5, 0), true)] {
        let scene = Scene::new();
        let mut params = pki::params("localhost", &["localhost", "127.0.0.1"]);
        params.not_after = std::time::SystemTime::from(end).into();
        replace_pair(&scene.path("tls"), &scene.ca.issue_with(params));
        let _afresh = start_with_window(&scene, at(-24 * 6, 0));
        scene.rotate();
        match waits {
            true => _ = scene.wait_for_status("the wait", |rule| rule["hold"] == "window"),
            false => _ = scene.entry("start", 2),
        }
    }
}

/// Gives the time so many hours and minutes into next year's last Sunday of October, in UTC.
fn sunday_of_the_change() -> impl Fn(i64, i64) -> Timestamp {
    let year = Timestamp::now().to_zoned(TimeZone::UTC).year() + 1;
    let day = jiff::civil::date(year, 10, 1).nth_weekday_of_month(-1, Weekday::Sunday).unwrap();
    let midnight = day.to_zoned(TimeZone::UTC).unwrap().timestamp();
    move |hours, minutes| midnight + SignedDuration::from_mins(60 * hours + minutes)
}

fn start_with_window(scene: &Scene, now: Timestamp) -> Running {
    set_clock(scene, now);
    let window = "--window 'Sun 04:00-05:00 Europe/Berlin'";
    start_line(scene, &format!("afresh run $PAIR $QUICK {window} -- env -u LD_PRELOAD sh app"))
}

fn set_clock(scene: &Scene, now: Timestamp) {
    scene.write("clock", format!("+{}", now.duration_since(Timestamp::now()).as_secs()));
}

fn start(scene: &Scene, flags: &str) -> Running {
    scene.write("clock", "+0");
    start_line(
        scene,
        &format!("afresh watch $PAIR --poll 100ms {flags} --exec 'env -u LD_PRELOAD sh hook'"),
    )
}

/// The file `clock` holds the offset. The monotonic clock stays true, as in a real jump.
fn start_line(scene: &Scene, line: &str) -> Running {
    let library = stdout_of(&mut scene.shell("faketime -m -f +0 printenv LD_PRELOAD"));
    scene.start(&format!(
        "env LD_PRELOAD='{}' FAKETIME_TIMESTAMP_FILE=\"$PWD/clock\" FAKETIME_NO_CACHE=1 \
         FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_FORCE_MONOTONIC_FIX=0 NO_FAKE_STAT=1 {line}",
        library.trim()
    ))
}
