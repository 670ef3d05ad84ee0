//! What a schedule is. Schedules, module jobs, time events and added schedules are all this.

mod args;
mod declare;
mod options;
mod period;
mod read_back;
mod value;
mod when;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

pub use self::args::{LARGEST_JSON, overlay_args, read_args};
pub use self::declare::{Declaration, Declarer, Due, Flavor, OneOff, TIME_EVENTS};
pub use self::options::{Catchup, FOREVER, Isolation, Options, Overlap, Retention};
pub use self::period::weekday;
pub use self::value::{Given, Value, check_name, unknown};
use crate::error::Checked;
use crate::timing::calendar::{Calendar, CalendarId};
use crate::timing::zone::Zone;
use crate::timing::{Rule, Timing};

#[derive(Debug)]
pub struct Definition {
    pub timing: Timing,
    pub options: Options,
    stored: Arc<str>,
}

#[derive(Serialize)]
struct Stored<'a> {
    spec: &'a str,
    timezone: &'a str,
    #[serde(flatten)]
    options: &'a Options,
}

impl Definition {
    pub fn new(timing: Timing, options: Options) -> Definition {
        let spec = timing.rule.to_string();
        let stored =
            Stored { spec: spec.as_str(), timezone: timing.zone.name(), options: &options };
        let stored = serde_json::to_string(&stored).expect("options are plain data");
        Definition { timing, options, stored: stored.into() }
    }

    /// An option that this version does not know is an error, so that it is never dropped.
    pub fn from_stored(text: &str) -> Checked<Definition> {
        Definition::from_stored_with(text, &mut |_| None)
    }

    fn from_stored_with(
        text: &str,
        calendar: &mut dyn FnMut(CalendarId) -> Option<Arc<Calendar>>,
    ) -> Checked<Definition> {
        let (spec, timezone, options) = parse(text)?;
        let zone = Zone::named(&timezone).map_err(|cause| format!("{timezone:?}: {cause}"))?;
        Ok(Definition {
            timing: Timing { rule: Rule::parse_with(&spec, calendar)?, zone },
            options,
            stored: text.into(),
        })
    }

    /// Stands in for one whose timing cannot be read here, and is stored as the same text.
    pub fn opaque(text: &str) -> Definition {
        let options = parse(text).map(|(.., options)| options).unwrap_or_default();
        let timing = Timing { rule: Rule::Manual, zone: Zone::UTC };
        Definition { timing, options, stored: text.into() }
    }

    /// JSON that is equal exactly when the definitions are.
    pub fn stored(&self) -> &str {
        &self.stored
    }

    pub fn is_added(&self) -> bool {
        self.options.handler.is_some()
    }

    /// The group, or "" for none.
    pub fn group(&self) -> &str {
        self.options.group.as_deref().unwrap_or_default()
    }

    /// How many of its runs may execute at once.
    pub fn slots(&self) -> usize {
        match self.options.overlap {
            Overlap::Allow => self.options.concurrency as usize,
            Overlap::Skip | Overlap::Queue => 1,
        }
    }
}

/// The spec, the zone and the options.
fn parse(text: &str) -> Checked<(String, String, Options)> {
    let read = || {
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(text)?;
        let mut take = |name| serde_json::from_value(fields.remove(name).unwrap_or_default());
        Ok((take("spec")?, take("timezone")?, serde_json::from_value(fields.into())?))
    };
    read().map_err(|error: serde_json::Error| error.to_string())
}

/// Shares one parsed definition among all the schedules that have it.
#[derive(Default)]
pub struct Definitions {
    known: HashMap<Arc<str>, Arc<Definition>>,
    sweep_at: usize,
    pub calendars: HashMap<CalendarId, Arc<Calendar>>,
    /// Calendars that `parse` has needed, and did not have.
    pub wanted: HashSet<CalendarId>,
}

impl Definitions {
    /// How many definitions that nothing else holds are kept for reuse.
    const SPARE: usize = 20_000;

    pub fn parse(&mut self, stored: &str) -> Checked<Arc<Definition>> {
        if let Some(known) = self.known.get(stored) {
            return Ok(known.clone());
        }
        let definition = Definition::from_stored_with(stored, &mut |id| {
            let calendar = self.calendars.get(&id).cloned();
            self.wanted.extend(calendar.is_none().then_some(id));
            calendar
        })?;
        Ok(self.share(Arc::new(definition)))
    }

    pub fn share(&mut self, definition: Arc<Definition>) -> Arc<Definition> {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, known| Arc::strong_count(known) > 1);
            self.calendars.retain(|_, calendar| Arc::strong_count(calendar) > 1);
            self.sweep_at = self.known.len() * 2 + Definitions::SPARE;
        }
        self.known.entry(definition.stored.clone()).or_insert(definition).clone()
    }
}
