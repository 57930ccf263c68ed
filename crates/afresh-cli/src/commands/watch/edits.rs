//! What an edited config means for the rules that run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use afresh_core::Digest;
use afresh_engine::blocking;
use afresh_engine::driver::Rule;
use afresh_engine::failure::Failure;
use afresh_engine::paths::resolve;

/// A rule, with the digests of its [`Entry`](crate::config::Entry).
pub struct Built {
    pub rule: Rc<Rule>,
    pub digest: Digest,
    pub action: Digest,
}

/// Adds, removes or replaces a rule. At least one of `old` and `new` is set.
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
    #[error(
        "the edit waits, since it would deliver a certificate that the rule {0} holds; mend or accept that"
    )]
    AwaitsHold(String),
    #[error("it does not run, and is tried again: {0}")]
    Failed(Failure),
}

impl Edit {
    pub fn name(&self) -> String {
        self.new.as_ref().map(|it| &it.rule.name).or(self.old.as_ref()).cloned().unwrap_or_default()
    }

    /// Whether the new rule's paths overlap with those of `other`.
    pub fn overlaps(&self, other: &Rule) -> bool {
        let is_near = |a: &Path| base_paths(other).any(|b| a.starts_with(b) || b.starts_with(a));
        self.new.iter().flat_map(|it| base_paths(&it.rule)).any(is_near)
    }
}

/// Pairs each new rule with the old rule that it replaces: the one with the same name, or else the
/// most similar. Names alone are not enough, since a rule with no `name` is renamed when its first
/// path changes.
pub fn pair(mut gone: BTreeMap<&String, &Built>, changed: Vec<Built>) -> Vec<Edit> {
    let mut olds = Vec::from_iter(changed.iter().map(|it| gone.remove(&it.rule.name)));
    for similarity in
        [Similarity::ActionAndAllPaths, Similarity::ActionAndOnePath, Similarity::AllPaths]
    {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (&name, old) in gone.iter().rev() {
            similarity
                .keys(old)
                .into_iter()
                .for_each(|key| alike.entry(key).or_default().push(name));
        }
        for (old, new) in olds.iter_mut().zip(&changed).filter(|(old, _)| old.is_none()) {
            *old = similarity.keys(new).iter().find_map(|key| {
                let names = alike.get_mut(key)?;
                std::iter::from_fn(|| names.pop()).find_map(|name| gone.remove(name))
            });
        }
    }
    let olds = olds.into_iter().map(|old| old.map(|it| it.rule.name.clone()));
    let replaced = olds.zip(changed).map(|(old, new)| Edit { old, new: Some(new) });
    replaced
        .chain(gone.into_keys().map(|name| Edit { old: Some(name.clone()), new: None }))
        .collect()
}

/// What a renamed rule shares with the rule that it replaces. One path alone is not enough, since
/// many rules share a CA.
#[derive(Clone, Copy)]
enum Similarity {
    ActionAndAllPaths,
    ActionAndOnePath,
    AllPaths,
}

impl Similarity {
    fn keys(self, built: &Built) -> Vec<(Option<Digest>, BTreeSet<&Path>)> {
        let (action, base_paths) = (Some(built.action), base_paths(&built.rule));
        match self {
            Self::ActionAndAllPaths => vec![(action, base_paths.collect())],
            Self::ActionAndOnePath => base_paths.map(|path| (action, [path].into())).collect(),
            Self::AllPaths => vec![(None, base_paths.collect())],
        }
    }
}

/// The files that pass from one rule to another, as when a rule is split or two are joined.
pub struct Moves<'a> {
    /// The paths that are new to a rule, each with the index of the rule's edit.
    taken: BTreeSet<(&'a Path, usize)>,
}

impl<'a> Moves<'a> {
    /// Each item has the old and the new rule of one edit.
    pub fn of(edits: &[[Option<&'a Rule>; 2]]) -> Self {
        let taken = edits.iter().enumerate().flat_map(|(index, &[old, new])| {
            paths_only_in(new, old).map(move |path| (path, index))
        });
        Self { taken: taken.collect() }
    }

    /// The indexes of the edits that take over paths which this edit drops.
    pub fn takers(&self, [old, new]: [Option<&'a Rule>; 2]) -> BTreeSet<usize> {
        let near = |path: &'a Path| {
            let above = path.ancestors().flat_map(|it| self.taken.range((it, 0)..(it, usize::MAX)));
            let below = self.taken.range((path, 0)..).take_while(move |it| it.0.starts_with(path));
            above.chain(below).map(|&(_, index)| index)
        };
        paths_only_in(old, new).flat_map(near).collect()
    }
}

fn paths_only_in<'a>(
    one: Option<&'a Rule>,
    other: Option<&'a Rule>,
) -> impl Iterator<Item = &'a Path> {
    let others = BTreeSet::from_iter(other.into_iter().flat_map(base_paths));
    one.into_iter()
        .flat_map(base_paths)
        .filter(move |it| !it.ancestors().any(|it| others.contains(it)))
}

/// Finds what would keep a new rule's stage from opening, and writes nothing.
pub async fn check_stages(kept: &[&Rule], changed: &[Built]) -> Result<(), Failure> {
    let all = kept.iter().copied().chain(changed.iter().map(|it| &*it.rule));
    let stages = Vec::from_iter(
        all.filter_map(|it| Some((it.name.clone(), it.stage.as_ref()?.path.clone()))),
    );
    let shared = blocking::run_with_timeout(move || {
        let mut owners = HashMap::new();
        stages
            .into_iter()
            .find_map(|(name, path)| Some((owners.insert(resolve(&path), name.clone())?, name)))
    });
    if let Some((first, second)) = shared.await.flatten() {
        bail!("the rules {first} and {second} have the same stage; give each its own");
    }
    for (rule, stage) in changed.iter().filter_map(|it| Some((&it.rule, it.rule.stage.as_ref()?))) {
        if let Some(failure) = stage.preflight().await {
            return Err(failure.within(&format!("rule {}", rule.name)));
        }
    }
    Ok(())
}

fn base_paths(rule: &Rule) -> impl Iterator<Item = &Path> {
    let inputs = rule.sets.iter().flat_map(|set| &set.spec.inputs);
    inputs.map(|input| input.glob.as_ref().map_or(&*input.path, |glob| glob.base()))
}
