//! Writes a batch of schedules back, touching no more columns than have changed.

use std::sync::Arc;

use super::define::ONCE_ADDED;
use super::find::{PAUSED, REMOVED, WATCHED};
use super::routes::Route;
use super::{Batch, Entry, Keys, Loaded, chains, codec, totals};
use crate::definition::Definition;
use crate::error::Result;
use crate::policy::{claim, deadline, retention, trouble};
use crate::schedule::{Counts, Owner, Schedule, ScheduleId, Stage, Trouble};
use crate::store::{Param, Verb, Write};
use crate::time::Time;

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "state", "flags", "touched",
    "rules", "due",
    "route", "ready",
    "check_at",
    "name", "definition", "grp", "args", "former_name",
];

const fn schedule_write(verb: Verb, columns: usize) -> Write {
    Write { verb, table: "cron_schedule", keys: &["id"], columns: COLUMNS.split_at(columns).0 }
}

/// By `Change`. Each writes more columns than the one before.
static WRITES: [Write; 6] = [
    schedule_write(Verb::Update, 3),
    schedule_write(Verb::Update, 5),
    schedule_write(Verb::Update, 7),
    schedule_write(Verb::Update, 8),
    schedule_write(Verb::Update, 13),
    schedule_write(Verb::Insert, 13),
];
pub(super) static DELETE: Write = schedule_write(Verb::Delete, 0);
pub(super) static INSERT: &Write = &WRITES[Change::New as usize];

#[derive(Clone, Copy, PartialEq)]
enum Change {
    State,
    Due,
    Keys,
    CheckAt,
    Definition,
    New,
}

impl Batch<'_> {
    /// Writes all that has changed, and forgets the batch. Returns whether what there is to do may
    /// have changed.
    pub fn save(&mut self) -> Result<bool> {
        self.save_runs()?;
        self.pass_on_endings()?;
        // This comes after the runs, so that a message which has just been claimed gains nothing.
        if self.add_deliveries()? {
            self.save_runs()?;
        }
        self.refill_pending()?;
        self.write_schedules()?;
        let counters = std::mem::take(&mut self.cx.counters);
        totals::add(self.txn, &counters, self.cx.rng.i64(0..totals::SHARDS))?;
        self.cache_running();
        self.clear();
        Ok(std::mem::take(&mut self.moved_keys))
    }

    /// Only an entry that has all its pending runs in view is kept, since the view is not refilled.
    fn cache_running(&mut self) {
        let Some(cache) = &mut self.cache else { return };
        for entry in self.entries.drain(..) {
            let is_whole =
                entry.schedule.unloaded.pending() == 0 && entry.unreadable_runs.is_none();
            if is_whole && entry.schedule.runs.iter().any(|run| run.claim.is_some()) {
                cache.insert(entry.schedule.id, entry);
            } else {
                cache.remove(&entry.schedule.id);
            }
        }
    }

    fn write_schedules(&mut self) -> Result<()> {
        let mut states = Vec::with_capacity(128 * self.entries.len());
        let (mut changes, mut gone) = (Vec::with_capacity(self.entries.len()), Vec::new());
        let (mut news_for_others, mut relinked, mut unlinked) = (false, Vec::new(), Vec::new());
        for entry in &mut self.entries {
            let Owner::Schedule(id) = entry.schedule.id else { continue };
            let counts = stored_counts(entry);
            if entry.schedule.state.removed && counts.running() == 0 {
                gone.push(id.into());
                unlinked.extend(follows(&entry.schedule.definition).then_some(Param::from(id)));
                continue;
            }
            let start = states.len();
            codec::encode_state(&entry.schedule.state, &counts, &mut states);
            let keys = keys_of(entry);
            let old = entry.loaded.replace(Loaded::new(&entry.schedule, keys, 0..0));
            let change = match &old {
                None => Change::New,
                Some(_) if std::mem::take(&mut entry.is_renamed) => Change::Definition,
                Some(old) if is_redefined(&entry.schedule, old) => Change::Definition,
                Some(old) if old.keys.check_at != keys.check_at => Change::CheckAt,
                Some(old) if old.keys != Keys { due: old.keys.due, ..keys } => Change::Keys,
                Some(old) if old.keys != keys => Change::Due,
                Some(old) if self.loaded_states[old.state.clone()] != states[start..] => {
                    Change::State
                }
                Some(_) => continue,
            };
            if let Change::New | Change::Definition = change {
                let followed = old.as_ref().is_some_and(|old| follows(&old.definition));
                if follows(&entry.schedule.definition) {
                    relinked.push((id, &entry.schedule));
                } else if followed {
                    unlinked.push(id.into());
                }
            }
            news_for_others |= old.is_none_or(|old| brings_work_forward(old.keys, keys));
            self.moved_keys |= change != Change::State;
            changes.push((id, &entry.schedule, change, keys, start..states.len()));
        }
        // In key order, neighbouring rows share the work of finding their page.
        changes.sort_unstable_by_key(|(id, ..)| *id);

        let mut values: [Vec<Param<'_>>; WRITES.len()] = Default::default();
        for (id, schedule, change, keys, state) in &changes {
            let row = row_of(*id, schedule, *keys, &states[state.clone()], self.cx.now);
            let width = 1 + WRITES[*change as usize].columns.len();
            let values = &mut values[*change as usize];
            values.reserve(if values.is_empty() { width * changes.len() } else { 0 });
            values.extend_from_slice(&row[..width]);
        }
        for (write, values) in WRITES.iter().zip(&values) {
            self.txn.write(write, values)?;
        }
        chains::relink(self.txn, &relinked)?;
        chains::forget(self.txn, &unlinked)?;
        self.moved_keys |= !gone.is_empty();
        if news_for_others {
            self.txn.announce();
        }
        self.txn.write(&DELETE, &gone)
    }
}

fn follows(definition: &Definition) -> bool {
    !definition.timing.rule.upstream().is_empty()
}

fn stored_counts(entry: &Entry) -> Counts {
    let mut counts = entry.schedule.counts();
    if let Some(unreadable) = &entry.unreadable_runs {
        for (lane, stage) in Counts::cells(Stage::PENDING) {
            *counts.get_mut(lane, stage) += unreadable.get(lane, stage);
        }
    }
    counts
}

fn is_redefined(schedule: &Schedule, old: &Loaded) -> bool {
    let same = Arc::ptr_eq(&schedule.definition, &old.definition)
        || schedule.definition.stored() == old.definition.stored();
    !same || schedule.args != old.args
}

fn keys_of(Entry { schedule, route, .. }: &Entry) -> Keys {
    let reminder = schedule.state.trouble.as_ref().and_then(|trouble| trouble.remind_at);
    let pause_ends = schedule.state.pauses.as_ref().and_then(|pauses| pauses.next_end());
    let checks = [
        retention::next_trim(&schedule.state),
        deadline::of_next_tick(schedule),
        reminder,
        pause_ends,
    ];
    Keys {
        route: if schedule.state.removed { Route::NONE } else { *route },
        due: schedule.next().map(|plan| plan.due()),
        ready: claim::ready_at(schedule),
        check_at: checks.into_iter().flatten().min(),
    }
}

/// Whether a process that sleeps until the old times would now oversleep.
fn brings_work_forward(old: Keys, new: Keys) -> bool {
    let sooner = |old: Option<Time>, new: Option<Time>| {
        new.is_some_and(|new| old.is_none_or(|old| new < old))
    };
    sooner(old.due, new.due) || sooner(old.ready, new.ready) || new.route != old.route
}

/// The id, then `COLUMNS`.
fn row_of<'a>(
    id: ScheduleId,
    schedule: &'a Schedule,
    keys: Keys,
    bytes: &'a [u8],
    now: Time,
) -> [Param<'a>; 1 + COLUMNS.len()] {
    let state = &schedule.state;
    let once_added = state.past.as_ref().and_then(|past| past.added.as_ref());
    let has_trouble =
        |it: &Trouble| it.failing.is_some() || it.missed.is_some() || it.late.is_some();
    let is_waiting_long = keys.ready.is_some() && state.used.map(|used| used.tick) > keys.ready;
    let is_watched = is_waiting_long
        || state.last_claimed.is_some()
        || follows(&schedule.definition)
        || trouble::calendar_end(schedule).is_some()
        || state.trouble.as_deref().is_some_and(has_trouble);
    let flags = i64::from(state.paused) * PAUSED + i64::from(is_watched) * WATCHED;
    [
        id.into(),
        Param::Bytes(bytes),
        if state.removed { REMOVED } else { flags }.into(),
        now.max(state.used.map_or(now, |used| used.at)).into(),
        Param::Int(state.plan.and_then(|plan| plan.basis).map(|basis| basis.rules.into())),
        keys.due.into(),
        keys.route.into(),
        keys.ready.into(),
        keys.check_at.into(),
        (&*schedule.name).into(),
        schedule.definition.stored().into(),
        schedule.definition.group().into(),
        Param::Text(schedule.args.as_deref()),
        Param::Text(state.former_name().or(once_added.map(|_| ONCE_ADDED))),
    ]
}
