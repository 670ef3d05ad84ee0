//! The kind of file lock that the bundled SQLite takes.

pub(super) const CAN_PIN: bool = cfg!(all(target_os = "linux", target_pointer_width = "64"));

/// Makes the bundled SQLite tie its file locks to its own descriptors.
///
/// Classic POSIX locks belong to the process, which loses them all when any of its code closes the
/// file, as Python's `sqlite3` or a plain `open()` would. Another process could then delete the
/// log under us. Open-file-description locks are immune, and exclude classic ones as usual.
pub fn pin_sqlite_locks() {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    {
        use libc::c_int;

        unsafe extern "C" fn fcntl(file: c_int, command: c_int, lock: *mut libc::flock) -> c_int {
            let pinned = match command {
                libc::F_SETLK => libc::F_OFD_SETLK,
                libc::F_GETLK => libc::F_OFD_GETLK,
                // SAFETY: the argument is passed on as it came.
                _ => return unsafe { libc::fcntl(file, command, lock) },
            };
            // SAFETY: with these commands SQLite passes a `flock` that it owns.
            unsafe {
                (*lock).l_pid = 0;
                match libc::fcntl(file, pinned, lock) {
                    // Some sandboxed kernels have only the classic kind.
                    -1 if *libc::__errno_location() == libc::EINVAL => {
                        libc::fcntl(file, command, lock)
                    }
                    result => result,
                }
            }
        }

        // SAFETY: this is SQLite's documented way to replace a system call, and on 64-bit Linux a
        // variadic call passes its third argument as a fixed one would.
        unsafe {
            let vfs = rusqlite::ffi::sqlite3_vfs_find(std::ptr::null());
            let replacement = std::mem::transmute::<*const (), unsafe extern "C" fn()>(fcntl as _);
            if let Some(replace) = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall) {
                replace(vfs, c"fcntl".as_ptr(), Some(replacement));
            }
        }
    }
}
