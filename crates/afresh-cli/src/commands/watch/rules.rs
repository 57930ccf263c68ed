//! The rules that `afresh watch` runs, and how an edited config takes their place.

use std::collections::BTreeMap;
use std::rc::Rc;

use afresh_core::Digest;
use afresh_rules::status::Notice;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};

use super::edits::{self, Built, Edit, Outcome};
use crate::commands::preflight;
use crate::driver::{Engine, Rule, RuleHandle};
use crate::failure::Failure;

pub struct Rules {
    engine: Rc<Engine>,
    running: BTreeMap<String, Running>,
    /// Those that have yet to be made.
    edits: Vec<Edit>,
}

struct Running {
    rule: Rule,
    digest: Digest,
    handle: Rc<RuleHandle>,
    preflight: JoinHandle<()>,
}

impl Rules {
    pub fn new(engine: Rc<Engine>) -> Self {
        Self { engine, running: BTreeMap::new(), edits: Vec::new() }
    }

    pub fn handles(&self) -> impl Iterator<Item = (&Rule, &Rc<RuleHandle>)> {
        self.running.values().map(|it| (&it.rule, &it.handle))
    }

    pub fn is_running(&self, name: &str, digest: Digest) -> bool {
        self.running.get(name).is_some_and(|running| running.digest == digest)
    }

    /// Its stage has to be open.
    pub fn start(&mut self, (rule, digest): Built, forerunner: Option<&RuleHandle>) {
        let handle =
            self.engine.spawn_after(rule.clone(), forerunner.and_then(RuleHandle::last_record));
        let (own_rule, own_handle) = (rule.clone(), handle.clone());
        let preflight = spawn_local(async move { preflight::follow(&own_rule, &own_handle).await });
        self.running.insert(rule.name.clone(), Running { rule, digest, handle, preflight });
    }

    /// Checks what can be without touching a rule, and notes the edits. `kept` names the other rules.
    pub async fn plan(&mut self, changed: Vec<Built>, kept: &[String]) -> Result<(), Failure> {
        let mut gone = BTreeMap::from_iter(self.running.iter().map(|(name, it)| (name, &it.rule)));
        let kept = Vec::from_iter(kept.iter().filter_map(|name| gone.remove(name)));
        edits::check_stages(&kept, &changed).await?;
        self.edits = edits::pair(gone, changed);
        Ok(())
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Makes the edits that can be made now, and says what has become of each.
    pub async fn edit(&mut self) -> Vec<(String, Outcome)> {
        let (mut outcomes, mut ready) = (Vec::new(), Vec::new());
        let obstacles = self.obstacles();
        for (edit, obstacle) in std::mem::take(&mut self.edits).into_iter().zip(obstacles) {
            if let Some(obstacle) = obstacle {
                outcomes.push((edit.name(), obstacle));
                self.edits.push(edit);
            } else {
                let old = edit.old.as_ref().and_then(|name| self.running.remove(name));
                ready.push((edit, old.map(|running| running.handle.clone())));
            }
        }
        // All first, since a stage may pass from one rule to another.
        join_all(ready.iter().flat_map(|(_, old)| old).map(|old| old.stop())).await;
        for (edit, old) in ready {
            outcomes.push((edit.name(), self.replace(edit, old).await));
        }
        outcomes
    }

    /// For each edit, what it has to wait for.
    fn obstacles(&self) -> Vec<Option<Outcome>> {
        // A new rule takes the files on disk as they are.
        let is_at_risk = |it: &&Running| {
            it.handle.activity().holds_replacement
                && self.edits.iter().any(|edit| edit.overlaps(&it.rule))
        };
        let holders = Vec::from_iter(self.running.values().filter(is_at_risk).map(|it| &it.rule));
        let obstacle = |edit: &Edit| {
            let old = edit.old.as_ref().and_then(|name| self.running.get(name));
            let holder =
                holders.iter().find(|it| edit.overlaps(it) || edit.old.as_ref() == Some(&it.name));
            let action =
                old.filter(|it| it.handle.activity().is_acting).map(|_| Outcome::AwaitsAction);
            action.or(holder.map(|it| Outcome::AwaitsHold(it.name.clone())))
        };
        self.edits.iter().map(obstacle).collect()
    }

    async fn replace(&mut self, edit: Edit, old: Option<Rc<RuleHandle>>) -> Outcome {
        let name = edit.name();
        let outcome = match (&edit.old, &edit.new) {
            (_, None) => Outcome::Removed,
            (None, _) => Outcome::Added,
            (Some(old), _) if *old == name => Outcome::Changed,
            (Some(old), _) => {
                let renamed =
                    self.engine.edit_pauses(Some(&name), |it| it.rename(old, &name)).await;
                let _ = renamed
                    .inspect_err(|failure| tracing::warn!(rule = name, "its pause: {failure}"));
                Outcome::Renamed(old.clone())
            }
        };
        let mut handle = old.clone();
        if let Some(built) = edit.new {
            if let Some(stage) = built.0.stage.clone()
                && let Err(failure) = stage.open().await
            {
                self.edits.push(Edit { old: None, new: Some(built) });
                return Outcome::Failed(failure);
            }
            self.start(built, old.as_deref());
            let new = handle.insert(self.running[&name].handle.clone());
            // A change before the first reading would be taken for the baseline.
            let _ = tokio::time::timeout(super::FIRST_READ, new.first_read()).await;
        }
        handle.iter().for_each(|it| it.reporter.notice(Notice::Ordered(outcome.to_string())));
        outcome
    }

    pub async fn stop(&self) {
        join_all(self.running.values().map(|running| running.handle.stop())).await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.preflight.abort();
    }
}
