//! Converts the schedules of format 1, with all their runs.

use std::sync::Arc;

use foldhash::HashMap;

use super::format1::{self, LiveRun, SCHEDULE_BITS};
use crate::definition::{Definition, Retention};
use crate::error::{Error, Result};
use crate::policy::trouble::STREAK;
use crate::repository::Batch;
use crate::repository::routes::Route;
use crate::run::{AttemptRecord, AttemptState, Cause, Claim, Place, Run, RunId, RunState};
use crate::schedule::{
    Basis, Failing, Owner, Plan, Schedule, ScheduleId, Skips, State, Trouble, Used,
};
use crate::store::{Param, Query, Row};
use crate::time::Time;
use crate::worker::Worker;

const SCHEDULES_AT_ONCE: usize = 200;

struct OldSchedule {
    id: ScheduleId,
    name: Option<Arc<str>>,
    definition: String,
    bytes: Vec<u8>,
    /// `None` if the bytes cannot be read.
    state: Option<format1::State>,
    args: Option<Arc<str>>,
    route: Route,
}

/// Bytes that cannot be read, and the statement that carries them over into the new row.
type Damaged = (&'static str, i64, Vec<u8>);

/// Returns the highest run id that they have ever had.
pub fn convert_all(batch: &mut Batch<'_>, workers: &[Worker]) -> Result<RunId> {
    let sql = "SELECT id, name, definition, state, args, route FROM cron_job WHERE id > $1 ORDER BY id LIMIT $2";
    let (mut after, mut last_run) = (0, 0);
    loop {
        let chunk =
            batch.txn.collect(Query::new(sql, &[after.into(), SCHEDULES_AT_ONCE.into()]), read)?;
        let Some(last) = chunk.last() else { return Ok(last_run) };
        after = last.id;
        let (mut finished, mut damaged) = (finished_runs(batch, &chunk)?, Vec::new());
        for old in chunk {
            let runs = finished.remove(&old.id).unwrap_or_default();
            let last_seq = old.state.as_ref().map_or(0, |state| state.last_seq);
            last_run = last_run.max(id_of(old.id, last_seq)?);
            // A removed schedule only waited for runs that were never to be recorded.
            if old.name.is_some() {
                let position = convert(batch, old, runs, workers, &mut damaged)?;
                let ids = batch.entries[position].schedule.runs.iter().map(|run| run.id);
                last_run = ids.fold(last_run, RunId::max);
            }
        }
        batch.save()?;
        for (sql, id, bytes) in damaged {
            let marked = [&[1], &bytes[..]].concat();
            batch.txn.number(sql, &[id.into(), Param::Bytes(&marked)])?;
        }
    }
}

fn read(row: &dyn Row) -> Result<OldSchedule> {
    let bytes = row.bytes(3).unwrap_or_default();
    Ok(OldSchedule {
        id: row.int(0)?,
        name: row.maybe_text(1)?.map(Arc::from),
        definition: row.text(2).unwrap_or_default().into(),
        state: postcard::from_bytes(bytes).ok(),
        bytes: bytes.into(),
        args: row.maybe_text(4)?.map(Arc::from),
        route: Route(row.int(5)?),
    })
}

fn id_of(schedule: ScheduleId, seq: i64) -> Result<RunId> {
    format1::run_id(schedule, seq).ok_or_else(|| {
        Error::Unusable(
            "the store cannot be upgraded: a schedule has had over a billion runs".into(),
        )
    })
}

/// For each schedule, the runs in its ring, in the order in which they finished.
fn finished_runs(
    batch: &mut Batch<'_>,
    chunk: &[OldSchedule],
) -> Result<HashMap<ScheduleId, Vec<Run>>> {
    let sql = "SELECT place, seq, state, cause, scheduled_at, fired_at, started_at, finished_at, \
               attempt, ticks, error FROM cron_run_1 WHERE place = ANY($1)";
    let mut places = Vec::new();
    for old in chunk {
        match &old.state {
            Some(state) => {
                let slots = (state.ring.next..state.ring.filled).chain(0..state.ring.next);
                places.extend(slots.map(|slot| i64::from(slot) << SCHEDULE_BITS | old.id));
            }
            None => {
                let sql = "SELECT place FROM cron_run_1 WHERE place & $1 = $2 ORDER BY seq";
                let params = [((1_i64 << SCHEDULE_BITS) - 1).into(), old.id.into()];
                places.extend(batch.txn.collect(Query::new(sql, &params), |row| row.int(0))?);
            }
        }
    }
    let schedule_of = |place: i64| place & ((1 << SCHEDULE_BITS) - 1);
    let mut by_schedule = HashMap::<_, Vec<_>>::default();
    for places in places.chunks(10_000) {
        let rows = batch.txn.collect(Query::new(sql, &[Param::Ints(places)]), |row| {
            let (place, started_at) = (row.int(0)?, row.time(6)?);
            let (id, cause) = (id_of(schedule_of(place), row.int(1)?)?, cause_of(row.int(3)?));
            let state = RunState::from_repr(row.int(2)? as usize).filter(|it| it.is_finished());
            let run = Run {
                state: state.unwrap_or(RunState::Failed),
                started_at,
                finished_at: row.time(7)?,
                attempt: row.int(8)? as u32,
                token: row.int(8)? as u32,
                count: row.int(9)? as u64,
                error: row.maybe_text(10)?.map(Arc::from),
                place: started_at.map(|_| Arc::default()),
                ..Run::new(id, cause, Time(row.int(4)?), Time(row.int(5)?))
            };
            Ok((place, run))
        })?;
        let mut rows = HashMap::from_iter(rows);
        for (place, run) in places.iter().filter_map(|place| rows.remove_entry(place)) {
            by_schedule.entry(schedule_of(place)).or_default().push(run);
        }
    }
    Ok(by_schedule)
}

fn cause_of(code: i64) -> Cause {
    Cause::from_repr(code as usize).unwrap_or(Cause::Timer)
}

fn convert(
    batch: &mut Batch<'_>,
    old: OldSchedule,
    mut runs: Vec<Run>,
    workers: &[Worker],
    damaged: &mut Vec<Damaged>,
) -> Result<usize> {
    let has_backlog = old.state.as_ref().is_none_or(|state| state.backlog != [0; 4]);
    let mut state = old.state.unwrap_or_else(|| {
        damaged.push(("UPDATE cron_schedule SET state = $2 WHERE id = $1", old.id, old.bytes));
        format1::State::default()
    });
    let mut unfinished = Vec::new();
    for live in std::mem::take(&mut state.live) {
        unfinished.push(live_run(batch, old.id, live, workers)?);
    }
    if has_backlog {
        let (sql, params) = ("SELECT seq, run FROM cron_backlog WHERE job = $1", [old.id.into()]);
        let read = |row: &dyn Row| Ok((row.int(0)?, row.bytes(1).unwrap_or_default().to_vec()));
        for (seq, bytes) in batch.txn.collect(Query::new(sql, &params), read)? {
            unfinished.push(match postcard::from_bytes(&bytes) {
                Ok(live) => live_run(batch, old.id, live, workers)?,
                Err(_) => {
                    let id = id_of(old.id, seq)?;
                    damaged.push(("UPDATE cron_run SET record = $2 WHERE id = $1", id, bytes));
                    Run::new(id, Cause::Backfill, batch.cx.now, batch.cx.now)
                }
            });
        }
    }
    unfinished.sort_unstable_by_key(|run| run.id);
    runs.extend(unfinished);

    let state = convert_state(old.id, state, &runs, batch.cx.rng.u64(..))?;
    for run in &mut runs {
        run.args = old.args.clone();
        run.key_seed = if run.cause.is_tick() { state.key_seed } else { batch.cx.rng.u64(..) };
    }
    let definition = batch.definitions.parse(&old.definition);
    let definition = definition.unwrap_or_else(|_| Definition::opaque(&old.definition).into());
    let new = Schedule::new(Owner::Schedule(old.id), old.name.unwrap_or_default(), definition);
    Ok(batch.insert(Schedule { args: old.args, state, runs, ..new }, old.route))
}

fn convert_state(
    id: ScheduleId,
    old: format1::State,
    runs: &[Run],
    key_seed: u64,
) -> Result<State> {
    let skips = old.skips.filter(|skips| skips.slot.is_some()).map(|skips| {
        Ok(Skips {
            run: id_of(id, skips.seq)?,
            first: skips.first,
            since: skips.since,
            count: skips.count,
        })
    });
    let running = || runs.iter().filter(|run| run.claim.is_some());
    let failed = runs.iter().rfind(|run| run.state == RunState::Failed || run.retrying);
    let failing = failed.filter(|run| old.failures >= if run.retrying { STREAK } else { 1 });
    let failing = failing.map(|run| Failing {
        run: run.id,
        tick: run.scheduled_at,
        is_final: !run.retrying,
        was_told: false,
    });
    Ok(State {
        trouble: failing.map(|_| Trouble { failing, ..Trouble::default() }.into()),
        usual_duration: old.last_duration.unwrap_or_default(),
        plan: old.plan.map(|plan| Plan {
            tick: plan.tick,
            jitter: plan.jitter,
            basis: plan.basis.map(|(rules, offset)| Basis { rules, offset }),
        }),
        used: old.used.map(|(tick, at)| Used { tick, at }),
        paused: old.paused,
        key_seed,
        skips: skips.transpose()?,
        retention: match old.ring.size {
            100 => None,
            // The state was unreadable, so none of its history may go.
            0 => Some(Retention::Count(u32::MAX)),
            size => Some(Retention::Count(size)),
        },
        stuck: running().filter_map(Run::stuck).count() as u32,
        last_claimed: running().filter_map(|run| run.started_at).max(),
        last_started: old.last_started,
        last_finished: old.last_finished,
        last_success: old.last_success,
        last_duration: old.last_duration,
        failures: old.failures,
        last_error: old.last_error.map(Arc::from),
        ..State::default()
    })
}

fn live_run(
    batch: &mut Batch<'_>,
    schedule: ScheduleId,
    old: LiveRun,
    workers: &[Worker],
) -> Result<Run> {
    let mut run = Run {
        ready_at: old.ready_at,
        started_at: old.started_at,
        attempt: old.attempt,
        token: old.attempt,
        failures: old.failures,
        crashes: old.crashes,
        was_lost: old.crashes > 0,
        retrying: old.retrying,
        error: old.error.map(Arc::from),
        ..Run::new(
            id_of(schedule, old.seq)?,
            cause_of(old.cause.into()),
            old.scheduled_at,
            old.fired_at,
        )
    };
    if let Some(format1::Claim { worker, at, is_retry, timed_out, cancelled, .. }) = old.claim {
        let previous_start = run.started_at.replace(at);
        run.claim = Some(Claim {
            worker,
            is_retry,
            is_queued: false,
            previous_start,
            timed_out,
            cancelled,
        });
        let process = workers.iter().find(|it| it.id == worker).map(|it| &it.info.process);
        let place = process.map(|process| Place { host: process.host.clone(), pid: process.pid });
        (run.state, run.place) = (RunState::Running, Some(place.unwrap_or_default().into()));
    } else if let Some(started_at) = run.started_at.filter(|_| run.retrying) {
        // Of its attempts so far, format 1 knew only the start and the error of the last.
        run.has_details = true;
        batch.cx.attempts.push(AttemptRecord {
            claim: run.claim_id(),
            number: run.attempt,
            state: AttemptState::Failed,
            started_at,
            finished_at: None,
            error: run.error.clone(),
            place: Arc::default(),
        });
    }
    Ok(run)
}
