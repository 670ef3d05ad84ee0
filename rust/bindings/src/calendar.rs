//! Calendars, and the holidays that Python gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pyo3::prelude::*;
use zenzip_core::definition::weekday;
use zenzip_core::timing::calendar::{self, Recipe};

use crate::arguments::read;
use crate::errors::invalid;

#[pyclass(frozen, module = "zenzip._core")]
pub struct Holidays(pub Arc<calendar::Holidays>);

#[pymethods]
impl Holidays {
    /// Days count from the epoch, and weekdays from 0 for Sunday.
    #[new]
    fn new(
        code: String,
        version: Vec<u32>,
        known_until: i64,
        weekend: BTreeSet<i64>,
        working_weekend_days: BTreeSet<i64>,
        days_by_name: BTreeMap<String, Vec<i64>>,
    ) -> Holidays {
        let holidays = calendar::Holidays {
            code,
            version,
            known_until,
            weekend,
            working_weekend_days,
            days_by_name,
        };
        Holidays(Arc::new(holidays))
    }
}

type Parts = (Option<(String, Holidays)>, Option<BTreeSet<i64>>, BTreeSet<i64>, BTreeSet<i64>);

#[pyclass(frozen, subclass, module = "zenzip._core")]
pub struct Calendar(pub Arc<calendar::Calendar>);

#[pymethods]
impl Calendar {
    #[new]
    fn new(
        holidays: Option<&Holidays>,
        weekend: Option<Vec<Bound<'_, PyAny>>>,
        closed: BTreeSet<i64>,
        open: BTreeSet<i64>,
    ) -> PyResult<Calendar> {
        let days =
            |names: Vec<_>| names.iter().map(|name| read("weekend", name, weekday)).collect();
        let recipe = Recipe { weekend: weekend.map(days).transpose()?, closed, open };
        let calendar = calendar::Calendar::new(recipe, holidays.map(|it| it.0.clone()));
        Ok(Calendar(Arc::new(calendar.map_err(|cause| invalid(format!("Calendar: {cause}")))?)))
    }

    #[getter]
    fn _id(&self) -> i64 {
        self.0.id.0
    }

    /// Its holidays with their code, and the other arguments that it was made from.
    fn _parts(&self) -> Parts {
        let Recipe { weekend, closed, open } = self.0.recipe.clone();
        let holidays = self.0.holidays.clone().map(|it| (it.code.clone(), Holidays(it)));
        (holidays, weekend, closed, open)
    }

    fn _is_open(&self, day: i64) -> bool {
        self.0.is_open(day)
    }
}
