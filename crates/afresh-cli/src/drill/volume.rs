//! The ways in which real tools put files on disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use afresh_engine::failure::Failure;

/// A directory of files, published again and again by one kind of writer.
pub struct Volume {
    root: PathBuf,
    writer: Writer,
    generation: u32,
    /// The mode of the files, for `Writer::Kubelet`.
    pub mode: u32,
}

#[derive(Clone, Copy)]
pub enum Writer {
    /// Truncates each file and writes it again, as `kubeadm certs renew` does.
    InPlace,
    /// Writes each file under another name, and renames it into place.
    Rename,
    /// Writes a new directory and moves the `..data` link, as for a Secret volume.
    Kubelet,
    /// Adds files to `archive/`, and makes the links in `live/` anew.
    Certbot,
}

impl Volume {
    pub fn new(root: PathBuf, writer: Writer) -> Self {
        Self { root, writer, generation: 0, mode: PRIVATE }
    }

    /// Where a program finds the files.
    pub fn dir(&self) -> PathBuf {
        match self.writer {
            Writer::Certbot => self.root.join("live/localhost"),
            _ => self.root.clone(),
        }
    }

    /// Publishes each `(name, content)`. The kubelet needs every file every time.
    pub fn publish(&mut self, files: &[(&str, &str)]) -> Result<(), Failure> {
        self.generation += 1;
        let dir = self.dir();
        let published = fs::create_dir_all(&dir).and_then(|()| match self.writer {
            Writer::InPlace => write_all(&dir, files),
            Writer::Rename => files.iter().try_for_each(|(name, content)| {
                let staged = dir.join(format!("{name}.new"));
                write(&staged, content)?;
                fs::rename(staged, dir.join(name))
            }),
            Writer::Kubelet => self.swap_data_link(files),
            Writer::Certbot => self.relink_live(files),
        });
        published.map_err(|error| unwritable(&dir, &error))
    }

    fn swap_data_link(&self, files: &[(&str, &str)]) -> io::Result<()> {
        let stamped = |generation| format!("..2000_01_01_00_00_00.{generation}");
        let fresh = stamped(self.generation);
        fs::create_dir(self.root.join(&fresh))?;
        write_all(&self.root.join(&fresh), files)?;
        for (name, _) in files {
            fs::set_permissions(
                self.root.join(&fresh).join(name),
                Permissions::from_mode(self.mode),
            )?;
        }
        symlink(fresh, self.root.join("..data_tmp"))?;
        fs::rename(self.root.join("..data_tmp"), self.root.join("..data"))?;
        if self.generation > 1 {
            return fs::remove_dir_all(self.root.join(stamped(self.generation - 1)));
        }
        files.iter().try_for_each(|(it, _)| symlink(format!("..data/{it}"), self.root.join(it)))
    }

    fn relink_live(&self, files: &[(&str, &str)]) -> io::Result<()> {
        let archived = |name| format!("archive/localhost/{}.{name}", self.generation);
        fs::create_dir_all(self.root.join("archive/localhost"))?;
        for (name, content) in files {
            write(&self.root.join(archived(name)), content)?;
        }
        for (name, _) in files {
            let link = self.dir().join(name);
            if self.generation > 1 {
                fs::remove_file(&link)?;
            }
            symlink(format!("../../{}", archived(name)), link)?;
        }
        Ok(())
    }
}

/// Writes a file that is never rotated, and gives its path.
pub fn put(dir: &Path, name: &str, content: &str) -> Result<PathBuf, Failure> {
    let path = dir.join(name);
    write(&path, content).map_err(|error| unwritable(&path, &error))?;
    Ok(path)
}

fn write_all(dir: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, content)| write(&dir.join(name), content))
}

fn write(path: &Path, content: &str) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(path);
    file?.write_all(content.as_bytes())
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    failure!("cannot write {}: {error}; set TMPDIR to another directory", path.display())
}

/// Some servers refuse a key that others may read.
const PRIVATE: u32 = 0o600;
