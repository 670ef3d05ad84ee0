//! Writes a batch of jobs back, touching no more columns than have changed.

use std::sync::Arc;

use super::find::{AILING, FAILING, ON_A_STREAK, PAUSED, STREAK};
use super::{Entry, Keys, Ledger, Loaded, backlog, history, totals};
use crate::error::Result;
use crate::job::{Job, State};
use crate::policy::{Level, Log, claim};
use crate::run::JobId;
use crate::store::{Param, Verb, Write};
use crate::time::{Span, Time};

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "state", "running", "pending", "flags", "fired", "touched",
    "rules", "route", "due", "ready", "slots",
    "name", "definition", "grp", "args",
];

const fn job_write(verb: Verb, columns: usize) -> Write {
    Write { verb, table: "cron_job", keys: &["id"], columns: COLUMNS.split_at(columns).0 }
}

/// Each writes more columns than the one before. Freeing names comes before taking them.
static WRITES: [Write; 4] = [
    job_write(Verb::Update, 6),
    job_write(Verb::Update, 11),
    job_write(Verb::Update, 15),
    job_write(Verb::Insert, 15),
];
static DELETE: Write = job_write(Verb::Delete, 0);
static POSTPONE: Write =
    Write { columns: &["flags", "due", "ready"], ..job_write(Verb::Update, 0) };

#[derive(Clone, Copy)]
enum Change {
    State,
    Keys,
    Definition,
    New,
}

impl Ledger<'_> {
    /// Writes all that has changed, and forgets the batch. Returns whether any key moved.
    ///
    /// `history` is how many finished rows to keep, or `None` to leave that as it is.
    pub fn save(&mut self, history: Option<u32>) -> Result<bool> {
        self.file_history(history)?;
        let mut gone = Vec::new();
        for entry in &mut self.entries {
            backlog::rebalance(self.txn, entry)?;
            if is_gone(&entry.job) {
                gone.push((entry.job.id, entry.job.state.ring.filled));
            }
        }
        let moved = self.write_jobs()? | !gone.is_empty() | !self.unreadable.is_empty();
        self.erase(&gone)?;
        self.postpone_unreadable()?;
        totals::add(
            self.txn,
            &std::mem::take(&mut self.cx.tally),
            self.cx.rng.i64(0..totals::SHARDS),
        )?;
        self.carry_running();
        self.clear();
        Ok(moved)
    }

    fn carry_running(&mut self) {
        let Some(carried) = &mut self.carried else { return };
        for mut entry in self.entries.drain(..) {
            if entry.job.running() == 0 {
                carried.remove(&entry.job.id);
            } else {
                entry.loaded = Some(Loaded::new(&entry.job, keys_of(&entry), 0..0));
                carried.insert(entry.job.id, entry);
            }
        }
    }

    fn write_jobs(&mut self) -> Result<bool> {
        let mut states = Vec::with_capacity(self.loaded_states.len() * 2);
        let mut changes = Vec::with_capacity(self.entries.len());
        let mut news_for_others = false;
        for entry in self.entries.iter().filter(|entry| !is_gone(&entry.job)) {
            let start = states.len();
            encode(&entry.job.state, &mut states);
            let keys = keys_of(entry);
            let change = match &entry.loaded {
                None => Change::New,
                Some(old) if is_redefined(&entry.job, old) => Change::Definition,
                Some(old) if old.keys != keys => Change::Keys,
                Some(old) if self.loaded_states[old.state.clone()] != states[start..] => {
                    Change::State
                }
                Some(_) => continue,
            };
            news_for_others |=
                entry.loaded.as_ref().is_none_or(|old| brings_work_forward(old.keys, keys));
            changes.push((&entry.job, change, keys, start..states.len()));
        }
        // In key order, neighbouring rows share the work of finding their page.
        changes.sort_unstable_by_key(|(job, ..)| job.id);

        let mut values: [Vec<Param<'_>>; 4] = Default::default();
        for (job, change, keys, state) in &changes {
            let row = row_of(job, *keys, &states[state.clone()], self.cx.now);
            let width = 1 + WRITES[*change as usize].columns.len();
            values[*change as usize].extend_from_slice(&row[..width]);
        }
        for (write, values) in WRITES.iter().zip(&values) {
            self.txn.write(write, values)?;
        }
        if news_for_others {
            self.txn.announce();
        }
        Ok(values[Change::Keys as usize..].iter().any(|values| !values.is_empty()))
    }

    /// Deletes jobs, each with that many rows of history.
    fn erase(&mut self, jobs: &[(JobId, u32)]) -> Result<()> {
        history::erase(self.txn, jobs)?;
        self.txn.write(&DELETE, &Vec::from_iter(jobs.iter().map(|(id, _)| (*id).into())))
    }

    pub(super) fn erase_unreadable(&mut self, id: JobId) -> Result<()> {
        backlog::erase(self.txn, id)?;
        self.erase(&[(id, history::DEFAULT_SIZE)])
    }

    /// Moves unreadable rows out of the way of the others. Another process may be able to read them.
    fn postpone_unreadable(&mut self) -> Result<()> {
        let later = self.cx.now + Span::MINUTE;
        for row in std::mem::take(&mut self.unreadable) {
            self.cx.logs.push(Log { level: Level::Error, message: row.complaint() });
            self.txn.write(
                &POSTPONE,
                &[row.id.into(), AILING.into(), later.into(), Param::Int(None)],
            )?;
        }
        Ok(())
    }
}

/// Appends it. Most states are small, and filling a slice is much quicker than growing a vector.
fn encode(state: &State, out: &mut Vec<u8>) {
    match postcard::to_slice(state, &mut [0; 256]) {
        Ok(bytes) => out.extend_from_slice(bytes),
        Err(_) => out.extend(postcard::to_stdvec(state).expect("state is plain data")),
    }
}

fn is_gone(job: &Job) -> bool {
    job.name.is_none() && job.state.live.is_empty()
}

fn is_redefined(job: &Job, old: &Loaded) -> bool {
    let same = Arc::ptr_eq(&job.definition, &old.definition)
        || job.definition.stored() == old.definition.stored();
    !same || job.args != old.args || job.name.is_some() != old.named
}

fn keys_of(Entry { job, route, .. }: &Entry) -> Keys {
    let slots = if job.definition.group().is_empty() { 0 } else { job.running() as i64 };
    Keys {
        route: *route,
        due: job.next().map(|plan| plan.due()),
        ready: claim::ready_at(job),
        slots: (slots > 0).then_some(slots),
    }
}

/// Whether a process that sleeps until the old times would now oversleep.
fn brings_work_forward(old: Keys, new: Keys) -> bool {
    let sooner = |old: Option<Time>, new: Option<Time>| {
        new.is_some_and(|new| old.is_none_or(|old| new < old))
    };
    sooner(old.due, new.due)
        || sooner(old.ready, new.ready)
        || new.slots < old.slots
        || new.route != old.route
}

/// The id, then `COLUMNS`.
fn row_of<'a>(job: &'a Job, keys: Keys, state: &'a [u8], now: Time) -> [Param<'a>; 16] {
    let ailing = job.claims().any(|claim| claim.stuck().is_some());
    let failures = job.state.failures;
    let flags = [
        (job.state.paused, PAUSED),
        (failures > 0, FAILING),
        (ailing, AILING),
        (failures >= STREAK, ON_A_STREAK),
    ];
    [
        job.id.into(),
        Param::Bytes(state),
        job.running().into(),
        job.pending().into(),
        flags.iter().map(|(set, bit)| i64::from(*set) * bit).sum::<i64>().into(),
        job.state.last_fired.into(),
        now.max(job.state.used.map_or(now, |used| used.at)).into(),
        Param::Int(job.state.plan.and_then(|plan| plan.basis).map(|basis| basis.rules.into())),
        keys.route.into(),
        keys.due.into(),
        keys.ready.into(),
        Param::Int(keys.slots),
        Param::Text(job.name.as_deref()),
        job.definition.stored().into(),
        job.definition.group().into(),
        Param::Text(job.args.as_deref()),
    ]
}
