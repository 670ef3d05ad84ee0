//! Closes every connection to a file around a fork.
//!
//! A child that inherits one believes it holds the parent's locks, even on a new connection of its
//! own, and its commits can vanish. Connections reopen on their next use.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockWriteGuard, Weak};

use super::open::Open;
use crate::{lock, os};

type Slots = Vec<Weak<Mutex<Option<Open>>>>;

/// Held for reading by whatever is inside SQLite. Its content is the slots to close.
static GATE: RwLock<Mutex<Slots>> = RwLock::new(Mutex::new(Vec::new()));

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, Mutex<Slots>>>> = const { RefCell::new(None) };
}

/// A place for a connection, which is never in use during a fork.
#[derive(Default)]
pub struct Slot(Arc<Mutex<Option<Open>>>);

impl Slot {
    pub fn closed_at_fork() -> Slot {
        let slot = Slot::default();
        gated(|slots| {
            let mut slots = lock(slots);
            slots.retain(|slot| slot.strong_count() > 0);
            slots.push(Arc::downgrade(&slot.0));
        });
        slot
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Option<Open>) -> T) -> T {
        gated(|_| work(&mut lock(&self.0)))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.with(|open| *open = None);
    }
}

fn gated<T>(work: impl FnOnce(&Mutex<Slots>) -> T) -> T {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        os::pin_sqlite_locks();
        os::around_fork(before_fork, after_fork);
    });
    work(&GATE.read().unwrap_or_else(PoisonError::into_inner))
}

extern "C" fn before_fork() {
    let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
    for slot in lock(&gate).iter().filter_map(Weak::upgrade) {
        if let Some(open) = lock(&slot).take() {
            open.close_quickly();
        }
    }
    FORKING.set(Some(gate));
}

extern "C" fn after_fork() {
    FORKING.set(None);
}
