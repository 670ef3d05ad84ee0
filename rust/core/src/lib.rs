//! The zenzip scheduler, without Python. `docs/architecture.md` explains the modules.

pub mod clock;
pub mod control;
pub mod counters;
pub mod definition;
pub mod dispatch;
pub mod engine;
pub mod error;
pub mod event;
pub mod note;
pub mod os;
pub mod policy;
pub mod repository;
pub mod run;
pub mod schedule;
pub mod store;
pub mod text;
pub mod time;
pub mod timing;
pub mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if it is poisoned. The engine reports a panic once, where it happens.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
