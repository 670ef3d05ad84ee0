//! Picks out the attempts that have been going for long, for the rules to judge. A thread that
//! hangs causes no outcome, so nothing else would lead to a message.

use std::sync::Arc;

use crate::dispatch::Dispatcher;
use crate::dispatch::attempt::Attempt;
use crate::policy::alerts::next_hang_check;
use crate::policy::trouble::TOLERANCE;
use crate::time::{Span, Time};
use crate::worker::Executor;

pub struct HangWatch {
    is_wanted: bool,
    next: Option<Time>,
}

impl HangWatch {
    /// It does nothing for an app that sends no messages.
    pub fn new(is_wanted: bool) -> HangWatch {
        HangWatch { is_wanted, next: None }
    }

    pub fn next(&self) -> Option<Time> {
        self.next
    }

    pub fn note_dispatch(&mut self, now: Time) {
        let first = now + next_hang_check(Span::ZERO);
        self.next = self.is_wanted.then(|| self.next.map_or(first, |next| next.min(first)));
    }

    pub fn take_due(&mut self, dispatcher: &Dispatcher) -> Vec<Arc<Attempt>> {
        let now = dispatcher.clock.now();
        if self.next.is_none_or(|next| next > now) {
            return Vec::new();
        }
        let (active, age) =
            (dispatcher.active(), |it: &Attempt| now - it.run.started_at.unwrap_or(now));
        let watched = || {
            active.iter().filter(|it| it.executor != Executor::Listener && !it.is_known_to_hang())
        };
        self.next = watched().map(|it| now + next_hang_check(age(it))).min();
        watched().filter(|it| age(it) >= TOLERANCE).cloned().collect()
    }
}
