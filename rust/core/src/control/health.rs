//! What is wrong, in words.

use std::collections::BTreeMap;

use super::{Control, Presence};
use crate::error::Result;
use crate::job::Job;
use crate::ledger::find::{AILING, Find, ON_A_STREAK, STREAK};
use crate::ledger::{Ledger, totals};
use crate::policy::claim;
use crate::run::RunId;
use crate::store::Lock;
use crate::text::{counted, last_line, quoted};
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
    pub text: String,
}

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    counts: BTreeMap<&'static str, usize>,
}

impl Findings {
    fn note(&mut self, kind: &'static str, schedule: Option<&str>, text: String) {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        match *count {
            ..=NAMED => {
                self.problems.push(Problem { kind, schedule: schedule.map(String::from), text })
            }
            count if count == NAMED + 1 => {
                self.problems.push(Problem {
                    kind,
                    schedule: None,
                    text: format!("there are more problems of the kind '{kind}'"),
                });
            }
            _ => {}
        }
    }

    fn about(&mut self, kind: &'static str, job: &Job, text: String) {
        self.note(kind, job.name.as_deref(), format!("schedule {} {text}", quoted(job.name())));
    }
}

impl Control {
    /// A tick or a run counts as overdue once it has waited `tolerance`.
    pub fn health(&self, tolerance: Span) -> Result<Vec<Problem>> {
        self.read(|ledger| {
            let (presence, mut findings) = (self.presence(ledger)?, Findings::default());
            if presence.live.is_empty() {
                findings.note("no_process", None, "no live process is running these schedules".into());
            }
            find_trouble(ledger, &presence, &mut findings)?;
            find_overdue(ledger, &presence, ledger.cx.now - tolerance, &mut findings)?;
            for (group, route) in totals::groups(ledger.txn)? {
                if presence.serves(route) && !presence.servers(route).any(|it| it.about.limits.contains_key(&group)) {
                    let group = quoted(&group);
                    let text = format!("group {group} has no limit, so its runs wait; add App(limits={{{group}: 4}})");
                    findings.note("no_limit", None, text);
                }
            }
            for (name, complaint) in ledger.complaints() {
                findings.note("unreadable", Some(name), complaint);
            }
            Ok(findings.problems)
        })
    }
}

fn find_trouble(
    ledger: &mut Ledger<'_>,
    presence: &Presence,
    findings: &mut Findings,
) -> Result<()> {
    ledger.load(Find::Flagged { flags: AILING | ON_A_STREAK, limit: EXAMINED }, Lock::None)?;
    for entry in &ledger.entries {
        let (job, state) = (&entry.job, &entry.job.state);
        for (seq, claim) in state.live.iter().filter_map(|run| Some((run.seq, run.claim?))) {
            let ignores_cancel =
                claim.cancelled.is_some_and(|at| ledger.cx.now - at > CANCEL_WITHIN);
            if let Some(how) = claim.stuck().filter(|_| claim.timed_out.is_some() || ignores_cancel)
            {
                findings.about(
                    "stuck",
                    job,
                    format!("has a stuck run, {}: {how}", RunId { job: job.id, seq }),
                );
            }
        }
        if state.failures >= STREAK
            && !state.paused
            && (presence.serves(entry.route) || presence.live.is_empty())
        {
            let error = last_line(state.last_error.as_deref().unwrap_or_default());
            let times = counted(state.failures, "time");
            findings.about(
                "failing",
                job,
                format!("has failed {times} in a row: {}", quoted(&error)),
            );
        }
    }
    Ok(())
}

/// With live processes about, a schedule that none of them serves is dormant, not overdue.
fn find_overdue(
    ledger: &mut Ledger<'_>,
    presence: &Presence,
    by: Time,
    findings: &mut Findings,
) -> Result<()> {
    let (now, limit) = (ledger.cx.now, NAMED + 1);
    for route in presence
        .registry
        .routes()
        .into_iter()
        .filter(|route| presence.serves(*route) || presence.live.is_empty())
    {
        for position in ledger.load(Find::Due { route, by, limit }, Lock::None)? {
            let job = &ledger.entries[position].job;
            if let Some(plan) = job.next() {
                findings.about(
                    "overdue",
                    job,
                    format!("is overdue by {}", (now - plan.due()).rough()),
                );
            }
        }
        // Waiting for a group is what groups are for; waiting for a thread is not.
        for position in ledger.load(Find::Ready { route, group: "", by, limit }, Lock::None)? {
            let job = &ledger.entries[position].job;
            let fired = job.state.live.iter().map(|run| run.fired_at).min();
            let could_start = claim::ready_at(job).max(fired).max(job.state.last_finished);
            if let Some(since) = could_start.filter(|since| *since <= by) {
                findings.about(
                    "overdue",
                    job,
                    format!(
                        "has a run overdue by {}, which no process has started",
                        (now - since).rough()
                    ),
                );
            }
        }
    }
    Ok(())
}
