//! Writes the runs of a batch. A run with nothing unusual about it writes only a few columns.

use super::pending::lane_code;
use crate::error::Result;
use crate::policy::{FIRST_PROVISIONAL_ID, claim, delivery};
use crate::repository::{Batch, Entry, attempts, codec, delete};
use crate::run::{Cause, Run, RunId, RunState};
use crate::schedule::{Lane, Owner, Stage};
use crate::store::{Param, Sequence, Verb, Write};

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    // Few runs have these, and they never change.
    "args", "route", "handler", "definition", "unique_key",
    // Every run has these, and they never change.
    "schedule", "cause", "scheduled_at", "fired_at",
    // Every run has these.
    "state", "started_at", "finished_at", "attempt", "record",
    // Few runs have these.
    "ticks", "error", "result", "lane", "position", "grp", "ready", "check_at",
];
const USUAL: usize = 5;
const CHANGING: usize = 9;
const UNUSUAL: usize = 14;

/// The `COLUMNS` that each of `WRITES` has.
const SPANS: [(usize, usize); 4] =
    [(USUAL, UNUSUAL), (0, COLUMNS.len()), (CHANGING, UNUSUAL), (CHANGING, COLUMNS.len())];

const fn run_write(verb: Verb, (first, end): (usize, usize)) -> Write {
    Write {
        verb,
        table: "cron_run",
        keys: &["id"],
        columns: COLUMNS.split_at(end).0.split_at(first).1,
    }
}

/// A short and a full insert, then a short and a full update.
static WRITES: [Write; 4] = [
    run_write(Verb::Insert, SPANS[0]),
    run_write(Verb::Insert, SPANS[1]),
    run_write(Verb::Update, SPANS[2]),
    run_write(Verb::Update, SPANS[3]),
];
pub(in crate::repository) static INSERT_FULL: &Write = &WRITES[1];

impl Entry {
    fn is_new(&self, run: &Run) -> bool {
        self.first_new_run.is_some_and(|first| run.id >= first)
    }
}

impl Batch<'_> {
    /// Gives new runs their ids. Saving does it too.
    pub fn number_runs(&mut self) -> Result<()> {
        let count = std::mem::take(&mut self.cx.new_runs);
        if count == 0 {
            return Ok(());
        }
        let ids = self.txn.new_ids(Sequence::Runs, count)?;
        let number = |id: &mut RunId| *id = ids[(*id - FIRST_PROVISIONAL_ID) as usize];
        let events = self.cx.events.iter_mut().chain(&mut self.cx.notices);
        let told = events.map(|event| &mut event.record.run.id);
        told.filter(|id| **id >= FIRST_PROVISIONAL_ID).for_each(number);
        for entry in &mut self.entries {
            let Entry { schedule, first_new_run, .. } = &mut **entry;
            for run in schedule.runs.iter_mut().filter(|run| run.id >= FIRST_PROVISIONAL_ID) {
                number(&mut run.id);
                first_new_run.get_or_insert(run.id);
            }
            if let Some(skips) =
                schedule.state.skips.as_mut().filter(|it| it.run >= FIRST_PROVISIONAL_ID)
            {
                number(&mut skips.run);
            }
        }
        Ok(())
    }

    /// Writes the runs that have changed, and moves the finished ones out of view and to history.
    pub fn save_runs(&mut self) -> Result<()> {
        self.number_runs()?;
        self.write_runs()?;
        attempts::save(self.txn, &std::mem::take(&mut self.cx.attempts))?;

        let (mut grown, mut orphans) = (Vec::new(), Vec::new());
        for (position, entry) in self.entries.iter_mut().enumerate() {
            let mut runs = std::mem::take(&mut entry.schedule.runs);
            for run in runs.iter().filter(|run| run.state.is_finished()) {
                // A skipped row that only gained a tick is in history already.
                let was_unfinished = entry.is_new(run) || entry.stored_run(run.id).is_some();
                if run.is_orphan {
                    orphans.push(run.id);
                } else if was_unfinished && entry.schedule.id.schedule().is_some() {
                    entry.schedule.state.file(run);
                    grown.push(position);
                }
            }
            runs.retain(|run| !run.state.is_finished());
            hide_behind_unloaded(entry, &mut runs);
            entry.stored_runs.clone_from(&runs);
            (entry.schedule.runs, entry.first_new_run) = (runs, None);
        }
        delete::runs_with_details(self.txn, &orphans)?;
        grown.dedup();
        self.trim_by_count(&grown)
    }

    fn write_runs(&mut self) -> Result<()> {
        let mut records = Vec::with_capacity(64 * self.entries.len());
        let mut changed = Vec::with_capacity(self.entries.len());
        let mut news_for_others = false;
        for entry in &self.entries {
            for run in &entry.schedule.runs {
                let old = entry.stored_run(run.id);
                if old == Some(run) {
                    continue;
                }
                let start = records.len();
                codec::encode_run(run, &mut records);
                changed.push((entry, run, old, start..records.len()));

                let is_one_off = entry.schedule.id.schedule().is_none();
                let frees_a_slot =
                    old.is_some_and(|old| group_of(entry, old).is_some() && old.claim.is_some());
                self.moved_keys |= is_one_off || frees_a_slot || group_of(entry, run).is_some();
                news_for_others |= frees_a_slot || (is_one_off && run.is_pending());
            }
        }
        changed.sort_unstable_by_key(|(_, run, ..)| run.id);

        let (mut values, rows): ([Vec<Param<'_>>; 4], _) = (Default::default(), changed.len());
        for (entry, run, old, record) in changed {
            let row = row_of(entry, run, &records[record]);
            let are_null = |cells: &[Param<'_>]| cells.iter().all(Param::is_null);
            let is_usual = are_null(&row[UNUSUAL..]);
            let kind = match old {
                _ if entry.is_new(run) => usize::from(!(is_usual && are_null(&row[..USUAL]))),
                Some(old) if is_usual && has_only_usual_columns(entry, old) => 2,
                _ => 3,
            };
            let (values, cells) = (&mut values[kind], &row[SPANS[kind].0..SPANS[kind].1]);
            values.reserve(if values.is_empty() { rows * (1 + cells.len()) } else { 0 });
            values.push(run.id.into());
            values.extend_from_slice(cells);
        }
        if news_for_others {
            self.txn.announce();
        }
        WRITES.iter().zip(&values).try_for_each(|(write, values)| self.txn.write(write, values))
    }
}

/// A new run leaves the view if older ones of its lane are not in it, so it cannot jump the queue.
fn hide_behind_unloaded(entry: &mut Entry, runs: &mut Vec<Run>) {
    let first_new = entry.first_new_run.unwrap_or(RunId::MAX);
    runs.retain(|run| {
        let unloaded = entry.schedule.unloaded.get_mut(Lane::of(run), Stage::Fresh);
        let hides = run.id >= first_new && run.is_fresh() && *unloaded > 0;
        *unloaded += u32::from(hides);
        !hides
    });
}

/// The group whose slot it takes while it is running.
fn group_of<'a>(entry: &'a Entry, run: &Run) -> Option<&'a str> {
    entry.schedule.definition.options.group.as_deref().filter(|_| run.state == RunState::Running)
}

/// Whether the stored row of an unfinished run has nothing from `UNUSUAL` on.
fn has_only_usual_columns(entry: &Entry, run: &Run) -> bool {
    !run.is_pending()
        && run.error.is_none()
        && run.late_at.is_none()
        && group_of(entry, run).is_none()
}

/// The values of `COLUMNS`.
fn row_of<'a>(entry: &'a Entry, run: &'a Run, record: &'a [u8]) -> [Param<'a>; COLUMNS.len()] {
    let (schedule, definition) = (&entry.schedule, &entry.schedule.definition);
    let is_one_off = matches!(schedule.id, Owner::OneOff(_));
    let in_lane = Stage::of(run).filter(|_| run.is_pending() && !is_one_off);
    let is_in_line = run.is_pending() && is_one_off;
    [
        Param::Text(run.args.as_deref()),
        Param::Int(is_one_off.then_some(entry.route.0)),
        Param::Text(is_one_off.then_some(&schedule.name)),
        Param::Text(is_one_off.then(|| definition.stored())),
        Param::Text(entry.unique_key.as_deref()),
        Param::Int(schedule.id.schedule()),
        (run.cause as i64).into(),
        run.scheduled_at.into(),
        run.fired_at.into(),
        (run.state as i64).into(),
        run.started_at.into(),
        run.finished_at.into(),
        i64::from(run.attempt).into(),
        Param::Bytes(record),
        Param::Int((run.count != 1).then_some(run.count as i64)),
        Param::Text(run.error.as_deref()),
        Param::Text(run.result.as_deref()),
        Param::Int(in_lane.map(|stage| lane_code(Lane::of(run), stage))),
        Param::Int(in_lane.map(|_| claim::rank(run, definition.options.overlap))),
        Param::Text(if is_in_line { Some(definition.group()) } else { group_of(entry, run) }),
        is_in_line.then_some(run.ready_at).into(),
        match run.cause {
            Cause::Enqueued => run.finished_at.map(|at| at + definition.options.keep),
            Cause::Delivery => is_in_line.then(|| run.fired_at + delivery::KEPT_FOR),
            _ => run.late_at,
        }
        .into(),
    ]
}
