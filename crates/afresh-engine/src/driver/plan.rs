//! A rule as `run`, `watch` and `node` describe it to the driver.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_core::{Digest, Spec};
use afresh_rules::{
    LoadMode, Machine, Pacing, Record, RestartWindow, RuleConfig, SetConfig, TargetKind,
};

use crate::drain::Drain;
use crate::environment::Environment;
use crate::permit::Permit;
use crate::probe::{Ready, Verify};
use crate::process::Instance;
use crate::process::hook::Hook;
use crate::reload::Step;
use crate::stage::Stage;
use crate::targets::{Rollback, Target};

/// [`RuleConfig`] and [`SetConfig`] explain the settings that they share with these.
#[derive(Clone)]
pub struct Rule {
    /// Unique in this process, and the key of the rule's record in the state directory.
    pub name: String,
    /// The name of the preset that gave some of its parts.
    pub preset: Option<&'static str>,
    pub target: Option<Rc<dyn Target>>,
    pub sets: Vec<FileSet>,
    /// Only for a rule with one set. The stage has to be open before the rule runs.
    pub stage: Option<Rc<Stage>>,
    pub ready: Option<Rc<dyn Ready>>,
    pub permits: Vec<Rc<dyn Permit>>,
    pub drain: Option<Drain>,
    pub rollback: Option<Rc<dyn Rollback>>,
    pub pacing: Pacing,
    pub windows: Vec<RestartWindow>,
    pub on_problem: Option<Rc<Hook>>,
    pub start_timeout: Duration,
    pub min_healthy: Duration,
    pub before_expiry: Duration,
    /// Paths are read through the target's `/proc/PID/root`.
    pub in_target: bool,
    pub catch_up: bool,
}

#[derive(Clone)]
pub struct FileSet {
    pub name: String,
    pub spec: Spec,
    pub load_mode: LoadMode,
    /// Carried out in order.
    pub reloads: Vec<Rc<dyn Step>>,
    pub restart: bool,
    /// Some of the files are the child's environment.
    pub environment: Option<Rc<Environment>>,
    pub withheld: Option<String>,
    pub validate: Option<Rc<dyn Step>>,
    pub verify: Vec<Rc<dyn Verify>>,
    pub verify_timeout: Duration,
    pub is_known: bool,
    pub keeps_copy: bool,
}

impl Rule {
    pub fn process(&self) -> Option<Instance> {
        self.target.as_ref()?.presence().borrow().process().cloned()
    }

    /// A rule with a stage always stores its record, so that a restart of afresh after a switch
    /// does not lose the pending action.
    pub fn state_dir(&self, given: Option<&Path>) -> Option<PathBuf> {
        given.map(Path::to_owned).or_else(|| Some(self.stage.as_ref()?.state_dir()))
    }

    pub(super) fn machine(&self, has_store: bool, record: Option<Record>) -> Machine {
        let config = RuleConfig {
            target: self.target.as_ref().map_or(TargetKind::None, |target| target.kind()),
            pacing: self.pacing,
            start_timeout: self.start_timeout,
            min_healthy: self.min_healthy,
            before_expiry: self.before_expiry,
            windows: self.windows.clone(),
            has_ready: self.ready.is_some(),
            has_permits: !self.permits.is_empty(),
            has_store,
            catch_up: self.catch_up,
            rolls_back: self.rollback.as_ref().is_some_and(|rollback| rollback.is_enabled()),
            seed: fastrand::u64(..),
        };
        let sets = self.sets.iter().map(FileSet::config).collect();
        Machine::new(config, sets, record, Instant::now())
    }
}

impl FileSet {
    pub fn config(&self) -> SetConfig {
        let paths = self.spec.inputs.iter().map(|it| it.path.as_os_str().as_encoded_bytes());
        let mut paths = Vec::from_iter(paths);
        paths.sort_unstable();
        SetConfig {
            name: self.name.clone(),
            inputs: Digest::of(&paths.join(&0)),
            load_mode: self.load_mode,
            restart: self.restart,
            start_only: self.environment.iter().flat_map(|it| it.paths.clone()).collect(),
            withheld: self.withheld.clone(),
            validate: self.validate.is_some(),
            // Validate even if no action follows, since the next start would read the files.
            validate_always: self.is_known || self.load_mode == LoadMode::ByItself,
            verify: !self.verify.is_empty(),
            verify_timeout: self.verify_timeout,
            is_known: self.is_known,
            keeps_copy: self.keeps_copy,
        }
    }
}
