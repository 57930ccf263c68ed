//! What live values tell about themselves.

use std::time::{Duration, SystemTime};

use afresh::rustls_023::{ClientBuilder, Identity};
use afresh::{Live, Monitor, Status};
use afresh_core::Digest;
use afresh_testkit::pki::{Ca, authority_params, params};
use afresh_testkit::{PATIENCE, logs};

use crate::support::tls::Files;
use crate::support::{Dir, spoil};

/// Each status but the first comes as news.
#[track_caller]
fn told(monitor: &mut Monitor, holds: impl Fn(&Status) -> bool) -> Status {
    loop {
        let status = monitor.wait_timeout(PATIENCE).expect("news");
        if holds(&status) {
            return status;
        }
    }
}

#[test]
fn a_monitor_tells_of_an_error_since_when_and_of_its_end() {
    let (dir, started) = (Dir::new(), SystemTime::now());
    let live = Live::from_file(dir.put("n", "1"), |it| Ok(str::from_utf8(it)?.parse::<u8>()?));
    let live = live.unwrap();
    let mut monitor = live.monitor();
    let first = monitor.wait();
    assert!(first.is_ok() && first.certificates.is_empty() && first.loaded_at >= started);
    assert_eq!(monitor.wait_timeout(Duration::ZERO), None);

    spoil(&live, || dir.put("n", "x"));
    let since = live.status().failing_since.unwrap();
    let error = spoil(&live, || dir.put("n", "999"));
    let failing = told(&mut monitor, |status| status.error.as_ref() == Some(&error));
    assert_eq!((failing.failing_since, failing.loaded_at), (Some(since), first.loaded_at));
    assert!(!failing.is_ok() && since >= first.loaded_at);

    drop(live);
    dir.put("n", "1");
    assert_eq!(told(&mut monitor, Status::is_ok), first);
    dir.put("n", "2");
    told(&mut monitor, |status| status.version == 2 && status.loaded_at > first.loaded_at);
}

#[test]
fn an_identity_shows_the_certificate_that_is_served() {
    let ca = Ca::new("ca");
    let identity = Files::identity(&ca.issue());
    let mut params = params("shop", &["shop.test"]);
    params.serial_number = Some(0x1234_u64.into());
    let next = ca.issue_with(params);
    identity.rotate(&next);

    let [shown] = &identity.live.status().certificates[..] else { panic!("one certificate") };
    assert_eq!((&*shown.subject, &*shown.serial, shown.count), ("CN=shop", "1234", None));
    assert_eq!(shown.fingerprint, Digest::of(&next.der).expose_hex());
    assert_eq!(shown.not_after, identity.live.get().not_after());
}

#[test]
fn a_bundle_ends_with_its_last_certificate() {
    let root = Ca::new("root");
    let ending = |name, year| {
        let mut params = authority_params(name);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        root.intermediate_with(params)
    };
    let trust = Files::trust(&[&ending("a", 2001), &ending("b", 2200), &ending("c", 2100)]);
    let status = trust.live.status();
    let [shown] = &status.certificates[..] else { panic!("one bundle") };
    assert_eq!((&*shown.subject, shown.count, status.is_ok()), ("CN=b", Some(3), true));
    assert_eq!(shown.not_after, SystemTime::from(rcgen::date_time_ymd(2200, 1, 1)));
}

#[test]
fn a_certificate_that_expires_in_use_is_logged_and_shown_by_all_that_use_it() {
    logs::record();
    let ca = Ca::new("ca");
    let brief = |name| {
        let mut params = params(name, &[]);
        params.not_after = (SystemTime::now() + Duration::from_secs(5)).into();
        ca.issue_with(params)
    };
    let renewed = Files::identity(&brief("renewed-in-time"));
    renewed.rotate(&ca.issue());
    let in_memory = brief("lapses-in-memory");
    let in_memory = Live::fixed(Identity::from_bytes(&in_memory.cert, &in_memory.key).unwrap());
    let left_behind = Files::identity(&brief("lapses-in-derived"));
    let until = left_behind.live.get().not_after();
    let stuck =
        left_behind.live.map(move |it| Ok((it.not_after() == until).then_some(()).ok_or("no")?));
    let stuck = stuck.unwrap();
    left_behind.rotate(&ca.issue());
    afresh_testkit::wait_until("the failure", || stuck.last_error().is_some());
    let identity = Files::identity(&brief("lapses-on-disk"));
    let client = ClientBuilder::new(Files::trust(&[&ca]).live).identity(identity.live.clone());
    let pooled = client.build_pooled(|_| Ok(())).unwrap();
    let derived = identity.live.map(|identity| Ok(identity.not_after())).unwrap();

    let monitors = [
        in_memory.monitor(),
        identity.live.monitor(),
        pooled.monitor(),
        derived.monitor(),
        stuck.monitor(),
    ];
    for mut monitor in monitors {
        assert!(!told(&mut monitor, |status| status.certificates[0].is_expired()).is_ok());
    }
    let lines = |name| logs::matching(&["ERROR", "in use has expired", name]).len();
    afresh_testkit::wait_until("the log", || lines("lapses-") >= 3);
    let names = ["lapses-on-disk", "lapses-in-memory", "lapses-in-derived", "renewed-in-time"];
    assert_eq!(names.map(lines), [1, 1, 1, 0]);

    identity.rotate(&ca.issue());
    assert!(identity.live.status().is_ok());
}
