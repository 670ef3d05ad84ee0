//! Writes a batch of schedules back, touching no more columns than have changed.

use std::sync::Arc;

use super::find::{FAILING, ON_A_STREAK, PAUSED, STREAK, STUCK};
use super::{Batch, Entry, Keys, Loaded, backlog, history, totals};
use crate::error::Result;
use crate::policy::{Level, Log, claim};
use crate::run::ScheduleId;
use crate::schedule::{Schedule, State};
use crate::store::{Param, Verb, Write};
use crate::time::{Span, Time};

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "state", "running", "pending", "flags", "fired", "touched",
    "rules", "route", "due", "ready", "slots",
    "name", "definition", "grp", "args",
];

const fn schedule_write(verb: Verb, columns: usize) -> Write {
    Write { verb, table: "cron_job", keys: &["id"], columns: COLUMNS.split_at(columns).0 }
}

/// Each writes more columns than the one before. Freeing names comes before taking them.
static WRITES: [Write; 4] = [
    schedule_write(Verb::Update, 6),
    schedule_write(Verb::Update, 11),
    schedule_write(Verb::Update, 15),
    schedule_write(Verb::Insert, 15),
];
static DELETE: Write = schedule_write(Verb::Delete, 0);
static POSTPONE: Write =
    Write { columns: &["flags", "due", "ready"], ..schedule_write(Verb::Update, 0) };

#[derive(Clone, Copy)]
enum Change {
    State,
    Keys,
    Definition,
    New,
}

impl Batch<'_> {
    /// Writes all that has changed, and forgets the batch. Returns whether any key moved.
    ///
    /// `history` is how many finished rows to keep, or `None` to leave that as it is.
    pub fn save(&mut self, history: Option<u32>) -> Result<bool> {
        self.file_history(history)?;
        let mut gone = Vec::new();
        for entry in &mut self.entries {
            backlog::rebalance(self.txn, entry)?;
            if is_gone(&entry.schedule) {
                gone.push((entry.schedule.id, entry.schedule.state.ring.filled));
            }
        }
        let moved = self.write_schedules()? | !gone.is_empty() | !self.unreadable.is_empty();
        self.erase(&gone)?;
        self.postpone_unreadable()?;
        totals::add(
            self.txn,
            &std::mem::take(&mut self.cx.counters),
            self.cx.rng.i64(0..totals::SHARDS),
        )?;
        self.carry_running();
        self.clear();
        Ok(moved)
    }

    fn carry_running(&mut self) {
        let Some(carried) = &mut self.carried else { return };
        for mut entry in self.entries.drain(..) {
            if entry.schedule.running() == 0 {
                carried.remove(&entry.schedule.id);
            } else {
                entry.loaded = Some(Loaded::new(&entry.schedule, keys_of(&entry), 0..0));
                carried.insert(entry.schedule.id, entry);
            }
        }
    }

    fn write_schedules(&mut self) -> Result<bool> {
        let mut states = Vec::with_capacity(self.loaded_states.len() * 2);
        let mut changes = Vec::with_capacity(self.entries.len());
        let mut news_for_others = false;
        for entry in self.entries.iter().filter(|entry| !is_gone(&entry.schedule)) {
            let start = states.len();
            encode(&entry.schedule.state, &mut states);
            let keys = keys_of(entry);
            let change = match &entry.loaded {
                None => Change::New,
                Some(old) if is_redefined(&entry.schedule, old) => Change::Definition,
                Some(old) if old.keys != keys => Change::Keys,
                Some(old) if self.loaded_states[old.state.clone()] != states[start..] => {
                    Change::State
                }
                Some(_) => continue,
            };
            news_for_others |=
                entry.loaded.as_ref().is_none_or(|old| brings_work_forward(old.keys, keys));
            changes.push((&entry.schedule, change, keys, start..states.len()));
        }
        // In key order, neighbouring rows share the work of finding their page.
        changes.sort_unstable_by_key(|(schedule, ..)| schedule.id);

        let mut values: [Vec<Param<'_>>; 4] = Default::default();
        for (schedule, change, keys, state) in &changes {
            let row = row_of(schedule, *keys, &states[state.clone()], self.cx.now);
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

    /// Deletes schedules, each with that many rows of history.
    fn erase(&mut self, schedules: &[(ScheduleId, u32)]) -> Result<()> {
        history::erase(self.txn, schedules)?;
        self.txn.write(&DELETE, &Vec::from_iter(schedules.iter().map(|(id, _)| (*id).into())))
    }

    pub(super) fn erase_unreadable(&mut self, id: ScheduleId) -> Result<()> {
        backlog::erase(self.txn, id)?;
        self.erase(&[(id, history::DEFAULT_SIZE)])
    }

    /// Moves unreadable rows out of the way of the others. Another process may be able to read them.
    fn postpone_unreadable(&mut self) -> Result<()> {
        let later = self.cx.now + Span::MINUTE;
        for row in std::mem::take(&mut self.unreadable) {
            self.cx.logs.push(Log { level: Level::Error, message: row.message() });
            self.txn
                .write(&POSTPONE, &[row.id.into(), STUCK.into(), later.into(), Param::Int(None)])?;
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

fn is_gone(schedule: &Schedule) -> bool {
    schedule.name.is_none() && schedule.state.live.is_empty()
}

fn is_redefined(schedule: &Schedule, old: &Loaded) -> bool {
    let same = Arc::ptr_eq(&schedule.definition, &old.definition)
        || schedule.definition.stored() == old.definition.stored();
    !same || schedule.args != old.args || schedule.name.is_some() != old.named
}

fn keys_of(Entry { schedule, route, .. }: &Entry) -> Keys {
    let slots = if schedule.definition.group().is_empty() { 0 } else { schedule.running() as i64 };
    Keys {
        route: *route,
        due: schedule.next().map(|plan| plan.due()),
        ready: claim::ready_at(schedule),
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
fn row_of<'a>(schedule: &'a Schedule, keys: Keys, state: &'a [u8], now: Time) -> [Param<'a>; 16] {
    let ailing = schedule.claims().any(|claim| claim.stuck().is_some());
    let failures = schedule.state.failures;
    let flags = [
        (schedule.state.paused, PAUSED),
        (failures > 0, FAILING),
        (ailing, STUCK),
        (failures >= STREAK, ON_A_STREAK),
    ];
    [
        schedule.id.into(),
        Param::Bytes(state),
        schedule.running().into(),
        schedule.pending().into(),
        flags.iter().map(|(set, bit)| i64::from(*set) * bit).sum::<i64>().into(),
        schedule.state.last_fired.into(),
        now.max(schedule.state.used.map_or(now, |used| used.at)).into(),
        Param::Int(schedule.state.plan.and_then(|plan| plan.basis).map(|basis| basis.rules.into())),
        keys.route.into(),
        keys.due.into(),
        keys.ready.into(),
        Param::Int(keys.slots),
        Param::Text(schedule.name.as_deref()),
        schedule.definition.stored().into(),
        schedule.definition.group().into(),
        Param::Text(schedule.args.as_deref()),
    ]
}
