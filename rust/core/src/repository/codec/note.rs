//! Notes of who asked for a run, a cancellation or a pause.

use std::sync::Arc;

use prost::Message;

use super::{decode, encode};
use crate::error::Checked;
use crate::note::{Asker, Note, Pause};
use crate::time::Time;

#[derive(Message)]
pub(super) struct StoredNote {
    #[prost(sfixed64, tag = "1")]
    at: i64,
    #[prost(string, optional, tag = "2")]
    by: Option<String>,
    #[prost(string, optional, tag = "3")]
    reason: Option<String>,
    /// For a pause.
    #[prost(sfixed64, optional, tag = "4")]
    until: Option<i64>,
}

impl StoredNote {
    pub fn of(Note { asker, at }: &Note) -> Box<StoredNote> {
        let [by, reason] = [&asker.by, &asker.reason].map(|it| it.as_deref().map(String::from));
        Box::new(StoredNote { at: at.0, by, reason, until: None })
    }

    pub fn of_pause(pause: &Pause) -> Box<StoredNote> {
        Box::new(StoredNote { until: pause.until.map(|at| at.0), ..*StoredNote::of(&pause.note) })
    }

    pub fn note(self) -> Note {
        Asker { by: self.by.map(Arc::from), reason: self.reason.map(Arc::from) }.at(Time(self.at))
    }

    pub fn pause(self) -> Pause {
        Pause { until: self.until.map(Time), note: self.note() }
    }
}

pub fn encode_pause(pause: &Pause, out: &mut Vec<u8>) {
    encode(&*StoredNote::of_pause(pause), out);
}

pub fn decode_pause(bytes: &[u8]) -> Checked<Pause> {
    decode(bytes).map(StoredNote::pause)
}
