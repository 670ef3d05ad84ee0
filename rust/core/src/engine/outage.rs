//! A store that is locked, full or out of reach is retried for ever, and logged sparingly.

use super::{Engine, Phase};
use crate::error::{Error, Result};
use crate::policy::Level;
use crate::time::{Span, Time};

const LOG_EVERY: Span = Span::millis(30_000);
/// Whoever waits in `run_due` is told after this long.
const SWEEPS_GIVE_UP: Span = Span::millis(30_000);

/// Times here are by the steady clock.
#[derive(Debug, Default)]
pub struct Outage(Option<Ongoing>);

#[derive(Debug)]
struct Ongoing {
    since: Time,
    retry_at: Time,
    logged_at: Option<Time>,
}

impl Outage {
    pub fn retry_at(&self) -> Option<Time> {
        self.0.as_ref().map(|ongoing| ongoing.retry_at)
    }

    pub fn allows_a_try(&self, at: Time) -> bool {
        self.retry_at().is_none_or(|retry_at| at >= retry_at)
    }
}

impl Engine {
    pub(super) fn note_result(&mut self, result: Result<()>) -> Result<()> {
        let (at, threshold) = (self.hub.clock.steady(), self.stall_threshold());
        if at - self.bearings.expected_by > threshold {
            self.membership.note_stall(at);
        }
        let (error, longest_wait, quiet_for) = match result {
            Ok(()) => {
                if let Some(ended) = self.outage.0.take().filter(|ended| ended.logged_at.is_some())
                {
                    self.hub.log(
                        Level::Warning,
                        format!("the store is back after {}", (at - ended.since).rough()),
                    );
                }
                return Ok(());
            }
            // Taking turns at the lock is normal, and worth a word only if it lasts.
            Err(error @ Error::Busy(_)) => (error, Span::millis(50), Span::SECOND),
            Err(error @ Error::Unavailable(_)) => (error, Span::SECOND, Span::ZERO),
            Err(lasting) => return Err(lasting),
        };
        let longest_wait = longest_wait.min(self.settings.lease / 6);
        let ongoing =
            self.outage.0.get_or_insert(Ongoing { since: at, retry_at: at, logged_at: None });
        let lasted = at - ongoing.since;
        ongoing.retry_at = at + (lasted / 4).clamp(Span::MILLISECOND, longest_wait);
        if lasted >= quiet_for
            && ongoing.logged_at.is_none_or(|logged_at| at - logged_at >= LOG_EVERY)
        {
            ongoing.logged_at = Some(at);
            self.hub.log(Level::Error, format!("{error}; retrying, and ticks will come late"));
        }
        if lasted > threshold {
            self.membership.note_stall(at);
        }
        if lasted > SWEEPS_GIVE_UP {
            self.sweeps.drain(..).for_each(|sweep| sweep.answer(Err(error.clone())));
        }
        // Trying the very thing that failed is the only way to learn that it is over.
        self.refresh();
        // Signing off is a courtesy that a stop does not wait long for; the lease runs out anyway.
        let is_leaving =
            matches!(self.phase, Phase::Draining { since, .. } if at - since > Span::SECOND);
        if is_leaving && self.has_nothing_left() {
            self.phase = Phase::Stopped;
        }
        Ok(())
    }
}
