//! The control calls.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyString;
use zenzip_core::clock::Clock;
use zenzip_core::control::{self, Page};
use zenzip_core::definition::{Isolation, Value};
use zenzip_core::error::{Error, Result};
use zenzip_core::ledger::session::{Session, fresh_rng};
use zenzip_core::lock;
use zenzip_core::os::Process;
use zenzip_core::run::{RunId, RunState};
use zenzip_core::store::{Address, Role};

use crate::clock::TestClock;
use crate::declare::{Declaration, Declarer, Settings};
use crate::errors::{patiently, raise};
use crate::fork::Generation;
use crate::times::Shown;
use crate::values::{read, shown};
use crate::views;

/// Where a store is. A bad address is reported when it is first used.
#[pyclass(frozen, module = "zenzip._core")]
pub struct Store {
    address: Result<Address>,
    given: Py<PyString>,
}

#[pymethods]
impl Store {
    #[new]
    fn new(place: &Bound<'_, PyString>) -> PyResult<Store> {
        let address = match place.to_str() {
            Ok(text) => Address::parse(text),
            Err(_) => Address::file(place.extract()?),
        };
        Ok(Store { address, given: place.clone().unbind() })
    }

    /// What another process needs in order to open the same store.
    fn with_password<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        match &self.address {
            Ok(Address::File(path)) => Ok(path.as_os_str().into_pyobject(py)?),
            _ => Ok(self.given.bind(py).clone()),
        }
    }

    fn __str__(&self) -> String {
        self.address.as_ref().map_or("(not a store)".into(), ToString::to_string)
    }
}

impl Store {
    pub fn session(&self, role: Role, clock: Option<&TestClock>) -> PyResult<Session> {
        let clock = Clock::system(clock.map(|clock| clock.0.dial.clone()));
        let store = self.address.clone().map_err(raise)?.store(role, &clock);
        Ok(Session::new(store, clock, fresh_rng()))
    }
}

/// Opens on first use, and anew after `close` or a fork.
#[pyclass(frozen, module = "zenzip._core")]
pub struct Control {
    store: Py<Store>,
    clock: Option<Py<TestClock>>,
    create: bool,
    history: Option<u32>,
    open: Mutex<Option<(Generation, Arc<control::Control>)>>,
}

impl Control {
    fn get(&self) -> PyResult<Arc<control::Control>> {
        let open = lock(&self.open).clone().filter(|(generation, _)| !generation.is_inherited());
        if let Some((_, control)) = open {
            return Ok(control);
        }
        let mut session = self
            .store
            .get()
            .session(Role::Control { create: self.create }, self.clock.as_ref().map(Py::get))?;
        session.history = self.history.unwrap_or(session.history);
        let control = Arc::new(control::Control::new(session, Process::current()));
        *lock(&self.open) = Some((Generation::current(), control.clone()));
        Ok(control)
    }

    pub fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Fn(&control::Control) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let control = self.get()?;
        patiently(py, || call(&control))
    }
}

fn run_id(id: &Bound<'_, PyAny>) -> PyResult<RunId> {
    let number = id.str()?.to_str().ok().and_then(|text| text.trim().parse().ok());
    let unknown =
        || raise(Error::UnknownRun(format!("there is no run {}; give a Run's id", shown(id))));
    number.and_then(RunId::from_number).ok_or_else(unknown)
}

fn name_of(name: &Bound<'_, PyAny>) -> PyResult<String> {
    name.extract().map_err(|_| {
        raise(Error::UnknownSchedule(format!("there is no schedule named {}", shown(name))))
    })
}

fn count(name: &str, number: &Bound<'_, PyAny>) -> PyResult<usize> {
    let any_size = |value: &Value| match value {
        Value::Number(huge) if *huge > u32::MAX.into() => Ok(u32::MAX),
        _ => value.whole(0, u32::MAX),
    };
    if number.is_none() {
        Ok(u32::MAX as usize)
    } else {
        Ok(read(name, number, any_size)? as usize)
    }
}

#[pymethods]
impl Control {
    #[new]
    fn new(
        store: Py<Store>,
        clock: Option<Py<TestClock>>,
        create: bool,
        settings: Option<&Settings>,
    ) -> Control {
        let history = settings.map(|settings| settings.0.history);
        Control { store, clock, create, history, open: Mutex::default() }
    }

    fn close(&self, py: Python<'_>) {
        let open = lock(&self.open).take();
        py.detach(|| drop(open));
    }

    fn status<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, name) = (name.py(), name_of(name)?);
        views::status(py, &self.call(py, |control| control.status(&name))?)
    }

    fn statuses<'py>(
        &self,
        prefix: &str,
        after: &str,
        search: &str,
        troubled: bool,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, page) =
            (limit.py(), Page { prefix, after, search, troubled, limit: count("limit", limit)? });
        self.call(py, |control| control.statuses(page))?
            .into_iter()
            .map(|status| views::status(py, &status))
            .collect()
    }

    fn history<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        name: Option<&Bound<'py, PyAny>>,
        state: Option<&Bound<'py, PyAny>>,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let states = Vec::from_iter(RunState::ALL.iter().map(|state| (state.word(), *state)));
        let state =
            state.map(|state| read("state", state, |value| value.choice(&states))).transpose()?;
        let (name, limit) = (name.map(name_of).transpose()?, count("limit", limit)?);
        views::runs(
            self.call(owner.py(), |control| control.history(name.as_deref(), state, limit))?,
            owner,
        )
    }

    fn run<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        id: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let id = run_id(id)?;
        views::run(self.call(owner.py(), |control| control.run(id))?, owner)
    }

    fn trigger<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        name: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let name = name_of(name)?;
        views::run(self.call(owner.py(), |control| control.trigger(&name))?, owner)
    }

    fn pause(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.by_name(name, control::Control::pause)
    }

    fn resume(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.by_name(name, control::Control::resume)
    }

    fn remove(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.by_name(name, control::Control::remove)
    }

    fn cancel(&self, id: &Bound<'_, PyAny>) -> PyResult<bool> {
        let (py, id) = (id.py(), run_id(id)?);
        self.call(py, |control| control.cancel(id))
    }

    fn add(&self, py: Python<'_>, declaration: &Declaration) -> PyResult<()> {
        self.call(py, |control| control.add(std::slice::from_ref(&declaration.0)))
    }

    /// `check_isolated` is called with the name and handler of each that wants its own process.
    fn add_many(
        &self,
        declarer: &Declarer,
        mappings: &Bound<'_, PyAny>,
        check_isolated: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = mappings.py();
        let mut declarations = Vec::new();
        for mapping in mappings.try_iter()? {
            let declaration = declarer.declare_added(&mapping?)?;
            let options = &declaration.definition.options;
            if options.isolation == Isolation::Process {
                check_isolated.call1((&*declaration.name, options.handler.as_deref()))?;
            }
            declarations.push(declaration);
            // Nothing else in this loop lets other threads have the GIL.
            if declarations.len() % 2_048 == 0 {
                py.detach(std::thread::yield_now);
                py.check_signals()?;
            }
        }
        self.call(py, |control| control.add(&declarations))
    }

    fn backfill(
        &self,
        name: &Bound<'_, PyAny>,
        start: &Bound<'_, PyAny>,
        end: &Bound<'_, PyAny>,
    ) -> PyResult<usize> {
        let (start, end) =
            (read("start", start, Value::instant)?, read("end", end, Value::instant)?);
        self.by_name(name, |control, name| control.backfill(name, start, end))
    }

    fn upcoming<'py>(
        &self,
        name: &Bound<'py, PyAny>,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, limit) = (name.py(), read("limit", limit, |value| value.whole(0, 100_000))?);
        let (definition, fires) =
            self.by_name(name, |control, name| control.upcoming(name, limit as usize))?;
        let shown = Shown::new(py, definition.timing.zone)?;
        fires.into_iter().map(|at| shown.datetime(py, at)).collect()
    }

    fn prune(&self, older_than: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
        let age = read("older_than", older_than, Value::span)?;
        let names = self.call(older_than.py(), |control| control.prune(age))?;
        Ok(names.iter().map(ToString::to_string).collect())
    }

    fn problems<'py>(&self, overdue: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let tolerance = read("overdue", overdue, Value::span)?;
        let problems = self.call(overdue.py(), |control| control.health(tolerance))?;
        problems.iter().map(|problem| views::problem(overdue.py(), problem)).collect()
    }

    fn processes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.call(py, control::Control::workers)?
            .iter()
            .map(|worker| views::process(py, worker))
            .collect()
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        views::summary(py, &self.call(py, control::Control::summary)?)
    }

    fn backup(&self, py: Python<'_>, to: PathBuf) -> PyResult<()> {
        self.call(py, |control| control.back_up(&to))
    }

    fn copy_to(&self, py: Python<'_>, target: &Control) -> PyResult<usize> {
        let target = target.get()?;
        self.call(py, |control| control.copy_to(&target))
    }
}

impl Control {
    fn by_name<T: Send>(
        &self,
        name: &Bound<'_, PyAny>,
        call: impl Fn(&control::Control, &str) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let (py, name) = (name.py(), name_of(name)?);
        self.call(py, |control| call(control, &name))
    }
}
