//! Values that are computed from others.

use std::sync::Arc;
use std::time::Duration;

use afresh::Live;
use afresh_testkit::PATIENCE;

use crate::support::{Dir, rotate, spoil};

#[test]
fn a_derived_value_follows_its_file_and_keeps_its_last_good_one() {
    let dir = Dir::new();
    let text = Live::from_file(dir.put("port", "80"), |it| Ok(str::from_utf8(it)?.to_owned()));
    let port = text.unwrap().map(|text| Ok(text.parse::<u16>()?)).unwrap();
    rotate(&port, || dir.put("port", "81"));

    let error = spoil(&port, || dir.put("port", "x"));
    assert_eq!((*port.get(), error.path()), (81, Some(&*dir.join("port"))));
    dir.put("port", "82");
    port.refresh_blocking();
    assert_eq!((*port.get(), port.version(), port.last_error()), (82, 3, None));

    let of_input = spoil(&port, || dir.put("port", [0xff]));
    assert!(of_input.to_string().contains("utf-8"), "{of_input}");
}

#[test]
fn a_combination_follows_both_and_shows_the_errors_of_both() {
    let ((one, set_one), (other, set_other)) = (Live::settable(1), Live::settable(10));
    let sum = one.combine(&other, |one, other| Ok(one + other)).unwrap();
    let doubled = sum.map(|sum| Ok(sum * 2)).unwrap();
    drop((one, other, sum));
    set_one.set(2);
    set_other.set(20);
    assert_eq!((*doubled.get(), doubled.version()), (44, 3));

    let mut monitor = doubled.monitor();
    assert!(monitor.wait().is_ok());
    set_other.fail("no news");
    let status = monitor.wait_timeout(Duration::ZERO).unwrap();
    assert_eq!((status.error.unwrap().to_string(), status.version), ("no news".into(), 3));
}

#[test]
fn a_function_that_fails_or_panics_harms_no_other_value() {
    let (input, setter) = Live::settable(0);
    assert_eq!(input.map(|_| Err::<(), _>("never".into())).unwrap_err().to_string(), "never");
    let fragile = input.map(|&it| Ok(100 / (1 - it))).unwrap();
    let robust = input.map(|&it| Ok(it)).unwrap();
    setter.set(1);
    assert!(fragile.last_error().unwrap().to_string().contains("panicked"));
    assert_eq!((*fragile.get(), *robust.get()), (100, 1));
    setter.set(2);
    assert_eq!((*fragile.get(), fragile.last_error()), (-100, None));
}

#[test]
fn racing_writers_leave_the_value_of_the_last_inputs() {
    let ((one, set_one), (other, set_other)) = (Live::settable(0), Live::settable(0));
    let both = one.combine(&other, |&one, &other| Ok((one, other))).unwrap();
    std::thread::scope(|scope| {
        for setter in [&set_one, &set_other] {
            scope.spawn(|| (1..=5_000).for_each(|value| setter.set(value)));
        }
    });
    assert_eq!(*both.subscribe().wait_timeout(PATIENCE).unwrap(), (5_000, 5_000));
}

#[test]
fn dropping_a_derived_value_drops_its_function() {
    let (input, setter) = Live::settable(0);
    let captured = Arc::new(());
    let held = captured.clone();
    drop(input.map(move |_| Ok(held.clone())).unwrap());
    setter.set(1);
    assert_eq!(Arc::strong_count(&captured), 1);
}

/// Each level doubles the number of ways from the top to the file.
#[test]
fn values_that_share_inputs_are_each_visited_once() {
    let dir = Dir::new();
    let mut top = Live::from_file(dir.put("n", "1"), |it| Ok(str::from_utf8(it)?.parse::<u8>()?));
    for _ in 0..64 {
        let below = top.unwrap();
        top = below.map(|&it| Ok(it)).unwrap().combine(&below, |&one, &other| Ok(one.max(other)));
    }
    let top = top.unwrap();
    spoil(&top, || dir.put("n", "x"));
    rotate(&top, || dir.put("n", "2"));
    assert_eq!((*top.get(), top.version(), top.last_error()), (2, 2, None));
}
