//! The life of the connection that control calls use.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Control;
use crate::error::{Error, Result};
use crate::lock;
use crate::os::{Generation, Process};
use crate::repository::session::Session;

/// Opens on first use, and again after `close` or a fork.
pub struct Connection {
    connect: Box<dyn Fn() -> Result<Session> + Send + Sync>,
    open: Mutex<Option<(Generation, Arc<Control>)>>,
}

impl Connection {
    pub fn new(connect: impl Fn() -> Result<Session> + Send + Sync + 'static) -> Connection {
        Connection { connect: Box::new(connect), open: Mutex::default() }
    }

    /// It never waits for the store.
    pub fn get(&self) -> Result<Arc<Control>> {
        let open = lock(&self.open).clone().filter(|(generation, _)| !generation.is_inherited());
        if let Some((_, control)) = open {
            return Ok(control);
        }
        let control = Arc::new(Control::new((self.connect)()?, Process::current()));
        *lock(&self.open) = Some((Generation::current(), control.clone()));
        Ok(control)
    }

    /// Dropping the result closes the connection, which may wait for the store.
    pub fn take(&self) -> Option<Arc<Control>> {
        lock(&self.open).take().map(|(_, control)| control)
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
