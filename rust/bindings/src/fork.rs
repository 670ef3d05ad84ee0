//! Tells what this process made from what it inherited, whose threads and locks are not its own.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;

static FORKS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Generation {
        Generation(FORKS.load(Relaxed))
    }

    pub fn is_inherited(self) -> bool {
        self != Generation::current()
    }
}

#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
}

#[pyfunction]
pub fn die_with(parent: u32) {
    zenzip_core::os::die_with(parent);
}
