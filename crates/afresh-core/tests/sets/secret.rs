//! A Kubernetes Secret under watch, whose files change in one step.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use afresh_core::{Observation, Problem, Spec, Version};
use afresh_testkit::pki::{Ca, Pair, params};
use afresh_testkit::writers::{CERT, KEY, kubelet_publish};
use tempfile::TempDir;

use crate::support::{CA, Observer, listed};

/// Below [`CA`].
pub static MID: LazyLock<Ca> = LazyLock::new(|| CA.intermediate("test intermediate"));

/// A new pair from [`MID`], with its chain.
pub fn chained(names: &[&str]) -> Pair {
    MID.issue_with(params("leaf", names)).with_chain(&[&MID])
}

pub fn files(pair: &Pair) -> Vec<(&'static str, &str)> {
    vec![(CERT, &pair.cert), (KEY, &pair.key)]
}

pub fn as_binary(spec: Spec) -> Spec {
    Spec { holds: true, ..spec }
}

pub fn as_library(spec: Spec) -> Spec {
    spec
}

pub struct Secret {
    pub observer: Observer,
    dir: TempDir,
    last: Observation,
}

impl Secret {
    pub fn new(files: &[(&str, &str)], adjust: impl FnOnce(Spec) -> Spec) -> Self {
        let dir = TempDir::new().unwrap();
        kubelet_publish(dir.path(), files);
        let observer = Observer::new(adjust(listed(dir.path())));
        let last = observer.until(|seen| Some(seen.clone()));
        Self { observer, dir, last }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Returns once the watch has judged the new files.
    pub fn publish(&mut self, files: &[(&str, &str)]) -> &Self {
        kubelet_publish(self.dir.path(), files);
        if let Some(seen) = self.observer.settle().pop() {
            self.last = seen;
        }
        self
    }

    /// Returns once the watch has judged the files again.
    pub fn accept(&mut self) -> &Self {
        self.observer.watch.accept(|| ());
        self.last = self.observer.settle().pop().unwrap_or(self.last.clone());
        self
    }

    pub fn renew(&mut self, pair: &Pair) -> &Self {
        self.publish(&files(pair))
    }

    pub fn seen(&self) -> &Observation {
        &self.last
    }

    #[track_caller]
    pub fn valid(&self) -> Arc<Version> {
        match &self.last {
            Observation::Valid(version) => version.clone(),
            other => panic!("not valid: {other:?}"),
        }
    }

    /// Valid, with no warning and no suspicion.
    #[track_caller]
    pub fn clean(&self) -> Arc<Version> {
        let version = self.valid();
        assert_eq!([version.warnings(), version.suspicions()].concat(), [""; 0]);
        version
    }

    /// The only one, of a version that has no warning.
    #[track_caller]
    pub fn suspicion(&self) -> String {
        let version = self.valid();
        let ([suspicion], []) = (version.suspicions(), version.warnings()) else {
            panic!("not one suspicion: {version:?}")
        };
        suspicion.clone()
    }

    /// The only one, of a version that has no suspicion.
    #[track_caller]
    pub fn warning(&self) -> String {
        let version = self.valid();
        let ([], [warning]) = (version.suspicions(), version.warnings()) else {
            panic!("not one warning: {version:?}")
        };
        warning.clone()
    }

    #[track_caller]
    pub fn invalid(&self) -> &Problem {
        match &self.last {
            Observation::Invalid(problem) if !problem.is_suspicion() => problem,
            other => panic!("not invalid: {other:?}"),
        }
    }

    #[track_caller]
    pub fn held(&self) -> &Problem {
        match &self.last {
            Observation::Invalid(problem) if problem.is_suspicion() => problem,
            other => panic!("not held: {other:?}"),
        }
    }
}
