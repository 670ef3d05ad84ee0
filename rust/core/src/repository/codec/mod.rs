//! The bytes in the store's binary columns.
//!
//! Each value is a version byte and then a Protocol Buffers message. The messages are types of
//! their own, so the domain types can change freely. A field's tag and type are the format: add
//! fields under new tags, and never reuse one. `tests/golden.rs` pins the bytes.

mod chain;
mod event;
mod note;
mod past;
mod request;
mod run;
mod state;
mod trouble;

use prost::Message;

pub use self::chain::{decode_ending, decode_heard, encode_ending, encode_heard};
pub use self::event::{decode_digest, decode_event, encode_digest, encode_event};
pub use self::note::{decode_pause, encode_pause};
pub use self::request::{Request, decode_request, encode_request};
pub use self::run::{decode_attempt, decode_run, encode_attempt, encode_run};
pub use self::state::{Page, decode_page, decode_state, encode_page, encode_state};
use crate::error::Checked;

const VERSION: u8 = 2;

fn encode(message: &impl Message, out: &mut Vec<u8>) {
    out.push(VERSION);
    message.encode_raw(out);
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Checked<M> {
    let [VERSION, body @ ..] = bytes else {
        return Err("its bytes are damaged, or of another version".into());
    };
    let message = M::decode(body).map_err(|error| format!("its bytes are damaged: {error}"))?;
    // Unknown fields are skipped in decoding, and saving the row would then drop them.
    if message.encoded_len() != body.len() {
        return Err("it has fields that this version does not know".into());
    }
    Ok(message)
}
