//! The rules that `afresh watch` runs, and how an edited config takes their place.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use afresh_core::Digest;
use afresh_rules::status::Notice;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};

use crate::commands::preflight;
use crate::driver::{Engine, Rule, RuleHandle};
use crate::failure::Failure;
use crate::paths::resolve;

pub struct Rules {
    engine: Rc<Engine>,
    running: BTreeMap<String, Running>,
    /// What has yet to take the place of each name. `None` removes the rule.
    edits: BTreeMap<String, Option<Built>>,
}

/// A rule, with the digest of its part of the config.
pub type Built = (Rule, Digest);

struct Running {
    rule: Rule,
    digest: Digest,
    handle: Rc<RuleHandle>,
    preflight: JoinHandle<()>,
}

impl Rules {
    pub fn new(engine: Rc<Engine>) -> Self {
        Self { engine, running: BTreeMap::new(), edits: BTreeMap::new() }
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
        let kept = kept.iter().filter_map(|name| self.running.get_key_value(name));
        let kept = HashMap::<_, _>::from_iter(kept.map(|(name, running)| (name, &running.rule)));
        let all = kept.values().copied().chain(changed.iter().map(|(rule, _)| rule));
        let stages = Vec::from_iter(
            all.filter_map(|it| Some((it.name.clone(), it.stage.as_ref()?.path.clone()))),
        );
        let shared = crate::blocking::promptly(move || {
            let mut owners = HashMap::new();
            stages
                .into_iter()
                .find_map(|(name, path)| Some((owners.insert(resolve(&path), name.clone())?, name)))
        });
        if let Some((first, second)) = shared.await.flatten() {
            bail!("the rules {first} and {second} have the same stage; give each its own");
        }
        for (rule, _) in &changed {
            if let Some(stage) = &rule.stage {
                stage
                    .preflight()
                    .await
                    .map_or(Ok(()), |it| Err(it.within(&format!("rule {}", rule.name))))?;
            }
        }
        let gone = self.running.keys().filter(|name| !kept.contains_key(name));
        self.edits = gone.map(|name| (name.clone(), None)).collect();
        self.edits.extend(changed.into_iter().map(|built| (built.0.name.clone(), Some(built))));
        Ok(())
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Makes the edits that can be made now, and says what has become of each.
    pub async fn edit(&mut self) -> Vec<(String, Edit)> {
        let mut outcomes = Vec::new();
        let mut ready = Vec::new();
        for (name, next) in std::mem::take(&mut self.edits) {
            match self.running.get(&name).map(|running| running.handle.activity()) {
                Some(it) if it.is_acting => {
                    outcomes.push((name.clone(), Edit::Postponed("its reload or restart")))
                }
                // A new rule would take the files on disk as they are.
                Some(it) if it.holds_replacement && next.is_some() => {
                    outcomes.push((name.clone(), Edit::Postponed("the hold on its new files")))
                }
                _ => {
                    let old = self.running.remove(&name).map(|running| running.handle.clone());
                    ready.push((name, old, next));
                    continue;
                }
            }
            self.edits.insert(name, next);
        }
        // All first, since a stage may pass from one rule to another.
        join_all(ready.iter().flat_map(|(_, old, _)| old).map(|old| old.stop())).await;
        for (name, old, next) in ready {
            let outcome = self.replace(old, next).await;
            outcomes.push((name, outcome));
        }
        outcomes
    }

    async fn replace(&mut self, old: Option<Rc<RuleHandle>>, next: Option<Built>) -> Edit {
        let note = |rule: &RuleHandle, edit: Edit| {
            rule.reporter.notice(Notice::Ordered(edit.to_string()));
            edit
        };
        let Some(built) = next else {
            return old.map_or(Edit::Removed, |old| note(&old, Edit::Removed));
        };
        let name = built.0.name.clone();
        if let Some(stage) = built.0.stage.clone()
            && let Err(failure) = stage.open().await
        {
            self.edits.insert(name, Some(built));
            return Edit::Failed(failure);
        }
        self.start(built, old.as_deref());
        let handle = &self.running[&name].handle;
        // A change before the first reading would be taken for the baseline.
        let _ = tokio::time::timeout(super::FIRST_READ, handle.first_read()).await;
        note(handle, if old.is_some() { Edit::Changed } else { Edit::Added })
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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Edit {
    #[error("added to the config")]
    Added,
    #[error("changed in the config")]
    Changed,
    #[error("removed from the config")]
    Removed,
    #[error("it stays as it is until {0} has ended")]
    Postponed(&'static str),
    #[error("it does not run, and is tried again: {0}")]
    Failed(Failure),
}
