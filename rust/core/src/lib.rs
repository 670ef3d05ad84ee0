//! The zenzip scheduler, without Python.
//!
//! Data flows one way: [`definition`] → [`ledger`] → [`policy`] → [`engine`] → handler → outcome
//! → [`ledger`]. [`timing`] and [`policy`] are pure; [`store`] only moves rows.

pub mod clock;
pub mod control;
pub mod definition;
pub mod engine;
pub mod error;
pub mod job;
pub mod ledger;
pub mod os;
pub mod policy;
pub mod run;
pub mod store;
pub mod tally;
pub mod text;
pub mod time;
pub mod timing;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere is reported by the engine; it must not spread through poisoned locks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
