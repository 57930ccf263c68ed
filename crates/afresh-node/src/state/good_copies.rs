//! Copies of the configs with which a pod last worked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use afresh_core::{Digest, Version};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{GoodCopies, ServiceFiles};

impl ServiceFiles {
    /// By path, the good contents of the files that may be rolled back now.
    pub fn good_copies(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let copies = self.good().files.into_iter().filter(|(path, _)| self.may_restore(path));
        copies.filter_map(|(path, copy)| Some((path, STANDARD.decode(copy).ok()?))).collect()
    }

    pub fn keep_good_copy(&self, version: &Version) -> Result<(), String> {
        let before = self.good();
        let mut good = before.clone();
        for file in version.files() {
            match file.bytes().filter(|bytes| !may_hold_key(bytes)) {
                Some(bytes) => good.files.insert(file.path().to_owned(), STANDARD.encode(bytes)),
                None => good.files.remove(file.path()),
            };
        }
        good.files.retain(|path, _| self.may_restore(path));
        if good == before { Ok(()) } else { self.save(&good) }
    }

    fn good(&self) -> GoodCopies {
        let Some(manifest) = self.plan.owner.manifest() else { return GoodCopies::default() };
        let command = format!("{} {:?}", manifest.container["image"], manifest.words);
        let command = Digest::of(command.as_bytes()).expose_hex();
        let good: GoodCopies = self.load();
        if good.command == command { good } else { GoodCopies { command, files: BTreeMap::new() } }
    }

    fn may_restore(&self, path: &Path) -> bool {
        self.plan.groups.iter().any(|group| group.may_roll_back() && group.files[0].host == path)
    }
}

/// A scheduler's extender may have its client key inline.
fn may_hold_key(config: &[u8]) -> bool {
    let config = String::from_utf8_lossy(config);
    config.contains("keyData") || config.contains("PRIVATE KEY")
}
