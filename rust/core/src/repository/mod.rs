//! Everything on its way between rows and policy: load a batch, change it, save it whole.
//!
//! Every query is here, written once for both stores.

pub mod attempts;
pub mod calendars;
pub mod chains;
mod checks;
pub mod codec;
pub mod copy;
pub mod define;
mod delete;
mod deliveries;
pub mod failures;
pub mod find;
mod history;
mod load;
pub mod maintenance;
pub mod next_work;
pub mod requests;
pub mod retired;
pub mod routes;
pub mod runs;
mod save;
pub mod session;
pub mod totals;
pub mod unreadable;
mod upgrade;
pub mod workers;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use self::routes::Route;
use self::unreadable::UnreadableRows;
use crate::definition::{Definition, Definitions};
use crate::policy::Context;
use crate::run::{Run, RunId};
use crate::schedule::{Counts, Owner, Schedule};
use crate::store::Txn;
use crate::time::Time;

/// How many schedules or runs to hold in memory at once, in work that has no bound of its own.
pub const CHUNK: usize = 2_000;

/// The schedules that one transaction works on.
pub struct Batch<'a> {
    pub txn: &'a mut dyn Txn,
    pub cx: Context,
    /// Boxed, since they are large and move in and out of the cache.
    pub entries: Vec<Box<Entry>>,
    pub unreadable: &'a mut UnreadableRows,
    /// Whether the inbox has requests. Only an aligned transaction knows.
    pub has_requests: bool,
    definitions: &'a mut Definitions,
    positions: HashMap<Owner, usize>,
    /// The states as they were loaded, end to end, to tell which have changed.
    loaded_states: Vec<u8>,
    /// Entries with running runs as they were last saved, if those are being kept.
    cache: Option<Cache>,
    /// Whether anything was written that changes what there is to do.
    moved_keys: bool,
}

type Cache = HashMap<Owner, Box<Entry>>;

pub struct Entry {
    pub schedule: Schedule,
    pub route: Route,
    /// What a one-off that is not stored yet must be unique under.
    pub unique_key: Option<String>,
    /// Whether its name, or its former name, is not the one that is stored.
    is_renamed: bool,
    /// `None` for a one-off, and for a schedule that is not stored yet.
    loaded: Option<Loaded>,
    /// The runs in view, as they are stored.
    stored_runs: Vec<Run>,
    /// Runs from this id on are not stored yet.
    first_new_run: Option<RunId>,
    /// Pending runs that cannot be read. The rules do not count them, but the stored state does.
    unreadable_runs: Option<Box<Counts>>,
}

/// A schedule's row as it is stored.
struct Loaded {
    keys: Keys,
    state: Range<usize>,
    definition: Arc<Definition>,
    args: Option<Arc<str>>,
}

/// The indexed columns. An update that leaves them out does not touch the indexes.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Keys {
    route: Route,
    due: Option<Time>,
    ready: Option<Time>,
    check_at: Option<Time>,
}

impl Loaded {
    fn new(schedule: &Schedule, keys: Keys, state: Range<usize>) -> Loaded {
        Loaded { keys, state, definition: schedule.definition.clone(), args: schedule.args.clone() }
    }
}

impl Entry {
    fn new(schedule: Schedule, route: Route, loaded: Option<Loaded>) -> Box<Entry> {
        Box::new(Entry {
            schedule,
            route,
            unique_key: None,
            is_renamed: false,
            loaded,
            stored_runs: Vec::new(),
            first_new_run: None,
            unreadable_runs: None,
        })
    }

    /// When a run of it can next start, as of its last save.
    pub fn stored_ready(&self) -> Option<Time> {
        self.loaded.as_ref()?.keys.ready
    }

    fn stored_run(&self, id: RunId) -> Option<&Run> {
        let position = self.stored_runs.binary_search_by_key(&id, |run| run.id).ok()?;
        Some(&self.stored_runs[position])
    }

    /// Brings a run into view, as it was just read.
    fn show(&mut self, run: Run) {
        if let Err(position) = self.stored_runs.binary_search_by_key(&run.id, |run| run.id)
            && !run.state.is_finished()
        {
            self.stored_runs.insert(position, run.clone());
            self.schedule.show(run);
        }
    }
}

impl<'a> Batch<'a> {
    fn new(
        txn: &'a mut dyn Txn,
        definitions: &'a mut Definitions,
        unreadable: &'a mut UnreadableRows,
        cx: Context,
    ) -> Batch<'a> {
        let (entries, positions, loaded_states) = Default::default();
        let (cache, moved_keys) = (None, false);
        Batch {
            txn,
            cx,
            entries,
            unreadable,
            has_requests: false,
            definitions,
            positions,
            loaded_states,
            cache,
            moved_keys,
        }
    }

    pub fn position(&self, id: Owner) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    /// A loaded schedule, with what the rules need to change it.
    pub fn get(&mut self, position: usize) -> (&mut Schedule, &mut Context) {
        (&mut self.entries[position].schedule, &mut self.cx)
    }

    pub fn find(&mut self, id: Owner) -> Option<(&mut Schedule, &mut Context)> {
        Some(self.get(self.position(id)?))
    }

    /// Adds a schedule or a one-off that is not stored yet, nor are its runs.
    pub fn insert(&mut self, schedule: Schedule, route: Route) -> usize {
        let mut entry = Entry::new(schedule, route, None);
        entry.first_new_run = Some(0);
        self.push(entry)
    }

    fn push(&mut self, entry: Box<Entry>) -> usize {
        self.positions.insert(entry.schedule.id, self.entries.len());
        self.entries.push(entry);
        self.entries.len() - 1
    }

    /// Forgets what was loaded, without saving it.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.positions.clear();
        self.loaded_states.clear();
    }
}
