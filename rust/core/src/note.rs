//! Who asked for something, and why.

use std::sync::Arc;

use crate::definition::Value;
use crate::error::Checked;
use crate::time::Time;

const LONGEST_TEXT: usize = 1_000;

/// What a caller says of itself. Nothing checks that it is true.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Asker {
    pub by: Option<Arc<str>>,
    pub reason: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    pub asker: Asker,
    pub at: Time,
}

/// What people have asked of one run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Notes {
    pub requested: Option<Note>,
    pub cancelled: Option<Note>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pause {
    pub note: Note,
    pub until: Option<Time>,
}

/// Why a schedule is paused. It stays so while either lasts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pauses {
    pub own: Option<Pause>,
    pub maintenance: Option<Pause>,
}

impl Asker {
    pub fn at(&self, at: Time) -> Note {
        Note { asker: self.clone(), at }
    }

    /// Reads `by` or `reason`. Blank text counts as none.
    pub fn text(value: &Value) -> Checked<Option<Arc<str>>> {
        let text = value.text()?.trim();
        if text.chars().count() > LONGEST_TEXT {
            return Err("it can have 1,000 characters at most".into());
        }
        Ok((!text.is_empty()).then(|| text.into()))
    }
}

impl Pause {
    pub fn lasts_at(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Pauses {
    /// When the first of them ends by itself.
    pub fn next_end(&self) -> Option<Time> {
        self.own.iter().chain(&self.maintenance).filter_map(|pause| pause.until).min()
    }
}
