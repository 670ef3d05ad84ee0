//! A queue between threads that is emptied all at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// Unlike with a channel, one thread can wait for items that another then takes.
pub struct Mailbox<T> {
    state: Mutex<State<T>>,
    wake_up: Condvar,
    has_items: AtomicBool,
}

struct State<T> {
    items: Vec<T>,
    /// Whether a thread waits. Waking it is a system call, which most sends can skip.
    sleeper: bool,
    closed: bool,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        let state = Mutex::new(State { items: Vec::new(), sleeper: false, closed: false });
        Mailbox { state, wake_up: Condvar::new(), has_items: AtomicBool::new(false) }
    }
}

impl<T> Mailbox<T> {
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
            self.wake_up.notify_all();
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
                    self.wake_up
                        .wait_timeout(state, limit)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => self.wake_up.wait(state).unwrap_or_else(PoisonError::into_inner),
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
