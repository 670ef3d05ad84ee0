//! All that depends on the operating system. Each function has a portable fallback.

mod files;
mod fork;
mod mounts;
mod process;
mod range_locks;
mod sqlite_locks;
#[cfg(unix)]
pub mod tree;
mod watch;

pub use self::files::{
    FileId, check_readable, check_writable, create_private, free_space, make_private,
};
pub use self::fork::{Generation, around_fork, count_forks};
pub use self::mounts::{file_system, is_mounted_alone};
pub use self::process::{Liveness, Process, kernel_id};
pub use self::range_locks::LockableFile;
pub use self::sqlite_locks::pin_sqlite_locks;
pub use self::watch::{Change, FileWatch, is_being_written};

/// Asks for timers that are not rounded up to save power.
pub fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    // SAFETY: it changes one setting of the calling thread.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1_000 as libc::c_ulong);
    }
}
