//! Closes every connection to a file around a fork.
//!
//! A child that inherits one believes it holds the parent's locks, even on a new connection of its
//! own, and its commits can vanish. Connections reopen on their next use.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use super::open::Open;
use crate::{lock, os};

/// Held for reading by whatever is inside SQLite.
static GATE: RwLock<()> = RwLock::new(());
static SLOTS: Mutex<Vec<Weak<Mutex<Option<Open>>>>> = Mutex::new(Vec::new());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A place for a connection, which is never in use during a fork.
#[derive(Default)]
pub struct Slot(Arc<Mutex<Option<Open>>>);

impl Slot {
    pub fn closed_at_fork() -> Slot {
        let slot = Slot::default();
        gated(|| {
            let mut slots = lock(&SLOTS);
            slots.retain(|slot| slot.strong_count() > 0);
            slots.push(Arc::downgrade(&slot.0));
        });
        slot
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Option<Open>) -> T) -> T {
        gated(|| work(&mut lock(&self.0)))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.with(|open| *open = None);
    }
}

fn gated<T>(work: impl FnOnce() -> T) -> T {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        os::pin_sqlite_locks();
        os::around_fork(before_fork, after_fork);
    });
    // Copying one store to another enters twice, and a second read would wait behind a fork.
    let _inside = (!IS_INSIDE.replace(true))
        .then(|| Inside { _gate: GATE.read().unwrap_or_else(PoisonError::into_inner) });
    work()
}

struct Inside {
    _gate: RwLockReadGuard<'static, ()>,
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

extern "C" fn before_fork() {
    let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
    for slot in lock(&SLOTS).iter().filter_map(Weak::upgrade) {
        if let Some(open) = lock(&slot).take() {
            open.close_quickly();
        }
    }
    FORKING.set(Some(gate));
}

extern "C" fn after_fork() {
    FORKING.set(None);
}
