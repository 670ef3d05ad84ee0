//! How events and messages are delivered: as one-offs, which gives them all of a run's promises.

use std::sync::Arc;

use crate::definition::{Definition, Options};
use crate::event::{Channel, Digest, Event};
use crate::run::{Cause, Run, RunId};
use crate::schedule::{Owner, Schedule};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing};

/// Events are still kept for this long after the last listener has gone, so a restart loses none.
pub const LINGER: Span = Span::millis(600_000);
/// A delivery that nobody has taken by then is deleted.
pub const KEPT_FOR: Span = Span(Span::DAY.0 * 7);

const NOTICES_IN_FULL: usize = 10;
const FURTHER_NAMES: usize = 100;
/// The least time before each message of a series, in seconds.
const GAPS: [i64; 7] = [0, 0, 0, 3, 30, 120, 600];
/// Each quiet spell of this length takes a series back one step.
const CALMS_IN: Span = Span::millis(300_000);

/// When the latest message was due, and how far along `GAPS` its series is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pace {
    pub at: Time,
    pub step: i64,
}

impl Pace {
    /// The first messages go at once. In a storm they get rarer, and each tells of more.
    pub fn next(self, now: Time) -> Pace {
        let calmed = (now - self.at).max(Span::ZERO).0 / CALMS_IN.0;
        let step = (self.step + 1 - calmed).clamp(1, GAPS.len() as i64 - 1);
        Pace { at: now.max(self.at.min(now) + Span::SECOND * GAPS[step as usize]), step }
    }
}

/// A new message follows one that is being retried, unless that would hold it up for long.
pub fn after_retry(at: Time, retry_at: Time) -> Time {
    retry_at.clamp(at, at + Span::MINUTE)
}

pub fn add_to_digest(digest: &mut Digest, notice: Event) {
    *digest.counts.entry(notice.kind).or_default() += 1;
    if digest.notices.len() < NOTICES_IN_FULL {
        digest.notices.push(notice);
    } else if digest.names.len() < FURTHER_NAMES && !digest.names.contains(&notice.record.schedule)
    {
        digest.names.push(notice.record.schedule);
    }
}

/// How many deliveries of one channel a process makes at once.
pub fn most_at_once(is_messages: bool) -> usize {
    if is_messages { 1 } else { 100 }
}

/// A listener that raises has had its event. A message is retried for about a day.
pub fn definition(channel: Channel) -> Arc<Definition> {
    let options = Options {
        handler: Some(channel.handler().into()),
        retries: if channel == Channel::Messages { 33 } else { 0 },
        backoff: Span::SECOND * 2,
        recoveries: 10,
        capture: false,
        ..Options::default()
    };
    Arc::new(Definition::new(Timing { rule: Rule::Manual, zone: Zone::UTC }, options))
}

pub fn create(id: RunId, definition: &Arc<Definition>, payload: String, at: Time) -> Schedule {
    let run = Run { args: Some(payload.into()), ..Run::new(id, Cause::Delivery, at, at) };
    let handler = definition.options.handler.clone().unwrap_or_default();
    Schedule { runs: vec![run], ..Schedule::new(Owner::OneOff(id), handler, definition.clone()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_get_rarer_in_a_storm_and_prompt_again_after_it() {
        let mut pace = Pace::default();
        for (now, due) in [(0, 0), (0, 0), (1, 3), (4, 33), (34, 153), (154, 753), (9_000, 9_000)] {
            pace = pace.next(Time::from_seconds(1_000_000 + now));
            assert_eq!(pace.at.seconds() - 1_000_000, due, "at {now}");
        }
    }
}
