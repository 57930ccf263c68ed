//! What a manifest needs before it is put in place, beyond sound files.

use afresh_rules::Finding;

use crate::discovery::Manifest;

/// Blocks. From a pod, afresh could not tell, since it sees only a part of the host.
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
