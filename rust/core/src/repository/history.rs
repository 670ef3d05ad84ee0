//! Keeps each schedule's [`History`], and deletes the runs that retention no longer keeps.

use std::ops::Range;

use foldhash::HashMap;
use strum::VariantArray;

use super::codec::{self, Page};
use super::{Batch, delete};
use crate::error::Result;
use crate::policy::retention;
use crate::run::RunId;
use crate::schedule::{Category, History, Kept, ScheduleId, State};
use crate::store::{Param, Query, Txn, Verb, Write};
use crate::time::Time;

pub(super) static INSERT: Write =
    Write { verb: Verb::Upsert, table: "cron_history", keys: &["page"], columns: &["runs"] };
pub(super) static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..INSERT };

/// The low bits of a page's key name its schedule and category.
pub(super) const OWNER_BITS: u32 = 40;
/// How many pages of one history a single save deletes. Expiry takes care of the rest.
const PAGES_AT_ONCE: usize = 8;

/// The page's number comes first, so that schedules which fire together write side by side.
fn key(schedule: ScheduleId, category: Category, number: u64) -> i64 {
    (number << OWNER_BITS) as i64 & i64::MAX | schedule << 2 | category as i64
}

pub(super) fn keys(schedule: ScheduleId, category: Category, numbers: Range<u64>) -> Vec<i64> {
    numbers.map(|number| key(schedule, category, number)).collect()
}

pub(super) fn read_pages(
    txn: &mut dyn Txn,
    schedule: ScheduleId,
    category: Category,
    numbers: Range<u64>,
) -> Result<Vec<Page>> {
    Ok(read(txn, &keys(schedule, category, numbers))?.into_values().collect())
}

/// A page that is damaged is left out. Its runs can still be read by id, and in SQL.
fn read(txn: &mut dyn Txn, keys: &[i64]) -> Result<HashMap<i64, Page>> {
    let mut pages = HashMap::default();
    if !keys.is_empty() {
        let sql = "SELECT page, runs FROM cron_history WHERE page = ANY($1)";
        txn.select(Query::new(sql, &[Param::Ints(keys)]), &mut |row| {
            let page = row.bytes(1).ok().and_then(|bytes| codec::decode_page(bytes).ok());
            pages.extend(Some(row.int(0)?).zip(page));
            Ok(())
        })?;
    }
    Ok(pages)
}

/// Names one history of a batch.
type Which = (usize, Category);

impl Batch<'_> {
    fn state(&mut self, position: usize) -> &mut State {
        &mut self.entries[position].schedule.state
    }

    fn histories(positions: &[usize]) -> impl Iterator<Item = Which> {
        positions.iter().flat_map(|at| Category::VARIANTS.iter().map(|category| (*at, *category)))
    }

    /// Deletes the runs that these schedules have too many of, and pages out their newest.
    pub(super) fn trim_by_count(&mut self, positions: &[usize]) -> Result<()> {
        let (mut over, mut gone) = (Vec::from_iter(Batch::histories(positions)), Vec::new());
        for _ in 0..PAGES_AT_ONCE {
            over.retain(|(at, category)| retention::is_over_count(self.state(*at), *category));
            self.load_oldest(&over)?;
            for (position, category) in &over {
                let state = self.state(*position);
                while retention::is_over_count(state, *category)
                    && let Some(kept) = state.forget_oldest(*category)
                {
                    gone.push(kept);
                }
            }
        }
        delete::kept_runs(self.txn, gone)?;
        self.page_out(positions)
    }

    /// Deletes one page at most from each history of these schedules that has expired runs.
    pub(super) fn trim_expired(&mut self, positions: &[usize]) -> Result<()> {
        let now = self.cx.now;
        let is_due = |expiry: Option<Time>| expiry.is_some_and(|at| at <= now);
        let mut due = Vec::from_iter(Batch::histories(positions));
        due.retain(|(at, category)| is_due(retention::next_expiry(self.state(*at), *category)));
        self.load_oldest(&due)?;

        let mut ids = Vec::new();
        for (position, category) in &due {
            ids.extend(
                self.state(*position).history[*category as usize].oldest.iter().map(|it| it.run),
            );
        }
        let (finished, mut gone) = (finish_times(self.txn, &ids)?, Vec::new());
        for (position, category) in due {
            let state = self.state(position);
            while let Some(oldest) = state.history[category as usize].oldest.front() {
                let at = finished.get(&oldest.run).copied().unwrap_or(Time::MIN);
                let count = state.history[category as usize].count();
                if !is_due(retention::expiry(state, category, count, at)) {
                    state.history[category as usize].oldest_finished = Some(at);
                    break;
                }
                gone.extend(state.forget_oldest(category));
            }
        }
        delete::kept_runs(self.txn, gone)
    }

    /// Makes sure that each of these histories has its oldest runs in `oldest`.
    fn load_oldest(&mut self, histories: &[Which]) -> Result<()> {
        let (mut wanted, mut keys) = (Vec::new(), Vec::new());
        for (position, category) in histories.iter().copied() {
            let id = self.entries[position].schedule.id.schedule().unwrap_or_default();
            let history = &mut self.state(position).history[category as usize];
            if !history.oldest.is_empty() {
                continue;
            }
            if let Some(number) = history.pages.next() {
                wanted.push((position, category));
                keys.push(key(id, category, number));
            } else {
                let page = history.take_page();
                history.oldest = page.into();
            }
        }
        let mut pages = read(self.txn, &keys)?;
        for ((position, category), key) in wanted.into_iter().zip(&keys) {
            let runs = pages.remove(key).map(|page| page.runs).unwrap_or_default();
            self.state(position).history[category as usize].oldest = runs.into();
        }
        keys.sort_unstable();
        self.txn.write(&DELETE, &Vec::from_iter(keys.into_iter().map(Param::from)))
    }

    fn page_out(&mut self, positions: &[usize]) -> Result<()> {
        let (mut bytes, mut pages) = (Vec::new(), Vec::new());
        for (position, category) in Batch::histories(positions) {
            let id = self.entries[position].schedule.id.schedule().unwrap_or_default();
            let history = &mut self.state(position).history[category as usize];
            let full = history.newest.len() / History::PAGE * History::PAGE;
            for runs in history.newest[..full].chunks(History::PAGE) {
                let (start, highest_older) = (bytes.len(), history.highest_older);
                codec::encode_page(&Page { runs: runs.into(), highest_older }, &mut bytes);
                pages.push((key(id, category, history.pages.end), start..bytes.len()));
                history.pages.end += 1;
                history.highest_older = Kept::highest(runs).max(highest_older);
            }
            history.newest.drain(..full);
        }
        pages.sort_unstable_by_key(|(key, _)| *key);
        let rows =
            pages.into_iter().flat_map(|(key, span)| [key.into(), Param::Bytes(&bytes[span])]);
        self.txn.write(&INSERT, &Vec::from_iter(rows))
    }
}

fn finish_times(txn: &mut dyn Txn, ids: &[RunId]) -> Result<HashMap<RunId, Time>> {
    let sql = "SELECT id, finished_at FROM cron_run WHERE id = ANY($1)";
    let rows = txn.collect(Query::new(sql, &[Param::Ints(ids)]), |row| {
        Ok((row.int(0)?, row.time(1).ok().flatten().unwrap_or(Time::MIN)))
    })?;
    Ok(rows.into_iter().collect())
}
