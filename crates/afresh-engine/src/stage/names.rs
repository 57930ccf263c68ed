//! The name that each file has in a stage.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use afresh_core::{File, Glob, Problem, Reach, Spec, Version};

/// A named file keeps its file name. The contents of a named directory, and a glob's matches below
/// its base, go at the top of the stage.
#[derive(Clone)]
pub struct Names {
    inputs: HashSet<PathBuf>,
    globs: Vec<(PathBuf, Arc<Glob>)>,
}

/// By name in the stage.
pub type Tree<'a> = BTreeMap<&'a Path, &'a File>;

impl Names {
    pub fn of(spec: &Spec) -> Self {
        let globs = spec.inputs.iter().filter_map(|it| Some((it.path.clone(), it.glob.clone()?)));
        Self {
            inputs: spec.inputs.iter().map(|it| it.path.clone()).collect(),
            globs: globs.collect(),
        }
    }

    /// The names of `path` in the stage: one for each input that includes it.
    pub fn all<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let inputs = path.ancestors().filter(|above| self.inputs.contains(*above));
        let named = inputs.filter_map(move |input| match input == path {
            true => path.file_name().map(Path::new),
            false => path.strip_prefix(input).ok(),
        });
        // An input that literally has wildcard characters in its name is not a pattern.
        let globs = self.globs.iter().filter(move |(input, glob)| {
            !path.starts_with(input) && glob.reach(path) == Reach::Within
        });
        named.chain(globs.filter_map(move |(_, glob)| path.strip_prefix(glob.base()).ok()))
    }

    /// Fails if two files would have one name.
    pub fn tree<'a>(&self, version: &'a Version) -> Result<Tree<'a>, Problem> {
        let mut tree = Tree::new();
        let is_same =
            |a: &Path, b: &Path| a == b || path::absolute(a).ok() == path::absolute(b).ok();
        for file in version.files() {
            for name in self.all(file.path()) {
                if name.as_os_str().as_encoded_bytes().starts_with(b"..") {
                    let cause = "has a name that the stage keeps for itself; rename it";
                    return Err(Problem::new(file.path(), cause));
                }
                match tree.insert(name, file) {
                    Some(other) if !is_same(other.path(), file.path()) => {
                        return Err(clash(name, file, other));
                    }
                    _ => {}
                }
            }
        }
        // The tree is sorted, so a name's descendants come right after it.
        let mut neighbours = tree.iter().zip(tree.iter().skip(1));
        match neighbours.find(|((name, _), (next, _))| next.starts_with(name)) {
            Some(((name, file), (_, other))) => Err(clash(name, file, other)),
            None => Ok(tree),
        }
    }
}

/// The first component of each name.
pub fn tops<'a>(names: impl Iterator<Item = &'a Path>) -> HashSet<OsString> {
    names.filter_map(|name| name.iter().next()).map(ToOwned::to_owned).collect()
}

fn clash(name: &Path, file: &File, other: &File) -> Problem {
    let (name, other) = (name.display(), other.path().display());
    let cause = format!(
        "would be {name} in the stage, and so would {other}; rename one, or name a directory above both"
    );
    Problem::new(file.path(), cause)
}
