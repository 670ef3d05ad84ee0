//! An attempt, as the thread or task that runs it sees it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use zenzip_core::definition::{Isolation, Value};
use zenzip_core::dispatch::Dispatcher;
use zenzip_core::dispatch::pool::Arrival;
use zenzip_core::dispatch::{attempt, transcript};
use zenzip_core::event::Channel;
use zenzip_core::lock;
use zenzip_core::os::Generation;
use zenzip_core::policy::abort::{Ending, Reason, Stopwatch};
use zenzip_core::repository::codec;
use zenzip_core::run::ClaimId;
use zenzip_core::time::{Span, Time};

use crate::arguments::read;
use crate::errors::invalid;
use crate::records::{self, Fields};
use crate::times::PyZone;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Attempt {
    inner: Arc<attempt::Attempt>,
    dispatcher: Arc<Dispatcher>,
    generation: Generation,
}

impl Attempt {
    pub fn new(inner: Arc<attempt::Attempt>, dispatcher: &Arc<Dispatcher>) -> Attempt {
        Attempt { inner, dispatcher: dispatcher.clone(), generation: Generation::current() }
    }

    fn end(&self, ending: Ending) {
        // A handler that forks returns twice, and only the parent speaks for the run.
        if !self.generation.is_inherited() {
            self.dispatcher.finish(&self.inner, ending);
        }
    }

    fn datetime<'py>(&self, py: Python<'py>, at: Time) -> PyResult<Bound<'py, PyAny>> {
        PyZone::new(py, self.inner.definition.timing.zone)?.datetime(py, at)
    }
}

/// A wait that is already over, or never will be, is no mistake.
fn wait_length(seconds: Option<&Bound<'_, PyAny>>) -> PyResult<Option<Span>> {
    let length = |value: &Value| match value {
        Value::Number(f64::INFINITY) => Ok(None),
        _ => Ok(Some(value.signed_span()?.max(Span::ZERO)).filter(|span| *span < Span::CENTURY)),
    };
    seconds.map_or(Ok(None), |seconds| read("seconds", seconds, length))
}

#[pymethods]
impl Attempt {
    #[getter]
    fn claim(&self) -> ClaimId {
        self.inner.claim_id()
    }

    #[getter]
    fn key(&self) -> String {
        self.inner.run.key().to_string()
    }

    #[getter]
    fn keeps_result(&self) -> bool {
        self.inner.definition.options.keep_result
    }

    #[getter]
    fn captures(&self) -> bool {
        self.inner.definition.options.capture
    }

    #[getter]
    fn kill_after(&self) -> f64 {
        self.inner.definition.options.kill_after.as_seconds()
    }

    #[getter]
    fn has_retries(&self) -> bool {
        self.inner.definition.options.retries > 0
    }

    #[getter]
    fn schedule(&self) -> &str {
        &self.inner.schedule
    }

    #[getter]
    fn handler(&self) -> Option<&str> {
        self.inner.definition.options.handler.as_deref()
    }

    #[getter]
    fn isolated(&self) -> bool {
        self.inner.definition.options.isolation == Isolation::Process
    }

    #[getter]
    fn run_id(&self) -> i64 {
        self.inner.run.id
    }

    #[getter]
    fn number(&self) -> u32 {
        self.inner.run.attempt
    }

    #[getter]
    fn cause(&self) -> &str {
        self.inner.run.cause.into()
    }

    #[getter]
    fn args(&self) -> Option<&str> {
        self.inner.run.args.as_deref()
    }

    #[getter]
    fn scheduled_at<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.datetime(py, self.inner.run.scheduled_at)
    }

    #[getter]
    fn fired_at<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.datetime(py, self.inner.run.fired_at)
    }

    #[getter]
    fn reason(&self) -> Option<&str> {
        self.inner.reason().map(Into::into)
    }

    #[getter]
    fn is_on_thread(&self) -> bool {
        self.inner.is_on_thread()
    }

    /// For a delivery, the kind of its event, or "notify".
    #[getter]
    fn channel(&self) -> Option<&str> {
        Channel::of_handler(&self.inner.schedule).map(Channel::name)
    }

    fn event<'py>(&self, py: Python<'py>) -> PyResult<Fields<'py>> {
        records::event(py, &codec::decode_event(self.args().unwrap_or_default()).map_err(invalid)?)
    }

    fn digest<'py>(&self, py: Python<'py>) -> PyResult<Fields<'py>> {
        records::digest(py, codec::decode_digest(self.args().unwrap_or_default()).map_err(invalid)?)
    }

    fn observe(&self) -> Option<&str> {
        self.inner.observe().map(Into::into)
    }

    fn wait(&self, py: Python<'_>, seconds: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
        let length = wait_length(seconds)?;
        Ok(py.detach(|| self.dispatcher.wait(&self.inner, length).is_some()))
    }

    /// Under the test clock, starts a wait that does not block, and returns its token.
    fn park(&self, seconds: &Bound<'_, PyAny>) -> PyResult<Option<i64>> {
        let length = wait_length(Some(seconds))?;
        Ok(self.dispatcher.clock.is_manual().then(|| self.dispatcher.park(&self.inner, length).0))
    }

    fn is_over(&self, token: i64) -> bool {
        self.dispatcher.clock.now() >= Time(token)
    }

    fn unpark(&self, token: i64) {
        self.inner.unpark(Time(token), &self.dispatcher.clock);
    }

    /// What comes next is not the handler's own work, and has a minute before it is timed.
    fn hold_timeout(&self) {
        self.inner.set_stopwatch(Stopwatch::Held, &self.dispatcher.clock);
    }

    fn start_timeout(&self) {
        self.inner.set_stopwatch(Stopwatch::Running, &self.dispatcher.clock);
    }

    /// Counts it as aborted by this process's stop.
    fn interrupt(&self) {
        self.dispatcher.abort(&self.inner, Reason::Shutdown);
    }

    fn leave_thread(&self) {
        self.dispatcher.leave_thread(&self.inner);
    }

    fn write(&self, text: &Bound<'_, PyString>) {
        if !self.generation.is_inherited() {
            self.dispatcher.write(&self.inner, &text.to_string_lossy());
        }
    }

    /// `result` is JSON.
    #[pyo3(signature = (result=None))]
    fn succeed(&self, result: Option<String>) {
        self.end(Ending::Returned(result));
    }

    fn skip(&self, reason: &Bound<'_, PyString>) {
        self.end(Ending::Skipped(reason.to_string_lossy().into_owned()));
    }

    fn fail(&self, error: &Bound<'_, PyString>) {
        self.end(Ending::Raised(error.to_string_lossy().into_owned()));
    }

    fn abandon(&self) {
        self.end(Ending::Abandoned);
    }
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Transcript {
    attempt: Py<Attempt>,
    inner: Mutex<transcript::Transcript>,
}

#[pymethods]
impl Transcript {
    #[new]
    fn new(attempt: Py<Attempt>) -> Transcript {
        let inner = Mutex::new(transcript::Transcript::new(attempt.get().schedule()));
        Transcript { attempt, inner }
    }

    /// Adds to the attempt's output, and returns the lines to show.
    fn feed<'py>(&self, py: Python<'py>, stream: u8, data: &[u8]) -> Bound<'py, PyBytes> {
        let shown = py.detach(|| {
            let (text, shown) = lock(&self.inner).feed(stream == 2, data);
            let attempt = self.attempt.get();
            attempt.dispatcher.write(&attempt.inner, &text);
            shown
        });
        PyBytes::new(py, shown.as_bytes())
    }

    fn text(&self) -> String {
        lock(&self.inner).text()
    }
}

/// One thread's supply of attempts. It sleeps without the GIL, and ends when the engine does.
#[pyclass(frozen, module = "zenzip._core")]
pub struct Attempts {
    dispatcher: Arc<Dispatcher>,
    generation: Generation,
    has_worked: AtomicBool,
}

impl Attempts {
    pub fn new(dispatcher: &Arc<Dispatcher>) -> Attempts {
        Attempts {
            dispatcher: dispatcher.clone(),
            generation: Generation::current(),
            has_worked: AtomicBool::new(false),
        }
    }
}

#[pymethods]
impl Attempts {
    fn __iter__(own: Py<Attempts>) -> Py<Attempts> {
        own
    }

    fn __next__(&self, py: Python<'_>) -> Option<Attempt> {
        let mut arrival = if self.has_worked.swap(true, Relaxed) {
            Arrival::FromHandler
        } else {
            Arrival::Searching
        };
        while !self.generation.is_inherited() {
            match self.dispatcher.take_for_thread(arrival) {
                Some(attempt) => return Some(Attempt::new(attempt, &self.dispatcher)),
                None if py.detach(|| self.dispatcher.sleep_for_thread()) => {
                    arrival = Arrival::Searching
                }
                None => break,
            }
        }
        None
    }
}
