//! Values that follow files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_core::{Input, Role, Spec, Version};

use super::handle::Live;
use super::loader;
use super::snapshot::Snapshot;
use super::source::Source;
use crate::Error;
use crate::error::BoxError;

impl<T: Send + Sync + 'static> Live<T> {
    /// Follows one file.
    ///
    /// `parse` runs on a background thread, once for each new content. Its error is logged, so
    /// it should not quote a secret. This call blocks until the first value is there.
    ///
    /// # Errors
    ///
    /// If the file cannot be read now, is larger than 16 MiB, or `parse` refuses it.
    pub fn from_file(
        path: impl AsRef<Path>,
        mut parse: impl FnMut(&[u8]) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        Self::from_files([path.clone()], move |snapshot| match snapshot.get(&path) {
            Ok(bytes) => parse(bytes),
            Err(_) => Err("is a directory; use Live::from_files".into()),
        })
    }

    /// Follows files and directories that belong together, like [`Live::from_file`].
    ///
    /// `parse` sees them all as they were at one moment. Changes less than 100 ms apart give one
    /// new value. A directory stands for the files under it, except those named `.*`, `*.new`,
    /// `*.tmp` or `*_tmp`, and the leftovers of editors.
    ///
    /// While a file is gone or a directory is empty, the last good value stays. If that is not
    /// what you mean, as for an allow-list, use [`Files`].
    ///
    /// # Errors
    ///
    /// If there is no path, a file cannot be read now, or `parse` refuses them.
    pub fn from_files(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        parse: impl FnMut(&Snapshot<'_>) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<Self, Error> {
        paths.into_iter().fold(Files::new(), Files::required).watch(parse)
    }

    pub(crate) fn from_spec(
        spec: Spec,
        parse: impl FnMut(&Version) -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        Self::from_spec_or(spec, None, parse)
    }

    /// With a `fallback`, files that are unusable at the start are no error.
    pub(crate) fn from_spec_or(
        spec: Spec,
        fallback: Option<T>,
        parse: impl FnMut(&Version) -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        if spec.inputs.is_empty() {
            return Err(Error::config("no file to watch; name at least one"));
        }
        let (published, loading) = loader::start(spec, fallback, Box::new(parse))?;
        Ok(Self { published, source: Arc::new(Source::Files(loading)) })
    }
}

#[cfg(any(feature = "azure", feature = "kube-5"))]
impl Live<crate::status::Bundle> {
    /// Follows the CA certificates in a file or a directory.
    pub(crate) fn authorities(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let spec = Spec::new(vec![Input::new(path, Role::Ca)]);
        Self::from_spec(spec, |version| Ok(crate::status::Bundle(version.authorities().to_vec())))
    }
}

/// Like [`Live::from_files`], for a set in which some files may be missing.
///
/// ```no_run
/// let allowed = afresh::Files::new().maybe_empty("allowed.d").watch(|files| {
///     Ok(Vec::from_iter(files.iter().map(|(_, bytes)| bytes.to_vec())))
/// })?;
/// # Ok::<(), afresh::Error>(())
/// ```
///
/// A removal is a change like any other, and counts after 100 ms of quiet. A writer that removes
/// a file and takes longer to write the next one therefore gives a value without it in between.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is read until you call `watch`"]
pub struct Files(Vec<Input>);

impl Files {
    /// A set with no files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A file, or a directory with files in it. While there is none, the last good value stays.
    pub fn required(self, path: impl AsRef<Path>) -> Self {
        self.with(opaque(path))
    }

    /// A file or a directory that may be absent or empty, at the start or later.
    pub fn optional(self, path: impl AsRef<Path>) -> Self {
        self.with(Input { optional: true, ..opaque(path) })
    }

    /// A directory that may be empty. While it is gone altogether, the last good value stays.
    pub fn maybe_empty(self, directory: impl AsRef<Path>) -> Self {
        self.with(Input { may_be_empty: true, ..opaque(directory) })
    }

    /// Reads the files, and follows them from now on. `parse` sees those that exist.
    ///
    /// # Errors
    ///
    /// As [`Live::from_files`].
    pub fn watch<T: Send + Sync + 'static>(
        self,
        mut parse: impl FnMut(&Snapshot<'_>) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<Live<T>, Error> {
        let paths: Vec<PathBuf> = self.0.iter().map(|input| input.path.clone()).collect();
        Live::from_spec(Spec { keep_bytes: true, ..Spec::new(self.0) }, move |version| {
            parse(&Snapshot::new(version)).map_err(|cause| Error::of_callback(&paths, cause))
        })
    }

    fn with(mut self, input: Input) -> Self {
        self.0.push(input);
        self
    }
}

fn opaque(path: impl AsRef<Path>) -> Input {
    Input::new(path.as_ref(), Role::Opaque)
}
