//! Locks on bytes of a file, which the kernel releases when their descriptor is closed.

use std::fs::File;
use std::io;
use std::ops::Range;
#[cfg(windows)]
use std::os::windows::io::{AsRawHandle, RawHandle};
use std::path::Path;

/// A file whose locks are its own: other descriptors, even in this process, see them as another's.
pub struct LockableFile(pub File);

impl LockableFile {
    /// It is `None` unless SQLite's locks are pinned too, since closing it would then drop them.
    pub fn open(path: &Path) -> io::Result<Option<LockableFile>> {
        // Some sandboxed kernels have only classic locks. Asking about another file is harmless.
        let is_safe = cfg!(windows)
            || (super::sqlite_locks::CAN_PIN
                && LockableFile(File::open("/dev/null")?).find_lock(0..1).is_ok());
        if !is_safe {
            return Ok(None);
        }
        File::open(path).map(|file| Some(LockableFile(file)))
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
impl LockableFile {
    /// Takes a shared lock, without waiting. The bytes may lie past the end of the file.
    pub fn share(&self, bytes: Range<u64>) -> io::Result<()> {
        self.call(libc::F_OFD_SETLK, libc::F_RDLCK as _, bytes).map(drop)
    }

    /// Where one of the locks that others hold on these bytes starts. It takes no lock to ask.
    pub fn find_lock(&self, bytes: Range<u64>) -> io::Result<Option<u64>> {
        let found = self.call(libc::F_OFD_GETLK, libc::F_WRLCK as _, bytes)?;
        Ok((found.l_type != libc::F_UNLCK as libc::c_short).then_some(found.l_start as u64))
    }

    fn call(&self, command: i32, kind: i16, bytes: Range<u64>) -> io::Result<libc::flock> {
        // SAFETY: `flock` is plain data, and the descriptor is open.
        unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
            (lock.l_start, lock.l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
            match libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&self.0), command, &mut lock) {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(lock),
            }
        }
    }
}

/// These serve a single byte with a single holder. Asking takes the lock for a moment, so two that
/// ask at once may each see it held.
#[cfg(windows)]
impl LockableFile {
    pub fn share(&self, bytes: Range<u64>) -> io::Result<()> {
        self.call(LockFile, bytes.start)
    }

    pub fn find_lock(&self, bytes: Range<u64>) -> io::Result<Option<u64>> {
        const ERROR_LOCK_VIOLATION: i32 = 33;
        match self.call(LockFile, bytes.start) {
            Err(error) if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION) => {
                Ok(Some(bytes.start))
            }
            taken => taken.and_then(|()| self.call(UnlockFile, bytes.start)).map(|()| None),
        }
    }

    fn call(
        &self,
        function: unsafe extern "system" fn(RawHandle, u32, u32, u32, u32) -> i32,
        byte: u64,
    ) -> io::Result<()> {
        // SAFETY: the handle is open, and the other arguments are plain numbers.
        match unsafe { function(self.0.as_raw_handle(), byte as u32, (byte >> 32) as u32, 1, 0) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

#[cfg(windows)]
#[link(name = "kernel32")]
unsafe extern "system" {
    fn LockFile(file: RawHandle, low: u32, high: u32, count_low: u32, count_high: u32) -> i32;
    fn UnlockFile(file: RawHandle, low: u32, high: u32, count_low: u32, count_high: u32) -> i32;
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
impl LockableFile {
    pub fn share(&self, _bytes: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn find_lock(&self, _bytes: Range<u64>) -> io::Result<Option<u64>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
