//! A stage on disk. Its calls block.
//!
//! ```text
//! NAME -> ..data/NAME      for each entry at the top of the revision in place
//! ..data -> ..afresh/7     the one link that a switch replaces
//! ..afresh/7/, 7.json      a revision, and where its files came from
//! ..afresh/stage.json      the revisions that have been in place
//! ..afresh/rejected.json   those that were taken back
//! ```

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use afresh_core::{Digest, Spec, Version};
use afresh_rules::{Confidence, Rejection};

use super::access::Sources;
use super::claim::{OWN, claim, list};
use super::links::Link;
use super::names::Names;
use super::record::{self, Entry, Index, Rejected};
use super::revision::{self, Context, Written, make_directory};

pub struct Directory {
    root: PathBuf,
    /// The mode of `root`.
    mode: fs::Permissions,
    sources: Sources,
    context: Context,
    /// `..afresh`, locked.
    lock: File,
    written: Vec<Written>,
    /// The number that `..data` leads to.
    in_place: Option<u64>,
    /// The entries of `root` that are links of ours.
    links: HashSet<OsString>,
    /// The directories of `--stage-link`.
    linked: Vec<Link>,
    /// The revision that the `linked` directories show.
    shown: Option<u64>,
    last_number: u64,
    index: Index,
    rejected: Vec<Rejection>,
}

/// A [`afresh_rules::Layout`], with the files' contents.
#[derive(Default)]
pub struct Contents {
    pub kept: Vec<(Arc<Version>, Confidence)>,
    pub candidate: Option<Arc<Version>>,
    pub rejected: Vec<Rejection>,
}

impl Directory {
    /// Takes the stage, and finishes or undoes what an earlier afresh left half done.
    ///
    /// Returns the contents, and the time of the last switch.
    pub fn open(
        root: PathBuf,
        spec: Spec,
        linked: Vec<Link>,
    ) -> io::Result<(Self, Contents, SystemTime)> {
        let (lock, own) = (claim(&root)?, root.join(OWN));
        let sources = Sources::find(&spec);
        let context = Context { names: Names::of(&spec), shared: sources.shared(&root)?, spec };
        let index = record::read::<Index>(&own.join(INDEX))?;
        let rejected =
            record::read(&own.join(REJECTED))?.map(Rejected::rejections).unwrap_or_default();
        let in_place = fs::read_link(root.join(DATA)).ok().and_then(|it| number(it.file_name()?));
        let mut entries = match &index {
            Some(index) => index.revisions.clone(),
            None => Vec::from_iter(
                in_place.map(|number| Entry { number, confidence: Confidence::Untried }),
            ),
        };
        // If `..data` points to none of them, it points to a candidate that was being validated.
        if let Some(position) = entries.iter().position(|it| Some(it.number) == in_place) {
            entries.truncate(position + 1);
        }
        let mut contents = Contents { rejected: rejected.clone(), ..Contents::default() };
        let (mut written, mut has_duplicates) = (Vec::<Written>::new(), false);
        for Entry { number, mut confidence } in entries {
            match Written::open(&own, number, &context)? {
                Some(revision) => {
                    // Earlier releases stored a keystore with a new salt as a new revision.
                    let new = &revision.version;
                    if let Some(duplicate) =
                        written.iter().position(|it| it.version.digest() == new.digest())
                    {
                        has_duplicates = true;
                        written.remove(duplicate);
                        let (old, earned) = contents.kept.remove(duplicate);
                        if old.permissions_digest() == new.permissions_digest() {
                            confidence = confidence.max(earned);
                        }
                    }
                    contents.kept.push((revision.version.clone(), confidence));
                    written.push(revision);
                }
                None => tracing::warn!(
                    "{}: it was changed by someone else, or made for other paths, so it is not used",
                    own.join(number.to_string()).display()
                ),
            }
        }
        let names = list(&root)?.into_iter();
        let is_ours =
            |name: &OsString| fs::read_link(root.join(name)).is_ok_and(|it| it == target(name));
        let (links, index) = (names.filter(is_ours).collect(), index.unwrap_or_default());
        let last_number = list(&own)?.iter().filter_map(|name| number(name)).max().unwrap_or(0);
        let mode = root.metadata()?.permissions();
        let mut this = Self {
            root,
            mode,
            sources,
            context,
            lock,
            written,
            in_place,
            links,
            linked,
            shown: None,
            last_number,
            index,
            rejected,
        };
        if let Some(last) = this.written.last().map(|it| it.number) {
            this.switch(Some(last))?;
        }
        this.update_linked()?;
        if has_duplicates {
            let kept = this.written.iter().zip(&contents.kept);
            let entries =
                kept.map(|(it, &(_, confidence))| Entry { number: it.number, confidence });
            let index = Index { revisions: entries.collect() };
            // A full disk must not stop the start. The next change writes the record.
            if record::write(&own.join(INDEX), &index).is_ok() {
                this.index = index;
            }
        }
        this.sweep()?;
        let moved = this.root.join(DATA).symlink_metadata().and_then(|link| link.modified());
        Ok((this, contents, moved.unwrap_or(SystemTime::UNIX_EPOCH)))
    }

    /// Makes the stage hold `contents`. A whole revision is in place at every step.
    pub fn apply(&mut self, contents: &Contents) -> io::Result<()> {
        self.restore_if_removed()?;
        let wanted = contents.kept.last().map(|(version, _)| version.digest());
        let known = wanted.and_then(|digest| self.find(digest)).map(|it| it.number);
        let is_recorded = self.index.revisions.iter().any(|it| Some(it.number) == known);
        if is_recorded && known != self.in_place {
            // Switch first, so that a rollback works on a full disk. The rule retries the record.
            self.switch(known)?;
            return self.record_and_switch(contents).or(Ok(()));
        }
        self.record_and_switch(contents)
    }

    fn record_and_switch(&mut self, contents: &Contents) -> io::Result<()> {
        self.prune(contents)?;
        let shared = self.sources.shared(&self.root)?;
        if std::mem::replace(&mut self.context.shared, shared) != self.context.shared {
            self.written.iter().try_for_each(|revision| revision.narrow(&self.context))?;
        }
        let mut index = Index::default();
        for (version, confidence) in &contents.kept {
            index.revisions.push(Entry { number: self.write(version)?, confidence: *confidence });
        }
        if contents.rejected != self.rejected {
            record::write(&self.own().join(REJECTED), Rejected::new(&contents.rejected))?;
            self.rejected.clone_from(&contents.rejected);
        }
        if index != self.index {
            record::write(&self.own().join(INDEX), &index)?;
            self.index = index;
        }
        if let Some(candidate) = &contents.candidate {
            self.write(candidate)?;
        }
        match self.index.revisions.last() {
            Some(last) => self.switch(Some(last.number)),
            None => Ok(()),
        }
    }

    pub fn path_of(&self, revision: Digest) -> io::Result<PathBuf> {
        Ok(self.find(revision).ok_or(ErrorKind::NotFound)?.path.clone())
    }

    /// Builds a directory that looks like the stage with `revision` in place, once `..afresh` is
    /// mounted inside it.
    pub fn view(&self, revision: Digest) -> io::Result<PathBuf> {
        let (view, revision) =
            (self.own().join(VIEW), self.find(revision).ok_or(ErrorKind::NotFound)?);
        self.remove_view()?;
        make_directory(&view)?;
        make_directory(&view.join(OWN))?;
        symlink(Path::new(OWN).join(revision.number.to_string()), view.join(DATA))?;
        revision.tops.iter().try_for_each(|name| symlink(target(name), view.join(name)))?;
        Ok(view)
    }

    pub fn remove_view(&self) -> io::Result<()> {
        revision::remove(&self.own().join(VIEW))
    }

    /// Puts `revision` in place without recording that. `None` restores the recorded revision.
    pub fn expose(&mut self, revision: Option<Digest>) -> io::Result<()> {
        self.switch(match revision {
            Some(digest) => Some(self.find(digest).ok_or(ErrorKind::NotFound)?.number),
            None => self.index.revisions.last().map(|entry| entry.number),
        })
    }

    fn own(&self) -> PathBuf {
        self.root.join(OWN)
    }

    fn find(&self, digest: Digest) -> Option<&Written> {
        self.written.iter().find(|it| it.version.digest() == digest)
    }

    /// Writes or updates the revision, and returns its number.
    fn write(&mut self, version: &Arc<Version>) -> io::Result<u64> {
        let digest = version.digest();
        if let Some(known) = self.written.iter_mut().find(|it| it.version.digest() == digest) {
            return known.update(version, &self.context).map(|()| known.number);
        }
        self.last_number += 1;
        let beside = self.written.iter().find(|it| Some(it.number) == self.in_place);
        let new = Written::create(&self.own(), self.last_number, version, beside, &self.context)?;
        self.written.push(new);
        Ok(self.last_number)
    }

    /// A dangling link looks like a missing file. So new links are made before the switch, and old
    /// links are removed after it.
    fn switch(&mut self, number: Option<u64>) -> io::Result<()> {
        let (data, next) = (self.root.join(DATA), self.own().join(NEXT));
        let revision = self.written.iter().find(|it| Some(it.number) == number);
        let none = HashSet::new();
        let tops = revision.map_or(&none, |it| &it.tops);
        let missing = Vec::from_iter(tops.difference(&self.links).cloned());
        let result = (|| {
            for name in missing {
                symlink(target(&name), self.root.join(&name)).map_err(|error| {
                    match error.kind() {
                        ErrorKind::AlreadyExists => io::Error::other(format!(
                            "someone else has put {} there",
                            name.display()
                        )),
                        _ => error,
                    }
                })?;
                self.links.insert(name);
            }
            match number {
                _ if number == self.in_place => return Ok(()),
                Some(number) => {
                    let _ = fs::remove_file(&next);
                    symlink(Path::new(OWN).join(number.to_string()), &next)?;
                    fs::rename(&next, &data)?;
                }
                None => fs::remove_file(&data)?,
            }
            self.in_place = number;
            // If a power cut undoes the switch, the next afresh repeats it.
            let _ = File::open(&self.root).and_then(|root| root.sync_all());
            Ok(())
        })();
        let revision = self.written.iter().find(|it| Some(it.number) == self.in_place);
        if let Some(tops) = revision.map(|it| &it.tops).or(self.in_place.is_none().then_some(&none))
        {
            let root = &self.root;
            self.links
                .retain(|name| tops.contains(name) || fs::remove_file(root.join(name)).is_err());
        }
        result.and(self.update_linked())
    }

    pub fn is_empty(&self) -> bool {
        self.index.revisions.is_empty()
    }

    pub fn update_linked(&mut self) -> io::Result<()> {
        if self.in_place.is_none() || self.shown != self.in_place {
            for link in &self.linked {
                link.update(&self.root, &self.context.spec, self.in_place.is_none()).map_err(
                    |error| {
                        io::Error::new(
                            error.kind(),
                            format!("{}: {error}", link.directory.display()),
                        )
                    },
                )?;
            }
            self.shown = self.in_place;
        }
        Ok(())
    }

    /// Removes unwanted revisions. Call this before any write, since it may free the space for
    /// that.
    fn prune(&mut self, contents: &Contents) -> io::Result<()> {
        let versions = contents.kept.iter().map(|(version, _)| version).chain(&contents.candidate);
        let wanted = Vec::from_iter(versions.map(|version| version.digest()));
        self.written
            .retain(|it| Some(it.number) == self.in_place || wanted.contains(&it.version.digest()));
        self.sweep()
    }

    /// Removes whatever in `..afresh` belongs to no revision that is kept.
    fn sweep(&self) -> io::Result<()> {
        let is_kept = |number| {
            Some(number) == self.in_place || self.written.iter().any(|it| it.number == number)
        };
        for name in list(&self.own())? {
            let path = self.own().join(&name);
            match path.file_stem().and_then(number) {
                Some(number) if !is_kept(number) => revision::remove(&path.with_extension(""))?,
                // A temporary file from an interrupted write of a record.
                None if name.as_encoded_bytes().starts_with(b".tmp") => fs::remove_file(path)?,
                _ => {}
            }
        }
        self.remove_view()
    }

    /// Starts again if someone has emptied the stage. The revisions are rewritten from memory.
    fn restore_if_removed(&mut self) -> io::Result<()> {
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        if self.own().metadata().map(identity).ok() != Some(identity(self.lock.metadata()?)) {
            self.lock = claim(&self.root)?;
            // Saving the rule's record may have recreated the directory with a private mode.
            let _ = fs::set_permissions(&self.root, self.mode.clone());
            (self.index, self.rejected, self.in_place) = Default::default();
            self.written.clear();
        }
        let root = &self.root;
        self.links.retain(|name| root.join(name).is_symlink());
        self.in_place.take_if(|_| !root.join(DATA).is_symlink());
        self.written.retain(|it| it.path.is_dir());
        Ok(())
    }
}

fn number(name: &OsStr) -> Option<u64> {
    name.to_str()?.parse().ok()
}

fn target(name: &OsStr) -> PathBuf {
    Path::new(DATA).join(name)
}

/// The name that the kubelet uses, so that programs which watch its volumes notice each switch.
pub const DATA: &str = "..data";
const NEXT: &str = "next";
const VIEW: &str = "view";
const INDEX: &str = "stage.json";
const REJECTED: &str = "rejected.json";
