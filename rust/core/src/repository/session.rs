//! A connection to the store, with what its transactions have in common.

use std::sync::Arc;

use fastrand::Rng;

use super::unreadable::UnreadableRows;
use super::{Batch, Cache, requests, upgrade};
use crate::clock::Clock;
use crate::definition::Definitions;
use crate::error::{Error, Result};
use crate::event::Ping;
use crate::policy::{Context, Log};
use crate::store::{Access, Address, FORMAT, Query, Role, Store};
use crate::time::Time;

pub struct Session {
    pub store: Box<dyn Store>,
    pub clock: Arc<Clock>,
    pub definitions: Definitions,
    pub unreadable: UnreadableRows,
    /// What committed transactions had to say, until it is taken.
    pub logs: Vec<Log>,
    pub pings: Vec<Ping>,
    pub rng: Rng,
    is_upgraded: bool,
    is_read_only: bool,
    /// What the last write left running, and the store's epoch then.
    cache: (Option<u64>, Cache),
}

impl Session {
    /// It connects on first use.
    pub fn open(address: &Address, role: Role, clock: Arc<Clock>) -> Session {
        let is_read_only = matches!(role, Role::Reader);
        Session { is_read_only, ..Session::new(address.store(role, &clock), clock, fresh_rng()) }
    }

    pub fn new(store: Box<dyn Store>, clock: Arc<Clock>, rng: Rng) -> Session {
        let (definitions, unreadable, logs, pings, cache) = Default::default();
        Session {
            store,
            clock,
            definitions,
            unreadable,
            logs,
            pings,
            rng,
            is_upgraded: false,
            is_read_only: false,
            cache,
        }
    }

    /// Runs `work` in one transaction. `now` is read once the store has let it in. The first
    /// transaction upgrades a store of an older format.
    pub fn with<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<T> {
        if !self.is_upgraded {
            if self.store.format()? < FORMAT {
                let is_server = self.store.is_remote();
                self.transact(Access::Upgrade, |batch| upgrade::run(batch, is_server))
                    .map_err(upgrade::explain)?;
            }
            self.is_upgraded = true;
        }
        self.transact(access, work)
    }

    fn transact<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<T> {
        if self.is_read_only && access.writes() {
            return Err(Error::Unusable(match access {
                Access::Upgrade => "the store has an older format, and looking does not upgrade it; start the new version once, or run `zenzip status`".into(),
                _ => "this client is read-only; leave out read_only to change the store".into(),
            }));
        }
        if access != Access::Read {
            self.cache = Default::default();
        }
        let Session { store, clock, definitions, unreadable, rng, .. } = self;
        let (value, cx) = store.with(access, |txn| {
            let mut batch =
                Batch::new(txn, definitions, unreadable, Context::new(clock.now(), rng.fork()));
            Ok((work(&mut batch)?, batch.cx))
        })?;
        self.logs.extend(cx.logs);
        self.pings.extend(cx.pings);
        Ok(value)
    }

    /// A write that remembers the schedules it leaves running. While nobody else writes, the next
    /// one need not read them again to record their results.
    pub fn caching<T>(&mut self, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let (was, cache) = std::mem::take(&mut self.cache);
        let (value, cache) = self.with(Access::Write, |batch| {
            let epoch = batch.txn.epoch();
            batch.cache = epoch.map(|_| if epoch == was { cache } else { Cache::default() });
            Ok((work(batch)?, (epoch, batch.cache.take().unwrap_or_default())))
        })?;
        self.cache = cache;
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
                let (asked, sql) =
                    (clock.wall(), format!("SELECT cron_now(), {}", requests::ANY_WAITING));
                batch.txn.select(Query::new(&sql, &[]), &mut |row| {
                    clock.align(asked, Time(row.int(0)?));
                    batch.has_requests = row.maybe_int(1)?.is_some();
                    Ok(())
                })?;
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
