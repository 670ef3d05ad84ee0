//! Schedules on their way between rows and policy: load a batch, change it, save it whole.

pub mod backlog;
pub mod find;
pub mod history;
pub mod next_work;
pub mod routes;
mod save;
pub mod session;
pub mod totals;
pub mod workers;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use self::find::Find;
use self::routes::Route;
use crate::definition::{Declaration, Definition, Definitions};
use crate::error::{Error, Result};
use crate::policy::{Context, Level, Log, manage};
use crate::run::ScheduleId;
use crate::schedule::Schedule;
use crate::store::{Lock, Row, Txn};
use crate::text::quoted;
use crate::time::Time;

/// Schedules to hold in memory at once, in work that has no bound of its own.
pub const CHUNK: usize = 2_000;

pub struct Batch<'a> {
    pub txn: &'a mut dyn Txn,
    pub cx: Context,
    pub entries: Vec<Entry>,
    definitions: &'a mut Definitions,
    /// How many rows of history a new schedule keeps, until an engine says otherwise.
    new_ring: u32,
    positions: HashMap<ScheduleId, usize>,
    /// The states as they were loaded, end to end, to tell which have changed.
    loaded_states: Vec<u8>,
    unreadable: Vec<Unreadable>,
    /// Schedules with running runs as they were last saved, if those are being kept.
    carried: Option<Carried>,
}

type Carried = HashMap<ScheduleId, Entry>;

pub struct Entry {
    pub schedule: Schedule,
    pub route: Route,
    /// `None` for a schedule that is not stored yet.
    loaded: Option<Loaded>,
}

struct Loaded {
    keys: Keys,
    state: Range<usize>,
    last_seq: i64,
    named: bool,
    definition: Arc<Definition>,
    args: Option<Arc<str>>,
}

/// The indexed columns. Leaving them out of an update spares the indexes.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Keys {
    route: Route,
    due: Option<Time>,
    ready: Option<Time>,
    slots: Option<i64>,
}

/// A row that this process cannot make sense of.
pub struct Unreadable {
    id: ScheduleId,
    pub name: String,
    cause: String,
}

impl Loaded {
    fn new(schedule: &Schedule, keys: Keys, state: Range<usize>) -> Loaded {
        let (definition, args) = (schedule.definition.clone(), schedule.args.clone());
        Loaded {
            keys,
            state,
            last_seq: schedule.state.last_seq,
            named: schedule.name.is_some(),
            definition,
            args,
        }
    }
}

impl Entry {
    /// How many slots of `group` the stored row holds.
    pub fn stored_slots(&self, group: &str) -> i64 {
        let loaded = self.loaded.as_ref().filter(|loaded| loaded.definition.group() == group);
        loaded.and_then(|loaded| loaded.keys.slots).unwrap_or(0)
    }
}

impl<'a> Batch<'a> {
    pub fn new(
        txn: &'a mut dyn Txn,
        definitions: &'a mut Definitions,
        new_ring: u32,
        cx: Context,
    ) -> Batch<'a> {
        Batch {
            txn,
            cx,
            entries: Vec::new(),
            definitions,
            new_ring,
            positions: HashMap::default(),
            loaded_states: Vec::new(),
            unreadable: Vec::new(),
            carried: None,
        }
    }

    /// Loads schedules and returns their places in `entries`. One that is already there stays as it is.
    pub fn load(&mut self, find: Find<'_>, lock: Lock) -> Result<Vec<usize>> {
        let Batch { txn, entries, definitions, positions, loaded_states, unreadable, .. } = self;
        let mut found = Vec::new();
        find.select(&mut **txn, find::COLUMNS, lock, &mut |row| {
            let id = row.int(0)?;
            if let Some(position) = positions.get(&id) {
                found.push(*position);
                return Ok(());
            }
            match decode(id, row, definitions, loaded_states)? {
                Ok(entry) => {
                    found.push(entries.len());
                    positions.insert(id, entries.len());
                    entries.push(entry);
                }
                Err(cause) => unreadable.push(Unreadable { id, name: row.text(1)?.into(), cause }),
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Brings in schedules whose runs have ended. Those that were carried over need no read.
    pub fn load_carried(&mut self, mut ids: Vec<ScheduleId>) -> Result<()> {
        self.entries.reserve(2 * ids.len());
        ids.retain(|id| {
            let Some(entry) = self.carried.as_mut().and_then(|carried| carried.remove(id)) else {
                return true;
            };
            self.positions.insert(*id, self.entries.len());
            self.entries.push(entry);
            false
        });
        self.load(Find::Ids(&ids), Lock::Wait).map(drop)
    }

    pub fn position(&self, id: ScheduleId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    pub fn named(&mut self, name: &str, lock: Lock) -> Result<usize> {
        // No stored name holds a NUL, and PostgreSQL would reject the question.
        let found =
            if name.contains('\0') { None } else { self.load(Find::Names(&[name]), lock)?.pop() };
        found.ok_or_else(|| match self.unreadable.pop() {
            Some(row) => Error::Unusable(row.message()),
            None => Error::UnknownSchedule(format!("there is no schedule named {}", quoted(name))),
        })
    }

    /// Creates the schedules that are missing and, if `overwrite`, redefines the others. Returns
    /// their places in the same order, and `None` for a row that is unreadable and left alone.
    pub fn define(
        &mut self,
        declarations: &[&Declaration],
        overwrite: bool,
    ) -> Result<Vec<Option<usize>>> {
        let names: Vec<&str> = declarations.iter().map(|declaration| &*declaration.name).collect();
        let stored = self.load(Find::Names(&names), Lock::Wait)?;
        let by_name: HashMap<_, _> = stored
            .into_iter()
            .map(|at| (self.entries[at].schedule.name.clone().unwrap_or_default(), at))
            .collect();
        // Defining a schedule anew is the way to mend its row.
        let mut left_alone = std::mem::take(&mut self.unreadable);
        for row in left_alone.extract_if(.., |_| overwrite) {
            let message = row.message() + "; starting it afresh";
            self.cx.logs.push(Log { level: Level::Warning, message });
            self.erase_unreadable(row.id)?;
        }

        let missing = names.len() - by_name.len() - left_alone.len();
        let mut ids = if missing > 0 { self.txn.new_ids(missing)? } else { Vec::new() }.into_iter();
        self.entries.reserve(missing);
        let mut places = Vec::with_capacity(names.len());
        for declaration in declarations {
            let place = by_name.get(&declaration.name).copied();
            places.push(match place {
                Some(at) if overwrite => {
                    manage::redefine(&mut self.entries[at].schedule, declaration, &mut self.cx)?;
                    place
                }
                None if left_alone.iter().all(|row| *row.name != *declaration.name) => {
                    let mut schedule =
                        manage::create(ids.next().unwrap_or_default(), declaration, &mut self.cx);
                    schedule.state.ring.size = self.new_ring;
                    Some(self.insert(schedule, Route::NONE))
                }
                _ => place,
            });
        }
        Ok(places)
    }

    pub fn insert(&mut self, schedule: Schedule, route: Route) -> usize {
        self.positions.insert(schedule.id, self.entries.len());
        self.entries.push(Entry { schedule, route, loaded: None });
        self.entries.len() - 1
    }

    /// Forgets what was loaded, without saving it.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.positions.clear();
        self.loaded_states.clear();
    }

    pub fn unreadable(&self) -> &[Unreadable] {
        &self.unreadable
    }
}

impl Unreadable {
    pub fn detail(&self) -> String {
        format!("cannot be read from the store: {}", self.cause)
    }

    pub fn message(&self) -> String {
        format!("schedule {} {}", quoted(&self.name), self.detail())
    }
}

/// The inner error is about this one row; the outer one is about the store.
fn decode(
    id: ScheduleId,
    row: &dyn Row,
    definitions: &mut Definitions,
    states: &mut Vec<u8>,
) -> Result<std::result::Result<Entry, String>> {
    let bytes = row.bytes(3)?;
    let state =
        postcard::from_bytes::<crate::schedule::State>(bytes).map_err(|error| error.to_string());
    let (definition, state) = match definitions.parse(row.text(2)?).and_then(|it| Ok((it, state?)))
    {
        Ok(both) => both,
        Err(cause) => return Ok(Err(cause)),
    };
    let schedule = Schedule {
        id,
        name: row.maybe_text(1)?.map(Arc::from),
        definition,
        args: row.maybe_text(4)?.map(Arc::from),
        state,
    };
    let keys = Keys {
        route: Route(row.int(5)?),
        due: row.time(6)?,
        ready: row.time(7)?,
        slots: row.maybe_int(8)?,
    };
    states.extend_from_slice(bytes);
    let loaded = Loaded::new(&schedule, keys, states.len() - bytes.len()..states.len());
    Ok(Ok(Entry { schedule, route: keys.route, loaded: Some(loaded) }))
}
