//! A store that is locked, full or out of reach is retried for ever, and logged sparingly.

use std::sync::Arc;

use crate::dispatch::Dispatcher;
use crate::error::{Error, Result};
use crate::policy::Level;
use crate::time::{Span, Time};

const LOG_EVERY: Span = Span::millis(30_000);

pub struct Outage {
    dispatcher: Arc<Dispatcher>,
    lease: Span,
    ongoing: Option<Ongoing>,
}

/// Times here are by the steady clock.
struct Ongoing {
    since: Time,
    retry_at: Time,
    logged_at: Option<Time>,
}

impl Outage {
    pub fn new(dispatcher: Arc<Dispatcher>, lease: Span) -> Outage {
        Outage { dispatcher, lease, ongoing: None }
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.ongoing.as_ref().map(|ongoing| ongoing.retry_at)
    }

    pub fn allows_a_try(&self) -> bool {
        self.retry_at().is_none_or(|retry_at| self.dispatcher.clock.steady() >= retry_at)
    }

    /// Takes the result of a try, and returns how long the store has been failing. An error that
    /// no retry will mend is passed on.
    pub fn note(&mut self, result: &Result<()>) -> Result<Span> {
        let at = self.dispatcher.clock.steady();
        let (error, longest_wait, quiet_for) = match result {
            Ok(()) => {
                if let Some(ended) = self.ongoing.take().filter(|ended| ended.logged_at.is_some()) {
                    let message = format!("the store is back after {}", (at - ended.since).rough());
                    self.dispatcher.log(Level::Warning, message);
                }
                return Ok(Span::ZERO);
            }
            // Waiting for the write lock is normal, so it is logged only if it lasts.
            Err(error @ Error::Busy(_)) => (error, Span::millis(50), Span::SECOND),
            Err(error @ Error::Unavailable(_)) => (error, Span::SECOND, Span::ZERO),
            Err(lasting) => return Err(lasting.clone()),
        };
        let ongoing =
            self.ongoing.get_or_insert(Ongoing { since: at, retry_at: at, logged_at: None });
        let lasted = at - ongoing.since;
        ongoing.retry_at =
            at + (lasted / 4).clamp(Span::MILLISECOND, longest_wait.min(self.lease / 6));
        if lasted >= quiet_for && ongoing.logged_at.is_none_or(|last| at - last >= LOG_EVERY) {
            ongoing.logged_at = Some(at);
            self.dispatcher
                .log(Level::Error, format!("{error}; retrying, and ticks will come late"));
        }
        Ok(lasted)
    }
}
