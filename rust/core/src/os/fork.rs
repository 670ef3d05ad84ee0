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

/// Runs `before` ahead of every fork, and one of the others after it.
pub fn around_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    #[cfg(unix)]
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    }
    let _ = (before, in_parent, in_child);
}
