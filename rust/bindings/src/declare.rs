//! Checks what an app is given, before anything is opened.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use zenzip_core::definition::{self, Flavor, Given, Isolation, Value};
use zenzip_core::engine::Drive;
use zenzip_core::error::Checked;
use zenzip_core::ledger::history::LARGEST_SIZE;
use zenzip_core::time::Span;
use zenzip_core::{engine, lock};

use crate::errors::{invalid, raise};
use crate::values::{add_options, read, shown, value};

#[pyclass(frozen, module = "zenzip._core")]
pub struct Settings(pub engine::Settings);

#[pymethods]
impl Settings {
    #[new]
    fn new(
        scheduler_tick: &Bound<'_, PyAny>,
        lease: &Bound<'_, PyAny>,
        threads: &Bound<'_, PyAny>,
        history: &Bound<'_, PyAny>,
        limits: &Bound<'_, PyAny>,
        timer: bool,
    ) -> PyResult<Settings> {
        let long_enough = |value: &Value| {
            Some(value.span()?)
                .filter(|lease| *lease >= Span::millis(50))
                .ok_or("it must be 50 ms or more".into())
        };
        Ok(Settings(engine::Settings {
            scheduler_tick: read("scheduler_tick", scheduler_tick, Value::positive_span)?,
            lease: read("lease", lease, long_enough)?,
            threads: read("threads", threads, |value| value.whole(1, 10_000))? as usize,
            history: read("history", history, |value| value.whole(1, LARGEST_SIZE))?,
            limits: read("limits", limits, limits_of)?,
            drive: if timer { Drive::Timer } else { Drive::SweepsAndTriggers },
        }))
    }

    fn for_one_beat(&self) -> Settings {
        Settings(engine::Settings { drive: Drive::Sweeps, ..self.0.clone() })
    }
}

fn limits_of<T: FromIterator<(String, u32)>>(value: &Value) -> Checked<T> {
    let Value::Map(entries) = value else {
        return Err("it must be a mapping such as {'reports': 4}".into());
    };
    let limit = |(group, limit): &(String, Value)| {
        definition::check_name(group)?;
        Ok((
            group.clone(),
            limit.whole(1, 1_000_000).map_err(|cause| format!("as a limit, {cause}"))?,
        ))
    };
    entries.iter().map(limit).collect()
}

#[pyfunction]
pub fn check_name(what: &str, name: &Bound<'_, PyAny>) -> PyResult<()> {
    read(what, name, |value| definition::check_name(value.text()?))
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Declaration(pub definition::Declaration);

#[pymethods]
impl Declaration {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn description(&self) -> String {
        self.0.definition.timing.describe()
    }

    #[getter]
    fn timezone(&self) -> &str {
        self.0.definition.timing.zone.name()
    }

    #[getter]
    fn isolated(&self) -> bool {
        self.0.definition.options.isolation == Isolation::Process
    }
}

#[pyclass(frozen, module = "zenzip._core")]
pub struct Declarer(Mutex<definition::Declarer>);

#[pymethods]
impl Declarer {
    #[new]
    fn new(timezone: &Bound<'_, PyAny>, settings: Option<&Settings>) -> PyResult<Declarer> {
        let groups = settings.map(|settings| settings.0.limits.keys().cloned().collect());
        Ok(Declarer(Mutex::new(definition::Declarer::new(
            read("timezone", timezone, Value::zone)?,
            groups,
        ))))
    }

    #[getter]
    fn timezone(&self) -> &'static str {
        lock(&self.0).zone.name()
    }

    fn declare(
        &self,
        name: &Bound<'_, PyAny>,
        spec: &Bound<'_, PyAny>,
        options: &Bound<'_, PyMapping>,
        flavor: &str,
    ) -> PyResult<Declaration> {
        let flavor = match flavor {
            "module" => Flavor::ModuleJob,
            "event" => Flavor::TimeEvent,
            "added" => Flavor::Added,
            _ => Flavor::Schedule,
        };
        let mut given = Given::default();
        match spec.cast::<PyMapping>() {
            Ok(mapping) => add_options(&mut given, mapping)?,
            Err(_) if spec.is_none() => {}
            Err(_) => given.0.push(("cron".into(), value(spec)?)),
        }
        add_options(&mut given, options)?;
        self.check(&value(name)?, &given, flavor).map(Declaration)
    }
}

impl Declarer {
    fn check(
        &self,
        name: &Value,
        given: &Given,
        flavor: Flavor,
    ) -> PyResult<definition::Declaration> {
        let text = name.text().map_err(|cause| invalid(name.refused("name", &cause)))?;
        // No Python code runs under this lock, so the GIL keeps it free across a fork.
        lock(&self.0).declare(text, given, flavor).map_err(raise)
    }

    /// One of the mappings given to `add_many`, which holds its own name.
    pub fn declare_added(&self, item: &Bound<'_, PyAny>) -> PyResult<definition::Declaration> {
        let refuse = || {
            invalid(format!(
                "add_many takes mappings with name, handler and options, not {}",
                shown(item)
            ))
        };
        let mut given = Given::default();
        add_options(&mut given, item.cast::<PyMapping>().map_err(|_| refuse())?)?;
        let name = given.0.iter().position(|(key, _)| key == "name").ok_or_else(refuse)?;
        let (_, name) = given.0.swap_remove(name);
        self.check(&name, &given, Flavor::Added)
    }
}
