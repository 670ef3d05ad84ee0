//! The connections that control calls use.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Control;
use crate::error::{Error, Result};
use crate::lock;
use crate::os::{Generation, Process};
use crate::repository::session::Session;

const MOST_OPEN: usize = 8;
/// Quick calls take turns on one connection. Another is opened only once every call under way has
/// taken this long.
const SLOW: Duration = Duration::from_millis(20);
/// All but one are closed after lying unused for this long.
const SPARE_FOR: Duration = Duration::from_secs(60);

type Connect = Arc<dyn Fn() -> Result<Session> + Send + Sync>;

/// Opens on first use, and again after `close` or a fork.
pub struct Connection {
    connect: Connect,
    open: Mutex<Option<(Generation, Arc<Pool>)>>,
}

pub struct Pool {
    connect: Connect,
    slots: Mutex<Slots>,
    freed: Condvar,
}

#[derive(Default)]
struct Slots {
    /// The one that was used last comes last.
    idle: Vec<(Instant, Control)>,
    /// When each call that is under way began.
    busy: Vec<Instant>,
}

/// Gives its slot back, even after a panic.
struct Loan<'a> {
    pool: &'a Pool,
    began: Instant,
    control: Option<Control>,
}

impl Connection {
    pub fn new(connect: impl Fn() -> Result<Session> + Send + Sync + 'static) -> Connection {
        Connection { connect: Arc::new(connect), open: Mutex::default() }
    }

    /// It never waits for the store.
    pub fn get(&self) -> Arc<Pool> {
        let mut open = lock(&self.open);
        open.take_if(|(generation, _)| generation.is_inherited());
        let new = || {
            let (slots, freed) = Default::default();
            (Generation::current(), Arc::new(Pool { connect: self.connect.clone(), slots, freed }))
        };
        open.get_or_insert_with(new).1.clone()
    }

    /// Dropping the result closes the connections, which may wait for the store.
    pub fn take(&self) -> Option<Arc<Pool>> {
        lock(&self.open).take().map(|(_, pool)| pool)
    }
}

impl Pool {
    /// Makes a call on a connection that no other is using.
    pub fn with<T>(&self, call: impl FnOnce(&Control) -> Result<T>) -> Result<T> {
        let mut loan = self.borrow();
        let control = match loan.control.take() {
            Some(control) => control,
            None => Control::new((self.connect)()?, Process::current()),
        };
        call(loan.control.insert(control))
    }

    fn borrow(&self) -> Loan<'_> {
        let mut slots = lock(&self.slots);
        loop {
            let are_slow = slots.busy.iter().all(|began| began.elapsed() >= SLOW);
            if !slots.idle.is_empty() || (are_slow && slots.busy.len() < MOST_OPEN) {
                let (began, control) = (Instant::now(), slots.idle.pop().map(|(_, it)| it));
                slots.busy.push(began);
                return Loan { pool: self, began, control };
            }
            slots = self.freed.wait_timeout(slots, SLOW).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut slots = lock(&self.pool.slots);
        if let Some(position) = slots.busy.iter().position(|began| *began == self.began) {
            slots.busy.swap_remove(position);
        }
        let unused = slots.idle.partition_point(|(since, _)| since.elapsed() >= SPARE_FOR);
        let closing = Vec::from_iter(slots.idle.drain(..unused));
        slots.idle.extend(self.control.take().map(|control| (Instant::now(), control)));
        drop(slots);
        self.pool.freed.notify_one();
        drop(closing);
    }
}

/// Repeats a call for up to a minute while another writer is in the way. An error from
/// `between_tries` ends the wait, which is how Ctrl-C gets through.
pub fn retry_while_busy<T, E>(
    mut call: impl FnMut() -> Result<T>,
    mut between_tries: impl FnMut() -> std::result::Result<(), E>,
) -> std::result::Result<Result<T>, E> {
    let give_up = Instant::now() + Duration::from_secs(60);
    loop {
        match call() {
            Err(Error::Busy(_)) if Instant::now() < give_up => {
                std::thread::sleep(Duration::from_millis(1));
                between_tries()?;
            }
            result => return Ok(result),
        }
    }
}
