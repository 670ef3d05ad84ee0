//! When an attempt is told to stop, and what that makes of its result.

use strum::IntoStaticStr;

use super::settle::Outcome;
use crate::text::storable_error;
use crate::time::{Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Timeout,
    Shutdown,
    Cancelled,
    LeaseLost,
}

#[derive(Debug, Clone, Copy)]
pub struct Abort {
    pub reason: Reason,
    /// Whether the handler looked at its signal afterwards.
    pub was_seen: bool,
}

/// How a handler ended.
#[derive(Debug, Clone)]
pub enum Ending {
    /// With its result as JSON, if that is kept.
    Returned(Option<String>),
    /// It raised `Skip`, with this reason.
    Skipped(String),
    Raised(String),
    /// The event loop that it ran on was closed.
    Abandoned,
    NeverCalled,
}

/// How long a child process may take to start before that counts against its timeout.
const START_UP: Span = Span::MINUTE;

/// How far an attempt has got, for its timeout.
#[derive(Debug, Clone, Copy, Default)]
pub enum Stopwatch {
    /// It waits for a thread.
    #[default]
    Unstarted,
    /// Its child process has been starting since then.
    Held(Time),
    Running(Time),
}

/// When to check an attempt's timeout again, or `None` if it has timed out.
pub fn next_timeout_check(timeout: Span, stopwatch: Stopwatch, now: Time) -> Option<Time> {
    let from = match stopwatch {
        Stopwatch::Unstarted => now,
        Stopwatch::Held(since) => now.min(since + START_UP),
        Stopwatch::Running(since) => since,
    };
    Some(from + timeout).filter(|deadline| *deadline > now)
}

pub fn outcome(ending: Ending, abort: Option<Abort>, timeout: Option<Span>) -> Outcome {
    let failed = |error: &str| Outcome::Failed(storable_error(error).into());
    let was_seen = abort.is_some_and(|abort| abort.was_seen);
    match (abort.map(|abort| abort.reason), ending) {
        (_, Ending::NeverCalled) => Outcome::NotStarted,
        (Some(Reason::Cancelled), _) => Outcome::Cancelled,
        (Some(Reason::Timeout), ending) => {
            let traceback =
                if let Ending::Raised(error) = ending { error + "\n" } else { String::new() };
            let limit = timeout.unwrap_or_default();
            failed(&format!("{traceback}TimeoutError: timed out after {limit}"))
        }
        // A handler that never saw the abort has done all its work.
        (_, Ending::Returned(result)) if !was_seen => Outcome::Succeeded(result.map(Into::into)),
        (_, Ending::Skipped(why)) if !was_seen => Outcome::Skipped(storable_error(&why).into()),
        (Some(Reason::Shutdown | Reason::LeaseLost), _)
        | (_, Ending::Returned(_) | Ending::Skipped(_)) => Outcome::Released,
        (None, Ending::Raised(error)) => failed(&error),
        (None, Ending::Abandoned) => Outcome::Lost("the event loop that it ran on was closed"),
    }
}

#[cfg(test)]
mod tests {
    use super::{Ending::*, Reason::*, *};

    #[test]
    fn an_abort_decides_what_an_ending_means() {
        let seen = |reason| Some(Abort { reason, was_seen: true });
        let unseen = |reason| Some(Abort { reason, was_seen: false });
        let failed = |error: &str| Outcome::Failed(error.into());
        for (ending, abort, expected) in [
            (Returned(None), None, Outcome::Succeeded(None)),
            (Raised("boom".into()), None, failed("boom")),
            (Returned(None), unseen(Shutdown), Outcome::Succeeded(None)),
            (Returned(None), seen(Shutdown), Outcome::Released),
            (Raised("boom".into()), unseen(LeaseLost), Outcome::Released),
            (Returned(None), unseen(Cancelled), Outcome::Cancelled),
            (Returned(None), unseen(Timeout), failed("TimeoutError: timed out after 1m")),
            (
                Raised("boom".into()),
                seen(Timeout),
                failed("boom\nTimeoutError: timed out after 1m"),
            ),
            (NeverCalled, unseen(Cancelled), Outcome::NotStarted),
        ] {
            let case = format!("{ending:?} after {abort:?}");
            assert_eq!(outcome(ending, abort, Some(Span::MINUTE)), expected, "{case}");
        }
    }

    #[test]
    fn a_timeout_counts_from_the_start_of_the_handler() {
        use Stopwatch::*;
        for (stopwatch, now, expected) in [
            (Running(Time(0)), 9, Some(10)),
            (Running(Time(0)), 10, None),
            (Running(Time(5)), 10, Some(15)),
            (Unstarted, 60, Some(70)),
            (Held(Time(0)), 60, Some(70)),
            (Held(Time(0)), START_UP.0 + 10, None),
        ] {
            let check = next_timeout_check(Span(10), stopwatch, Time(now));
            assert_eq!(check, expected.map(Time), "{stopwatch:?}, now {now}");
        }
    }
}
