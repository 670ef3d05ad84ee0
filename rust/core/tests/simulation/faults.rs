//! Virtual clocks, and a store that fails on cue.

use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use zenzip_core::clock::Source;
use zenzip_core::error::{Error, Result};
use zenzip_core::lock;
use zenzip_core::store::{Access, Store, Txn};
use zenzip_core::time::{Span, Time};

/// The steady time, and how far the wall clock is ahead of it.
pub struct Clocks(pub Mutex<(Time, Span)>);

impl Source for Clocks {
    fn wall(&self) -> Time {
        let (steady, lead) = *lock(&self.0);
        steady + lead
    }

    fn steady(&self) -> Time {
        lock(&self.0).0
    }
}

#[derive(Default)]
pub struct Faults {
    /// The chance that a transaction fails.
    pub rate: f64,
    /// The process dies at this many transaction boundaries from now.
    pub crash_in: Option<u32>,
    pub has_crashed: bool,
    pub has_failed: bool,
}

impl Faults {
    fn boundary(&mut self) -> Result<()> {
        self.has_crashed |= self.crash_in == Some(0);
        self.crash_in = self.crash_in.and_then(|left| left.checked_sub(1));
        if self.has_crashed { Err(Error::Unavailable("crashed".into())) } else { Ok(()) }
    }
}

pub struct Faulty {
    pub inner: Box<dyn Store>,
    pub faults: Arc<Mutex<Faults>>,
    pub rng: Rng,
    pub is_remote: bool,
}

impl Store for Faulty {
    fn transact(
        &mut self,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<()> {
        let mut faults = lock(&self.faults);
        faults.boundary()?;
        if self.rng.f64() >= faults.rate {
            return self.inner.transact(access, work).and_then(|()| faults.boundary());
        }
        faults.has_failed = true;
        let lost = || Err(Error::Unavailable("injected".into()));
        match self.rng.u8(0..4) {
            0 => Err(Error::Busy("injected".into())),
            1 => self
                .inner
                .transact(access, &mut |txn| work(txn).and(Err(Error::Busy("deadlock".into())))),
            2 => self.inner.transact(access, &mut |txn| work(txn).and(lost())),
            // The commit lands, and its answer is lost.
            _ => self.inner.transact(access, work).and(lost()),
        }
    }

    fn changed(&mut self) -> Result<bool> {
        self.inner.changed()
    }

    fn format(&mut self) -> Result<i64> {
        self.inner.format()
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }

    fn back_up(&mut self, to: &Path) -> Result<()> {
        self.inner.back_up(to)
    }
}
