//! The control calls.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyString;
use zenzip_core::clock::Clock;
use zenzip_core::control::{self, Connection, Page, Pruning, Until};
use zenzip_core::definition::{Given, Value, read_args};
use zenzip_core::error::{Error, Result};
use zenzip_core::note::Asker;
use zenzip_core::repository::runs::Filter;
use zenzip_core::repository::session::Session;
use zenzip_core::run::{RunId, RunState};
use zenzip_core::store::{Address, Role};

use crate::arguments::{option, read, shown};
use crate::calendar::Holidays;
use crate::clock::TestClock;
use crate::declare::{Additions, OneOffs, given};
use crate::declare::{Declaration, Declarer};
use crate::errors::{invalid, raise, without_gil};
use crate::records::{self, Fields};
use crate::requests::Prepared;
use crate::times::PyZone;
use crate::timing::Timing;
use pyo3::types::PyMapping;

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

    /// `None` unless it is on PostgreSQL.
    #[getter]
    fn schema(&self) -> Option<&str> {
        if let Ok(Address::Postgres(server)) = &self.address { Some(&server.schema) } else { None }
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
        let pool = self.0.get();
        without_gil(py, || pool.with(&call))
    }
}

fn run_id(id: &Bound<'_, PyAny>) -> PyResult<RunId> {
    let number = id.str()?.to_str().ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| {
        raise(Error::UnknownRun(format!("there is no run {}; give a Run's id", shown(id))))
    })
}

/// One state, or any collection of them. With none, all.
fn states(given: &Bound<'_, PyAny>) -> PyResult<Vec<RunState>> {
    let state = |state: &Bound<'_, PyAny>| read("state", state, Value::choice::<RunState>);
    let wanted: Vec<_> = match given.try_iter() {
        _ if given.is_none() => Vec::new(),
        Ok(each) if !given.is_instance_of::<PyString>() => {
            each.map(|it| state(&it?)).collect::<PyResult<_>>()?
        }
        _ => vec![state(given)?],
    };
    let all = Filter::any(0).states.into_iter();
    Ok(all.filter(|state| wanted.is_empty() || wanted.contains(state)).collect())
}

fn name_of(name: &Bound<'_, PyAny>) -> PyResult<String> {
    name.extract().map_err(|_| {
        raise(Error::UnknownSchedule(format!("there is no schedule named {}", shown(name))))
    })
}

/// `by` and `reason`.
type Who<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

fn asker((by, reason): &Who<'_>) -> PyResult<Asker> {
    let text = |name, it: &Bound<'_, PyAny>| {
        if it.is_none() { Ok(None) } else { read(name, it, Asker::text) }
    };
    Ok(Asker { by: text("by", by)?, reason: text("reason", reason)? })
}

fn until(given: &Bound<'_, PyAny>) -> PyResult<Until> {
    read("until", given, |value| match value {
        _ if given.is_none() => Ok(Until::Resumed),
        _ => value.span().map(Until::After).or_else(|_| {
            value.instant().map(Until::Time).map_err(|cause| cause + "; or give a duration")
        }),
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
    fn new(store: &Store, clock: Option<&TestClock>, create: bool, read_only: bool) -> Control {
        let role = if read_only { Role::Reader } else { Role::Control { create } };
        Control(Connection::new(store.opener(role, clock)))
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
        is_added: Option<bool>,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Fields<'py>>> {
        let (py, page) = (
            limit.py(),
            Page { prefix, after, search, troubled, is_added, limit: count("limit", limit)? },
        );
        records::each(py, self.call(py, |control| control.statuses(page))?, records::status)
    }

    fn history<'py>(
        &self,
        name: Option<&Bound<'py, PyAny>>,
        state: &Bound<'py, PyAny>,
        since: Option<&Bound<'py, PyAny>>,
        until: Option<&Bound<'py, PyAny>>,
        limit: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Fields<'py>>> {
        let (py, name) = (limit.py(), name.map(name_of).transpose()?);
        let mut filter = Filter { states: states(state)?, ..Filter::any(count("limit", limit)?) };
        for (label, given, bound) in [
            ("since", since, &mut filter.scheduled.start),
            ("until", until, &mut filter.scheduled.end),
        ] {
            *bound = given.map_or(Ok(*bound), |at| read(label, at, Value::instant))?;
        }
        records::each(
            py,
            self.call(py, |control| control.history(name.as_deref(), &filter))?,
            records::run,
        )
    }

    fn runs<'py>(&self, py: Python<'py>, ids: Vec<RunId>) -> PyResult<Vec<Fields<'py>>> {
        records::each(py, self.call(py, |control| control.runs(&ids))?, records::run)
    }

    fn attempts<'py>(&self, id: &Bound<'py, PyAny>) -> PyResult<Vec<Fields<'py>>> {
        records::each(id.py(), self.by_id(id, control::Control::attempts)?, records::attempt)
    }

    fn output(&self, id: &Bound<'_, PyAny>) -> PyResult<String> {
        self.by_id(id, control::Control::output)
    }

    fn run<'py>(&self, id: &Bound<'py, PyAny>) -> PyResult<Fields<'py>> {
        records::run(id.py(), &self.by_id(id, control::Control::run)?)
    }

    fn neighbours<'py>(&self, id: &Bound<'py, PyAny>) -> PyResult<Vec<Vec<Fields<'py>>>> {
        let sides = self.by_id(id, control::Control::neighbours)?.into_iter();
        sides.map(|runs| records::each(id.py(), runs, records::run)).collect()
    }

    fn plan<'py>(
        &self,
        py: Python<'py>,
        declarations: Vec<Bound<'py, Declaration>>,
        has_timer: bool,
    ) -> PyResult<Vec<Fields<'py>>> {
        let all = Vec::from_iter(declarations.iter().map(|it| it.get().0.clone()));
        records::each(py, self.call(py, |control| control.plan(&all, has_timer))?, records::preview)
    }

    fn rerun<'py>(&self, id: &Bound<'py, PyAny>, who: Who<'py>) -> PyResult<Fields<'py>> {
        let asker = asker(&who)?;
        records::run(id.py(), &self.by_id(id, |control, id| control.rerun(id, &asker))?)
    }

    fn trigger<'py>(
        &self,
        name: &Bound<'py, PyAny>,
        args: &Bound<'py, PyAny>,
        who: Who<'py>,
    ) -> PyResult<Fields<'py>> {
        let asker = asker(&who)?;
        let given = Given(vec![("args".into(), option("args", args)?)]);
        let args = given.read("args", read_args).map_err(invalid)?.flatten();
        records::run(
            name.py(),
            &self.by_name(name, |control, name| control.trigger(name, args.as_deref(), &asker))?,
        )
    }

    fn enqueue<'py>(&self, py: Python<'py>, one_offs: &OneOffs) -> PyResult<Vec<Fields<'py>>> {
        records::each(py, self.call(py, |control| control.enqueue(&one_offs.0))?, records::run)
    }

    fn unique_run<'py>(
        &self,
        py: Python<'py>,
        handler: &str,
        unique: &str,
    ) -> PyResult<Option<Fields<'py>>> {
        let found = self.call(py, |control| control.unique_run(handler, unique))?;
        found.map(|record| records::run(py, &record)).transpose()
    }

    fn prepare_enqueue(&self, py: Python<'_>, one_offs: &OneOffs) -> PyResult<Prepared> {
        self.call(py, |control| control.prepare_enqueue(&one_offs.0)).map(Prepared)
    }

    fn prepare_add(&self, py: Python<'_>, additions: &Additions) -> PyResult<Prepared> {
        self.call(py, |control| control.prepare_add(&additions.0)).map(Prepared)
    }

    fn prepare_update(
        &self,
        name: &Bound<'_, PyAny>,
        spec: &Bound<'_, PyAny>,
        options: &Bound<'_, PyMapping>,
        declarer: &Declarer,
    ) -> PyResult<Prepared> {
        let (changes, declarer) = (given(spec, options)?, declarer.twin());
        self.by_name(name, |control, name| control.prepare_update(name, &changes, &declarer))
            .map(Prepared)
    }

    fn prepare_remove(&self, name: &Bound<'_, PyAny>) -> PyResult<Prepared> {
        self.by_name(name, control::Control::prepare_remove).map(Prepared)
    }

    fn carry_out(&self, py: Python<'_>, requests: Vec<String>) -> PyResult<()> {
        self.call(py, |control| control.carry_out(&requests))
    }

    fn pause(&self, name: &Bound<'_, PyAny>, end: &Bound<'_, PyAny>, who: Who<'_>) -> PyResult<()> {
        let (until, asker) = (until(end)?, asker(&who)?);
        self.by_name(name, |control, name| control.pause(name, until, &asker))
    }

    fn resume(&self, name: &Bound<'_, PyAny>, catch_up: bool) -> PyResult<()> {
        self.by_name(name, |control, name| control.resume(name, catch_up))
    }

    fn pause_all(&self, end: &Bound<'_, PyAny>, who: Who<'_>) -> PyResult<()> {
        let (until, asker) = (until(end)?, asker(&who)?);
        self.call(end.py(), |control| control.pause_all(until, &asker))
    }

    fn resume_all(&self, py: Python<'_>, catch_up: bool) -> PyResult<bool> {
        self.call(py, |control| control.resume_all(catch_up))
    }

    fn remove(&self, name: &Bound<'_, PyAny>) -> PyResult<()> {
        self.by_name(name, control::Control::remove)
    }

    fn cancel(&self, id: &Bound<'_, PyAny>, who: Who<'_>) -> PyResult<bool> {
        let asker = asker(&who)?;
        self.by_id(id, |control, id| control.cancel(id, &asker))
    }

    fn add(&self, py: Python<'_>, additions: &Additions) -> PyResult<()> {
        self.call(py, |control| control.add(&additions.0))
    }

    /// Returns the schedule as it is afterwards. Without `commits`, it changes nothing.
    fn update(
        &self,
        name: &Bound<'_, PyAny>,
        spec: &Bound<'_, PyAny>,
        options: &Bound<'_, PyMapping>,
        declarer: &Declarer,
        commits: bool,
    ) -> PyResult<Declaration> {
        let (changes, declarer) = (given(spec, options)?, declarer.twin());
        let update =
            if commits { control::Control::update } else { control::Control::preview_update };
        self.by_name(name, |control, name| update(control, name, &changes, &declarer))
            .map(Declaration)
    }

    fn backfill(
        &self,
        name: &Bound<'_, PyAny>,
        start: &Bound<'_, PyAny>,
        end: &Bound<'_, PyAny>,
        who: Who<'_>,
    ) -> PyResult<Vec<RunId>> {
        let asker = asker(&who)?;
        let (start, end) =
            (read("start", start, Value::instant)?, read("end", end, Value::instant)?);
        self.by_name(name, |control, name| control.backfill(name, start, end, &asker))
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

    fn timing(&self, name: &Bound<'_, PyAny>) -> PyResult<Timing> {
        self.by_name(name, |control, name| control.definition(name)).map(Timing)
    }

    fn update_holidays(&self, py: Python<'_>, holidays: &Holidays) -> PyResult<()> {
        self.call(py, |control| control.update_holidays(&holidays.0))
    }

    fn prune(
        &self,
        older_than: &Bound<'_, PyAny>,
        prefix: &str,
        is_dry_run: bool,
    ) -> PyResult<Vec<String>> {
        let how = Pruning {
            older_than: read("older_than", older_than, Value::span)?,
            prefix,
            is_dry_run,
        };
        let names = self.call(older_than.py(), |control| control.prune(how))?;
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

    fn copy_to(&self, py: Python<'_>, target: &Control) -> PyResult<i64> {
        let target = target.0.get();
        self.call(py, |control| target.with(|target| control.copy_to(target)))
    }
}

impl Control {
    fn by_id<T: Send>(
        &self,
        id: &Bound<'_, PyAny>,
        call: impl Fn(&control::Control, RunId) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let (py, id) = (id.py(), run_id(id)?);
        self.call(py, |control| call(control, id))
    }

    fn by_name<T: Send>(
        &self,
        name: &Bound<'_, PyAny>,
        call: impl Fn(&control::Control, &str) -> Result<T> + Sync,
    ) -> PyResult<T> {
        let (py, name) = (name.py(), name_of(name)?);
        self.call(py, |control| call(control, &name))
    }
}
