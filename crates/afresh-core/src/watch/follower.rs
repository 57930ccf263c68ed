//! One look at a set: takes its pending events, scans it, and produces an observation.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::cadence::Cadence;
use super::events::{self, Subscriptions};
use super::mailbox::Mailbox;
use super::mounts::MountTable;
use super::pool;
use super::schedule::Next;
use crate::disk::{Disk, Root};
use crate::snapshot::{Depth, NoWatches, Request, Scanner, WatchRegistrar};
use crate::spec::Spec;
use crate::version::{Judge, Observation, Verdict};

pub(super) struct Follower {
    scanner: Scanner,
    judge: Judge,
    cadence: Cadence,
    mailbox: Arc<Mailbox>,
    /// Absent if the set only polls.
    event_sources: Option<(Subscriptions, MountTable)>,
    /// The last verdict, unless the files have changed since.
    verdict: Option<Verdict>,
}

/// Which changes a refresh has to pick up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Refresh {
    /// A change whose event has not been handled yet.
    Events,
    /// Any change.
    Files,
}

impl Follower {
    pub fn new(mut spec: Spec, mailbox: Arc<Mailbox>) -> Self {
        let judge = Judge::after(spec.previous.take());
        let cadence = Cadence::new(spec.poll, Instant::now());
        let scanner = Scanner::new(spec);
        let event_sources = (scanner.spec.events)
            .then(|| (Subscriptions::new(mailbox.clone()), MountTable::of(&scanner.disk)));
        Self { scanner, judge, cadence, mailbox, event_sources, verdict: None }
    }

    pub fn set_root(&mut self, root: Root) {
        self.scanner.disk = Disk::new(Some(root));
        if let Some((_, mounts)) = &mut self.event_sources {
            *mounts = MountTable::of(&self.scanner.disk);
        }
        self.mailbox.open().mark_events_lost();
    }

    pub fn end_holds(&mut self) {
        self.judge.end_holds();
        self.verdict = None;
    }

    pub fn look(&mut self, refresh: Option<Refresh>) -> (Observation, Next) {
        let start = Instant::now();
        let is_covered = self.event_sources.as_ref().is_some_and(|(events, _)| !events.has_gaps());
        let least = match (refresh, self.scanner.snapshot().is_large()) {
            (None, _) => Depth::Hinted,
            (Some(Refresh::Events), true) if is_covered => Depth::Hinted,
            (Some(_), true) => Depth::Stat,
            (Some(_), false) => Depth::Content,
        };
        if refresh.is_some() {
            // Drain first, or a change whose event is still queued would seem to have raised no
            // event.
            pool::wake(&events::drain());
        }
        let mut request = self.request(least.max(self.cadence.depth(start)));
        let depth = request.depth;
        let is_unannounced = request.touched.is_empty() && self.scanner.has_scanned();
        request.may_have_skipped |= is_unannounced;

        let mut attempts = 1..=ATTEMPTS;
        let interruption = loop {
            let is_last = attempts.next() == Some(ATTEMPTS);
            match self.scan(&request, is_last) {
                Outcome::Steady => break None,
                Outcome::Interrupted(verdict) => break Some(verdict),
                Outcome::Outdated => request = self.request(Depth::Hinted),
            }
        };
        let differs = self.scanner.take_difference();
        if differs {
            self.verdict = None;
        }
        let Verdict { observation, recheck, .. } = interruption.unwrap_or_else(|| self.judge());
        events::report_overflow();

        let mut next = self.cadence.looked(depth, differs && is_unannounced, start, Instant::now());
        next.due = recheck.map_or(next.due, |recheck| recheck.min(next.due));
        if self.scanner.snapshot().is_large() {
            // However busy the mount table is, this keeps the set under 1% of a core.
            next.low_priority_at += start.elapsed() * 100;
        }
        (observation, next)
    }

    fn request(&self, depth: Depth) -> Request {
        let mut pending = self.mailbox.open();
        pending.is_torn = false;
        pending.being_read = std::mem::take(&mut pending.replaced);
        Request {
            may_have_skipped: std::mem::take(&mut pending.has_skipped),
            depth: depth.max(std::mem::take(&mut pending.depth)),
            touched: std::mem::take(&mut pending.touched),
            busy_files: pending.writers.busy_files(Instant::now()),
        }
    }

    fn scan(&mut self, request: &Request, is_last: bool) -> Outcome {
        let registrar: &mut dyn WatchRegistrar = match &mut self.event_sources {
            Some((subscriptions, _)) => subscriptions,
            None => &mut NoWatches,
        };
        let scanned = self.scanner.scan(request, registrar);
        // Events for writes during the scan are queued by now.
        pool::wake(&events::drain());

        let mut pending = self.mailbox.open();
        pending.being_read = Default::default();
        // A file may have been replaced twice and read only after the second time, with its old
        // contents back.
        let reopened =
            if pending.has_skipped { self.scanner.reopen_rewrites() } else { Vec::new() };
        let has_reopened = !reopened.is_empty();
        pending.touched.extend(reopened);

        let (snapshot, now) = (self.scanner.snapshot(), Instant::now());
        if let Some((path, until)) = pending.writers.awaited(snapshot, now) {
            let observation = Observation::not_ready(&path, "is still open for writing", None);
            return Outcome::Interrupted(Verdict { observation, recheck: Some(until), span: None });
        }
        let unsteady = |path: &Path| {
            let observation = Observation::unsteady(path);
            Outcome::Interrupted(Verdict { observation, recheck: Some(now + RETRY), span: None })
        };
        if let Err(path) = scanned {
            return unsteady(&path);
        }
        // A small set was checked file by file. For a large one, only events can tell.
        let is_outdated =
            has_reopened || pending.is_torn || snapshot.is_large() && !pending.touched.is_empty();
        if is_outdated && !is_last {
            return Outcome::Outdated;
        }
        // In a large set, other files may keep changing. Only a write to a file that was just read
        // counts.
        let mut torn = pending.touched.iter().filter(|_| pending.is_torn);
        match torn.find(|path| !snapshot.is_large() || request.touched.contains(*path)) {
            Some(path) => unsteady(path),
            None => Outcome::Steady,
        }
    }

    fn judge(&mut self) -> Verdict {
        let (now, wall) = (Instant::now(), SystemTime::now());
        let cached = self.verdict.take().filter(|verdict| verdict.is_current(now, wall));
        let (spec, snapshot) = (&self.scanner.spec, self.scanner.snapshot());
        let verdict = cached.unwrap_or_else(|| self.judge.judge(spec, snapshot, now, wall));
        self.verdict.insert(verdict).clone()
    }
}

enum Outcome {
    Steady,
    /// More has changed meanwhile, and another scan may catch up.
    Outdated,
    Interrupted(Verdict),
}

const ATTEMPTS: usize = 3;
const RETRY: Duration = Duration::from_millis(20);

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use afresh_testkit::writers::replace;

    use super::*;
    use crate::spec::{Input, Role};

    /// Whether `a` counts as rewritten, if the `before` writes come before a look takes its events,
    /// and the `during` writes between that and its reads. The files hold "one" at first.
    fn is_rewritten(others: usize, before: &[(&str, &str)], during: &[(&str, &str)]) -> bool {
        let spec = |dir: &Path| Spec::new(vec![Input::new(dir, Role::Opaque)]);
        is_rewritten_as(|text| text.into(), spec, others, before, during)
    }

    fn is_rewritten_as(
        bytes: impl Fn(&str) -> Vec<u8>,
        spec: impl Fn(&Path) -> Spec,
        others: usize,
        before: &[(&str, &str)],
        during: &[(&str, &str)],
    ) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let write = |&(name, text): &(&str, &str)| replace(&dir.path().join(name), bytes(text));
        write(&("a", "one"));
        (0..others).for_each(|n| write(&(&format!("b{n}"), "one")));
        let mut follower = Follower::new(spec(dir.path()), Arc::new(Mailbox::new()));
        let modified = |follower: &mut Follower| match follower.look(None).0 {
            Observation::Valid(version) => version.file(0).modified(),
            other => panic!("{other:?}"),
        };
        let first = modified(&mut follower);
        afresh_testkit::wait_for("a later file time", || {
            (first.elapsed().ok()? > Duration::from_millis(20)).then_some(())
        });

        before.iter().for_each(write);
        pool::wake(&events::drain());
        let request = follower.request(Depth::Hinted);
        during.iter().for_each(write);
        follower.scan(&request, false);
        modified(&mut follower) > first
    }

    #[test]
    fn contents_that_came_and_went_unread_count_wherever_the_look_began() {
        let writes = [("b0", "two"), ("a", "two"), ("a", "one")];
        for others in [1, 200] {
            for split in 1..=writes.len() {
                let (before, during) = writes.split_at(split);
                assert!(is_rewritten(others, before, during), "{others} others, {during:?}");
            }
        }
    }

    #[test]
    #[cfg(feature = "tls")]
    fn a_keystore_that_came_back_with_a_new_salt_counts_too() {
        use p12_keystore::{Certificate, KeyStore, KeyStoreEntry};

        let ca = afresh_testkit::pki::Ca::new("test");
        let bytes = |alias: &str| {
            let mut store = KeyStore::new();
            let certificate = Certificate::from_der(&ca.der).unwrap();
            store.add_entry(alias, KeyStoreEntry::Certificate(certificate));
            store.writer("").write().unwrap()
        };
        let spec = |dir: &Path| Spec::new(vec![Input::new(dir.join("a"), Role::Ca)]);
        assert!(!is_rewritten_as(bytes, spec, 0, &[("a", "one")], &[]));
        assert!(is_rewritten_as(bytes, spec, 0, &[("a", "two")], &[("a", "one")]));
    }

    #[test]
    fn one_rewrite_with_the_same_contents_does_not_count() {
        let writes = [("b0", "two"), ("a", "one")];
        for others in [1, 200] {
            for split in 1..=writes.len() {
                let (before, during) = writes.split_at(split);
                assert!(!is_rewritten(others, before, during), "{others} others, {during:?}");
            }
        }
    }
}
