//! What to watch.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use crate::disk::Root;
use crate::glob::Glob;
use crate::problem::Held;
use crate::version::Version;

/// A set of files that change together, and how to read them.
#[derive(Clone)]
pub struct Spec {
    /// The files and directories. One path may appear with several roles.
    pub inputs: Vec<Input>,
    /// The polling interval. 10 s by default.
    pub poll: Duration,
    /// Where paths resolve, if not in our own root.
    pub root: Option<Root>,
    /// Keep each file's contents in the version. No file may then exceed 16 MiB.
    pub keep_bytes: bool,
    /// The files will be copied to a stage. Their contents and permissions are kept, and a version
    /// may substitute the last good files for a broken pair.
    pub is_staged: bool,
    /// Include dot-files and editors' temporary files when listing a directory. The program that
    /// reads the copy sees only the listed files.
    pub lists_all: bool,
    /// The version from an earlier run. The first version is checked as a replacement for it.
    pub previous: Option<Arc<Version>>,
    /// Opens encrypted keys when there is no [`Role::Password`] input.
    pub password: Option<SecretString>,
    /// Use the kernel's file events. Without them, polling alone finds changes.
    pub events: bool,
    /// Derives public keys for pairing; any provider works. Without one, [`Role::File`] is opaque.
    #[cfg(feature = "tls")]
    pub keys: Option<&'static dyn rustls::crypto::KeyProvider>,
    /// Checks that a chain's issuers signed it. Without them no signature is checked.
    #[cfg(feature = "tls")]
    pub signatures: Option<rustls::crypto::WebPkiSupportedAlgorithms>,
    /// Hold a replacement that clients would probably refuse, instead of only warning about it.
    pub holds: bool,
    /// What an earlier run held. With no `previous` to compare with, those files are held again.
    pub held: Option<Arc<Held>>,
    /// Hold none of the files that are there at the start. For an operator who has no other way to
    /// accept them. True by default.
    pub start_accepts: bool,
    /// Host names and addresses that some served leaf has to have.
    pub required_names: Vec<String>,
    /// Host names and addresses that the served leaves may not lose.
    pub probed_names: Vec<String>,
    /// If there are any, each served leaf has to chain to one of them.
    #[cfg(feature = "tls")]
    pub required_issuers: Vec<rustls_pki_types::CertificateDer<'static>>,
}

impl Spec {
    pub(crate) fn is_about_kept_file(&self, problem: &crate::Problem) -> bool {
        let mut kept = self.inputs.iter().filter(|input| input.role == Role::Kept);
        problem.path().is_some_and(|path| kept.any(|input| path.starts_with(&input.path)))
    }

    /// A set with the default settings.
    pub fn new(inputs: Vec<Input>) -> Self {
        Self {
            inputs,
            poll: Duration::from_secs(10),
            root: None,
            keep_bytes: false,
            is_staged: false,
            lists_all: false,
            previous: None,
            password: None,
            events: true,
            #[cfg(feature = "tls")]
            keys: None,
            #[cfg(feature = "tls")]
            signatures: None,
            holds: false,
            held: None,
            start_accepts: true,
            required_names: Vec::new(),
            probed_names: Vec::new(),
            #[cfg(feature = "tls")]
            required_issuers: Vec::new(),
        }
    }

    pub(crate) fn keeps_bytes(&self) -> bool {
        self.keep_bytes || self.is_staged
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec")
            .field("inputs", &self.inputs)
            .field("poll", &self.poll)
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// One path of a set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The path as the user named it.
    pub path: PathBuf,
    /// What it has to hold.
    pub role: Role,
    /// It may be absent, and then adds no files to the set.
    pub optional: bool,
    /// It has to exist, but may be a directory with no files in it.
    pub may_be_empty: bool,
    /// The pattern to expand if no file has exactly this path.
    pub glob: Option<Arc<Glob>>,
}

impl Input {
    /// A path and its role.
    pub fn new(path: impl Into<PathBuf>, role: Role) -> Self {
        Self { path: path.into(), role, optional: false, may_be_empty: false, glob: None }
    }

    /// The same, for a path that may have wildcards.
    pub fn pattern(path: impl Into<PathBuf>, role: Role) -> Self {
        let input = Self::new(path, role);
        Self { glob: Glob::new(&input.path).map(Arc::new), ..input }
    }
}

/// What a path has to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// A file or directory. TLS material in it is recognised and checked; the rest is opaque.
    File,
    /// A file or directory that is never parsed.
    Opaque,
    /// A certificate with its chain. Its key is in the same file or in a [`Role::Key`] input.
    Cert,
    /// A private key. Its certificate is in the same file or in a [`Role::Cert`] input.
    Key,
    /// Trusted certificates: a bundle, or a directory of them.
    Ca,
    /// Certificate revocation lists: a file, or a directory of them.
    Crl,
    /// A bearer token.
    Token,
    /// The password of the set's encrypted keys.
    Password,
    /// A file or directory that is never parsed, and whose contents are kept for the caller.
    Kept,
}
