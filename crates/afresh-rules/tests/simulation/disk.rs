//! A set's files, and the core's way of reporting them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh_core::{CertificateFacts, CertificateInfo, CertificateKind, Digest, Problem};
use afresh_rules::{Disk, Facts, File, Revision};

/// Milliseconds since the world began.
pub type Ms = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Good(u8),
    Absent,
    /// afresh sees that it is broken.
    Garbage,
    /// Only the validator and the server see that.
    Poison,
    /// A certificate that is not valid yet. A server takes it.
    Early,
}

impl Content {
    pub fn stops_a_server(self) -> bool {
        matches!(self, Self::Garbage | Self::Poison)
    }

    pub fn is_deliverable(self) -> bool {
        !self.stops_a_server() && self != Self::Early
    }
}

/// The first file is a leaf, the second is TLS material that no probe sees, and the others are opaque.
#[derive(Clone)]
pub struct Files {
    pub contents: Vec<Content>,
    pub is_readable: bool,
    pub is_whole: bool,
    pub last_write: Ms,
    written: Vec<Ms>,
    writes: Vec<u32>,
}

impl Files {
    pub fn new(count: usize) -> Self {
        let (contents, written, writes) =
            (vec![Content::Good(0); count], vec![0; count], vec![0; count]);
        Self { contents, is_readable: true, is_whole: true, last_write: 0, written, writes }
    }

    pub fn write(&mut self, file: usize, content: Content, now: Ms) {
        (self.contents[file], self.written[file], self.last_write) = (content, now, now);
        self.writes[file] += 1;
    }
}

/// What one run of afresh has read of a set.
#[derive(Default)]
pub struct Watcher {
    /// For each file: its contents, its time, and how often it had been written.
    known: Vec<(Content, Ms, u32)>,
    was_readable: bool,
}

impl Watcher {
    /// `None` if there is no news. A file that was written once, with the same contents, is none.
    pub fn look(&mut self, set: usize, files: &Files) -> Option<Disk> {
        let was_readable = std::mem::replace(&mut self.was_readable, files.is_readable);
        if !files.is_readable {
            let is_news = was_readable || self.known.is_empty();
            self.known = vec![(Content::Absent, 0, 0); files.contents.len()];
            return is_news.then(|| Disk::Unreadable("permission denied".to_owned()));
        }
        let mut is_news = !was_readable;
        self.known.resize(files.contents.len(), (Content::Absent, 0, 0));
        for (file, known) in self.known.iter_mut().enumerate() {
            let now = (files.contents[file], files.written[file], files.writes[file]);
            if now.0 != known.0 || (now.2 > known.2 + 1 && now.0 != Content::Absent) {
                (*known, is_news) = (now, true);
            }
            known.2 = now.2;
        }
        let has = |content| files.contents.contains(&content);
        is_news.then(|| match (has(Content::Garbage), has(Content::Early)) {
            (true, _) => Disk::Invalid(Problem::new("file", "garbage")),
            (_, true) => Disk::NotReady { reason: "not valid yet".to_owned(), until: None },
            _ => Disk::Valid(Arc::new(self.revision(set, files.is_whole))),
        })
    }

    fn revision(&self, set: usize, is_whole: bool) -> Revision {
        let hash = |what: &dyn std::fmt::Debug| Digest::of(format!("{what:?}").as_bytes());
        let present = || self.known.iter().enumerate().filter(|(_, it)| it.0 != Content::Absent);
        let kind = CertificateKind::Leaf {
            covers: vec![path(set, 0).into()],
            chain: Vec::new(),
            is_served: true,
            algorithm: None,
        };
        let info = leaf(set, self.known[0].0);
        let certificates =
            vec![Arc::new(CertificateFacts { path: path(set, 0).into(), info, kind })];
        let files = present().map(|(file, &(content, time, _))| {
            let info = leaf(set, content);
            let validity = Some((info.not_before, info.not_after));
            Arc::new(File {
                path: path(set, file).into(),
                digest: hash(&content),
                is_listed: true,
                written: wall(time),
                modified: wall(time),
                is_relinked: false,
                directory: 1,
                facts: (file <= 1).then(|| {
                    let certificates = if file == 0 { certificates.clone() } else { Vec::new() };
                    let (validity, bytes_digest) = (validity.filter(|_| file == 0), hash(&content));
                    Facts { validity, is_trust: false, certificates, bytes_digest }.into()
                }),
            })
        });
        let digest = hash(&Vec::from_iter(self.known.iter().map(|it| it.0)));
        Revision {
            digest,
            bytes_digest: digest,
            permissions: hash(&()),
            listing: Some(hash(&Vec::from_iter(present().map(|(file, _)| file)))),
            is_whole,
            files: files.collect(),
            certificates,
            authorities: Vec::new(),
            warnings: Vec::new(),
            tolerated_flaws: Vec::new(),
            suspicions: Vec::new(),
        }
    }
}

pub fn path(set: usize, file: usize) -> PathBuf {
    format!("{set}/{file}").into()
}

pub fn leaf(set: usize, content: Content) -> CertificateInfo {
    CertificateInfo {
        subject: format!("CN={set}"),
        serial: format!("{content:?}"),
        fingerprint: format!("{set} {content:?}"),
        not_before: wall(0),
        not_after: wall(if content == Content::Good(0) { FIRST_EXPIRY } else { 2 * FIRST_EXPIRY }),
        dns_names: Vec::new(),
    }
}

pub fn wall(time: Ms) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30) + Duration::from_millis(time)
}

pub const SECOND: Ms = 1000;
pub const HOUR: Ms = 3600 * SECOND;
pub const FIRST_EXPIRY: Ms = 90 * 24 * HOUR;
