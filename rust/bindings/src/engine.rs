//! A running engine.

use std::collections::BTreeMap;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use zenzip_core::dispatch::{Dispatcher, HostRequest};
use zenzip_core::engine::{self, Declarations, Handle};
use zenzip_core::event::Channel;
use zenzip_core::lock;
use zenzip_core::os::Process;
use zenzip_core::run::ClaimId;
use zenzip_core::store::Role;
use zenzip_core::time::Span;
use zenzip_core::worker::Executor;

use crate::attempt::{Attempt, Attempts};
use crate::clock::TestClock;
use crate::control::{Control, Store};
use crate::declare::{Declaration, Settings};
use crate::errors::{NotStartedError, SLICE, invalid, raise, without_gil};
use crate::records::{self, Fields};

#[pyclass(frozen, module = "zenzip._core")]
pub struct Engine {
    handle: Arc<Handle>,
    /// The places whose holidays the store had at the start.
    #[pyo3(get)]
    holiday_codes: Vec<String>,
}

/// `declared` yields pairs of a declaration and whether its handler is async.
fn declarations(
    declared: &Bound<'_, PyAny>,
    handlers: BTreeMap<String, bool>,
    channels: Vec<String>,
) -> PyResult<Declarations> {
    let executor = |is_async| if is_async { Executor::Loop } else { Executor::Thread };
    let declared = declared.try_iter()?.map(|pair| {
        let (declaration, is_async): (Bound<'_, Declaration>, bool) = pair?.extract()?;
        Ok((declaration.get().0.clone(), executor(is_async)))
    });
    let handlers = handlers.into_iter().map(|(name, is_async)| Ok((name, executor(is_async))));
    let listeners = channels.iter().map(|name| Ok((channel(name)?.handler(), Executor::Listener)));
    Ok(Declarations {
        declared: declared.collect::<PyResult<_>>()?,
        handlers: handlers.chain(listeners).collect::<PyResult<_>>()?,
    })
}

fn channel(name: &str) -> PyResult<Channel> {
    Channel::named(name).ok_or_else(|| invalid(format!("unknown event {name:?}")))
}

impl Engine {
    fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.handle.remote.dispatcher
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn start(
        store: &Store,
        settings: &Settings,
        clock: Option<&TestClock>,
        declared: &Bound<'_, PyAny>,
        handlers: BTreeMap<String, bool>,
        channels: Vec<String>,
    ) -> PyResult<Engine> {
        let sends_messages = channels.iter().any(|name| name == Channel::Messages.name());
        let (py, settings) =
            (declared.py(), engine::Settings { sends_messages, ..settings.0.clone() });
        let session =
            store.opener(Role::Engine { lease: settings.lease }, clock)().map_err(raise)?;
        let mut engine = engine::Engine::new(
            session,
            settings,
            declarations(declared, handlers, channels)?,
            Process::current(),
        );
        without_gil(py, || engine.join())?;
        let holiday_codes = py.detach(|| engine.holiday_codes()).unwrap_or_default();
        let handle = Handle::spawn(engine).map_err(raise)?;
        clock.inspect(|clock| clock.0.attach(&handle));
        Ok(Engine { handle, holiday_codes })
    }

    fn declare(
        &self,
        control: &Control,
        declared: &Bound<'_, PyAny>,
        handlers: BTreeMap<String, bool>,
        channels: Vec<String>,
    ) -> PyResult<()> {
        let more = declarations(declared, handlers, channels)?;
        control.call(declared.py(), |control| self.handle.remote.declare(control, &more))
    }

    fn replace(
        &self,
        control: &Control,
        dropped: Vec<String>,
        declared: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let more = declarations(declared, BTreeMap::new(), Vec::new())?;
        let dropped = Vec::from_iter(dropped.iter().map(String::as_str));
        control.call(declared.py(), |control| self.handle.remote.replace(control, &dropped, &more))
    }

    fn complain(&self, py: Python<'_>, control: &Control, text: Option<String>) -> PyResult<()> {
        control.call(py, |control| self.handle.remote.complain(control, text.clone()))
    }

    #[getter]
    fn is_scheduling(&self) -> bool {
        self.handle.remote.is_scheduling()
    }

    fn stop_listening(&self, py: Python<'_>, control: &Control, name: &str) -> PyResult<()> {
        let channel = channel(name)?;
        control.call(py, |control| self.handle.remote.stop_listening(control, channel))
    }

    fn take_deliveries(&self) -> Vec<Attempt> {
        let attempts = self.dispatcher().take_deliveries().into_iter();
        attempts.map(|attempt| Attempt::new(attempt, self.dispatcher())).collect()
    }

    fn take_pings<'py>(&self, py: Python<'py>) -> PyResult<Vec<Fields<'py>>> {
        records::each(py, self.dispatcher().pings.take(), records::ping)
    }

    fn end_heartbeat(&self) {
        self.dispatcher().end_heartbeat();
    }

    fn look(&self) {
        self.handle.remote.look();
    }

    fn nudge(&self) {
        self.handle.remote.nudge();
    }

    fn run_due<'py>(&self, py: Python<'py>) -> PyResult<Vec<Fields<'py>>> {
        let answer = Mutex::new(self.handle.remote.run_due());
        loop {
            let had_ended = self.handle.remote.has_ended();
            match py.detach(|| lock(&answer).recv_timeout(SLICE)) {
                Ok(runs) => return records::each(py, runs.map_err(raise)?, records::run),
                Err(RecvTimeoutError::Timeout) if !had_ended => py.check_signals()?,
                Err(_) => {
                    return Err(NotStartedError::new_err(
                        self.failure().unwrap_or("the app has stopped").to_owned(),
                    ));
                }
            }
        }
    }

    fn stop(&self, drain: f64) -> PyResult<()> {
        self.handle.remote.stop(Span::from_seconds(drain).map_err(invalid)?);
        Ok(())
    }

    #[getter]
    fn failure(&self) -> Option<&str> {
        self.handle.failure()
    }

    /// Each handler thread calls it once.
    fn attempts(&self) -> Attempts {
        self.dispatcher().pool.note_new_thread();
        Attempts::new(self.dispatcher())
    }

    fn forget_thread(&self) {
        self.dispatcher().pool.forget_thread();
    }

    fn take_for_loop(&self) -> Vec<Attempt> {
        self.dispatcher()
            .take_for_loop()
            .into_iter()
            .map(|attempt| Attempt::new(attempt, self.dispatcher()))
            .collect()
    }

    /// Blocks until there are some. `None` means that the engine has ended.
    fn next_requests(&self, py: Python<'_>) -> Option<Vec<(&'static str, ClaimId)>> {
        let requests = py.detach(|| self.dispatcher().next_requests())?;
        let spell = |request| match request {
            HostRequest::StartThread => ("start_thread", ClaimId::default()),
            HostRequest::WakeLoop => ("wake_loop", ClaimId::default()),
            HostRequest::Abort(key) => ("abort", key),
            HostRequest::WakeSleeper(key) => ("wake_sleeper", key),
            HostRequest::Deliver => ("deliver", ClaimId::default()),
            HostRequest::Ping => ("ping", ClaimId::default()),
            HostRequest::Heartbeat => ("heartbeat", ClaimId::default()),
        };
        Some(requests.into_iter().map(spell).collect())
    }

    /// Blocks until there are some. False means that the engine has ended.
    fn wait_for_logs(&self, py: Python<'_>) -> bool {
        py.detach(|| self.dispatcher().logs.wait(None))
    }

    fn take_logs(&self) -> Vec<(u32, String)> {
        self.dispatcher()
            .logs
            .take()
            .into_iter()
            .map(|log| (log.level as u32, log.message))
            .collect()
    }
}
