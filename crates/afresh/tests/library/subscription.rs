//! Subscriptions.

use std::sync::Arc;
use std::time::Duration;

use afresh::Live;
use afresh_testkit::PATIENCE;

use crate::support::{Dir, rotate};

#[tokio::test]
async fn an_update_that_comes_while_the_last_is_applied_is_not_lost() {
    let dir = Dir::new();
    let live = Live::from_file(dir.put("value", "1"), |bytes| Ok(bytes.to_vec())).unwrap();
    let mut updates = live.subscribe();
    assert_eq!(*updates.next().await, b"1");

    rotate(&live, || dir.put("value", "2"));
    rotate(&live, || dir.put("value", "3"));
    assert_eq!(*updates.next().await, b"3");
    assert_eq!(updates.wait_timeout(Duration::ZERO), None);

    // It outlives the handle, and a call that was given up.
    drop(live);
    assert!(tokio::time::timeout(Duration::from_millis(1), updates.next()).await.is_err());
    dir.put("value", "4");
    assert_eq!(*tokio::time::timeout(PATIENCE, updates.next()).await.unwrap(), b"4");
}

#[test]
fn a_racing_reader_gets_no_value_twice_and_ends_on_the_last() {
    let (live, setter) = Live::settable(0);
    let mut updates = live.subscribe();
    let mut last = *updates.wait();
    std::thread::spawn(move || (1..=20_000).for_each(|value| setter.set(value)));
    while last < 20_000 {
        let next = *updates.wait_timeout(PATIENCE).unwrap();
        assert!(next > last, "{next} after {last}");
        last = next;
    }
}

#[test]
fn it_keeps_no_old_value_alive() {
    let secret = Arc::new(());
    let (live, setter) = Live::settable(secret.clone());
    let mut updates = live.subscribe();
    updates.wait();
    setter.set(Arc::new(()));
    assert_eq!(Arc::strong_count(&secret), 1);
    assert!(updates.wait_timeout(Duration::ZERO).is_some());
}
