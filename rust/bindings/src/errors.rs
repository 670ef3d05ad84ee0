//! The core's errors as Python's, and waiting that Ctrl-C can end.

use std::time::{Duration, Instant};

use pyo3::import_exception;
use pyo3::prelude::*;
use zenzip_core::error::{Error, Result};

import_exception!(zenzip.errors, AlreadyRunningError);
import_exception!(zenzip.errors, InvalidScheduleError);
import_exception!(zenzip.errors, NotStartedError);
import_exception!(zenzip.errors, StoreError);
import_exception!(zenzip.errors, UnknownRunError);
import_exception!(zenzip.errors, UnknownScheduleError);

/// How long a blocked call goes without looking for signals.
pub const SLICE: Duration = Duration::from_millis(100);
/// How long a call waits for another writer.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(text) => InvalidScheduleError::new_err(text),
        Error::UnknownSchedule(text) => UnknownScheduleError::new_err(text),
        Error::UnknownRun(text) => UnknownRunError::new_err(text),
        Error::AlreadyRunning(text) => AlreadyRunningError::new_err(text),
        Error::Busy(text) | Error::Unavailable(text) | Error::Unusable(text) => {
            StoreError::new_err(text)
        }
    }
}

pub fn invalid(text: String) -> PyErr {
    raise(Error::Invalid(text))
}

/// Calls the store without the GIL, again and again while it is busy.
pub fn patiently<T: Send>(
    py: Python<'_>,
    mut call: impl FnMut() -> Result<T> + Send,
) -> PyResult<T> {
    let asked = Instant::now();
    loop {
        match py.detach(&mut call) {
            Err(Error::Busy(_)) if asked.elapsed() < PATIENCE => {
                py.detach(|| std::thread::sleep(Duration::from_millis(1)));
                py.check_signals()?;
            }
            result => return result.map_err(raise),
        }
    }
}
