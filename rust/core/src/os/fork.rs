//! Forks. A child inherits its parent's memory, but not its threads or their locks.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells what this process made from what it inherited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Generation {
        Generation(FORKS.load(Relaxed))
    }

    pub fn is_inherited(self) -> bool {
        self != Generation::current()
    }
}

/// Starts a new [`Generation`] in each forked child. Call it once, before any fork.
pub fn count_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler is a function of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Runs `before` and `after` around every fork, the latter in both processes.
pub fn around_fork(before: unsafe extern "C" fn(), after: unsafe extern "C" fn()) {
    #[cfg(unix)]
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(after), Some(after));
    }
    let _ = (before, after);
}
