//! A change that waits in the inbox, as JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definition::{Declaration, Definitions, Due, OneOff, Retention};
use crate::error::Checked;
use crate::time::Time;
use crate::timing::calendar::{Calendar, Holidays, Recipe};

/// A change that a caller makes inside a transaction of its own.
#[derive(Debug, Clone)]
pub enum Request {
    /// It has a promised id, and is due at a time.
    Enqueue(OneOff),
    Add(Declaration),
    /// Of this schedule, only the named options are taken.
    Update(Declaration, Vec<String>),
    Remove(Arc<str>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Stored {
    Enqueue {
        run: (i64, u64),
        definition: String,
        args: Option<Arc<str>>,
        at: i64,
        unique: Option<Arc<str>>,
    },
    Add {
        name: Arc<str>,
        definition: String,
        args: Option<Arc<str>>,
        retention: Option<Retention>,
        renamed_from: Option<Arc<str>>,
        calendar: Option<(Recipe, Option<Arc<Holidays>>)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        only: Option<Vec<String>>,
    },
    Remove(Arc<str>),
}

pub fn encode_request(request: Request) -> String {
    let stored = match request {
        Request::Enqueue(OneOff { definition, args, due, unique, promised, .. }) => {
            let at = if let Due::At(at) = due { at.0 } else { 0 };
            let definition = definition.stored().into();
            Stored::Enqueue { run: promised.unwrap_or_default(), definition, args, at, unique }
        }
        Request::Add(declaration) => addition(declaration, None),
        Request::Update(declaration, options) => addition(declaration, Some(options)),
        Request::Remove(name) => Stored::Remove(name),
    };
    serde_json::to_string(&stored).expect("it is plain data")
}

fn addition(declaration: Declaration, only: Option<Vec<String>>) -> Stored {
    let Declaration { name, definition, args, retention, renamed_from, .. } = declaration;
    let calendar = definition.timing.rule.calendar();
    let calendar = calendar.map(|it| (it.recipe.clone(), it.holidays.clone()));
    let definition = definition.stored().into();
    Stored::Add { name, definition, args, retention, renamed_from, calendar, only }
}

pub fn decode_request(text: &str, definitions: &mut Definitions) -> Checked<Request> {
    Ok(match serde_json::from_str(text).map_err(|error| error.to_string())? {
        Stored::Enqueue { run, definition, args, at, unique } => {
            let definition = definitions.parse(&definition)?;
            let handler = definition.options.handler.clone().ok_or("it has no handler")?;
            let due = Due::At(Time(at).in_range()?);
            Request::Enqueue(OneOff { handler, definition, args, due, unique, promised: Some(run) })
        }
        Stored::Add { name, definition, args, retention, renamed_from, calendar, only } => {
            if let Some((recipe, holidays)) = calendar {
                let calendar = Calendar::new(recipe, holidays)?;
                definitions.calendars.insert(calendar.id, Arc::new(calendar));
            }
            let definition = definitions.parse(&definition)?;
            let it = Declaration { name, definition, args, retention, renamed_from, ping: None };
            match only {
                Some(options) => Request::Update(it, options),
                None => Request::Add(it),
            }
        }
        Stored::Remove(name) => Request::Remove(name),
    })
}
