//! The attempts that this process has claimed, and the deadlines at which they are aborted.
//!
//! It lives in the hub, so that a store that is slow to answer cannot hold those deadlines up.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::attempt::{Attempt, Key, Reason};
use super::hub::Hub;
use crate::policy::Level;
use crate::text::quoted;
use crate::time::Time;

#[derive(Default)]
pub struct Held {
    attempts: HashMap<Key, (Arc<Attempt>, Option<Time>)>,
    /// When to check each timeout, by `Clock::elapsed`. One counts from its handler's start.
    timeouts: BTreeSet<(Time, Key)>,
    /// Timeouts that the store has yet to hear of.
    pub timed_out: Vec<Key>,
    /// By the steady clock: when others may take these runs, and when the drain is over.
    pub lease_ends: Option<Time>,
    pub drain_ends: Option<Time>,
}

impl Held {
    pub fn insert(&mut self, attempt: Arc<Attempt>, elapsed: Time) {
        let deadline = attempt.definition.options.timeout.map(|timeout| elapsed + timeout);
        self.timeouts.extend(deadline.map(|deadline| (deadline, attempt.key())));
        self.attempts.insert(attempt.key(), (attempt, deadline));
    }

    pub fn remove(&mut self, key: Key) {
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

    pub fn abort_all(&self, hub: &Hub, reason: Reason) {
        for attempt in self.iter() {
            hub.abort(attempt, reason);
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.timeouts.first().map(|(deadline, _)| *deadline)
    }

    pub fn enforce_deadlines(&mut self, hub: &Hub) {
        self.time_out(hub);
        let steady = hub.clock.steady();
        if self.drain_ends.take_if(|ends| *ends <= steady).is_some() {
            self.abort_all(hub, Reason::Shutdown);
        }
        if self.lease_ends.take_if(|ends| *ends <= steady).is_some() {
            self.abort_all(hub, Reason::LeaseLost);
        }
    }

    fn time_out(&mut self, hub: &Hub) {
        let now = hub.clock.elapsed();
        while let Some((_, key)) = self.timeouts.first().copied().filter(|(at, _)| *at <= now) {
            self.timeouts.pop_first();
            let Some((attempt, deadline)) = self.attempts.get_mut(&key) else { continue };
            let timeout = attempt.definition.options.timeout.unwrap_or_default();
            let real_deadline = attempt.timed_from().unwrap_or(now) + timeout;
            if real_deadline > now {
                *deadline = Some(real_deadline);
                self.timeouts.insert((real_deadline, key));
            } else if hub.abort(attempt, Reason::Timeout) {
                self.timed_out.push(key);
                let (schedule, run) = (quoted(&attempt.schedule), attempt.id);
                let message = format!(
                    "schedule {schedule}: run {run} timed out after {timeout} and was told to stop; \
                     until its handler returns it is still running, and holds its overlap slot"
                );
                hub.log(Level::Error, message);
            }
        }
    }
}
