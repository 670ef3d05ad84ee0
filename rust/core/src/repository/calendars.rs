//! The table of calendars. Each is stored once, however many schedules use it.

use std::borrow::Cow;
use std::sync::Arc;

use super::find::Find;
use super::{Batch, CHUNK};
use crate::definition::{Declaration, Definition};
use crate::error::{Error, Result};
use crate::policy::define::Occasion;
use crate::policy::retime;
use crate::store::{Lock, Param, Query, Row, Txn, Verb, Write};
use crate::timing::calendar::{Calendar, CalendarId, Holidays};

/// `lineage` and `holidays` are null in a calendar that a newer one has replaced.
pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_calendar",
    keys: &["id"],
    columns: &["lineage", "holidays", "dates"],
};
static RETIRE: Write = Write { verb: Verb::Update, columns: &["lineage", "holidays"], ..PUT };
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

fn read(row: &dyn Row) -> Result<Option<Calendar>> {
    let calendar = serde_json::from_str(row.text(1)?).ok();
    let id = CalendarId(row.int(0)?);
    Ok(calendar
        .and_then(|(recipe, holidays)| Calendar::new(recipe, holidays).ok())
        .filter(|it| it.id == id))
}

fn select(txn: &mut dyn Txn, clause: &str, param: Param<'_>) -> Result<Vec<Arc<Calendar>>> {
    let sql = format!("SELECT id, dates FROM cron_calendar WHERE {clause}");
    Ok(txn.collect(Query::new(&sql, &[param]), read)?.into_iter().flatten().map(Arc::new).collect())
}

/// The places whose holidays the store's calendars have.
pub fn holiday_codes(txn: &mut dyn Txn) -> Result<Vec<String>> {
    let sql = "SELECT DISTINCT holidays FROM cron_calendar WHERE holidays IS NOT NULL";
    txn.collect(Query::new(sql, &[]), |row| Ok(row.text(0)?.into()))
}

/// Deletes the calendars that no schedule uses.
pub fn forget_unused(txn: &mut dyn Txn) -> Result<()> {
    txn.lock("calendars", true)?;
    let all = txn.collect(Query::new("SELECT id FROM cron_calendar", &[]), |row| row.int(0))?;
    let mut unused = foldhash::HashSet::from_iter(all);
    if !unused.is_empty() {
        let sql = "SELECT definition FROM cron_schedule WHERE definition LIKE '% calendar %'";
        txn.select(Query::new(sql, &[]), &mut |row| {
            if let Some((_, id, _)) = CalendarId::split(row.text(0)?) {
                unused.remove(&id.0);
            }
            Ok(())
        })?;
    }
    txn.write(&DELETE, &Vec::from_iter(unused.into_iter().map(Param::from)))
}

impl Batch<'_> {
    /// Reads the calendars that definitions have just asked for, and returns whether it found any.
    pub(super) fn load_wanted_calendars(&mut self) -> Result<bool> {
        let ids = Vec::from_iter(self.definitions.wanted.drain().map(|id| id.0));
        let found = if ids.is_empty() {
            Vec::new()
        } else {
            select(self.txn, "id = ANY($1)", Param::Ints(&ids))?
        };
        self.definitions.calendars.extend(found.iter().map(|it| (it.id, it.clone())));
        Ok(!found.is_empty())
    }

    /// Stores the calendars of these declarations. Where the store has one with newer holidays,
    /// the declaration is given that one. Nothing may be loaded.
    pub fn with_stored_calendars<'d>(
        &mut self,
        declarations: impl Iterator<Item = &'d Declaration>,
    ) -> Result<Vec<Cow<'d, Declaration>>> {
        let mut in_force = foldhash::HashMap::default();
        let each = declarations.map(|declaration| {
            let Some(own) = declaration.definition.timing.rule.calendar() else {
                return Ok(Cow::Borrowed(declaration));
            };
            let stored = match in_force.get(&own.id) {
                Some(stored) => *stored,
                None => *in_force.entry(own.id).or_insert(self.store_calendar(own)?),
            };
            Ok(if stored == own.id {
                Cow::Borrowed(declaration)
            } else {
                let definition = self.on_calendar(&declaration.definition, own.id, stored)?;
                Cow::Owned(Declaration { definition, ..declaration.clone() })
            })
        });
        each.collect()
    }

    /// Brings every calendar with this place's holidays up to these, unless it has newer ones.
    pub fn update_holidays(&mut self, holidays: &Arc<Holidays>) -> Result<()> {
        for stored in select(self.txn, "holidays = $1", holidays.code.as_str().into())? {
            let calendar = Calendar::new(stored.recipe.clone(), Some(holidays.clone()));
            let calendar = Arc::new(calendar.map_err(Error::Invalid)?);
            if calendar.id != stored.id || calendar.version() > stored.version() {
                self.store_calendar(&calendar)?;
            }
        }
        Ok(())
    }

    /// Returns the id of the calendar that is in force for its lineage.
    fn store_calendar(&mut self, own: &Arc<Calendar>) -> Result<CalendarId> {
        self.txn.lock("calendars", true)?;
        let stored = select(self.txn, "lineage = $1", own.lineage().into())?.pop();
        if let Some(stored) = &stored
            && (stored.version() > own.version()
                || (stored.id, stored.version()) == (own.id, own.version()))
        {
            self.definitions.calendars.insert(stored.id, stored.clone());
            return Ok(stored.id);
        }
        let dates = serde_json::to_string(&(&own.recipe, &own.holidays)).expect("it is plain data");
        let code = Param::Text(own.holidays.as_ref().map(|it| &*it.code));
        self.txn
            .write(&PUT, &[own.id.0.into(), own.lineage().into(), code, dates.as_str().into()])?;
        self.definitions.calendars.insert(own.id, own.clone());
        if let Some(older) = stored.filter(|stored| stored.id != own.id) {
            self.txn.write(&RETIRE, &[older.id.0.into(), Param::Int(None), Param::Text(None)])?;
            self.move_schedules(older.id, own)?;
        }
        Ok(own.id)
    }

    fn move_schedules(&mut self, from: CalendarId, to: &Arc<Calendar>) -> Result<()> {
        for ids in Find::Defined(&format!("%{from}%")).ids(self.txn)?.chunks(CHUNK) {
            for position in self.load(Find::Ids(ids), Lock::Wait)? {
                let old = self.entries[position].schedule.definition.clone();
                let new = self.on_calendar(&old, from, to.id)?;
                let (schedule, cx) = self.get(position);
                retime::change_definition(schedule, &new, Occasion::New, cx);
            }
            self.save()?;
        }
        Ok(())
    }

    fn on_calendar(
        &mut self,
        old: &Definition,
        from: CalendarId,
        to: CalendarId,
    ) -> Result<Arc<Definition>> {
        let text = old.stored().replacen(&from.to_string(), &to.to_string(), 1);
        self.definitions.parse(&text).map_err(Error::Unusable)
    }
}
