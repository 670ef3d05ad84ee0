//! What the file system knows of a file: its permissions, its identity, and the room around it.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

/// Creates a file that only its owner can read. It must not exist.
pub fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

pub fn make_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let _ = path;
    Ok(())
}

/// Tells an open file from any that takes its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    pub inode: u64,
}

impl FileId {
    /// All are equal on Windows, where a file that SQLite has open cannot lose its name.
    pub fn of(_file: &Metadata) -> FileId {
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            FileId { device: _file.dev(), inode: _file.ino() }
        }
        #[cfg(not(unix))]
        FileId::default()
    }
}

/// Fails unless this user may write to `path`. It opens nothing, since closing can drop locks.
pub fn check_writable(path: &Path) -> io::Result<()> {
    check_access(path, true)
}

pub fn check_readable(path: &Path) -> io::Result<()> {
    check_access(path, false)
}

fn check_access(path: &Path, writes: bool) -> io::Result<()> {
    #[cfg(unix)]
    {
        let mode = if path.is_dir() { libc::X_OK } else { libc::R_OK };
        let mode = if writes { mode | libc::W_OK } else { mode };
        let path = c_path(path)?;
        // SAFETY: the path is a valid C string.
        if unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), mode, libc::AT_EACCESS) } != 0 {
            // Old sandboxes answer this call itself with EPERM.
            let error = io::Error::last_os_error();
            if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EROFS)) {
                return Err(error);
            }
        }
    }
    let _ = (path, writes);
    Ok(())
}

/// The bytes that can still be written to the volume that holds `path`, where that can be told.
pub fn free_space(_path: &Path) -> Option<u64> {
    #[cfg(unix)]
    {
        let path = c_path(_path).ok()?;
        // SAFETY: `statvfs` fills plain data, and the path is a valid C string.
        let volume = unsafe {
            let mut volume: libc::statvfs = std::mem::zeroed();
            (libc::statvfs(path.as_ptr(), &mut volume) == 0).then_some(volume)?
        };
        let free = u128::from(volume.f_bavail) * u128::from(volume.f_frsize);
        u64::try_from(free).ok().filter(|_| volume.f_blocks > 0)
    }
    #[cfg(not(unix))]
    None
}

#[cfg(unix)]
pub(super) fn c_path(path: &Path) -> io::Result<std::ffi::CString> {
    Ok(std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?)
}
