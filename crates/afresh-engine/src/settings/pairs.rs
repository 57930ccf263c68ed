//! Finds a certificate for which a server's settings name a key that is not its own.

use std::io::ErrorKind;
use std::path::PathBuf;

use afresh_core::Material;

use super::root::Node;
use super::{Setting, Settings};

impl Settings<'_> {
    /// Returns the certificate's path. Ignores pairs that are unchanged since the process started.
    pub fn with_wrong_key(&self) -> Option<PathBuf> {
        self.pairs().into_iter().find_map(|(certificate, key)| self.mismatch(certificate, key))
    }

    /// Pairs keys with certificates in order. If their counts differ, no pairs are made.
    fn pairs(&self) -> Vec<(&Setting, &Setting)> {
        let all = |name: &&str| {
            let named = Vec::from_iter(self.all.iter().filter(|it| it.name == *name));
            let overridden = if self.program.takes_the_last() { named.len().max(1) - 1 } else { 0 };
            named[overridden..].to_vec()
        };
        let kinds =
            self.program.certificates.iter().map(all).zip(self.program.keys.iter().map(all));
        let kinds = kinds.filter(|(certificates, keys)| certificates.len() == keys.len());
        kinds.flat_map(|(certificates, keys)| certificates.into_iter().zip(keys)).collect()
    }

    fn mismatch(&self, certificate: &Setting, key: &Setting) -> Option<PathBuf> {
        let (root, started) = (&self.process.root, self.process.started);
        let path_of = |setting: &Setting| {
            self.paths(setting, setting.value()).pop().filter(|_| !setting.is_computed)
        };
        let (path, key_path) = (path_of(certificate)?, path_of(key)?);
        let (node, key_node) = (root.find(&path).ok()?, root.find(&key_path));
        let configs = [certificate, key].into_iter().flat_map(|it| &it.config);
        let times = configs.map(|it| it.changed).chain(key_node.iter().map(|it| it.changed));
        times.chain([node.changed]).find(|&time| time >= started)?;

        let parse = |node: &Node| Material::parse(&path, &root.read(node).ok()?, None).ok();
        let leaf = parse(&node)?.server_leaves().into_iter().next()?;
        let is_wrong = match &key_node {
            Ok(node) => parse(node).is_some_and(|it| it.has_key() && !it.has_key_of(&leaf)),
            // A URI such as `pkcs11:` names no file.
            Err(error) => error.kind() == ErrorKind::NotFound && !key.value().contains(':'),
        };
        is_wrong.then(|| root.tidy(&path))
    }
}
