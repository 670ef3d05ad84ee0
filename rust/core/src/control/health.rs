//! What is wrong, in words.

use std::collections::BTreeMap;

use super::{Control, Presence, records};
use crate::error::Result;
use crate::policy::claim;
use crate::repository::find::{Find, ON_A_STREAK, STREAK};
use crate::repository::{Batch, runs, totals, workers};
use crate::run::{Cause, Claim, Record};
use crate::schedule::Schedule;
use crate::store::Lock;
use crate::text::{counted, last_line, no_limit, quoted};
use crate::time::{Span, Time};

/// Problems of one kind that are named one by one.
const NAMED: usize = 20;
/// Troubled schedules that are examined. Dormant and paused ones among them are no problem.
const EXAMINED: usize = 1_000;
/// A handler gets this long to notice that it was cancelled.
const CANCEL_WITHIN: Span = Span::millis(10_000);

#[derive(Debug, Clone)]
pub struct Problem {
    pub kind: &'static str,
    pub schedule: Option<String>,
    /// What is wrong, to follow the schedule's name if there is one.
    pub detail: String,
}

impl Problem {
    pub fn sentence(&self) -> String {
        match &self.schedule {
            Some(name) => format!("schedule {} {}", quoted(name), self.detail),
            None => self.detail.clone(),
        }
    }
}

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    counts: BTreeMap<&'static str, usize>,
}

impl Findings {
    fn note(&mut self, kind: &'static str, schedule: Option<&str>, detail: String) {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        if *count <= NAMED {
            self.problems.push(Problem { kind, schedule: schedule.map(String::from), detail });
        } else if *count == NAMED + 1 {
            let detail = format!("there are more problems of the kind '{kind}'");
            self.problems.push(Problem { kind, schedule: None, detail });
        }
    }

    fn about(&mut self, kind: &'static str, schedule: &Schedule, detail: String) {
        self.note(kind, Some(&schedule.name), detail);
    }

    fn about_handler(&mut self, kind: &'static str, handler: &str, detail: &str) {
        self.note(kind, None, format!("handler {} {detail}", quoted(handler)));
    }
}

impl Control {
    /// A tick or a run counts as overdue once it has waited `tolerance`.
    pub fn health(&self, tolerance: Span) -> Result<Vec<Problem>> {
        self.read(|batch| {
            let (presence, mut findings) = (self.presence(batch)?, Findings::default());
            if presence.is_empty() {
                findings.note(
                    "no_process",
                    None,
                    "no live process is running these schedules".into(),
                );
            }
            learn_of_unreadable(batch, &presence)?;
            find_stuck(batch, &mut findings)?;
            find_failing(batch, &presence, &mut findings)?;
            find_overdue(batch, &presence, batch.cx.now - tolerance, &mut findings)?;
            find_unlimited_groups(batch, &presence, &mut findings)?;
            find_overdue_one_offs(batch, &presence, batch.cx.now - tolerance, &mut findings)?;
            report_unreadable(batch, &presence, &mut findings);
            Ok(findings.problems)
        })
    }
}

fn find_stuck(batch: &mut Batch<'_>, findings: &mut Findings) -> Result<()> {
    let (mut running, now) = (batch.running()?, batch.cx.now);
    running.retain(|stored| {
        let ignores_cancel =
            |claim: Claim| claim.cancelled.is_some_and(|at| now - at > CANCEL_WITHIN);
        stored.run.claim.is_some_and(|claim| claim.timed_out.is_some() || ignores_cancel(claim))
    });
    for Record { schedule, run, .. } in records(batch, running)? {
        let detail = format!("has a stuck run, {}: {}", run.id, run.stuck().unwrap_or_default());
        match run.cause {
            Cause::Enqueued => findings.about_handler("stuck", &schedule, &detail),
            _ => findings.note("stuck", Some(&schedule), detail),
        }
    }
    Ok(())
}

fn find_overdue_one_offs(
    batch: &mut Batch<'_>,
    presence: &Presence,
    by: Time,
    findings: &mut Findings,
) -> Result<()> {
    for first in runs::first_in_each_line(batch.txn, batch.unreadable, EXAMINED)? {
        let late = (batch.cx.now - first.ready).rough();
        let has_limit =
            || presence.servers(first.route).any(|it| it.info.limits.contains_key(&first.group));
        if first.ready > by {
            continue;
        } else if !presence.serves(first.route) {
            let detail = format!(
                "has a run overdue by {late}, and no live process has that handler; register it with \
                 app.handler, or cancel its runs"
            );
            findings.about_handler("overdue", &first.handler, &detail);
        } else if first.group.is_empty() {
            findings.about_handler("overdue", &first.handler, &not_started(late));
        } else if !has_limit() {
            findings.note("no_limit", None, no_limit(&first.group));
        }
    }
    Ok(())
}

fn not_started(late: Span) -> String {
    format!("has a run overdue by {late}, which no process has started")
}

/// Adds the rows that live workers cannot read to those that this call may meet itself.
fn learn_of_unreadable(batch: &mut Batch<'_>, presence: &Presence) -> Result<()> {
    for (worker, rows) in workers::reported_unreadable(batch.txn)? {
        for row in rows {
            if presence.is_live(worker) && row.row.exists(batch.txn)? {
                batch.unreadable.extend(vec![row]);
            }
        }
    }
    Ok(())
}

fn report_unreadable(batch: &Batch<'_>, presence: &Presence, findings: &mut Findings) {
    for row in batch.unreadable.iter() {
        findings.note("unreadable", row.name.as_deref(), row.detail());
    }
    for cause in presence.workers.iter().filter_map(|(_, worker)| worker.damage.as_ref()) {
        let detail =
            format!("a process's row cannot be read ({cause}); it goes when that process ends");
        findings.note("unreadable", None, detail);
    }
}

fn find_failing(batch: &mut Batch<'_>, presence: &Presence, findings: &mut Findings) -> Result<()> {
    batch.load(Find::Flagged { flags: ON_A_STREAK, limit: EXAMINED }, Lock::None)?;
    for entry in &batch.entries {
        let (schedule, state) = (&entry.schedule, &entry.schedule.state);
        if state.failures >= STREAK
            && !state.paused
            && (presence.serves(entry.route) || presence.is_empty())
        {
            let error = last_line(state.last_error.as_deref().unwrap_or_default());
            let times = counted(state.failures, "time");
            findings.about(
                "failing",
                schedule,
                format!("has failed {times} in a row: {}", quoted(error)),
            );
        }
    }
    Ok(())
}

/// With live processes about, a schedule that none of them serves is dormant, not overdue.
fn find_overdue(
    batch: &mut Batch<'_>,
    presence: &Presence,
    by: Time,
    findings: &mut Findings,
) -> Result<()> {
    let (now, limit) = (batch.cx.now, NAMED + 1);
    for route in presence
        .routes
        .all()
        .into_iter()
        .filter(|route| presence.serves(*route) || presence.is_empty())
    {
        for position in batch.load(Find::Due { route, by, limit }, Lock::None)? {
            let schedule = &batch.entries[position].schedule;
            if let Some(plan) = schedule.next() {
                findings.about(
                    "overdue",
                    schedule,
                    format!("is overdue by {}", (now - plan.due()).rough()),
                );
            }
        }
        // Waiting for a group is what groups are for; waiting for a thread is not.
        let waiting = batch.load(Find::Ready { route, group: "", by, limit }, Lock::None)?;
        batch.load_pending(waiting.iter().copied())?;
        for position in waiting {
            let schedule = &batch.entries[position].schedule;
            let fired = schedule.runs.iter().map(|run| run.fired_at).min();
            let could_start =
                claim::ready_at(schedule).max(fired).max(schedule.state.last_finished);
            if let Some(since) = could_start.filter(|since| *since <= by) {
                findings.about("overdue", schedule, not_started((now - since).rough()));
            }
        }
    }
    Ok(())
}

fn find_unlimited_groups(
    batch: &mut Batch<'_>,
    presence: &Presence,
    findings: &mut Findings,
) -> Result<()> {
    for (group, route) in totals::groups(batch.txn)? {
        let has_limit = presence.servers(route).any(|it| it.info.limits.contains_key(&group));
        if presence.serves(route) && !has_limit {
            findings.note("no_limit", None, no_limit(&group));
        }
    }
    Ok(())
}
