//! What an edited config means for the rules that run.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use afresh_core::Digest;

use crate::blocking;
use crate::driver::Rule;
use crate::failure::Failure;
use crate::paths::resolve;

/// A rule, with the digest of its part of the config.
pub type Built = (Rule, Digest);

/// One of the two is always there.
pub struct Edit {
    /// The name of the rule that ends.
    pub old: Option<String>,
    pub new: Option<Built>,
}

#[derive(Debug, thiserror::Error)]
pub enum Outcome {
    #[error("added to the config")]
    Added,
    #[error("changed in the config")]
    Changed,
    #[error("changed in the config, where it was called {0}")]
    Renamed(String),
    #[error("removed from the config")]
    Removed,
    #[error("the edit waits until its reload or restart has ended")]
    AwaitsAction,
    #[error("the edit waits until the rule {0} holds no replacement, which it would let through")]
    AwaitsHold(String),
    #[error("it does not run, and is tried again: {0}")]
    Failed(Failure),
}

impl Edit {
    pub fn name(&self) -> String {
        self.new
            .as_ref()
            .map(|(rule, _)| &rule.name)
            .or(self.old.as_ref())
            .cloned()
            .unwrap_or_default()
    }

    /// Whether the new rule has files of `other`.
    pub fn overlaps(&self, other: &Rule) -> bool {
        let is_near = |a: &Path| places(other).any(|b| a.starts_with(b) || b.starts_with(a));
        self.new.iter().flat_map(|(rule, _)| places(rule)).any(is_near)
    }
}

/// Gives each new rule the one that it replaces: that of its name, or else one that had a path of its.
/// A rule with no `name` gets another when its first path changes.
pub fn pair(mut gone: BTreeMap<&String, &Rule>, changed: Vec<Built>) -> Vec<Edit> {
    let by_name = |built: Built| Edit {
        old: gone.remove(&built.0.name).map(|it| it.name.clone()),
        new: Some(built),
    };
    let mut edits = Vec::from_iter(changed.into_iter().map(by_name));
    let mut by_place = HashMap::<_, Vec<_>>::new();
    for (&name, rule) in gone.iter().rev() {
        places(rule).for_each(|place| by_place.entry(place).or_default().push(name));
    }
    for Edit { old, new } in edits.iter_mut().filter(|edit| edit.old.is_none()) {
        let mut places = new.iter().flat_map(|(rule, _)| places(rule));
        *old = places.find_map(|place| {
            let names = by_place.get_mut(place)?;
            std::iter::from_fn(|| names.pop()).find(|name| gone.remove(name).is_some()).cloned()
        });
    }
    edits.extend(gone.into_keys().map(|name| Edit { old: Some(name.clone()), new: None }));
    edits
}

/// Finds what would keep a new rule's stage from opening, and writes nothing.
pub async fn check_stages(kept: &[&Rule], changed: &[Built]) -> Result<(), Failure> {
    let all = kept.iter().copied().chain(changed.iter().map(|(rule, _)| rule));
    let stages = Vec::from_iter(
        all.filter_map(|it| Some((it.name.clone(), it.stage.as_ref()?.path.clone()))),
    );
    let shared = blocking::promptly(move || {
        let mut owners = HashMap::new();
        stages
            .into_iter()
            .find_map(|(name, path)| Some((owners.insert(resolve(&path), name.clone())?, name)))
    });
    if let Some((first, second)) = shared.await.flatten() {
        bail!("the rules {first} and {second} have the same stage; give each its own");
    }
    for (rule, stage) in changed.iter().filter_map(|(rule, _)| Some((rule, rule.stage.as_ref()?))) {
        if let Some(failure) = stage.preflight().await {
            return Err(failure.within(&format!("rule {}", rule.name)));
        }
    }
    Ok(())
}

fn places(rule: &Rule) -> impl Iterator<Item = &Path> {
    let inputs = rule.sets.iter().flat_map(|set| &set.spec.inputs);
    inputs.map(|input| input.glob.as_ref().map_or(&*input.path, |glob| glob.base()))
}
