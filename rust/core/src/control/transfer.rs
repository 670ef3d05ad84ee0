//! Copies a whole store into an empty one of either kind.

use super::Control;
use crate::error::{Error, Result};
use crate::repository::routes::Routes;
use crate::repository::{Batch, copy, totals};
use crate::text::counted;

impl Control {
    /// Copies all or nothing, keeping every id, and returns the number of schedules.
    pub fn copy_to(&self, target: &Control) -> Result<i64> {
        // Checked first, since a store copied onto itself would wait for its own lock.
        target.read(refuse_unless_empty)?;
        self.read(|source| {
            let live = self.presence(source)?.live().count() as u64;
            if live > 0 {
                let live = counted(live, "live worker");
                return Err(Error::Unusable(format!(
                    "the store to copy has {live}; stop every process first"
                )));
            }
            target.commit(|target| {
                Routes::lock(target.txn)?;
                refuse_unless_empty(target)?;
                copy::everything(source.txn, target.txn)
            })?;
            Ok(totals::totals(source.txn)?.schedules)
        })
    }
}

fn refuse_unless_empty(target: &mut Batch<'_>) -> Result<()> {
    let refusal = "the store to copy into already has schedules or runs; it must be empty";
    copy::is_empty(target.txn)?.then_some(()).ok_or(Error::Unusable(refusal.into()))
}
