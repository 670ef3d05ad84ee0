//! Brings schedules, and the runs that are asked for, into a batch.

use std::sync::Arc;

use super::find::Find;
use super::next_work::Queue;
use super::routes::Route;
use super::runs::{self, StoredRun};
use super::unreadable::{RowId, except};
use super::{Batch, Entry, Keys, Loaded, codec};
use crate::definition::Definitions;
use crate::error::{Error, Result};
use crate::run::RunId;
use crate::schedule::{Owner, Schedule};
use crate::store::{Lock, Param, Query, Row};
use crate::text::quoted;
use crate::time::Time;

const COLUMNS: &str = "id, name, definition, state, args, route, due, ready, check_at";

impl Batch<'_> {
    /// Loads schedules and returns their positions. One that is already there stays as it is.
    /// With a lock, each comes with the pending runs that the rules need to see.
    pub fn load(&mut self, find: Find<'_>, lock: Lock) -> Result<Vec<usize>> {
        let first = self.entries.len();
        let found = self.load_rows(find, lock)?;
        if lock != Lock::None {
            self.load_pending(first..self.entries.len())?;
        }
        Ok(found)
    }

    fn load_rows(&mut self, find: Find<'_>, lock: Lock) -> Result<Vec<usize>> {
        let mut may_wait = true;
        loop {
            self.definitions.wanted.clear();
            let found = self.read_rows(find, lock, may_wait)?;
            if self.definitions.wanted.is_empty() || !may_wait {
                return Ok(found);
            }
            may_wait = self.load_wanted_calendars()?;
        }
    }

    /// With `may_wait`, it passes over rows once one has needed a calendar that is not loaded.
    fn read_rows(&mut self, find: Find<'_>, lock: Lock, may_wait: bool) -> Result<Vec<usize>> {
        let Batch { txn, entries, definitions, positions, loaded_states, unreadable, .. } = self;
        let (mut found, known_bad) = (Vec::new(), unreadable.schedules());
        find.select(&mut **txn, COLUMNS, &known_bad, lock, &mut |row| {
            let id = row.int(0)?;
            if let Some(position) = positions.get(&Owner::Schedule(id)) {
                found.push(*position);
                return Ok(());
            }
            match decode(row, definitions, loaded_states) {
                Ok(entry) => {
                    found.push(entries.len());
                    positions.insert(entry.schedule.id, entries.len());
                    entries.push(entry);
                }
                Err(_) if !definitions.wanted.is_empty() && may_wait => {}
                Err(cause) => {
                    let name = row.text(1).unwrap_or_default();
                    unreadable.note(RowId::Schedule(id), Some(name), cause.to_string());
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    pub fn named(&mut self, name: &str, lock: Lock) -> Result<usize> {
        // No stored name holds a NUL, and PostgreSQL would reject the question.
        let found =
            if name.contains('\0') { None } else { self.load(Find::Names(&[name]), lock)?.pop() };
        let found = found.filter(|position| !self.entries[*position].schedule.state.removed);
        found.ok_or_else(|| match self.unreadable.named(name) {
            Some(row) => row.error(),
            None => Error::UnknownSchedule(format!("there is no schedule named {}", quoted(name))),
        })
    }

    /// Locks the owners of these runs, and brings the runs into view if they are unfinished.
    pub fn load_runs(&mut self, wanted: &[(Owner, RunId)], lock: Lock) -> Result<()> {
        let first = self.entries.len();
        self.entries.reserve(2 * wanted.len());
        let (mut schedules, mut one_offs) = (Vec::new(), Vec::new());
        for (owner, _) in wanted {
            if let Some(entry) = self.cache.as_mut().and_then(|cache| cache.remove(owner)) {
                self.push(entry);
            } else if self.position(*owner).is_none() {
                match *owner {
                    Owner::Schedule(id) => schedules.push(id),
                    Owner::OneOff(id) => one_offs.push(id),
                }
            }
        }
        schedules.sort_unstable();
        schedules.dedup();
        self.load_rows(Find::Ids(&schedules), lock)?;
        let one_offs = self.runs_by_id(&one_offs, lock)?;
        self.show_all(one_offs);

        let is_missing = |(owner, id): &&(Owner, RunId)| {
            matches!(owner, Owner::Schedule(_))
                && self
                    .position(*owner)
                    .is_some_and(|at| self.entries[at].schedule.find(*id).is_none())
        };
        let missing = Vec::from_iter(wanted.iter().filter(is_missing).map(|(_, id)| *id));
        let missing = self.runs_by_id(&missing, Lock::None)?;
        self.show_all(missing);
        self.load_pending(first..self.entries.len())
    }

    /// Loads the one-offs of a route and a group that have waited longest, and returns how many.
    pub fn load_one_offs(
        &mut self,
        route: Route,
        group: &str,
        by: Time,
        limit: usize,
    ) -> Result<usize> {
        let readable = except(&self.unreadable.runs());
        let clause = format!(
            "route = $1 AND grp = $2 AND ready <= $3 {readable} ORDER BY ready, id LIMIT $4 + 0"
        );
        let params: [Param<'_>; 4] = [route.into(), group.into(), by.into(), limit.into()];
        let found = self.runs_where(Query::new(&clause, &params).locking(Lock::Skip))?;
        let count = found.len();
        self.show_all(found);
        Ok(count)
    }

    /// Loads the first few of each of these queues, in a few round trips for them all. The queues
    /// must be of one kind, and the caller must hold their groups' locks.
    pub fn load_heads(&mut self, heads: &[(&Queue, usize)], by: Time) -> Result<()> {
        let Some((Queue { is_of_one_offs, .. }, _)) = heads.first() else { return Ok(()) };
        let (table, unreadable, order) = match is_of_one_offs {
            true => ("cron_run", self.unreadable.runs(), "ready, id"),
            false => ("cron_schedule", self.unreadable.schedules(), "ready"),
        };
        let sql = format!(
            "SELECT id FROM {table} WHERE route = $1 AND grp = $2 AND ready <= $3 {} ORDER BY {order} LIMIT $4 + 0",
            except(&unreadable)
        );
        let params = heads.iter().flat_map(|(queue, limit)| {
            [queue.route.into(), queue.group.as_str().into(), by.into(), Param::from(*limit)]
        });
        let (params, mut ids) = (Vec::from_iter(params), Vec::new());
        let each = &mut |row: &dyn Row| row.int(0).map(|id| ids.push(id));
        self.txn.select_each(&sql, &Vec::from_iter(params.chunks(4)), each)?;
        if *is_of_one_offs {
            let found = self.runs_by_id(&ids, Lock::Skip)?;
            self.show_all(found);
            return Ok(());
        }
        self.load(Find::Ids(&ids), Lock::Skip).map(drop)
    }

    /// Brings the running runs of a loaded schedule into view.
    pub fn load_running(&mut self, position: usize) -> Result<()> {
        let schedule = &self.entries[position].schedule;
        if let (Owner::Schedule(id), 1..) = (schedule.id, schedule.unloaded.running()) {
            let clause = [runs::RUNNING, " AND schedule + 0 = $1"].concat();
            let running = self.runs_where(Query::new(&clause, &[id.into()]))?;
            self.show_all(running);
        }
        Ok(())
    }

    /// A one-off gets an entry of its own. Any other run needs its schedule to be loaded.
    pub(super) fn show_all(&mut self, runs: Vec<StoredRun>) {
        for StoredRun { owner, run, one_off } in runs {
            let position = self.position(owner).or_else(|| {
                let (handler, definition) = one_off?;
                let route = Route::of_handler(&handler);
                Some(self.push(Entry::new(Schedule::new(owner, handler, definition), route, None)))
            });
            if let Some(position) = position {
                self.entries[position].show(run);
            }
        }
    }

    /// Reads the unreadable rows again, and forgets those that are mended or gone.
    pub fn recheck_unreadable(&mut self) -> Result<()> {
        let before = std::mem::take(self.unreadable);
        self.load_rows(Find::Ids(&before.schedules()), Lock::None)?;
        self.runs_by_id(&before.runs(), Lock::None).map(drop)
    }
}

/// An error here is about this one row.
fn decode(
    row: &dyn Row,
    definitions: &mut Definitions,
    states: &mut Vec<u8>,
) -> Result<Box<Entry>> {
    let definition = definitions.parse(row.text(2)?).map_err(Error::Unusable)?;
    let bytes = row.bytes(3)?;
    let (state, unloaded) = codec::decode_state(bytes).map_err(Error::Unusable)?;
    let schedule = Schedule {
        id: Owner::Schedule(row.int(0)?),
        name: row.text(1)?.into(),
        definition,
        args: row.maybe_text(4)?.map(Arc::from),
        state,
        runs: Vec::new(),
        unloaded,
    };
    let route = Route(row.int(5)?);
    let keys = Keys { route, due: row.time(6)?, ready: row.time(7)?, check_at: row.time(8)? };
    states.extend_from_slice(bytes);
    let loaded = Loaded::new(&schedule, keys, states.len() - bytes.len()..states.len());
    Ok(Entry::new(schedule, route, Some(loaded)))
}
