//! `--env-file`: variables that the child gets at each start. No value is ever shown.

mod dotenv;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_core::{File, Input, Observation, Problem, Role, Spec, Version};

pub struct Environment {
    /// If two files set the same variable, the later file wins.
    pub paths: Vec<PathBuf>,
    is_staged: bool,
    /// The version that the rule would start a child on.
    checked: RefCell<Option<Arc<Version>>>,
}

pub type Variables = BTreeMap<OsString, OsString>;

impl Environment {
    pub fn new(paths: Vec<PathBuf>, is_staged: bool) -> Self {
        Self { paths, is_staged, checked: RefCell::default() }
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.paths.iter().map(|path| Input::new(path, Role::Kept))
    }

    pub fn set_checked(&self, version: Option<Arc<Version>>) {
        self.checked.replace(version);
    }

    /// The variables for a child that starts now. This blocks.
    ///
    /// The rule assumes that a child has every change made before its start, so the files are read
    /// again here. That is not needed with a stage, which does not move during a start.
    pub fn at_start(&self) -> Variables {
        let read = || afresh_core::read_once(&Spec::new(self.inputs().collect()));
        let on_disk = match (!self.is_staged).then(read) {
            Some(Observation::Valid(version)) => self.variables_in(&version).ok(),
            _ => None,
        };
        on_disk
            .or_else(|| self.variables_in(self.checked.borrow().as_ref()?).ok())
            .unwrap_or_default()
    }

    pub fn variables_in(&self, version: &Version) -> Result<Variables, Problem> {
        let mut variables = Variables::new();
        for path in &self.paths {
            let files =
                version.files().filter(|it| it.role() == Role::Kept && it.path().starts_with(path));
            for file in files {
                self.check_not_emptied(file, path)?;
                add(file, path, &mut variables)
                    .map_err(|cause| Problem::new(file.path(), cause))?;
            }
            let sizes = || variables.iter().map(|(name, value)| name.len() + value.len() + 2);
            if sizes().any(|size| size > LONGEST_VARIABLE) || sizes().sum::<usize>() > LARGEST {
                let cause = "has a variable of more than 128 KiB, or more than 1 MiB of them, with which no program can start; pass that as a file";
                return Err(Problem::new(path, cause));
            }
        }
        Ok(variables)
    }

    /// Refuses a file that has become empty, as after a failed `fetch-secrets > .env`.
    fn check_not_emptied(&self, file: &File, named: &Path) -> Result<(), Problem> {
        let is_empty = |file: &File| file.bytes().is_some_and(|it| it.trim_ascii().is_empty());
        let had_text =
            |version: &Version| version.files().any(|it| it.path() == named && !is_empty(it));
        if file.path() == named
            && is_empty(file)
            && self.checked.borrow().as_deref().is_some_and(had_text)
        {
            return Err(Problem::new(
                named,
                "has become empty; if you mean that, leave a # comment in it",
            ));
        }
        Ok(())
    }
}

/// The strings to redact from a command's output, longest first. Values are split into lines, since
/// output is logged by line.
pub fn secrets(variables: &Variables) -> Vec<String> {
    let values = Vec::from_iter(variables.values().map(|value| value.to_string_lossy()));
    let lines = values.iter().flat_map(|value| value.lines()).map(str::trim);
    let mut secrets =
        Vec::from_iter(lines.filter(|it| it.len() >= SHORTEST_SECRET).map(str::to_owned));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// `file` is the path that the user `named`, or a file in that directory.
fn add(file: &File, named: &Path, variables: &mut Variables) -> Result<(), String> {
    let bytes = file.bytes().unwrap_or_default();
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    ensure!(
        bytes.len() <= LARGEST,
        "is larger than 1 MiB, which no environment can hold; check the path"
    );
    ensure!(!bytes.contains(&0), "holds a NUL byte, which no variable can; save it as UTF-8");
    if file.path() == named {
        let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8; save it as UTF-8")?;
        return dotenv::read(text, variables);
    }
    let name = file.path().file_name().unwrap_or_default();
    ensure!(
        file.path().parent() == Some(named),
        "is in a subdirectory, so it names no variable; move it up or away"
    );
    ensure!(
        !name.as_encoded_bytes().contains(&b'='),
        "has = in its name, which no variable can; rename it"
    );
    // Editors and `echo` add a final newline.
    let value = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(bytes);
    variables.insert(name.to_owned(), OsString::from_vec(value.to_vec()));
    Ok(())
}

/// The kernel's limit for one variable.
const LONGEST_VARIABLE: usize = 128 << 10;
/// Half of what the kernel usually allows for the environment and the arguments together.
const LARGEST: usize = 1 << 20;
/// Redacting values as short as `1` would make messages unreadable.
const SHORTEST_SECRET: usize = 4;
