//! Deletes runs, and whole schedules.

use strum::VariantArray;

use super::find::Find;
use super::{Batch, history, save};
use crate::error::Result;
use crate::policy::manage;
use crate::run::RunId;
use crate::schedule::{Category, Kept, ScheduleId, Stage};
use crate::store::{Lock, Param, Query, Txn, Verb, Write};

static RUN: Write = Write { verb: Verb::Delete, table: "cron_run", keys: &["id"], columns: &[] };
static ATTEMPTS: Write = Write { table: "cron_attempt", keys: &["run"], ..RUN };
static OUTPUT: Write = Write { table: "cron_output", ..ATTEMPTS };

pub(super) fn kept_runs(txn: &mut dyn Txn, mut runs: Vec<Kept>) -> Result<()> {
    runs.sort_unstable_by_key(|kept| kept.run);
    let with_details = runs.iter().filter(|kept| kept.has_details);
    let with_details = Vec::from_iter(with_details.map(|kept| kept.run.into()));
    txn.write(&ATTEMPTS, &with_details)?;
    txn.write(&OUTPUT, &with_details)?;
    txn.write(&RUN, &Vec::from_iter(runs.iter().map(|kept| kept.run.into())))
}

/// For runs that may have records of attempts, or output.
pub(super) fn runs_with_details(txn: &mut dyn Txn, ids: &[RunId]) -> Result<()> {
    kept_runs(txn, ids.iter().map(|id| Kept { run: *id, has_details: true }).collect())
}

/// Deletes the runs whose ids a query selects, and returns how many.
pub(super) fn selected_runs(txn: &mut dyn Txn, query: Query<'_>) -> Result<usize> {
    let ids = txn.collect(query, |row| row.int(0))?;
    runs_with_details(txn, &ids).map(|()| ids.len())
}

impl Batch<'_> {
    /// Removes a loaded schedule, with its pending runs and its history.
    pub fn remove(&mut self, position: usize) -> Result<()> {
        self.load_running(position)?;
        let entry = &mut self.entries[position];
        let Some(id) = entry.schedule.id.schedule() else { return Ok(()) };
        if entry.schedule.counts().pending() > 0 || entry.unreadable_runs.take().is_some() {
            let sql = "SELECT id FROM cron_run WHERE schedule = $1 AND lane IS NOT NULL";
            selected_runs(self.txn, Query::new(sql, &[id.into()]))?;
        }
        let histories = std::mem::take(&mut entry.schedule.state.history);
        manage::remove(&mut entry.schedule);
        for (category, kept) in Category::VARIANTS.iter().copied().zip(histories) {
            let pages = history::read_pages(self.txn, id, category, kept.pages.clone())?;
            let paged = pages.into_iter().flat_map(|page| page.runs);
            kept_runs(self.txn, paged.chain(kept.oldest).chain(kept.newest).collect())?;
            let keys = history::keys(id, category, kept.pages).into_iter().map(Param::from);
            self.txn.write(&history::DELETE, &Vec::from_iter(keys))?;
        }
        Ok(())
    }

    /// Deletes a schedule that cannot be read. Its runs can only be found by reading them all.
    pub fn remove_unreadable(&mut self, id: ScheduleId) -> Result<()> {
        selected_runs(
            self.txn,
            Query::new("SELECT id FROM cron_run WHERE schedule + 0 = $1", &[id.into()]),
        )?;
        let sql = "DELETE FROM cron_history WHERE (page & $1) / 4 = $2";
        self.txn.number(sql, &[((1_i64 << history::OWNER_BITS) - 1).into(), id.into()])?;
        self.txn.announce();
        super::chains::forget(self.txn, &[id.into()])?;
        self.txn.write(&save::DELETE, &[id.into()])
    }

    /// Deletes a run that cannot be read.
    pub fn delete_unreadable_run(&mut self, id: RunId) -> Result<()> {
        let schedule =
            self.txn.number("SELECT schedule FROM cron_run WHERE id = $1", &[id.into()])?;
        runs_with_details(self.txn, &[id])?;
        for position in self.load(Find::Ids(schedule.as_slice()), Lock::Wait)? {
            // If a running run is now missing, it was the deleted one, so correct the count.
            self.load_running(position)?;
            self.entries[position].schedule.unloaded.clear(&[Stage::Running]);
        }
        self.txn.announce();
        Ok(())
    }
}
