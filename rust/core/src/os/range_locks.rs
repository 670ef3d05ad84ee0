//! Locks on bytes of a file, which the kernel releases when their descriptor is closed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

/// A file whose locks are its own: other descriptors, even in this process, see them as another's.
pub struct LockableFile(pub File);

impl LockableFile {
    /// It is `None` unless SQLite's locks are pinned too, since closing it would then drop them.
    pub fn open(path: &Path) -> io::Result<Option<LockableFile>> {
        if !super::sqlite_locks::CAN_PIN {
            return Ok(None);
        }
        // Some sandboxed kernels have only classic locks. Asking about another file is harmless.
        if LockableFile(File::open("/dev/null")?).find_lock(0..1).is_err() {
            return Ok(None);
        }
        File::open(path).map(|file| Some(LockableFile(file)))
    }
}

#[cfg(target_os = "linux")]
impl LockableFile {
    /// Takes a shared lock, without waiting. The bytes may lie past the end of the file.
    pub fn share(&self, bytes: Range<u64>) -> io::Result<()> {
        self.call(libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
    }

    /// Where one of the locks that others hold on these bytes starts. It takes no lock to ask.
    pub fn find_lock(&self, bytes: Range<u64>) -> io::Result<Option<u64>> {
        let found = self.call(libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?;
        Ok((i32::from(found.l_type) != libc::F_UNLCK).then_some(found.l_start as u64))
    }

    fn call(&self, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
        // SAFETY: `flock` is plain data, and the descriptor is open.
        unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
            (lock.l_start, lock.l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
            match libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&self.0), command, &mut lock) {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(lock),
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl LockableFile {
    pub fn share(&self, _bytes: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn find_lock(&self, _bytes: Range<u64>) -> io::Result<Option<u64>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
