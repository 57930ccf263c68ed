//! The files that one service reads: by its flags, by what those files name, and by annotation.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afresh_core::{Input, Role, Spec, Version};

use super::program::Program;
use super::references::{self, Reference};
use super::{Owner, settings};
use crate::contents::{read_file, read_spec};
use crate::knowledge::{self, Entry, Kind, LoadMode, ReloadProof};
use crate::validate;

/// Files that are checked together: usually one file, or a certificate and its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub files: Vec<File>,
    pub kind: Kind,
    pub load_mode: LoadMode,
    /// The `afresh/files` annotation lists the group, which permits restarts for it.
    pub listed: bool,
    /// The host path of the config that names the group.
    pub parent: Option<PathBuf>,
    /// The name by which a client asks for this certificate, if the flag gives one.
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub inside: PathBuf,
    pub host: PathBuf,
    /// The flags or fields that name it.
    pub sources: Vec<String>,
}

impl Group {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.host.as_path())
    }

    pub fn inputs(&self, roles: &[Role]) -> Vec<Input> {
        let optional = self.kind.is_optional();
        let inputs = self.paths().zip(roles.iter().cycle());
        inputs.map(|(path, &role)| Input { optional, ..Input::new(path, role) }).collect()
    }

    pub fn read(&self) -> Result<Arc<Version>, String> {
        let spec = Spec::new(self.inputs(&[Role::Opaque]));
        read_spec(&Spec { keep_bytes: self.kind.is_parsed(), ..spec })
    }

    /// The paths, for messages.
    pub fn describe(&self) -> String {
        let paths: BTreeSet<String> = self.paths().map(|path| path.display().to_string()).collect();
        Vec::from_iter(paths).join(" and ")
    }

    /// Unique within the service. Also the group's key in the state directory.
    pub fn name(&self) -> String {
        match self.load_mode {
            LoadMode::Itself(_, ReloadProof::ServedByName) => {
                format!("{} (by name)", self.describe())
            }
            LoadMode::Itself(..) => format!("{} (reloaded)", self.describe()),
            _ => self.describe(),
        }
    }

    pub fn proof(&self) -> Option<ReloadProof> {
        match self.load_mode {
            LoadMode::Itself(_, proof) => Some(proof),
            _ => None,
        }
    }

    /// How to check that the group is in use, even if it takes a restart. A kubelet may write its
    /// own serving certificate, which is then newer than the process.
    pub fn probe(&self) -> Option<ReloadProof> {
        let is_served = self.kind == Kind::Pair && self.files[0].sources == ["--tls-cert-file"];
        self.proof().or((is_served && !self.listed).then_some(ReloadProof::Served))
    }

    pub fn may_roll_back(&self) -> bool {
        self.kind.may_roll_back() && self.proof().is_none()
    }
}

/// What a service reads.
pub struct Found {
    pub groups: Vec<Group>,
    pub unmounted: Vec<PathBuf>,
    pub in_image: Vec<PathBuf>,
}

pub fn find(owner: &Owner, previous: &[Group], warnings: &mut Vec<String>) -> Found {
    let program = owner.program();
    let renewed = settings::renewed_by_kubelet(&program.flags).map(|path| program.absolute(path));
    let mut finder = Finder {
        program,
        previous,
        listed: annotated(owner, ADDED),
        excluded: annotated(owner, EXCLUDED).into_iter().chain(renewed).collect(),
        outputs: Vec::new(),
        groups: Vec::new(),
        unmounted: Vec::new(),
        in_image: Vec::new(),
    };
    for (path, is_optional) in owner.unit().iter().flat_map(|unit| unit.environment_files()) {
        let paths = vec![(path.clone(), "EnvironmentFile=".to_owned())];
        let (kind, load_mode) =
            (Kind::Environment { is_optional: *is_optional }, LoadMode::Restart);
        finder.add(Reference { paths, kind, load_mode, server_name: None }, None);
    }
    finder.add_known();
    finder.add_unknown(warnings);
    let Finder { groups, unmounted, in_image, .. } = finder;
    Found { groups, unmounted, in_image }
}

struct Finder<'a> {
    program: &'a Program,
    previous: &'a [Group],
    listed: Vec<PathBuf>,
    excluded: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
    groups: Vec<Group>,
    unmounted: Vec<PathBuf>,
    in_image: Vec<PathBuf>,
}

impl Finder<'_> {
    fn entries(&self) -> impl Iterator<Item = &'static Entry> + use<> {
        self.program.component.into_iter().flat_map(knowledge::entries)
    }

    fn add_known(&mut self) {
        let program = self.program;
        for entry in self.entries() {
            if entry.load_mode == LoadMode::Never {
                let values = program.flags.all(entry.flags[0]).flat_map(|value| value.split(','));
                let paths = values.filter(|value| value.starts_with('/'));
                self.outputs.extend(paths.map(|path| program.absolute(path)));
            }
            for reference in references::of_flag(entry, &program.flags) {
                self.add(reference, None);
            }
        }
    }

    fn add(&mut self, reference: Reference, parent: Option<&Path>) {
        let named = reference.paths.len();
        for inside in reference.paths.iter().map(|(path, _)| self.program.absolute(path)) {
            match (self.program.mount_of(&inside), parent) {
                _ if self.is_excluded(&inside) => {}
                (None, None) => self.in_image.push(inside),
                (None, Some(_)) => self.unmounted.push(inside),
                _ if self.leaves_its_volume(&inside) => self.unmounted.push(inside),
                _ => {}
            }
        }
        let files = reference.paths.iter().filter_map(|(path, source)| self.locate(path, source));
        let files = Vec::from_iter(files);
        let Some(first) = files.first().cloned() else { return };
        let listed = files.iter().any(|file| self.listed.contains(&file.inside));
        // Half a pair cannot be checked.
        let kind = if files.len() == named { reference.kind } else { Kind::Opaque };
        let known_uptake = reference.load_mode.in_release(self.program.release);
        let load_mode = if listed { LoadMode::Restart } else { known_uptake };
        let (parent, server_name) = (parent.map(Path::to_owned), reference.server_name);
        if self.insert(Group { files, kind, load_mode, listed, parent, server_name })
            && kind.names_files()
        {
            self.follow(&first, kind);
        }
    }

    /// Whether the group is new.
    fn insert(&mut self, group: Group) -> bool {
        let Some(known) = self.groups.iter_mut().find(|known| known.name() == group.name()) else {
            self.groups.push(group);
            return true;
        };
        if known.kind.sensitive().is_none() && group.kind.sensitive().is_some() {
            known.kind = group.kind;
        }
        for (known, mut file) in known.files.iter_mut().zip(group.files) {
            file.sources.retain(|source| !known.sources.contains(source));
            known.sources.extend(file.sources);
        }
        false
    }

    fn follow(&mut self, config: &File, kind: Kind) {
        let bytes = read_file(&config.host).ok();
        let Program { release, flags, .. } = self.program;
        let usable = bytes.filter(|bytes| validate::check(kind, &[bytes], *release, flags).is_ok());
        let Some(value) = usable.and_then(|bytes| validate::parse(kind, &bytes).ok()) else {
            return self.keep_children_of(&config.host);
        };
        for reference in references::of_config(kind, &value, &config.inside, flags) {
            self.add(reference, Some(&config.host));
        }
    }

    fn keep_children_of(&mut self, config: &Path) {
        for child in self.previous.iter().filter(|group| group.parent.as_deref() == Some(config)) {
            if self.insert(child.clone()) {
                self.keep_children_of(&child.files[0].host);
            }
        }
    }

    /// Adds the files of unknown flags and of the annotation as one group, so that certificates are
    /// paired with their keys.
    fn add_unknown(&mut self, warnings: &mut Vec<String>) {
        let program = self.program;
        let known: Vec<&str> = self.entries().flat_map(|entry| entry.flags).copied().collect();
        let mut found: Vec<File> = Vec::new();
        for (name, value) in program.flags.iter().filter(|(name, _)| !known.contains(name)) {
            let source = format!("{}{name}", if name.len() == 1 { "-" } else { "--" });
            let paths = value.split(',').filter(|part| part.contains(['/', '.']));
            let files = paths.filter_map(|path| self.locate(path, &source));
            found.extend(files.filter(|file| self.is_input(name, file)));
        }
        for path in &self.listed {
            match self.locate(path, ADDED) {
                Some(_) if self.touches_output(path) => {
                    warnings.push(format!("{ADDED} lists {}, which the pod writes to; it is not watched", path.display()));
                }
                Some(_) if self.groups.iter().flat_map(|group| &group.files).any(|file| file.inside == *path) => {}
                Some(file) => found.push(file),
                None if self.is_excluded(path) => {}
                None => warnings.push(format!(
                    "{ADDED} lists {}, which is in no hostPath volume; give the path as the container sees it",
                    path.display()
                )),
            }
        }
        // A file in the table of known flags keeps its handling, even if an unknown flag names it
        // too.
        found
            .retain(|file| self.groups.iter().flat_map(Group::paths).all(|path| path != file.host));
        found.sort_by(|a, b| a.host.cmp(&b.host));
        found.dedup_by(|a, b| a.host == b.host);
        if !found.is_empty() {
            let (kind, load_mode, parent, server_name) =
                (Kind::Unknown, LoadMode::Restart, None, None);
            self.groups.push(Group {
                files: found,
                kind,
                load_mode,
                listed: false,
                parent,
                server_name,
            });
        }
    }

    /// Restarting for a file that the pod itself writes would never end.
    fn is_input(&self, flag: &str, file: &File) -> bool {
        let flag = flag.to_ascii_lowercase();
        let is_output =
            flag.split(['-', '.']).any(|word| OUTPUT_WORDS.split(' ').any(|it| it == word));
        let ends_like_input = INPUT_ENDINGS.split(' ').any(|ending| flag.ends_with(ending));
        let read_only = self.program.mount_of(&file.inside).is_some_and(|mount| mount.read_only);
        // Keep a file that has just gone missing, so that its absence is reported.
        let was_there = |group: &Group| group.kind == Kind::Unknown && group.files.contains(file);
        let exists = file.host.is_file() || self.previous.iter().any(was_there);
        exists && !self.touches_output(&file.inside) && !is_output && (read_only || ends_like_input)
    }

    /// Whether the path is a symlink out of its volume. Such a link resolves differently in the
    /// container and on the host.
    fn leaves_its_volume(&self, inside: &Path) -> bool {
        let real = |path: Option<PathBuf>| path?.canonicalize().ok();
        let volume = real(self.program.mount_of(inside).and_then(|mount| mount.host.clone()));
        let file = real(self.program.host_path(inside));
        file.zip(volume).is_some_and(|(file, volume)| !file.starts_with(volume))
    }

    fn touches_output(&self, inside: &Path) -> bool {
        self.outputs.iter().any(|output| inside.starts_with(output) || output.starts_with(inside))
    }

    fn is_excluded(&self, inside: &Path) -> bool {
        self.excluded.iter().any(|excluded| inside.starts_with(excluded))
    }

    fn locate(&self, path: impl AsRef<Path>, source: &str) -> Option<File> {
        let inside = self.program.absolute(path);
        let host = self.program.host_path(&inside).filter(|_| !self.is_excluded(&inside))?;
        Some(File { inside, host, sources: vec![source.to_owned()] })
    }
}

fn annotated(owner: &Owner, key: &str) -> Vec<PathBuf> {
    let list = owner.manifest().and_then(|manifest| manifest.annotations.get(key));
    let paths = list.into_iter().flat_map(|list| list.split([',', '\n']));
    paths
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(|it| owner.program().absolute(it))
        .collect()
}

pub const ADDED: &str = "afresh/files";
const EXCLUDED: &str = "afresh/exclude";

const INPUT_ENDINGS: &str = "file config conf cert certificate key ca bundle policy authority";
const OUTPUT_WORDS: &str = "log logs logfile out output outfile write pid pidfile lock lockfile \
    socket state status cache data db dump profile cpuprofile checkpoint snapshot";
