//! Keeps a long queue out of its schedule's row, so that a step costs the same however long it is.
//!
//! Policy sees only the head of each lane. The rest waits in `cron_backlog`.

use super::find::Find;
use super::{Batch, Entry};
use crate::error::{Error, Result};
use crate::run::ScheduleId;
use crate::schedule::{Lane, LiveRun, Schedule};
use crate::store::{Param, Query, Txn, Verb, Write};

/// Fresh runs that a lane keeps in the row: more than one catch-up can add.
const HEAD: usize = 128;

static PARK: Write = Write {
    verb: Verb::Insert,
    table: "cron_backlog",
    keys: &["job", "lane", "seq"],
    columns: &["run"],
};
static UNPARK: Write = Write { verb: Verb::Delete, columns: &[], ..PARK };
static ERASE: Write = Write { keys: &["job"], ..UNPARK };

pub(super) fn rebalance(txn: &mut dyn Txn, entry: &mut Entry) -> Result<()> {
    let schedule = &mut entry.schedule;
    if !schedule.has_parked() && schedule.state.live.len() <= HEAD {
        return Ok(());
    }
    if schedule.name.is_none() {
        schedule.state.backlog = Default::default();
        return erase(txn, schedule.id);
    }
    let known = entry.loaded.as_ref().map_or(schedule.state.last_seq, |loaded| loaded.last_seq);
    for lane in Lane::ALL {
        let (queue_is_parked, mut kept) = (schedule.state.backlog[lane as usize] > 0, 0);
        let overflow = schedule.state.live.extract_if(.., |run| {
            let fresh = run.lane() == lane && run.is_fresh();
            let parks = fresh && run.seq > known && (queue_is_parked || kept >= HEAD);
            kept += usize::from(fresh && !parks);
            parks
        });
        let overflow = Vec::from_iter(overflow);
        park(txn, schedule.id, &overflow)?;
        schedule.state.backlog[lane as usize] += overflow.len() as u32;

        if kept < HEAD / 2 && schedule.state.backlog[lane as usize] > 0 {
            let sql =
                "SELECT run FROM cron_backlog WHERE job = $1 AND lane = $2 ORDER BY seq LIMIT $3";
            let next =
                read(txn, sql, &[schedule.id.into(), (lane as i64).into(), (HEAD - kept).into()])?;
            unpark(txn, schedule, next)?;
        }
    }
    Ok(())
}

impl Batch<'_> {
    /// Brings one run, if it is parked, to where policy can see it.
    pub fn fetch_run(&mut self, position: usize, seq: i64) -> Result<()> {
        let schedule = &mut self.entries[position].schedule;
        let found = one(self.txn, schedule, seq)?;
        unpark(self.txn, schedule, Vec::from_iter(found))
    }
}

pub fn one(txn: &mut dyn Txn, schedule: &Schedule, seq: i64) -> Result<Option<LiveRun>> {
    let sql = "SELECT run FROM cron_backlog WHERE job = $1 AND lane IN (0, 1, 2, 3) AND seq = $2";
    Ok(read(txn, sql, &[schedule.id.into(), seq.into()])?.pop())
}

/// Up to `limit` parked runs of each lane.
pub fn newest(txn: &mut dyn Txn, schedule: &Schedule, limit: usize) -> Result<Vec<LiveRun>> {
    let sql =
        "SELECT run FROM cron_backlog WHERE job = $1 AND lane = $2 ORDER BY seq DESC LIMIT $3";
    let mut runs = Vec::new();
    for lane in Lane::ALL.into_iter().filter(|lane| schedule.state.backlog[*lane as usize] > 0) {
        runs.extend(read(txn, sql, &[schedule.id.into(), (lane as i64).into(), limit.into()])?);
    }
    Ok(runs)
}

/// Copies every row to another store.
pub fn copy(from: &mut dyn Txn, to: &mut dyn Txn) -> Result<()> {
    for schedule in Find::Pending.ids(from)? {
        let runs = read(from, "SELECT run FROM cron_backlog WHERE job = $1", &[schedule.into()])?;
        park(to, schedule, &runs)?;
    }
    Ok(())
}

fn park(txn: &mut dyn Txn, schedule: ScheduleId, runs: &[LiveRun]) -> Result<()> {
    let encoded = Vec::from_iter(
        runs.iter().map(|run| postcard::to_stdvec(run).expect("a run is plain data")),
    );
    let rows = runs.iter().zip(&encoded).flat_map(|(run, bytes)| {
        [schedule.into(), (run.lane() as i64).into(), run.seq.into(), Param::Bytes(bytes)]
    });
    txn.write(&PARK, &Vec::from_iter(rows))
}

pub(super) fn erase(txn: &mut dyn Txn, schedule: ScheduleId) -> Result<()> {
    txn.write(&ERASE, &[schedule.into()])
}

fn read(txn: &mut dyn Txn, sql: &str, params: &[Param<'_>]) -> Result<Vec<LiveRun>> {
    txn.collect(Query::new(sql, params), |row| {
        postcard::from_bytes(row.bytes(0)?).map_err(|error| {
            Error::Unusable(format!("the store is damaged: a queued run cannot be read: {error}"))
        })
    })
}

fn unpark(txn: &mut dyn Txn, schedule: &mut Schedule, runs: Vec<LiveRun>) -> Result<()> {
    let keys = runs.iter().flat_map(|run| [schedule.id, run.lane() as i64, run.seq]);
    txn.write(&UNPARK, &Vec::from_iter(keys.map(Param::from)))?;
    for run in runs {
        let parked = &mut schedule.state.backlog[run.lane() as usize];
        *parked = parked.saturating_sub(1);
        schedule.state.live.push(run);
    }
    schedule.state.live.sort_by_key(|run| run.seq);
    Ok(())
}
