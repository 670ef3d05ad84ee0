//! Closes every connection to a file around a fork.
//!
//! A child that inherits one believes it holds the parent's locks, even on a new connection of its
//! own, and its commits can vanish. Connections reopen on their next use.
//! Locks that must outlast the fork are closed in the child alone, which would else keep them held.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use crate::{lock, os};

/// Held for reading by whatever is inside SQLite.
static GATE: RwLock<()> = RwLock::new(());
static CLOSED_AT_FORK: Slots = Mutex::new(Vec::new());
static CLOSED_IN_CHILD: Slots = Mutex::new(Vec::new());

type Slots = Mutex<Vec<Weak<dyn Close>>>;

trait Close: Send + Sync {
    fn close(&self);
}

impl<T: Send> Close for Mutex<Option<T>> {
    fn close(&self) {
        *lock(self) = None;
    }
}

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A place for a connection or a locked file, which is never in use during a fork.
pub struct Slot<T>(Arc<Mutex<Option<T>>>);

impl<T> Default for Slot<T> {
    fn default() -> Slot<T> {
        Slot(Arc::default())
    }
}

impl<T: Send + 'static> Slot<T> {
    pub fn closed_at_fork() -> Slot<T> {
        Slot::listed_in(&CLOSED_AT_FORK)
    }

    pub fn closed_in_child() -> Slot<T> {
        Slot::listed_in(&CLOSED_IN_CHILD)
    }

    fn listed_in(slots: &Slots) -> Slot<T> {
        let slot = Slot::default();
        gated(|| {
            let mut slots = lock(slots);
            slots.retain(|slot| slot.strong_count() > 0);
            slots.push(Arc::downgrade(&slot.0) as _);
        });
        slot
    }
}

impl<T> Slot<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut Option<T>) -> R) -> R {
        gated(|| work(&mut lock(&self.0)))
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.with(|held| *held = None);
    }
}

fn gated<T>(work: impl FnOnce() -> T) -> T {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        os::pin_sqlite_locks();
        os::around_fork(before_fork, after_fork, after_fork_in_child);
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

fn close_all(slots: &Slots) {
    lock(slots).iter().filter_map(Weak::upgrade).for_each(|slot| slot.close());
}

extern "C" fn before_fork() {
    let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
    close_all(&CLOSED_AT_FORK);
    FORKING.set(Some(gate));
}

extern "C" fn after_fork() {
    FORKING.set(None);
}

extern "C" fn after_fork_in_child() {
    close_all(&CLOSED_IN_CHILD);
    after_fork();
}
