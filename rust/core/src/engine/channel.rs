//! A queue between threads that is emptied all at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// Unlike `std::sync::mpsc`, waiting is apart from taking, and any thread may do either.
pub struct Channel<T> {
    state: Mutex<State<T>>,
    bell: Condvar,
    has_items: AtomicBool,
}

struct State<T> {
    items: Vec<T>,
    /// Ringing is a system call, so it is done once, and only if somebody sleeps.
    sleeper: bool,
    closed: bool,
}

impl<T> Default for Channel<T> {
    fn default() -> Self {
        let state = Mutex::new(State { items: Vec::new(), sleeper: false, closed: false });
        Channel { state, bell: Condvar::new(), has_items: AtomicBool::new(false) }
    }
}

impl<T> Channel<T> {
    pub fn send(&self, item: T) {
        self.change(|state| {
            state.items.push(item);
            self.has_items.store(true, Relaxed);
        });
    }

    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = lock(&self.state);
        change(&mut state);
        if std::mem::take(&mut state.sleeper) {
            drop(state);
            self.bell.notify_all();
        }
    }

    pub fn take(&self) -> Vec<T> {
        let mut state = lock(&self.state);
        self.has_items.store(false, Relaxed);
        std::mem::take(&mut state.items)
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    pub fn waiting(&self) -> usize {
        lock(&self.state).items.len()
    }

    /// Waits for an item, and returns false once it is closed and empty. It may return early.
    pub fn wait(&self, limit: Option<Duration>) -> bool {
        let mut state = lock(&self.state);
        if state.items.is_empty() && !state.closed {
            state.sleeper = true;
            state = match limit {
                Some(limit) => {
                    self.bell.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.bell.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        !(state.closed && state.items.is_empty())
    }

    /// Waits without sleeping, for an item that is expected sooner than a sleep would take.
    pub fn spin(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.has_items.load(Relaxed) && start.elapsed() < limit {
            std::thread::yield_now();
        }
        self.has_items.load(Relaxed)
    }
}
