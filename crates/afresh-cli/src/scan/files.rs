//! Reads the certificates and keys that a process's settings lead to.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use afresh_core::{Leaf, Material};
use afresh_engine::settings::Settings;
use afresh_engine::settings::material_paths::{MaterialPath, unreachable, unreadable};
use afresh_engine::settings::ports::ProbeMethod;
use afresh_engine::settings::process::Process;
use afresh_engine::settings::programs::Program;
use afresh_engine::settings::root::{Root, is_backup};
use afresh_engine::targets::foreign::pid_file;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;

/// All that the disk says about one server.
#[derive(Default)]
pub struct Files {
    pub candidates: Vec<Candidate>,
    /// Backups of candidates. A server that loads a whole directory loads them, but serves the original.
    pub backups: Vec<Candidate>,
    /// A file that the server is sure to load, with a certificate that has no key, or a key that
    /// has no certificate.
    pub unpaired: Option<PathBuf>,
    /// What could not be read. The served certificate may have come from there.
    pub gaps: Vec<String>,
    pub has_config: bool,
    /// The names of the server's virtual hosts, to probe a certificate that has only a wildcard.
    pub host_names: Vec<String>,
    pub probe_methods: HashMap<u16, ProbeMethod>,
    /// A file that holds the server's PID. The path and the PID are both valid for afresh too.
    pub pid_file: Option<PathBuf>,
    /// The server's paths lead to other files for afresh, as in a container.
    pub is_contained: bool,
}

/// A certificate in a file that the process names.
pub struct Candidate {
    pub leaf: Leaf,
    pub path: PathBuf,
    pub key: Key,
    pub lock: Lock,
    /// See [`MaterialPath::is_sure`].
    pub is_sure: bool,
    /// The file, or the way to it, has changed since the process started.
    pub is_changed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    In(PathBuf),
    /// No key matches, and the process names a key that matches nothing or is damaged.
    Mismatched,
    Unknown,
}

/// What it takes to open a certificate's file and its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lock {
    None,
    PasswordIn(PathBuf),
    Password,
}

impl Files {
    /// What the server is sure to load at a reload.
    pub fn sure(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().chain(&self.backups).filter(|it| it.is_sure)
    }

    pub fn of(process: &Process, program: &'static Program, ports: &[u16]) -> Self {
        let settings = Settings::gather(process, program, ports);
        let mut reader = Reader {
            process,
            settings: &settings,
            read: Vec::new(),
            gaps: Vec::new(),
            has_damaged_key: false,
            has_unreadable_key: false,
        };
        reader.read_all(settings.material_paths());
        // Open files are the last resort: a descriptor gives the path after symlinks, which a
        // rotation may leave outdated.
        if reader.read.iter().all(|file| !file.leaves.iter().any(Leaf::can_serve)) {
            reader.read_all(settings.open_material_paths());
        }
        let unpaired = reader.unpaired().or_else(|| settings.with_wrong_key());
        let Reader { mut read, mut gaps, has_damaged_key, .. } = reader;
        gaps.extend(settings.gaps.iter().cloned());
        if process.root.is_exhausted() {
            gaps = vec!["it names more files than a scan reads".to_owned()];
        }

        let ours = Root::open("/").ok();
        let is_shared = |path: &Path, identity| {
            ours.as_ref()
                .and_then(|it| it.find(path).ok())
                .is_some_and(|it| it.identity() == identity)
        };
        let holds_pid = |path: &PathBuf| {
            let Ok(node) = process.root.find(path) else { return false };
            let pid = process.root.read(&node).ok().and_then(|it| pid_file::parse(&it));
            pid == Some(process.pid)
                && node.changed >= process.started - SLACK
                && is_shared(path, node.identity())
        };
        let is_contained =
            process.is_contained || read.iter().any(|it| !is_shared(&it.source.path, it.identity));
        let (mut backups, mut candidates): (Vec<_>, Vec<_>) =
            pair(&mut read, has_damaged_key, process.started)
                .into_iter()
                .partition(|it| is_backup(&it.path));
        let has_original = |backup: &Candidate| {
            let is_beside = |it: &&Candidate| it.path.parent() == backup.path.parent();
            candidates.iter().filter(is_beside).any(|it| it.leaf.has_names_of(&backup.leaf))
        };
        let originals = Vec::from_iter(backups.extract_if(.., |it| !has_original(it)));
        candidates.extend(originals);
        Self {
            probe_methods: settings
                .probe_methods(ports, candidates.iter().any(Candidate::suggests_tls)),
            candidates,
            backups,
            unpaired,
            gaps,
            has_config: settings.has_config(),
            host_names: settings.host_names(),
            pid_file: settings
                .pid_files()
                .into_iter()
                .find(holds_pid)
                .map(|it| process.root.tidy(&it)),
            is_contained,
        }
    }
}

impl Candidate {
    pub fn is_valid_at(&self, time: SystemTime) -> bool {
        let info = self.leaf.info();
        (info.not_before..info.not_after).contains(&time)
    }

    /// Whether the file suggests that the process serves TLS. A certificate with no key may just be
    /// one that it trusts.
    pub fn suggests_tls(&self) -> bool {
        self.is_sure || self.leaf.can_serve() && self.key != Key::Unknown
    }
}

struct Reader<'a> {
    process: &'a Process,
    settings: &'a Settings<'a>,
    read: Vec<Read>,
    gaps: Vec<String>,
    has_damaged_key: bool,
    /// Some key could not be read or decrypted. It may belong to any certificate.
    has_unreadable_key: bool,
}

struct Read {
    source: MaterialPath,
    identity: (u64, u64),
    changed: SystemTime,
    leaves: Vec<Leaf>,
    /// `None` if the file cannot be parsed, as when its key cannot be decrypted.
    material: Option<Material>,
    lock: Lock,
}

impl Read {
    fn has_key(&self) -> bool {
        self.material.as_ref().is_some_and(Material::has_key)
    }

    fn fits(&self, leaf: &Leaf) -> bool {
        self.material.as_ref().is_some_and(|it| it.has_key_of(leaf))
    }
}

impl Reader<'_> {
    fn read_all(&mut self, material_paths: Vec<MaterialPath>) {
        let root = &self.process.root;
        let mut seen = HashSet::<_>::from_iter(self.read.iter().map(|it| it.identity));
        for mut source in material_paths {
            source.path = root.tidy(&source.path);
            let node = match root.find(&source.path) {
                Ok(node) if node.metadata.is_file() && seen.insert(node.identity()) => node,
                Ok(_) => continue,
                Err(error) => {
                    self.gaps.extend(unreachable(&error));
                    continue;
                }
            };
            // An unreadable key file is not a gap, since it holds no certificate.
            let is_key = source.path.file_name().is_some_and(|it| {
                let name = it.to_string_lossy();
                name.contains("key") && !name.contains("store")
            });
            let bytes = match root.read(&node) {
                Ok(bytes) => bytes,
                Err(error)
                    if is_key || error.kind() == ErrorKind::FileTooLarge && !source.is_sure =>
                {
                    self.has_unreadable_key |= is_key;
                    continue;
                }
                Err(error) => {
                    self.gaps.push(unreadable(&source.path, &error));
                    continue;
                }
            };
            let (material, lock) = self.open(&source.path, &bytes);
            let leaves = match &material {
                Some(material) => material.server_leaves(),
                None => {
                    let first = CertificateDer::from_pem_slice(&bytes).ok();
                    Vec::from_iter(first.and_then(|der| Leaf::from_der(&der)))
                }
            };
            let has_key = material.as_ref().is_some_and(Material::has_key);
            self.has_damaged_key |=
                source.is_sure && is_key && leaves.is_empty() && !has_key && !is_encrypted(&bytes);
            self.has_unreadable_key |= material.is_none() && is_encrypted(&bytes);
            if material.is_none() && leaves.is_empty() {
                let path = source.path.display();
                if is_keystore(&bytes) && !is_key {
                    self.gaps.push(format!("no password that the process was given opens {path}"));
                } else if source.is_sure && !is_key {
                    self.gaps.push(format!("{path} holds no certificate that can be read"));
                }
                continue;
            }
            let changed = node.changed.max(source.named.unwrap_or(node.changed));
            self.read.push(Read {
                identity: node.identity(),
                changed,
                source,
                leaves,
                material,
                lock,
            });
        }
    }

    fn unpaired(&self) -> Option<PathBuf> {
        let has_key =
            |file: &Read, leaf: &Leaf| [file].into_iter().chain(&self.read).any(|it| it.fits(leaf));
        let lacks_key = |file: &Read| !file.leaves.iter().all(|leaf| has_key(file, leaf));
        let lacks_leaf = |file: &Read| {
            let mut leaves = [file].into_iter().chain(&self.read).flat_map(|it| &it.leaves);
            file.has_key() && !leaves.any(|leaf| file.fits(leaf))
        };
        let mut sure = self.read.iter().filter(|it| it.source.is_sure);
        let file = sure.find(|it| (!self.has_unreadable_key && lacks_key(it)) || lacks_leaf(it))?;
        Some(file.source.path.clone())
    }

    fn open(&self, path: &Path, bytes: &[u8]) -> (Option<Material>, Lock) {
        let is_encrypted = is_encrypted(bytes);
        // Deriving a file's key can take a gigabyte of memory, so decrypt one file at a time.
        static DECRYPTING: Mutex<()> = Mutex::new(());
        let _turn = is_encrypted.then(|| DECRYPTING.lock());
        if let Ok(material) = Material::parse(path, bytes, None) {
            return (Some(material), Lock::None);
        }
        // Java's own default.
        let usual = (SecretString::from("changeit"), None);
        let passwords = is_encrypted.then(|| self.settings.passwords().into_iter().chain([usual]));
        for (password, file) in passwords.into_iter().flatten() {
            if let Ok(material) = Material::parse(path, bytes, Some(&password)) {
                return (Some(material), file.map_or(Lock::Password, Lock::PasswordIn));
            }
        }
        (None, Lock::Password)
    }
}

fn is_encrypted(bytes: &[u8]) -> bool {
    is_keystore(bytes) || bytes.windows(9).any(|it| it == b"ENCRYPTED")
}

/// PKCS#12, JKS and JCEKS, by their first bytes.
fn is_keystore(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x30, 0x80, 2, 1, 3, ..]
            | [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..]
            | [0xfe, 0xed, 0xfe, 0xed, ..]
            | [0xce, 0xce, 0xce, 0xce, ..]
    )
}

/// Finds the key of each certificate.
fn pair(files: &mut [Read], has_damaged_key: bool, started: SystemTime) -> Vec<Candidate> {
    let leaves: Vec<_> = files.iter_mut().map(|file| std::mem::take(&mut file.leaves)).collect();
    let keys = Vec::from_iter(files.iter().filter(|it| it.has_key()));
    let has_spare_key = has_damaged_key
        || keys.iter().any(|key| !leaves.iter().flatten().any(|leaf| key.fits(leaf)));
    let key_files: Vec<Vec<_>> = (files.iter().zip(&leaves))
        .map(|(file, leaves)| {
            let key_file =
                |leaf| [file].into_iter().chain(keys.iter().copied()).find(|it| it.fits(leaf));
            leaves.iter().map(key_file).collect()
        })
        .collect();
    let mut candidates = Vec::new();
    for ((file, leaves), key_files) in files.iter().zip(leaves).zip(key_files) {
        for (leaf, key_file) in leaves.into_iter().zip(key_files) {
            let (key, lock) = match key_file {
                // The key needs a password that is in no file, so no rule could open it.
                Some(key) if key.lock == Lock::Password && file.lock == Lock::None => {
                    (Key::Unknown, &file.lock)
                }
                Some(key) if file.lock == Lock::None => {
                    (Key::In(key.source.path.clone()), &key.lock)
                }
                Some(key) => (Key::In(key.source.path.clone()), &file.lock),
                None if has_spare_key => (Key::Mismatched, &file.lock),
                None => (Key::Unknown, &file.lock),
            };
            let MaterialPath { path, is_sure, .. } = &file.source;
            let (path, lock, is_changed) = (path.clone(), lock.clone(), file.changed >= started);
            candidates.push(Candidate { leaf, path, key, lock, is_sure: *is_sure, is_changed });
        }
    }
    candidates
}

/// The clock of a process's start is coarser than that of files.
const SLACK: Duration = Duration::from_secs(1);
