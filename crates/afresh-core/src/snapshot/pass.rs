//! One pass over the files of a set, or over some of them.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::FileType;
use rustix::io::Errno;
use secrecy::ExposeSecret;

use super::file::{Origin, Reader};
use super::names::{KUBELET_LINK, filter};
use super::order::Key;
use super::registrar::{Interest, WatchRegistrar};
use super::request::{Depth, Request};
use super::resolver::{MAX_HOPS, ResolvedPath};
use super::secret;
use super::state::{Entries, Entry, Listing, Rewrite, Snapshot};
use crate::disk::{Disk, Stamp};
use crate::glob::{Glob, Reach};
use crate::problem::Problem;
use crate::spec::{Input, Role, Spec};
use crate::text::about;

pub(super) struct Pass<'a> {
    pub spec: &'a Spec,
    pub disk: &'a Disk,
    pub registrar: &'a mut dyn WatchRegistrar,
    pub request: &'a Request,
    pub snapshot: &'a mut Snapshot,
    pub rewrites: &'a mut Vec<Rewrite>,
    pub outcome: PassOutcome,
}

#[derive(Default)]
pub(super) struct PassOutcome {
    /// The result may differ from the last pass's.
    pub differs: bool,
    /// A file that was replaced between our `stat` and our `open`.
    pub moved: Option<PathBuf>,
    /// Entries from the last pass that this pass has not visited yet.
    known: Entries,
    files: usize,
    directories: usize,
}

impl Pass<'_> {
    /// Looks at every file.
    pub fn everything(mut self) -> PassOutcome {
        // Free the rest of the old snapshot now, or a large tree would use twice the memory.
        let Snapshot { entries, passwords: last_passwords, problem: last_problem, .. } =
            std::mem::take(self.snapshot);
        self.outcome.known = entries;
        self.registrar.begin();

        // The passwords come first, since the keys are parsed with them.
        let inputs = self.spec.inputs.iter().enumerate();
        let (passwords, mut others): (Vec<_>, Vec<_>) =
            inputs.partition(|(_, input)| input.role == Role::Password);
        // Only the first problem is reported. `Role::Kept` inputs go last, so that a problem with
        // one of them cannot hide any other.
        others.sort_by_key(|(_, input)| input.role == Role::Kept);
        passwords.into_iter().for_each(|(index, input)| self.input(index, input));
        self.snapshot.passwords =
            secret::passwords(self.spec, self.snapshot.files().map(|it| &**it));
        let [new, old] = [&self.snapshot.passwords, &last_passwords]
            .map(|passwords| passwords.iter().map(ExposeSecret::expose_secret));
        if !new.eq(old) {
            self.outcome.known.clear();
        }
        others.into_iter().for_each(|(index, input)| self.input(index, input));

        self.registrar.end();
        self.outcome.differs |= !std::mem::take(&mut self.outcome.known).is_empty();
        self.outcome.differs |= self.snapshot.problem != last_problem;
        self.outcome
    }

    /// Reads only the touched paths. Returns `None` if a full pass is needed, for example because a
    /// path is not a regular file in a listed directory.
    pub fn touched(mut self) -> Option<PassOutcome> {
        for real in &self.request.touched {
            if self.snapshot.resolver.has_visited(real) {
                return None;
            }
            let name = real.file_name().filter(|name| filter(self.spec)(name))?;
            for listing in self.snapshot.listings.get(real.parent()?)?.clone() {
                let input = &self.spec.inputs[listing.input];
                let path = listing.path.join(name);
                match listing.glob.as_ref().map(|glob| glob.reach(&path)) {
                    None | Some(Reach::Within) => {}
                    Some(Reach::Outside) => continue,
                    Some(Reach::Above) => return None,
                }
                let key = Key(Arc::from(path.as_path()), input.role);
                if let Some(entry) = self.snapshot.entries.remove(&key) {
                    self.outcome.known.insert(key, entry);
                }
                match self.disk.stat(real) {
                    Ok(stamp) if stamp.kind == FileType::RegularFile => {
                        self.file(listing.input, path, &listing.resolved.child(name), stamp)
                            .ok()?;
                    }
                    Err(Errno::NOENT) => {
                        self.registrar.forget(real, Interest::Inode);
                        let mut files = self.snapshot.files();
                        files.find(|file| file.origin.input == listing.input)?;
                    }
                    _ => return None,
                }
            }
        }
        self.outcome.differs |= !self.outcome.known.is_empty();
        (self.snapshot.entries.len() <= MAX_FILES).then_some(self.outcome)
    }

    /// Scans one input. A problem is recorded rather than returned, so that the other inputs stay
    /// watched and cached.
    fn input(&mut self, index: usize, input: &Input) {
        if let Err(problem) = self.try_input(index, input)
            && !(input.optional && problem.is_missing())
        {
            self.snapshot.problem.get_or_insert(problem);
        }
    }

    fn try_input(&mut self, index: usize, input: &Input) -> Result<(), Problem> {
        let Input { path, role, .. } = input;
        let found =
            if path.as_os_str().is_empty() { Err(Errno::NOENT) } else { self.resolve(path) };
        if let (Err(Errno::NOENT), Some(glob)) = (&found, &input.glob) {
            return self.matches(index, glob);
        }
        let (resolved, stamp) = found.map_err(|errno| unreachable_path(path, errno))?;
        match stamp.kind {
            FileType::RegularFile => self.file(index, path.clone(), &resolved, stamp),
            FileType::Directory
                if matches!(
                    role,
                    Role::File | Role::Opaque | Role::Kept | Role::Ca | Role::Crl
                ) =>
            {
                let before = self.outcome.files;
                self.directory(index, None, path, resolved, &mut vec![stamp.identity])?;
                if self.outcome.files == before && !input.may_be_empty {
                    return Err(Problem::missing(path, "is a directory with no files in it"));
                }
                Ok(())
            }
            kind => {
                let cause = format!("is {}; name a regular file", describe(kind));
                Err(Problem::permanent(path, cause))
            }
        }
    }

    fn resolve(&mut self, path: &Path) -> Result<(ResolvedPath, Stamp), Errno> {
        let full = self.disk.start().join(path);
        self.snapshot.resolver.resolve(self.disk, self.registrar, &ResolvedPath::top(), &full)
    }

    fn matches(&mut self, input: usize, glob: &Arc<Glob>) -> Result<(), Problem> {
        let (base, before) = (glob.base(), self.outcome.files);
        let found = self.resolve(&base.join("."));
        let (resolved, stamp) = found.map_err(|errno| unreachable_path(base, errno))?;
        self.directory(input, Some(glob), base, resolved, &mut vec![stamp.identity])?;
        match self.outcome.files > before {
            true => Ok(()),
            false => {
                Err(Problem::missing(&self.spec.inputs[input].path, "matches no file; check it"))
            }
        }
    }

    /// Fails only at a limit, or if this directory itself cannot be listed.
    fn directory(
        &mut self,
        input: usize,
        glob: Option<&Arc<Glob>>,
        path: &Path,
        resolved: ResolvedPath,
        ancestors: &mut Vec<(u64, u64)>,
    ) -> Result<(), Problem> {
        self.outcome.directories += 1;
        if ancestors.len() > MAX_LEVELS {
            let cause =
                format_args!("is more than {MAX_LEVELS} levels deep; name a smaller directory");
            return Err(Problem::permanent(&self.spec.inputs[input].path, cause));
        }
        if self.outcome.directories > MAX_FILES {
            return Err(self.too_many(input));
        }
        if !self.registrar.watch(self.disk, &resolved.real, Interest::Members) {
            // Watch the parent instead, to learn when the directory becomes readable.
            self.registrar.watch(self.disk, &resolved.real, Interest::Name);
        }
        let names = members(self.disk, self.spec, &resolved.real)
            .map_err(|errno| Problem::io(path, errno))?;
        if names.len() > MAX_NAMES {
            return Err(self.too_many(input));
        }
        let mut has_links = false;
        for name in &names {
            let (path, child) = (path.join(name), resolved.child(name));
            let reach = glob.map_or(Reach::Within, |glob| glob.reach(&path));
            if reach == Reach::Outside {
                continue;
            }
            let found = match self.disk.stat(&child.real) {
                Ok(stamp) if stamp.kind == FileType::RegularFile => Ok((child, stamp)),
                _ => {
                    has_links = true;
                    self.snapshot.resolver.resolve(
                        self.disk,
                        self.registrar,
                        &resolved,
                        name.as_ref(),
                    )
                }
            };
            let is_directory = found.as_ref().is_ok_and(|(_, it)| it.kind == FileType::Directory);
            if reach == Reach::Above && !is_directory {
                continue;
            }
            match self.member(input, glob.filter(|_| reach == Reach::Above), path, found, ancestors)
            {
                Err(problem) if problem.is_permanent() => return Err(problem),
                Err(problem) => _ = self.snapshot.problem.get_or_insert(problem),
                Ok(()) => {}
            }
        }
        let data = resolved.real.join(KUBELET_LINK);
        if has_links
            && self.snapshot.resolver.has_visited(&data)
            && let Ok(target) = self.disk.read_link(&data)
        {
            let published = members(self.disk, self.spec, &resolved.real.join(target));
            self.snapshot.is_half_linked |= published.as_ref() != Ok(&names);
        }
        let listing = Listing {
            input,
            glob: glob.cloned(),
            path: path.to_owned(),
            resolved,
            names: hash(&names),
        };
        // Nearly every directory is listed once, and a first push would make room for four.
        let listings = self.snapshot.listings.entry(listing.resolved.real.clone());
        listings.or_insert_with(|| Vec::with_capacity(1)).push(listing);
        Ok(())
    }

    fn member(
        &mut self,
        input: usize,
        glob: Option<&Arc<Glob>>,
        path: PathBuf,
        found: Result<(ResolvedPath, Stamp), Errno>,
        ancestors: &mut Vec<(u64, u64)>,
    ) -> Result<(), Problem> {
        let (resolved, stamp) = match found {
            Ok(found) => found,
            // Skip a dangling symlink. The resolver has added a watch for its target.
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            Err(errno) => return Err(unreachable_path(&path, errno)),
        };
        match stamp.kind {
            FileType::RegularFile => self.file(input, path, &resolved, stamp),
            FileType::Directory if ancestors.contains(&stamp.identity) => Ok(()),
            FileType::Directory => {
                ancestors.push(stamp.identity);
                let result = self.directory(input, glob, &path, resolved, ancestors);
                ancestors.pop();
                result
            }
            kind => {
                let remark = format!("is {}, and is left out", describe(kind));
                self.snapshot.warnings.push(about(&path, remark));
                Ok(())
            }
        }
    }

    fn file(
        &mut self,
        input: usize,
        path: PathBuf,
        resolved: &ResolvedPath,
        stamp: Stamp,
    ) -> Result<(), Problem> {
        let Input { path: named, role, .. } = &self.spec.inputs[input];
        let is_listed = named.as_os_str() != path.as_os_str();
        let key = Key(path.into(), *role);
        self.outcome.files += 1;
        if self.snapshot.entries.contains_key(&key) {
            return Ok(());
        }
        if self.snapshot.entries.len() == MAX_FILES {
            return Err(self.too_many(input));
        }
        // Each watch costs a kilobyte of kernel memory. In a large set, rely on the directory's
        // watch, which sees most writes.
        let is_followed = !is_listed || stamp.has_other_names || !self.snapshot.is_large();
        if is_followed {
            self.registrar.watch(self.disk, &resolved.real, Interest::Inode);
        }
        let modified = stamp.modified().max(resolved.relinked);
        let known = self.outcome.known.remove(&key);
        // A file on another device is a copy rather than a rewrite: each container has its own copy
        // of its files.
        let rewrite = (known.as_ref())
            .filter(|entry| modified > entry.modified && stamp.identity.0 == entry.stamp.identity.0)
            .map(|entry| Rewrite { key: key.clone(), before: entry.modified });
        let is_rewritten_unseen = self.request.may_have_skipped && rewrite.is_some();
        let known = known.filter(|_| !is_rewritten_unseen);
        let permissions = (self.spec.is_staged).then(|| {
            Box::new(self.snapshot.resolver.permissions(self.disk, &resolved.real, stamp))
        });
        let entry = match known {
            Some(entry)
                if self.is_current(&entry, resolved, stamp)
                    && entry.file.origin.permissions == permissions =>
            {
                entry
            }
            known => {
                let parent = resolved.real.parent().and_then(|parent| self.disk.stat(parent).ok());
                let origin = Origin {
                    path: key.0.clone(),
                    role: *role,
                    input,
                    is_listed,
                    is_committed: resolved.is_committed,
                    is_mount_point: is_followed && self.disk.is_mount_point(&resolved.real),
                    directory: parent.map_or(0, |parent| parent.identity.1),
                    is_relinked: resolved.relinked >= stamp.modified(),
                    written: stamp.written(parent.as_ref()),
                    modified,
                    permissions,
                };
                let entry = self.read(origin, &resolved.real, stamp, known)?;
                // A file keeps its earlier time if its contents are the same.
                self.rewrites.extend(rewrite.filter(|_| entry.file.modified() < modified));
                entry
            }
        };
        // Reuse the entry's `Arc`, so that the path is stored only once.
        self.snapshot.entries.insert(Key(entry.file.origin.path.clone(), key.1), entry);
        Ok(())
    }

    fn is_current(&self, entry: &Entry, resolved: &ResolvedPath, stamp: Stamp) -> bool {
        let Request { depth, touched, .. } = self.request;
        let is_trusted = match depth {
            Depth::Hinted => {
                !entry.is_racy || !resolved.real.ancestors().any(|path| touched.contains(path))
            }
            Depth::Stat => entry.trusts_stat(),
            Depth::Content | Depth::Full => false,
        };
        is_trusted
            && entry.stamp == stamp
            && entry.real.as_os_str() == resolved.real.as_os_str()
            && !touched.contains(&resolved.real)
    }

    fn read(
        &mut self,
        origin: Origin,
        real: &Path,
        stamp: Stamp,
        known: Option<Box<Entry>>,
    ) -> Result<Box<Entry>, Problem> {
        let (is_racy, modified) = (stamp.is_racy(SystemTime::now()), origin.modified);
        let opened = self.disk.open(real, stamp);
        let is_replaced = match &opened {
            Ok((_, now)) => (now.identity, now.kind) != (stamp.identity, stamp.kind),
            Err(errno) => matches!(*errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP),
        };
        if is_replaced {
            self.outcome.moved = Some(real.to_owned());
            return Err(Problem::new(&*origin.path, "was replaced while it was read"));
        }
        let (source, now) = opened.map_err(|errno| Problem::io(&origin.path, errno))?;
        let reader = Reader { spec: self.spec, passwords: &self.snapshot.passwords };
        let known = known.map(|entry| entry.file);
        let file = reader.read(source, now.size, origin, known.as_ref())?;
        self.outcome.differs |= !known.is_some_and(|known| Arc::ptr_eq(&known, &file));
        let path = &file.origin.path;
        let real = if path.as_os_str() == real.as_os_str() { path.clone() } else { real.into() };
        Ok(Box::new(Entry { file, real, stamp, modified, is_racy }))
    }

    fn too_many(&self, input: usize) -> Problem {
        let cause =
            "brings the set to more than 100,000 files or directories; name a smaller directory";
        Problem::permanent(&self.spec.inputs[input].path, cause)
    }
}

/// Whether a directory still has the members that a pass saw.
pub(super) fn is_unchanged(disk: &Disk, spec: &Spec, listing: &Listing) -> bool {
    members(disk, spec, &listing.resolved.real).is_ok_and(|names| hash(&names) == listing.names)
}

fn members(disk: &Disk, spec: &Spec, real: &Path) -> Result<Vec<OsString>, Errno> {
    disk.list(real, filter(spec), MAX_NAMES + 1)
}

fn hash(names: &[OsString]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(names)
}

fn unreachable_path(path: &Path, errno: Errno) -> Problem {
    if errno != Errno::LOOP {
        return Problem::io(path, errno);
    }
    let cause = format_args!("leads through more than {MAX_HOPS} symlinks; look for a loop");
    Problem::permanent(path, cause)
}

fn describe(kind: FileType) -> &'static str {
    match kind {
        FileType::Directory => "a directory",
        FileType::Fifo => "a FIFO",
        FileType::Socket => "a socket",
        FileType::CharacterDevice | FileType::BlockDevice => "a device",
        _ => "not a regular file",
    }
}

const MAX_FILES: usize = 100_000;
const MAX_LEVELS: usize = 32;
/// One directory may hold as many files as a set, and as many directories.
const MAX_NAMES: usize = 2 * MAX_FILES;
