//! Checks on a manifest before it is installed, other than the validity of its files.

use afresh_rules::Finding;

use crate::discovery::Manifest;

/// Blocks. Works only on the host, since a pod sees just a part of the host's files.
pub fn findings(manifest: &Manifest) -> Vec<Finding> {
    let mut causes = Vec::new();
    if manifest.program.component.is_some() && manifest.words.is_empty() {
        causes.push("its container has no command and no args".to_owned());
    }
    for (path, kind) in &manifest.host_paths {
        let is_there = match kind.as_str() {
            "Directory" => path.is_dir(),
            "File" => path.is_file(),
            "DirectoryOrCreate" => path.is_dir() || !path.exists(),
            "FileOrCreate" => path.is_file() || !path.exists(),
            "Socket" | "CharDevice" | "BlockDevice" => path.exists(),
            other => other.is_empty(),
        };
        if !is_there {
            causes.push(format!("the hostPath {} is not of the type {kind}", path.display()));
        }
    }
    let path = manifest.path.display();
    let broken = |cause| Finding::Broken(format!("{path}: {cause}, so the pod would not start"));
    causes.into_iter().map(broken).collect()
}
