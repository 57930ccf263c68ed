//! One file of a set: read, hashed and, as far as its role asks, parsed.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs};

use secrecy::SecretString;
use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

use super::secret;
use crate::digest::Digest;
use crate::disk::Permissions;
use crate::problem::Problem;
use crate::spec::{Role, Spec};
#[cfg(feature = "tls")]
use crate::tls::{self, Material, ParseError, Parsed};

/// One file of a version.
pub struct File {
    pub(crate) origin: Origin,
    bytes_digest: Digest,
    bytes: Option<Bytes>,
    content: Option<Box<Content>>,
}

impl File {
    /// The path as the user named it.
    pub fn path(&self) -> &Path {
        &self.origin.path
    }

    /// [`Self::path`], without a copy.
    pub fn shared_path(&self) -> Arc<Path> {
        self.origin.path.clone()
    }

    /// When the path last got these contents, from the timestamps of the file and of the symlinks
    /// and directories on its path. A rewrite known to have changed nothing does not count.
    pub fn modified(&self) -> SystemTime {
        self.origin.modified
    }

    /// Like [`Self::modified`], but from the file's own timestamps only. A `chmod` does not change
    /// it.
    pub fn written(&self) -> SystemTime {
        self.origin.written
    }

    /// Whether [`Self::modified`] comes from a symlink or directory on the path, rather than the
    /// file.
    pub fn is_relinked(&self) -> bool {
        self.origin.is_relinked
    }

    /// The inode of the directory that holds it.
    pub fn directory(&self) -> u64 {
        self.origin.directory
    }

    /// Its role. A path given with two roles is listed twice.
    pub fn role(&self) -> Role {
        self.origin.role
    }

    /// Whether it was found in a directory, and not named by the user.
    pub fn is_listed(&self) -> bool {
        self.origin.is_listed
    }

    /// The hash of the contents. For a keystore that could be opened, this hashes the decoded
    /// entries, so rebuilding it with a new salt does not change the digest.
    pub fn digest(&self) -> Digest {
        #[cfg(feature = "tls")]
        if let Some(Content::Tls(Parsed { digest: Some(digest), .. })) = self.content.as_deref() {
            return *digest;
        }
        self.bytes_digest
    }

    /// The SHA-256 of its bytes.
    pub fn bytes_digest(&self) -> Digest {
        self.bytes_digest
    }

    /// Its contents, with `Spec::keep_bytes` or `Spec::is_staged`.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.bytes.as_ref().map(|bytes| &bytes[..])
    }

    /// The file's permissions. Recorded only with `Spec::is_staged`.
    pub fn permissions(&self) -> Option<&Permissions> {
        self.origin.permissions.as_deref()
    }

    /// The token or password, if its role is one of those.
    pub(crate) fn secret(&self) -> Option<Result<&SecretString, Problem>> {
        match self.content.as_deref()? {
            Content::Secret(secret) => {
                Some(secret.as_ref().map_err(|cause| Problem::new(self.path(), cause)))
            }
            #[cfg(feature = "tls")]
            Content::Tls(_) => None,
        }
    }

    /// The parsed TLS material. `None` if the file was not treated as TLS material.
    #[cfg(feature = "tls")]
    pub(crate) fn material(&self) -> Option<&Result<Material, ParseError>> {
        match self.content.as_deref()? {
            Content::Tls(parsed) => Some(&parsed.material),
            Content::Secret(_) => None,
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.path())
            .field("role", &self.role())
            .finish_non_exhaustive()
    }
}

/// How a file came to be in its set.
pub(crate) struct Origin {
    pub path: Arc<Path>,
    pub role: Role,
    /// Its index in `Spec::inputs`.
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub input: usize,
    /// Found in a directory, and not named by the user.
    pub is_listed: bool,
    /// Reached through the kubelet's `..data`.
    pub is_committed: bool,
    pub is_mount_point: bool,
    pub is_relinked: bool,
    pub directory: u64,
    pub written: SystemTime,
    pub modified: SystemTime,
    pub permissions: Option<Box<Permissions>>,
}

impl Origin {
    /// Whether the file's type is detected from its name and contents, so it need not be TLS
    /// material.
    #[cfg(feature = "tls")]
    pub fn is_guessed(&self) -> bool {
        self.role == Role::File || self.is_listed
    }
}

/// Turns open files into [`File`]s.
pub(super) struct Reader<'a> {
    pub spec: &'a Spec,
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub passwords: &'a [SecretString],
}

impl Reader<'_> {
    /// Reads a file. Returns `known` if nothing has changed, to avoid parsing it again.
    pub fn read(
        &self,
        source: fs::File,
        size: u64,
        origin: Origin,
        known: Option<&Arc<File>>,
    ) -> Result<Arc<File>, Problem> {
        let (digest, bytes) = self.load(source, size, &origin)?;
        let ways = |origin: &Origin| (origin.is_listed, origin.is_committed, origin.is_mount_point);
        if let Some(known) = known
            && known.bytes_digest == digest
            && ways(&known.origin) == ways(&origin)
            && known.origin.permissions == origin.permissions
        {
            return Ok(known.clone());
        }
        let mut file = self.file(origin, digest, bytes);
        // A keystore with a new salt is a rewrite that changed nothing, so it keeps its times.
        if let Some(known) = known.filter(|it| it.bytes_digest != digest)
            && known.digest() == file.digest()
        {
            let Origin { is_relinked, directory, written, modified, .. } = known.origin;
            file.origin = Origin { is_relinked, directory, written, modified, ..file.origin };
        }
        Ok(Arc::new(file))
    }

    pub fn file(&self, origin: Origin, bytes_digest: Digest, bytes: Option<Bytes>) -> File {
        let content = bytes.as_ref().and_then(|bytes| self.parse(&origin, bytes)).map(Box::new);
        let bytes = bytes.filter(|_| self.spec.keeps_bytes() || origin.role == Role::Kept);
        File { origin, bytes_digest, bytes, content }
    }

    /// Hashes the file. Also returns its bytes if they will be parsed or kept.
    fn load(
        &self,
        source: fs::File,
        size: u64,
        origin: &Origin,
    ) -> Result<(Digest, Option<Bytes>), Problem> {
        let failed = |error| Problem::io(&origin.path, error);
        // Files in /proc and /sys misstate their size, and a file can grow as fast as we read.
        let mut source = source.take(size.max(MAX_PARSED) + 1);
        let mut bytes = Zeroizing::new(Vec::with_capacity(size.min(HEAD) as usize + 1));
        let is_complete =
            source.by_ref().take(HEAD).read_to_end(&mut bytes).map_err(failed)? < HEAD as usize;

        if !self.spec.keeps_bytes() && !self.is_parsed(origin, &bytes, size) {
            let digest = match is_complete {
                true => Digest::of(&bytes),
                false => hash_rest(&bytes, source, &mut Zeroizing::new(vec![0; 32 * 1024]))
                    .map_err(failed)?,
            };
            return Ok((digest, None));
        }
        if !is_complete && size <= MAX_PARSED {
            // Growing the buffer in place would leave a copy of the start behind, unwiped.
            let mut whole = Zeroizing::new(Vec::with_capacity(size as usize + 1));
            whole.extend_from_slice(&bytes);
            source.read_to_end(&mut whole).map_err(failed)?;
            bytes = whole;
        }
        if size.max(bytes.len() as u64) > MAX_PARSED {
            let cause = match self.spec.is_staged {
                true => "is larger than 16 MiB, the limit for a staged file; leave it out",
                false => "is larger than 16 MiB, the limit for a parsed file; check the path",
            };
            return Err(Problem::permanent(&origin.path, cause));
        }
        Ok((Digest::of(&bytes), Some(bytes)))
    }

    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    fn is_parsed(&self, origin: &Origin, head: &[u8], size: u64) -> bool {
        match origin.role {
            Role::Token | Role::Password | Role::Kept => true,
            Role::Opaque => false,
            #[cfg(feature = "tls")]
            Role::File if self.spec.keys.is_none() => false,
            #[cfg(feature = "tls")]
            _ => {
                !origin.is_guessed()
                    || tls::looks_like_material(&origin.path, head, size > MAX_PARSED)
            }
            #[cfg(not(feature = "tls"))]
            _ => false,
        }
    }

    fn parse(&self, origin: &Origin, bytes: &[u8]) -> Option<Content> {
        match origin.role {
            Role::Token => Some(Content::Secret(secret::token(bytes))),
            Role::Password => Some(Content::Secret(secret::password(bytes))),
            Role::Kept => None,
            #[cfg(feature = "tls")]
            _ if self.is_parsed(origin, &bytes[..bytes.len().min(HEAD as usize)], 0) => {
                let read = if origin.is_guessed() { Parsed::guess } else { Parsed::read };
                Some(Content::Tls(read(&origin.path, bytes, self.passwords)))
            }
            _ => None,
        }
    }
}

pub(super) fn hash_rest(head: &[u8], mut rest: impl Read, buffer: &mut [u8]) -> io::Result<Digest> {
    let mut hasher = Sha256::new_with_prefix(head);
    loop {
        match rest.read(buffer) {
            Ok(0) => return Ok(Digest(hasher.finalize().into())),
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

enum Content {
    Secret(Result<SecretString, &'static str>),
    #[cfg(feature = "tls")]
    Tls(Parsed),
}

pub(super) type Bytes = Zeroizing<Vec<u8>>;

const MAX_PARSED: u64 = 16 * 1024 * 1024;

/// How much of a file decides whether it is TLS material.
const HEAD: u64 = 16 * 1024;
