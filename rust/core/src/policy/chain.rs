//! Schedules that run after others: what the end of a run means for those that follow it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::overlap::{BACKLOG_CAP, end_retries};
use super::{Context, FIRST_PROVISIONAL_ID, alerts, deadline};
use crate::definition::FOREVER;
use crate::run::{Cause, Run, RunState};
use crate::schedule::{Lane, Schedule, Used};
use crate::text::{last_line, quoted};
use crate::time::{Span, Time};

/// How long a success waits for the other schedules of its tick.
pub const JOIN_WITHIN: Span = Span(Span::DAY.0 * 90);

/// How one run ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Ending {
    pub schedule: Arc<str>,
    pub tick: Time,
    /// The ticks that a skipped or missed row stands for.
    pub count: u64,
    pub is_current: bool,
    pub ready_at: Time,
    /// Why those that follow cannot run, unless it succeeded.
    pub obstacle: Option<Arc<str>>,
    /// It is no ending: the tick is being done again, so what was heard of it no longer counts.
    pub is_restart: bool,
}

/// The schedules that a follower has heard from for one tick, and whether each succeeded.
pub type Heard = BTreeMap<Arc<str>, bool>;

impl Ending {
    pub(super) fn of(schedule: &Schedule, run: &Run) -> Ending {
        Ending {
            schedule: schedule.name.clone(),
            tick: run.scheduled_at,
            count: run.count,
            is_current: alerts::is_current(schedule, run),
            ready_at: run.ready_at,
            obstacle: (run.state != RunState::Succeeded).then(|| obstacle(schedule, run)),
            is_restart: false,
        }
    }
}

/// Tells those that follow the schedule that one of its ticks is being done again.
pub(super) fn restart(schedule: &Schedule, tick: Time, cx: &mut Context) {
    let (schedule, ready_at) = (schedule.name.clone(), cx.now);
    let news = Ending {
        schedule,
        tick,
        count: 1,
        is_current: false,
        ready_at,
        obstacle: None,
        is_restart: true,
    };
    cx.endings.iter_mut().for_each(|endings| endings.push(news.clone()));
}

fn obstacle(schedule: &Schedule, run: &Run) -> Arc<str> {
    let (name, error) = (quoted(&schedule.name), run.error.as_deref().unwrap_or_default());
    let remedy = match run.id < FIRST_PROVISIONAL_ID {
        true => format!("; `zenzip rerun {}` carries on from there", run.id),
        false => String::new(),
    };
    match run.state {
        // The first obstacle is passed down the whole chain.
        RunState::Skipped
            if run.attempt == 0 && !schedule.definition.timing.rule.upstream().is_empty() =>
        {
            error.into()
        }
        RunState::Skipped => format!("{name} was skipped: {}", last_line(error)).into(),
        RunState::Failed => format!("{name} failed{remedy}").into(),
        RunState::Cancelled => format!("{name} was cancelled{remedy}").into(),
        _ => format!("{name} was missed; a backfill of it carries on from there").into(),
    }
}

/// Runs the follower once all that it follows have succeeded for the tick, and records the first
/// obstacle as a skip. Each success is used once. `is_dropped` means that a deploy left it out.
pub fn follow(
    follower: &mut Schedule,
    heard: &mut Heard,
    ending: &Ending,
    is_dropped: bool,
    cx: &mut Context,
) {
    let (definition, tick) = (follower.definition.clone(), ending.tick);
    let (upstream, options) = (definition.timing.rule.upstream(), &definition.options);
    let is_in_bounds = options.start <= Some(tick) && options.end.is_none_or(|end| tick <= end);
    if follower.state.removed || !is_in_bounds || !upstream.contains(&ending.schedule) {
        return;
    }
    heard.retain(|name, _| {
        upstream.contains(name) && !(ending.is_restart && *name == ending.schedule)
    });
    if ending.is_restart {
        return restart(follower, tick, cx);
    }
    let is_explained = heard.iter().any(|(name, succeeded)| !succeeded && *name != ending.schedule);
    heard.insert(ending.schedule.clone(), ending.obstacle.is_none());
    let is_ready = heard.len() == upstream.len() && heard.values().all(|succeeded| *succeeded);
    if is_ready || upstream.len() == 1 {
        heard.clear();
    }

    let name = || quoted(&follower.name);
    let obstacle = match &ending.obstacle {
        Some(obstacle) if !is_explained => Some(obstacle.clone()),
        _ if !is_ready => return,
        _ if follower.state.paused && ending.is_current => {
            Some(format!("{} was paused", name()).into())
        }
        _ if is_dropped => Some(format!("no process declared {}", name()).into()),
        _ if ending.is_current && follower.in_lanes(Lane::TICKS) >= BACKLOG_CAP => {
            Some(format!("the backlog of {} was full, at 10,000 runs", name()).into())
        }
        _ => None,
    };
    let cause = if ending.is_current { Cause::After } else { Cause::AfterBackfill };
    if ending.is_current && follower.state.used.is_none_or(|used| used.tick <= tick) {
        follower.state.used = Some(Used { tick, at: cx.now });
    }
    if obstacle.is_some() {
        cx.add_run(follower, cause, tick).count = ending.count;
        return cx.finish(follower, follower.runs.len() - 1, RunState::Skipped, cx.now, obstacle);
    }
    // Endless retries of one tick must not hold up all that come after it.
    if ending.is_current && options.retries == FOREVER {
        end_retries(follower, cx);
    }
    let late_at = deadline::of_tick(follower, tick).filter(|_| ending.is_current);
    let ready_at = match options.jitter {
        jitter if jitter > Span::ZERO && ending.is_current => {
            cx.now + Span(cx.rng.i64(0..=jitter.0))
        }
        // As early as the run that it follows, so that one `run_due` takes a chain to its end.
        _ => ending.ready_at.min(cx.now),
    };
    let run = cx.add_run(follower, cause, tick);
    (run.ready_at, run.late_at) = (ready_at, late_at);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::Case;

    /// Each word is the end of a run: a capital for a success, and a small letter for a failure.
    /// With `!`, that schedule starts the tick again.
    fn rows_after(endings: &str) -> String {
        let Case { schedule: mut follower, mut cx } = Case::new("after=a,b");
        let mut heard = Heard::new();
        for word in endings.split(' ') {
            let schedule = word.to_lowercase().replace('!', "");
            let ending = Ending {
                obstacle: (schedule == word).then(|| "it failed".into()),
                schedule: schedule.into(),
                tick: cx.now,
                count: 1,
                is_current: true,
                ready_at: cx.now,
                is_restart: word.ends_with('!'),
            };
            follow(&mut follower, &mut heard, &ending, false, &mut cx);
        }
        Vec::from_iter(follower.runs.iter().map(|run| <&str>::from(run.state))).join(" ")
    }

    #[test]
    fn a_follower_runs_when_all_have_succeeded_and_is_skipped_once_otherwise() {
        for (endings, expected) in [
            ("A", ""),
            ("A A", ""),
            ("A C", ""),
            ("B A", "pending"),
            ("A B A", "pending"),
            ("A B B A", "pending pending"),
            ("A a! B", ""),
            ("A b! B", "pending"),
            ("a b", "skipped"),
            ("a B A", "skipped pending"),
            ("a b A", "skipped"),
            ("a b A B", "skipped pending"),
        ] {
            assert_eq!(rows_after(endings), expected, "{endings}");
        }
    }
}
