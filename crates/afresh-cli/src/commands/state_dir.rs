//! Checks of `--state-dir`.

use std::path::Path;

use afresh_engine::blocking;
use afresh_engine::driver::Rule;
use afresh_engine::failure::Failure;
use afresh_engine::options::Reporting;
use afresh_engine::paths::{is_watched, resolve};
use afresh_rules::Finding;
use rustix::fs::{Access, access};

/// Refuses a state directory inside a watched one, where saving the record of each action would
/// trigger the next.
pub async fn check_apart<'a>(
    reporting: &Reporting,
    rules: impl IntoIterator<Item = &'a Rule>,
) -> Result<(), Failure> {
    let Some(given) = reporting.state_dir.clone() else { return Ok(()) };
    let sets = rules.into_iter().filter(|rule| !rule.in_target).flat_map(|rule| &rule.sets);
    let watched = Vec::from_iter(sets.flat_map(|set| &set.spec.inputs).cloned());
    let check = move || {
        let written = ["rules", "history", "pauses.json"].map(|name| resolve(&given.join(name)));
        let around = watched.iter().find(|input| written.iter().any(|it| is_watched(it, input)))?;
        Some(Failure::usage(format!(
            "--state-dir {} is inside the watched {}; move it out, or start its name with a dot",
            given.display(),
            around.path.display()
        )))
    };
    blocking::run_with_timeout(check).await.flatten().map_or(Ok(()), Err)
}

/// Why no record could be written in `directory`, if anything prevents it.
pub fn finding(directory: &Path) -> Option<Finding> {
    let absolute = resolve(directory);
    let existing = absolute.ancestors().find(|path| path.exists())?;
    let cause = match access(existing, Access::WRITE_OK) {
        _ if !existing.is_dir() => "is not a directory".to_owned(),
        Err(error) => format!("cannot be written: {error}"),
        Ok(()) => return None,
    };
    let (directory, existing) = (directory.display(), existing.display());
    Some(Finding::Broken(format!("--state-dir {directory}: {existing} {cause}; give another")))
}
