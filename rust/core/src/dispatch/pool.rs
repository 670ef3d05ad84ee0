//! Hands attempts to the threads that call handlers.
//!
//! One thread at a time is woken to look for work. If it finds more than it can take, it wakes the
//! next. Quick handlers therefore share a thread or two, and slow ones soon have one each.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use crate::lock;
use crate::run::ClaimId;

/// A shortage of threads that is over by then is simply waited out.
const PASSING: Duration = Duration::from_millis(500);

pub struct Pool {
    state: Mutex<State>,
    wake_up: Condvar,
    most_threads: usize,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Attempt>>,
    threads: usize,
    asleep: usize,
    /// Threads that are starting or have been woken, and have not yet reached the queue.
    searching: usize,
    wake_ups: usize,
    /// Since when the system has been refusing another thread, and how many there are meanwhile.
    refused: Option<(Instant, usize)>,
    closed: bool,
}

/// What a thread was doing when it asks for work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// It has just started or been woken.
    Searching,
    FromHandler,
}

pub(super) struct Taken {
    /// With `None`, the thread must call `sleep`.
    pub attempt: Option<Arc<Attempt>>,
    pub needs_thread: bool,
}

impl Pool {
    pub(super) fn new(most_threads: usize) -> Pool {
        Pool { state: Mutex::default(), wake_up: Condvar::new(), most_threads }
    }

    /// Returns whether another thread must be started.
    pub(super) fn push(&self, attempts: impl IntoIterator<Item = Arc<Attempt>>) -> bool {
        let mut state = lock(&self.state);
        state.queue.extend(attempts);
        self.keep_one_searching(state)
    }

    pub(super) fn take(&self, arrival: Arrival) -> Taken {
        let mut state = lock(&self.state);
        state.searching -= usize::from(arrival == Arrival::Searching);
        let attempt = state.queue.pop_front();
        state.asleep += usize::from(attempt.is_none());
        Taken { attempt, needs_thread: self.keep_one_searching(state) }
    }

    /// A spare thread is started before it is needed, so that no run waits for that.
    fn keep_one_searching(&self, mut state: std::sync::MutexGuard<'_, State>) -> bool {
        if state.searching > 0 || state.closed {
            return false;
        }
        let grows = state.asleep == 0 && state.threads < self.most_threads;
        if grows {
            (state.threads, state.searching) = (state.threads + 1, 1);
        } else if state.asleep > 0 && !state.queue.is_empty() {
            (state.asleep, state.searching, state.wake_ups) =
                (state.asleep - 1, 1, state.wake_ups + 1);
            drop(state);
            self.wake_up.notify_one();
        }
        grows
    }

    /// Returns false when the thread should end.
    pub(super) fn sleep(&self) -> bool {
        let woken = self
            .wake_up
            .wait_while(lock(&self.state), |state| state.wake_ups == 0 && !state.closed);
        woken.is_ok_and(|mut state| {
            state.wake_ups = state.wake_ups.saturating_sub(1);
            !state.closed
        })
    }

    /// The system refused a thread that was asked for.
    pub fn forget_thread(&self) {
        let mut state = lock(&self.state);
        (state.threads, state.searching) = (state.threads - 1, state.searching - 1);
        state.refused = Some((state.refused.map_or_else(Instant::now, |it| it.0), state.threads));
    }

    pub fn note_new_thread(&self) {
        lock(&self.state).refused = None;
    }

    /// How many threads it can count on. Runs beyond that stay pending, where others see them.
    pub(super) fn limit(&self) -> usize {
        let lasting = lock(&self.state).refused.filter(|(since, _)| since.elapsed() > PASSING);
        lasting.map_or(self.most_threads, |(_, threads)| threads)
    }

    pub(crate) fn lacks_threads(&self) -> bool {
        self.limit() < self.most_threads
    }

    pub(super) fn take_back(&self) -> VecDeque<Arc<Attempt>> {
        std::mem::take(&mut lock(&self.state).queue)
    }

    pub(crate) fn head(&self) -> Option<ClaimId> {
        lock(&self.state).queue.front().map(|attempt| attempt.claim_id())
    }

    pub(super) fn close(&self) {
        lock(&self.state).closed = true;
        self.wake_up.notify_all();
    }
}
