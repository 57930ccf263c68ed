//! The rules that `afresh watch` runs, and how an edited config takes their place.

use std::collections::BTreeMap;
use std::rc::Rc;

use afresh_core::Digest;
use afresh_engine::driver::{Engine, Rule, RuleHandle};
use afresh_engine::failure::Failure;
use afresh_rules::status::{Notice, State};
use futures_util::future::join_all;
use tokio::task::{AbortHandle, spawn_local};

use super::edits::{self, Built, Edit, Moves, Outcome};
use crate::commands::preflight;

pub struct Rules {
    engine: Rc<Engine>,
    running: BTreeMap<String, Running>,
    /// The edits that have yet to be applied.
    edits: Vec<Edit>,
}

struct Running {
    built: Built,
    handle: Rc<RuleHandle>,
    preflight: AbortHandle,
}

impl Rules {
    pub fn new(engine: Rc<Engine>) -> Self {
        Self { engine, running: BTreeMap::new(), edits: Vec::new() }
    }

    pub fn handles(&self) -> impl Iterator<Item = (&Rule, &Rc<RuleHandle>)> {
        self.running.values().map(|it| (&*it.built.rule, &it.handle))
    }

    pub fn is_running(&self, name: &str, digest: Digest) -> bool {
        self.running.get(name).is_some_and(|running| running.built.digest == digest)
    }

    /// Starts a rule. Its stage, if it has one, has to be open.
    pub fn start(&mut self, built: Built, predecessor: Option<&RuleHandle>) {
        let rule = &built.rule;
        let handle =
            self.engine.spawn_after(rule.clone(), predecessor.and_then(RuleHandle::last_record));
        let (own_rule, own_handle) = (rule.clone(), handle.clone());
        // Boxed, so that its memory is freed when it ends, though the task's handle is kept.
        let preflight =
            spawn_local(Box::pin(async move { preflight::follow(&own_rule, &own_handle).await }));
        let preflight = preflight.abort_handle();
        self.running.insert(rule.name.clone(), Running { built, handle, preflight });
    }

    /// Queues the edits, after the checks that need not touch a running rule. `kept` names the
    /// unchanged rules.
    pub async fn plan(&mut self, changed: Vec<Built>, kept: &[String]) -> Result<(), Failure> {
        let mut gone = BTreeMap::from_iter(self.running.iter().map(|(name, it)| (name, &it.built)));
        let kept = Vec::from_iter(kept.iter().filter_map(|name| Some(&*gone.remove(name)?.rule)));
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
        self.hand_over(|index| obstacles[index].is_none()).await;
        for (edit, obstacle) in std::mem::take(&mut self.edits).into_iter().zip(obstacles) {
            if let Some(obstacle) = obstacle {
                outcomes.push((edit.name(), obstacle));
                self.edits.push(edit);
            } else {
                let old = edit.old.as_ref().and_then(|name| self.running.remove(name));
                ready.push((edit, old.map(|running| running.handle.clone())));
            }
        }
        // Stop all old rules before starting any new one, since a stage may pass from one rule to
        // another.
        join_all(ready.iter().flat_map(|(_, old)| old).map(|old| old.stop())).await;
        for (edit, old) in ready {
            outcomes.push((edit.name(), self.replace(edit, old).await));
        }
        outcomes
    }

    /// When files move between rules, passes on the old rule's pause and any owed delivery. This
    /// happens as soon as either rule's edit is ready.
    async fn hand_over(&mut self, is_ready: impl Fn(usize) -> bool) {
        let olds = self.edits.iter().map(|edit| self.running.get(edit.old.as_ref()?));
        let olds = Vec::from_iter(olds);
        let rules = Vec::from_iter(olds.iter().zip(&self.edits).map(|(old, edit)| {
            [old.map(|it| &it.built), edit.new.as_ref()].map(|it| Some(&*it?.rule))
        }));
        let (moves, mut behind, mut paused) = (Moves::of(&rules), Vec::new(), Vec::new());
        for (giver, old) in olds.iter().enumerate().filter_map(|(at, old)| Some((at, (*old)?))) {
            let name = &old.built.rule.name;
            let owes = !matches!(old.handle.status().state, State::Current | State::Unverified);
            let is_paused = self.engine.pause_of(name).is_some();
            let takers = (owes || is_paused).then(|| moves.takers(rules[giver]));
            for taker in takers.into_iter().flatten().filter(|&it| is_ready(it) || is_ready(giver))
            {
                behind.extend(owes.then_some(taker));
                paused.extend(is_paused.then(|| (name.clone(), self.edits[taker].name())));
            }
        }
        for taker in behind {
            self.edits[taker]
                .new
                .iter_mut()
                .for_each(|it| Rc::make_mut(&mut it.rule).catch_up = true);
        }
        for (giver, taker) in paused {
            let shared = self.engine.edit_pauses(Some(&taker), |it| it.share(&giver, &taker)).await;
            let _ =
                shared.inspect_err(|failure| tracing::warn!(rule = taker, "its pause: {failure}"));
        }
    }

    /// For each edit, what it has to wait for.
    fn obstacles(&self) -> Vec<Option<Outcome>> {
        // A new rule accepts the files on disk, so it would let a held replacement through.
        let is_at_risk = |it: &&Running| {
            it.handle.activity().holds_replacement
                && self.edits.iter().any(|edit| edit.overlaps(&it.built.rule))
        };
        let holders =
            Vec::from_iter(self.running.values().filter(is_at_risk).map(|it| &it.built.rule));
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
            if let Some(stage) = built.rule.stage.clone()
                && let Err(failure) = stage.open().await
            {
                self.edits.push(Edit { old: None, new: Some(built) });
                return Outcome::Failed(failure);
            }
            self.start(built, old.as_deref());
            let new = handle.insert(self.running[&name].handle.clone());
            // Wait for the first read: a change before it would be mistaken for the initial state.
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
