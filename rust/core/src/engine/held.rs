//! The attempts that this process has claimed and whose handlers have not ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::attempt::{Attempt, Key, Reason};
use super::hub::Hub;
use crate::policy::Level;
use crate::run::{JobId, RunId};
use crate::text::quoted;
use crate::time::Time;

#[derive(Default)]
pub struct Held {
    attempts: HashMap<Key, (Arc<Attempt>, Option<Time>)>,
    /// When to check each timeout. One counts from the start, which comes a little after the claim.
    timeouts: BTreeSet<(Time, Key)>,
    /// Attempts that still execute although their claims are gone.
    disowned: HashMap<Key, RunId>,
}

impl Held {
    pub fn insert(&mut self, attempt: Arc<Attempt>, now: Time) {
        let deadline = attempt.definition.options.timeout.map(|timeout| now + timeout);
        self.timeouts.extend(deadline.map(|deadline| (deadline, attempt.key())));
        self.attempts.insert(attempt.key(), (attempt, deadline));
    }

    pub fn remove(&mut self, key: Key) {
        if let Some((_, Some(deadline))) = self.attempts.remove(&key) {
            self.timeouts.remove(&(deadline, key));
        }
        self.disowned.remove(&key);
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

    pub fn disown(&mut self, attempt: &Attempt, hub: &Hub) {
        hub.abort(attempt, Reason::LeaseLost);
        self.disowned.insert(attempt.key(), attempt.id);
    }

    pub fn disowned(&self) -> usize {
        self.disowned.len()
    }

    /// Whether a run of `job` that was taken away is still executing here.
    pub fn has_disowned(&self, job: JobId, seq: Option<i64>) -> bool {
        self.disowned.values().any(|run| run.job == job && seq.is_none_or(|seq| seq == run.seq))
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.timeouts.first().map(|(deadline, _)| *deadline)
    }

    /// Aborts the attempts that have run out of time, and returns them.
    pub fn time_out(&mut self, now: Time, hub: &Hub) -> Vec<Key> {
        let mut expired = Vec::new();
        while let Some((_, key)) =
            self.timeouts.first().copied().filter(|(deadline, _)| *deadline <= now)
        {
            self.timeouts.pop_first();
            let Some((attempt, deadline)) = self.attempts.get_mut(&key) else { continue };
            let timeout = attempt.definition.options.timeout.unwrap_or_default();
            let real_deadline = attempt.started_at().unwrap_or(now) + timeout;
            if real_deadline > now {
                *deadline = Some(real_deadline);
                self.timeouts.insert((real_deadline, key));
            } else if hub.abort(attempt, Reason::Timeout) {
                expired.push(key);
                hub.log(
                    Level::Error,
                    format!(
                        "schedule {}: run {} timed out after {timeout} and was told to stop; until \
                     its handler returns it is still running, and holds its overlap slot",
                        quoted(&attempt.schedule),
                        attempt.id
                    ),
                );
            }
        }
        expired
    }
}
