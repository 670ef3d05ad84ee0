//! All that is wrong with a store: its schedules, its one-offs and its processes.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Problem, Survey};
use super::{Control, Presence};
use crate::error::Result;
use crate::event::Channel;
use crate::policy::trouble::{self, Finding, Kind};
use crate::repository::find::Find;
use crate::repository::{Batch, CHUNK, failures, maintenance, requests, runs, totals, workers};
use crate::store::Lock;
use crate::text::{for_shell, no_limit, quoted};
use crate::time::{Span, Time};

/// How many problems of one kind are named. The rest are only counted.
const NAMED: usize = 20;
/// The most pairs of a handler and a group whose waiting one-offs are checked.
const QUEUES: usize = 1_000;

#[derive(Default)]
pub(super) struct Report {
    problems: Vec<Problem>,
    pub counts: BTreeMap<Kind, usize>,
    pub failing_schedules: usize,
}

impl Report {
    fn add(&mut self, kind: Kind, problem: impl FnOnce() -> Problem) {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        self.problems.extend((*count <= NAMED).then(problem));
    }

    fn note(&mut self, kind: Kind, schedule: Option<&str>, detail: String) {
        self.add(kind, || Problem { kind, schedule: schedule.map(String::from), detail });
    }

    fn about_handler(&mut self, kind: Kind, handler: &str, detail: &str) {
        self.note(kind, None, format!("handler {} {detail}", quoted(handler)));
    }

    pub(super) fn of(batch: &mut Batch<'_>, survey: &Survey) -> Result<Report> {
        let (presence, mut report) = (&survey.presence, Report::default());
        if presence.is_empty() {
            let detail = "no live process is running these schedules; start one";
            report.note(Kind::NoProcess, None, detail.into());
        }
        learn_of_unreadable(batch, presence)?;
        report.add_schedules(batch, survey)?;
        report.add_one_offs(batch, survey)?;
        for (group, route) in totals::groups(batch.txn)? {
            let has_limit = presence.servers(route).any(|it| it.info.limits.contains_key(&group));
            if presence.serves(route) && !has_limit {
                report.note(Kind::NoLimit, None, no_limit(&group));
            }
        }
        for row in batch.unreadable.iter() {
            report.note(Kind::Unreadable, row.name.as_deref(), row.detail());
        }
        for cause in presence.workers.iter().filter_map(|(_, worker)| worker.damage.as_ref()) {
            let detail =
                format!("a process's row cannot be read ({cause}); it goes when that process ends");
            report.note(Kind::Unreadable, None, detail);
        }
        for why in requests::refusals(batch.txn, survey.now)? {
            let detail =
                format!("a change that was committed in a caller's transaction was refused: {why}");
            report.note(Kind::Refused, None, detail);
        }
        let complaints = workers::complaints(batch.txn)?.into_iter();
        let of_the_live = complaints.filter(|(worker, _)| presence.is_live(*worker));
        for detail in BTreeSet::from_iter(of_the_live.map(|(_, detail)| detail)) {
            report.note(Kind::Crontab, None, detail);
        }
        Ok(report)
    }

    fn add_schedules(&mut self, batch: &mut Batch<'_>, survey: &Survey) -> Result<()> {
        let mut ids = Find::Suspects(survey.suspects()).ids(batch.txn)?;
        ids.sort_unstable();
        for ids in ids.chunks(CHUNK) {
            let positions = batch.load(Find::Ids(ids), Lock::None)?;
            survey.prepare(batch, &positions)?;
            for position in positions {
                for finding in survey.findings(batch, position) {
                    self.failing_schedules += usize::from(finding.kind() == Kind::Failing);
                    self.add(finding.kind(), || survey.problem(batch, position, finding));
                }
            }
            batch.clear();
        }
        Ok(())
    }

    fn add_one_offs(&mut self, batch: &mut Batch<'_>, survey: &Survey) -> Result<()> {
        let (presence, now) = (&survey.presence, survey.now);
        let mut moving = BTreeSet::new();
        for stored in batch.running_one_offs()? {
            if stored.run.started_at.is_some_and(|at| now - at < survey.tolerance) {
                moving.extend(stored.one_off.as_ref().map(|(handler, _)| handler.clone()));
            }
            if let (Some((handler, _)), Some(Finding::Stuck(run, why))) =
                (stored.one_off, trouble::stuck(&stored.run, now))
            {
                self.about_handler(Kind::Stuck, &handler, &trouble::stuck_run(run, why));
            }
        }
        for failures::Failure { handler, run, error } in failures::recent(batch.txn, now)? {
            let detail = format!(
                "has failed in the last day, most recently in run {run}: {}; see `zenzip history {} \
                 --state failed`, and use `zenzip rerun` where needed. This stays for a day",
                quoted(&error),
                for_shell(&handler)
            );
            self.about_handler(Kind::Failing, &handler, &detail);
        }
        let held_until = maintenance::ends_at(batch.txn)?.unwrap_or(Time::MIN).min(now);
        for first in runs::first_in_each_line(batch.txn, batch.unreadable, QUEUES)? {
            let late = now - first.ready.max(held_until);
            let has_limit = || {
                presence.servers(first.route).any(|it| it.info.limits.contains_key(&first.group))
            };
            // A long queue is no trouble while its runs are being taken.
            let is_moving = first.group.is_empty() && moving.contains(&*first.handler);
            if late < survey.tolerance || is_moving || Channel::of_handler(&first.handler).is_some()
            {
                continue;
            } else if !presence.serves(first.route) {
                let detail = format!(
                    "has a run overdue by {}, and no live process has that handler; register it \
                     with app.handler, or cancel the runs in `zenzip history {} --state pending`",
                    late.rough(),
                    for_shell(&first.handler)
                );
                self.about_handler(Kind::Overdue, &first.handler, &detail);
            } else if first.group.is_empty() {
                self.about_handler(Kind::Overdue, &first.handler, &trouble::not_started(late));
            } else if !has_limit() {
                self.note(Kind::NoLimit, None, no_limit(&first.group));
            }
        }
        Ok(())
    }
}

impl Control {
    /// Worst first. A tick or a run counts as overdue once it has waited `tolerance`.
    pub fn health(&self, tolerance: Span) -> Result<Vec<Problem>> {
        let Report { mut problems, counts, .. } = self.read(|batch| {
            let survey = Survey::new(self.presence(batch)?, batch.cx.now, tolerance);
            Report::of(batch, &survey)
        })?;
        for (kind, count) in counts.into_iter().filter(|(_, count)| *count > NAMED) {
            let detail = format!(
                "there are more problems of the kind '{}', {count} in all; see `zenzip status --troubled`",
                <&str>::from(kind)
            );
            problems.push(Problem { kind, schedule: None, detail });
        }
        problems.sort_by_key(|problem| problem.kind);
        Ok(problems)
    }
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
