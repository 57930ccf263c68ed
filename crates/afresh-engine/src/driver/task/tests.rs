use std::rc::Rc;
use std::time::Duration;

use afresh_core::{Input, Role, Spec};
use afresh_rules::status::{Problem, State};
use afresh_rules::{LoadMode, Pacing};
use afresh_testkit::{PATIENCE, writers};
use async_trait::async_trait;
use tokio::task::LocalSet;
use tokio::time::timeout;

use crate::driver::{Engine, FileSet, Rule};
use crate::permit::{Need, Outcome, Permit};
use crate::progress::Progress;

/// Panics in the rule's own task when the files change.
struct Buggy;

#[async_trait(?Send)]
impl Permit for Buggy {
    async fn acquire(&self, _: Need, _: &Progress) {}

    async fn release(&self, _: Outcome) {}

    fn files_changed(&self) {
        panic!("on purpose");
    }
}

#[tokio::test]
async fn a_rule_that_has_panicked_says_so_in_its_status() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config");
    writers::replace(&path, "one");
    let set = FileSet {
        name: String::new(),
        spec: Spec::new(vec![Input::new(&path, Role::Opaque)]),
        load_mode: LoadMode::ByItself,
        reloads: Vec::new(),
        restart: false,
        environment: None,
        withheld: None,
        validate: None,
        verify: Vec::new(),
        verify_timeout: PATIENCE,
        is_known: false,
        keeps_copy: false,
    };
    let rule = Rule {
        name: "default".into(),
        preset: None,
        target: None,
        sets: vec![set],
        stage: None,
        ready: None,
        permits: vec![Rc::new(Buggy)],
        drain: None,
        rollback: None,
        pacing: Pacing::new(None, None, Duration::ZERO),
        windows: Vec::new(),
        on_problem: None,
        start_timeout: PATIENCE,
        min_healthy: Duration::ZERO,
        before_expiry: Duration::ZERO,
        in_target: false,
        catch_up: false,
    };
    let run = async {
        let handle = Engine::default().spawn(rule);
        handle.first_read().await;
        writers::replace(&path, "two");
        handle.ended().await;
        assert!(handle.activity().is_at_rest);
        handle.status()
    };
    let status = timeout(PATIENCE, LocalSet::new().run_until(run)).await.unwrap();
    assert_eq!((status.state, &*status.problems[0].kind), (State::Stale, Problem::STUCK));
    assert!(status.reason.unwrap().contains("until afresh is restarted"));
}
