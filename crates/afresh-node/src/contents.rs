//! One-off reads of files, outside any rule.

use std::path::Path;
use std::sync::Arc;

use afresh_core::{Input, Observation, Role, Root, Spec, Version};

/// Reads files without parsing them. The error names the file and the cause.
pub fn read<'a>(
    paths: impl IntoIterator<Item = &'a Path>,
    keep_bytes: bool,
) -> Result<Arc<Version>, String> {
    let inputs = paths.into_iter().map(|path| Input::new(path, Role::Opaque)).collect();
    read_spec(&Spec { keep_bytes, ..Spec::new(inputs) })
}

/// A spec for one file as seen from `root`.
pub fn spec_in(root: Root, path: &Path) -> Spec {
    Spec { root: Some(root), ..Spec::new(vec![Input::new(path, Role::Opaque)]) }
}

pub fn read_spec(spec: &Spec) -> Result<Arc<Version>, String> {
    match afresh_core::read_once(spec) {
        Observation::Valid(version) => Ok(version),
        Observation::Invalid(problem) => Err(problem.to_string()),
        Observation::NotReady { reason, .. } => Err(reason),
    }
}

/// Reads one regular file. Fails rather than blocks on any other kind of file.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let version = read([path], true)?;
    bytes_of(&version, path).map(<[u8]>::to_vec)
}

pub fn bytes_of<'a>(version: &'a Version, path: &Path) -> Result<&'a [u8], String> {
    let bytes = version.files().find(|file| file.path() == path).and_then(|file| file.bytes());
    bytes.ok_or_else(|| format!("{}: it is a directory, where a file is needed", path.display()))
}
