//! One change among many pairs.

use std::fs;
use std::path::Path;
use std::sync::mpsc;

use afresh_core::{Observation, Spec};
use afresh_testkit::PATIENCE;
use afresh_testkit::writers::replace;

use crate::secret::{MID, as_binary, chained};
use crate::support::{Observer, listed, valid};

fn renew(dir: &Path, number: usize) {
    let pair = chained(&[&format!("{number}.test")]);
    replace(&dir.join(format!("{number:03}.crt")), pair.cert);
    replace(&dir.join(format!("{number:03}.key")), pair.key);
}

/// What the sink was told up to the end of `catch_up`.
fn catch_up(observer: &Observer) -> Vec<Observation> {
    let (done, finished) = mpsc::channel();
    observer.watch.catch_up(move || _ = done.send(()));
    finished.recv_timeout(PATIENCE).unwrap();
    observer.told()
}

#[test]
fn catching_up_finds_a_renewal_with_events_and_without() {
    for events in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        (0..150).for_each(|number| renew(dir.path(), number));
        replace(&dir.path().join("chain.pem"), &MID.pem);
        let spec = Spec { events, ..as_binary(listed(dir.path())) };
        let observer = Observer::new(spec.clone());
        let old = observer.valid();
        renew(dir.path(), 100);
        let Some(Observation::Valid(new)) = catch_up(&observer).pop() else { panic!() };
        assert_eq!(new.changed_positions(&old), Some(vec![200, 201, 300]));
        let whole = valid(&spec);
        assert_eq!(new.digest(), whole.digest());
        assert_eq!(new.certificate_facts(), whole.certificate_facts());
        assert_eq!(new.certificates_of(300), whole.certificates_of(300));
    }
}

#[test]
fn catching_up_leaves_what_raised_no_event_to_a_refresh() {
    let (dir, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    (0..200).for_each(|number| fs::write(dir.path().join(number.to_string()), "old").unwrap());
    let observer = Observer::started(listed(dir.path()));
    // Only the first files have a watch of their own, which a write through another name reaches.
    fs::hard_link(dir.path().join("99"), outside.path().join("link")).unwrap();
    fs::write(outside.path().join("link"), "other").unwrap();
    assert!(catch_up(&observer).is_empty());
    assert!(matches!(observer.settle()[..], [Observation::Valid(_)]));
}
