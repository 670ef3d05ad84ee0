//! A connection to the store, with what its transactions have in common.

use std::sync::Arc;

use fastrand::Rng;

use super::{Batch, Carried};
use crate::clock::Clock;
use crate::definition::Definitions;
use crate::error::Result;
use crate::policy::{Context, Log};
use crate::store::{Access, Address, Role, Store};

pub struct Session {
    pub store: Box<dyn Store>,
    pub clock: Arc<Clock>,
    pub definitions: Definitions,
    /// What committed transactions had to say, until it is taken.
    pub logs: Vec<Log>,
    pub rng: Rng,
    /// How many rows of history the schedules that it creates keep.
    pub history: u32,
    /// What the last write left running, and the store's epoch then.
    carried: (Option<u64>, Carried),
}

impl Session {
    /// It connects on first use.
    pub fn open(address: &Address, role: Role, clock: Arc<Clock>) -> Session {
        Session::new(address.store(role, &clock), clock, fresh_rng())
    }

    pub fn new(store: Box<dyn Store>, clock: Arc<Clock>, rng: Rng) -> Session {
        Session {
            store,
            clock,
            definitions: Definitions::default(),
            logs: Vec::new(),
            rng,
            history: super::history::DEFAULT_SIZE,
            carried: Default::default(),
        }
    }

    /// Runs `work` in one transaction. `now` is read once the store has let it in.
    pub fn with<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<T> {
        if access == Access::Write {
            self.carried = Default::default();
        }
        let Session { store, clock, definitions, rng, history, .. } = self;
        let (value, logs) = store.with(access, |txn| {
            let mut batch =
                Batch::new(txn, definitions, *history, Context::new(clock.now(), rng.fork()));
            Ok((work(&mut batch)?, batch.cx.logs))
        })?;
        self.logs.extend(logs);
        Ok(value)
    }

    /// A write that remembers the schedules it leaves running. While nobody else writes, the next one
    /// need not read them again to record their results.
    pub fn caching<T>(&mut self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let (was, carried) = std::mem::take(&mut self.carried);
        let (value, carried) = self.with(Access::Write, |batch| {
            let epoch = batch.txn.epoch();
            batch.carried = epoch.map(|_| if epoch == was { carried } else { Carried::default() });
            Ok((work(batch)?, (epoch, batch.carried.take().unwrap_or_default())))
        })?;
        self.carried = carried;
        Ok(value)
    }

    /// Like `with`, after checking this host's clock against the store's.
    pub fn aligned<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<T> {
        let (clock, remote) = (self.clock.clone(), self.store.is_remote());
        self.with(access, |batch| {
            if remote {
                clock.align(clock.wall(), super::workers::store_time(batch.txn)?);
                batch.cx.now = clock.now();
            }
            work(batch)
        })
    }
}

/// Seeded by the system: a forked child must not repeat its parent's numbers.
pub fn fresh_rng() -> Rng {
    use std::hash::BuildHasher;
    let unique = (std::process::id(), std::time::SystemTime::now());
    Rng::with_seed(std::hash::RandomState::new().hash_one(unique))
}
