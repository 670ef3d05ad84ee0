//! The attempts that this process has claimed, and the deadlines at which they are aborted.
//!
//! They are kept apart from the engine, so that a slow store cannot delay an abort.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::attempt::Attempt;
use super::{Dispatcher, Event};
use crate::policy::abort::{self, Reason};
use crate::policy::{Level, subject};
use crate::run::ClaimId;
use crate::time::Time;

#[derive(Default)]
pub struct ActiveAttempts {
    attempts: HashMap<ClaimId, (Arc<Attempt>, Option<Time>)>,
    /// When to check each timeout, by `Clock::elapsed`. One counts from its handler's start.
    timeouts: BTreeSet<(Time, ClaimId)>,
    /// By the steady clock: when others may take these runs, and when the drain is over.
    pub lease_ends: Option<Time>,
    pub drain_ends: Option<Time>,
}

impl ActiveAttempts {
    pub fn insert(&mut self, attempt: Arc<Attempt>, elapsed: Time) {
        let deadline = attempt.definition.options.timeout.map(|timeout| elapsed + timeout);
        self.timeouts.extend(deadline.map(|deadline| (deadline, attempt.claim_id())));
        self.attempts.insert(attempt.claim_id(), (attempt, deadline));
    }

    pub fn remove(&mut self, key: ClaimId) {
        if let Some((_, Some(deadline))) = self.attempts.remove(&key) {
            self.timeouts.remove(&(deadline, key));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        self.attempts.values().map(|(attempt, _)| attempt)
    }

    pub fn abort_all(&self, dispatcher: &Dispatcher, reason: Reason) {
        for attempt in self.iter() {
            dispatcher.abort(attempt, reason);
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.timeouts.first().map(|(deadline, _)| *deadline)
    }

    pub fn enforce_deadlines(&mut self, dispatcher: &Dispatcher) {
        self.time_out(dispatcher);
        let steady = dispatcher.clock.steady();
        if self.drain_ends.take_if(|ends| *ends <= steady).is_some() {
            self.abort_all(dispatcher, Reason::Shutdown);
        }
        if self.lease_ends.take_if(|ends| *ends <= steady).is_some() {
            self.abort_all(dispatcher, Reason::LeaseLost);
        }
    }

    fn time_out(&mut self, dispatcher: &Dispatcher) {
        let now = dispatcher.clock.elapsed();
        while let Some((_, key)) = self.timeouts.first().copied().filter(|(at, _)| *at <= now) {
            self.timeouts.pop_first();
            let Some((attempt, deadline)) = self.attempts.get_mut(&key) else { continue };
            let timeout = attempt.definition.options.timeout.unwrap_or_default();
            *deadline = abort::next_timeout_check(timeout, attempt.stopwatch(), now);
            if let Some(later) = *deadline {
                self.timeouts.insert((later, key));
            } else if dispatcher.abort(attempt, Reason::Timeout) {
                dispatcher.events.send(Event::TimedOut(attempt.clone()));
                let (schedule, run) = (subject(attempt.owner, &attempt.schedule), attempt.run.id);
                let message = format!(
                    "{schedule}: run {run} timed out after {timeout} and was told to stop; \
                     until its handler returns it is still running, and holds its overlap slot"
                );
                dispatcher.log(Level::Error, message);
            }
        }
    }
}
