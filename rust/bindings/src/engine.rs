//! A running engine.

use std::collections::BTreeMap;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use zenzip_core::engine::attempt::Key;
use zenzip_core::engine::hub::{Errand, Hub};
use zenzip_core::engine::roster::Roster;
use zenzip_core::engine::{self, Handle};
use zenzip_core::ledger::registry::Kind;
use zenzip_core::lock;
use zenzip_core::os::Process;
use zenzip_core::store::Role;
use zenzip_core::time::Span;

use crate::attempt::{Attempt, Attempts};
use crate::clock::TestClock;
use crate::control::{Control, Store};
use crate::declare::{Declaration, Settings};
use crate::errors::{NotStartedError, SLICE, invalid, patiently, raise};
use crate::views;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Engine {
    handle: Arc<Handle>,
}

/// `declared` yields pairs of a declaration and whether its handler is async.
fn roster(declared: &Bound<'_, PyAny>, handlers: BTreeMap<String, bool>) -> PyResult<Roster> {
    let kind = |is_async| if is_async { Kind::Loop } else { Kind::Thread };
    let declared = declared.try_iter()?.map(|pair| {
        let (declaration, is_async): (Bound<'_, Declaration>, bool) = pair?.extract()?;
        Ok((declaration.get().0.clone(), kind(is_async)))
    });
    Ok(Roster {
        declared: declared.collect::<PyResult<_>>()?,
        handlers: handlers.into_iter().map(|(name, is_async)| (name, kind(is_async))).collect(),
    })
}

impl Engine {
    fn hub(&self) -> &Arc<Hub> {
        &self.handle.remote.hub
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
    ) -> PyResult<Engine> {
        let (py, settings) = (declared.py(), settings.0.clone());
        let session = store.session(Role::Engine { lease: settings.lease }, clock)?;
        let mut engine =
            engine::Engine::new(session, settings, roster(declared, handlers)?, Process::current());
        patiently(py, || engine.join())?;
        let handle = Handle::spawn(engine).map_err(raise)?;
        clock.inspect(|clock| clock.0.attach(&handle));
        Ok(Engine { handle })
    }

    fn declare(
        &self,
        control: &Control,
        declared: &Bound<'_, PyAny>,
        handlers: BTreeMap<String, bool>,
    ) -> PyResult<()> {
        let more = roster(declared, handlers)?;
        control.call(declared.py(), |control| self.handle.remote.declare(control, &more))
    }

    fn retract(&self, py: Python<'_>, control: &Control, name: &str) -> PyResult<()> {
        control.call(py, |control| self.handle.remote.retract(control, name))
    }

    fn look(&self) {
        self.handle.remote.look();
    }

    fn nudge(&self) {
        self.handle.remote.nudge();
    }

    fn run_due<'py>(&self, owner: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, answer) = (owner.py(), Mutex::new(self.handle.remote.run_due()));
        loop {
            let had_ended = self.handle.remote.has_ended();
            match py.detach(|| lock(&answer).recv_timeout(SLICE)) {
                Ok(runs) => return views::runs(runs.map_err(raise)?, owner),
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

    fn attempts(&self) -> Attempts {
        Attempts::new(self.hub())
    }

    fn forget_thread(&self) {
        self.hub().pool.forget_thread();
    }

    fn take_for_loop(&self) -> Vec<Attempt> {
        self.hub()
            .take_for_loop()
            .into_iter()
            .map(|attempt| Attempt::new(attempt, self.hub()))
            .collect()
    }

    /// Blocks until there are some. `None` means that the engine has ended.
    fn next_errands(&self, py: Python<'_>) -> Option<Vec<(&'static str, Key)>> {
        let errands = py.detach(|| self.hub().next_errands())?;
        let spell = |errand| match errand {
            Errand::StartThread => ("start_thread", Key::default()),
            Errand::WakeLoop => ("wake_loop", Key::default()),
            Errand::Abort(key) => ("abort", key),
            Errand::Rouse(key) => ("rouse", key),
        };
        Some(errands.into_iter().map(spell).collect())
    }

    /// Blocks until there are some. False means that the engine has ended.
    fn wait_for_logs(&self, py: Python<'_>) -> bool {
        py.detach(|| self.hub().logs.wait(None))
    }

    fn take_logs(&self) -> Vec<(u32, String)> {
        self.hub().logs.take().into_iter().map(|log| (log.level as u32, log.message)).collect()
    }
}
