//! Where a store's files really are, and whether SQLite can work there.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Failure;
use crate::os;
use crate::policy::storage::Reach;

#[derive(Clone)]
pub struct Location {
    /// Without symbolic links, since SQLite keeps the other two beside the real file.
    pub file: PathBuf,
    pub log: PathBuf,
    /// The log's index, which processes share as memory.
    pub index: PathBuf,
    pub file_system: String,
}

impl Location {
    /// It changes nothing on disk.
    pub fn find(path: &Path) -> Result<Location, Failure> {
        let file = resolve(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                Failure::refused("its folder does not exist; create the folder first")
            }
            ErrorKind::PermissionDenied => {
                let closed = path.ancestors().find(|folder| folder.metadata().is_ok());
                Failure::refused(format!(
                    "permission denied: this user may not enter {}, or a folder that it links to",
                    closed.unwrap_or(path).display()
                ))
            }
            _ => Failure::refused(error.to_string()),
        })?;
        let location = Location {
            log: with_suffix(&file, "-wal"),
            index: with_suffix(&file, "-shm"),
            file_system: file.parent().and_then(os::file_system).unwrap_or_default(),
            file,
        };
        location.check_kind()?;
        location.check_mount()?;
        Ok(location)
    }

    pub fn reach(&self) -> Reach {
        Reach::of(&self.file_system)
    }

    /// Makes sure that there is a file, by creating it if it may.
    pub fn prepare(&self, may_create: bool) -> Result<(), Failure> {
        if !may_create {
            return self.file.exists().then_some(()).ok_or(Failure::refused("it does not exist"));
        }
        if let Err(error) = os::create_private(&self.file)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(Failure::refused(format!("it cannot be created: {error}")));
        }
        if self.file.metadata()?.len() == 0 {
            // Whoever else may own an empty file chose its mode on purpose.
            let _ = os::make_private(&self.file);
        }
        Ok(())
    }

    fn check_kind(&self) -> Result<(), Failure> {
        Err(Failure::refused(match self.file.metadata() {
            Ok(file) if file.is_dir() => "it is a directory (folder), not a file",
            Ok(file) if !file.is_file() => "it is a device or pipe, not a file",
            _ => return Ok(()),
        }))
    }

    fn check_mount(&self) -> Result<(), Failure> {
        if os::is_mounted_alone(&self.file) {
            return Err(Failure::refused(
                "only the file is mounted, so each container would keep a log of its own beside \
                 it, and writes would be lost; mount the folder that holds it instead",
            ));
        }
        if self.reach() == Reach::Network {
            return Err(Failure::refused(format!(
                "it is on a network file system ({}), where SQLite's locks do not hold; \
                 use a local disk, or PostgreSQL",
                self.file_system
            )));
        }
        Ok(())
    }

    pub fn check_readable(&self) -> Result<(), Failure> {
        let closed = [&self.file, &self.log, &self.index].into_iter();
        match closed.filter(|file| file.exists()).find(|file| os::check_readable(file).is_err()) {
            Some(file) => Err(Failure::refused(format!(
                "permission denied: to look at the store, this user must be able to read {}",
                file.display()
            ))),
            None => Ok(()),
        }
    }

    /// SQLite would only say that it cannot open the database.
    pub fn check_permissions(&self) -> Result<(), Failure> {
        if self.file.metadata().is_ok_and(|file| file.permissions().readonly()) {
            return Err(Failure::refused("permission denied: it is read-only"));
        }
        for file in [&self.file, &self.log, &self.index] {
            let needed = if file.exists() { file } else { file.parent().unwrap_or(file) };
            os::check_writable(needed).map_err(|error| {
                let needed = needed.display();
                Failure::refused(match error.kind() {
                    ErrorKind::ReadOnlyFilesystem => {
                        format!("{needed} is on a read-only file system; mount it for writing")
                    }
                    _ => format!(
                        "permission denied: this user must be able to read and write {needed}, \
                         or else only look, with Client(read_only=True)"
                    ),
                })
            })?;
        }
        Ok(())
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Follows symbolic links, even to a file that is yet to be created.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == ErrorKind::NotFound => {
            match path.read_link() {
                Ok(target) => resolve(&folder.join(target)),
                Err(_) => Ok(folder.canonicalize()?.join(name)),
            }
        }
        (resolved, _) => resolved,
    }
}
