//! Notices a file that was written over in place, as `cp` does, and so kept its identity.
//!
//! While a store is open only a checkpoint writes to its file, and it says so in the log's index
//! before it does. A file that changes while the index says nothing was written by something else.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Seek};
use std::time::SystemTime;

use super::locks::InUse;

/// It covers the header and the root of each table, such as the one that counts runs.
const SAMPLE: u64 = 128 << 10;

/// The start of the index, laid out as in SQLite's "WAL-mode File Format".
pub struct IndexHeader([u8; 136]);

impl IndexHeader {
    pub fn read(mut index: &File) -> io::Result<IndexHeader> {
        let mut bytes = [0; 136];
        index.rewind()?;
        index.read_exact(&mut bytes).map(|()| IndexHeader(bytes))
    }

    fn number(&self, at: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|byte| self.0[at + byte]))
    }

    /// How many pages of the log are committed.
    pub fn pages(&self) -> u32 {
        self.number(16)
    }

    /// Which log this is, and how much of it is folded. It is `None` in the middle of a checkpoint.
    fn folded(&self) -> Option<[u32; 3]> {
        let [salt, more_salt, done, attempted] = [32, 36, 96, 128].map(|at| self.number(at));
        (done == attempted).then_some([salt, more_salt, done])
    }
}

/// How the file stood at the last look.
#[derive(Default)]
pub struct OverwriteWatch {
    folded: Option<[u32; 3]>,
    stamp: (u64, Option<SystemTime>),
    /// A new stamp alone proves nothing, since `touch` makes one.
    digest: u64,
}

impl OverwriteWatch {
    /// After a crash, the index looks like one in the middle of a checkpoint until the next ends.
    pub fn needs_checkpoint(held: &InUse) -> bool {
        IndexHeader::read(&held.index.0).is_ok_and(|header| header.folded().is_none())
    }

    pub fn was_overwritten(&mut self, held: &InUse, file: &Metadata) -> io::Result<bool> {
        let folded = || IndexHeader::read(&held.index.0).map(|header| header.folded());
        let (before, stamp) = (folded()?, (file.len(), file.modified().ok()));
        if (before, stamp) == (self.folded, self.stamp) {
            return Ok(false);
        }
        let digest = digest(&held.file.0)?;
        let folded = folded()?.filter(|after| Some(*after) == before);
        let has_changed = folded.is_some() && folded == self.folded && digest != self.digest;
        if has_changed || takes_no_log(&held.file.0)? {
            return Ok(true);
        }
        *self = OverwriteWatch { folded, stamp, digest };
        Ok(false)
    }
}

/// Whether its header says that it is not in WAL mode, as a backup's does and no open store's can.
pub fn takes_no_log(mut file: &File) -> io::Result<bool> {
    const WRITE_VERSION: usize = 18;
    let mut header = Vec::new();
    file.rewind()?;
    file.take(100).read_to_end(&mut header)?;
    Ok(header.get(WRITE_VERSION) == Some(&1))
}

fn digest(mut file: &File) -> io::Result<u64> {
    let (mut sample, mut hasher) = (Vec::with_capacity(SAMPLE as usize), DefaultHasher::new());
    file.rewind()?;
    file.take(SAMPLE).read_to_end(&mut sample)?;
    hasher.write(&sample);
    hasher.write_u64(file.metadata()?.len());
    Ok(hasher.finish())
}
