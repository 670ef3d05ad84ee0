//! The control calls.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyString;
use zenzip_core::clock::Clock;
use zenzip_core::control::{self, Connection, Page};
use zenzip_core::definition::{Isolation, Value};
use zenzip_core::error::{Error, Result};
use zenzip_core::repository::session::Session;
use zenzip_core::run::{RunId, RunState};
use zenzip_core::store::{Address, Role};

use crate::arguments::{read, shown};
use crate::clock::TestClock;
use crate::declare::{Declaration, Declarer, Settings};
use crate::errors::{raise, without_gil};
use crate::records::{self, Fields};
use crate::times::PyZone;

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
    /// Returns the function that opens it.
    pub fn opener(
        &self,
        role: Role,
        clock: Option<&TestClock>,
    ) -> impl Fn() -> Result<Session> + use<> {
        let (address, manual) = (self.address.clone(), clock.map(|clock| clock.0.manual.clone()));
        move || Ok(Session::open(&address.clone()?, role, Clock::system(manual.clone())))
    }
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Control(Connection);

impl Control {
    pub fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl Fn(&control::Control) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let control = self.0.get().map_err(raise)?;
        without_gil(py, || call(&control))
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
        store: &Store,
        clock: Option<&TestClock>,
        create: bool,
        settings: Option<&Settings>,
    ) -> Control {
        let (open, history) =
            (store.opener(Role::Control { create }, clock), settings.map(|it| it.0.history));
        Control(Connection::new(move || {
            let mut session = open()?;
            session.history = history.unwrap_or(session.history);
            Ok(session)
        }))
    }

    fn close(&self, py: Python<'_>) {
        let open = self.0.take();
        py.detach(|| drop(open));
    }

    fn status<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Fields<'py>> {
        records::status(name.py(), &self.by_name(name, control::Control::status)?)
    }

    fn statuses<'py>(
        &self,
        prefix: &str,
        after: &str,
        search: &str,
        troubled: bool,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Fields<'py>>> {
        let (py, page) =
            (limit.py(), Page { prefix, after, search, troubled, limit: count("limit", limit)? });
        records::each(py, self.call(py, |control| control.statuses(page))?, records::status)
    }

    fn history<'py>(
        &self,
        name: Option<&Bound<'py, PyAny>>,
        state: Option<&Bound<'py, PyAny>>,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Fields<'py>>> {
        let state =
            state.map(|state| read("state", state, Value::choice::<RunState>)).transpose()?;
        let (py, name, limit) =
            (limit.py(), name.map(name_of).transpose()?, count("limit", limit)?);
        let runs = self.call(py, |control| control.history(name.as_deref(), state, limit))?;
        records::each(py, runs, records::run)
    }

    fn run<'py>(&self, id: &Bound<'py, PyAny>) -> PyResult<Fields<'py>> {
        let (py, id) = (id.py(), run_id(id)?);
        records::run(py, &self.call(py, |control| control.run(id))?)
    }

    fn trigger<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Fields<'py>> {
        records::run(name.py(), &self.by_name(name, control::Control::trigger)?)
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
        let shown = PyZone::new(py, definition.timing.zone)?;
        fires.into_iter().map(|at| shown.datetime(py, at)).collect()
    }

    fn prune(&self, older_than: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
        let age = read("older_than", older_than, Value::span)?;
        let names = self.call(older_than.py(), |control| control.prune(age))?;
        Ok(names.iter().map(ToString::to_string).collect())
    }

    fn problems<'py>(&self, overdue: &Bound<'py, PyAny>) -> PyResult<Vec<Fields<'py>>> {
        let (py, tolerance) = (overdue.py(), read("overdue", overdue, Value::span)?);
        records::each(py, self.call(py, |control| control.health(tolerance))?, records::problem)
    }

    fn processes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Fields<'py>>> {
        records::each(py, self.call(py, control::Control::workers)?, records::process)
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Fields<'py>> {
        records::summary(py, &self.call(py, control::Control::summary)?)
    }

    fn backup(&self, py: Python<'_>, to: PathBuf) -> PyResult<()> {
        self.call(py, |control| control.back_up(&to))
    }

    fn copy_to(&self, py: Python<'_>, target: &Control) -> PyResult<usize> {
        let target = target.0.get().map_err(raise)?;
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
