//! `zenzip._core`: conversion between Python and the core, and nothing else.
//!
//! No call here holds the GIL while it waits, and none calls a handler.

mod arguments;
mod attempt;
mod calendar;
mod clock;
mod control;
mod cron;
mod crontab;
mod declare;
mod engine;
mod errors;
mod json;
mod records;
mod requests;
mod text;
mod times;
mod timing;
#[cfg(unix)]
mod tree;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::arguments::seconds;
    #[pymodule_export]
    use super::attempt::{Attempt, Attempts, Transcript};
    #[pymodule_export]
    use super::calendar::{Calendar, Holidays};
    #[pymodule_export]
    use super::clock::TestClock;
    #[pymodule_export]
    use super::control::{Control, Store};
    #[pymodule_export]
    use super::cron::{Cron, Fires};
    #[pymodule_export]
    use super::crontab::{FileWatch, is_being_written, read_crontab_time};
    #[pymodule_export]
    use super::declare::{
        Additions, Declaration, Declarer, OneOffs, Settings, check_name, refuse_cycles,
    };
    #[pymodule_export]
    use super::engine::Engine;
    #[pymodule_export]
    use super::json::result_json;
    #[pymodule_export]
    use super::requests::Prepared;
    #[pymodule_export]
    use super::text::{brief_duration, counted, last_line, printable};
    #[pymodule_export]
    use super::times::{newer_zone_file, search_for_zones};
    #[pymodule_export]
    use super::timing::Timing;
    #[cfg(unix)]
    #[pymodule_export]
    use super::tree::ProcessTree;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        zenzip_core::os::count_forks();
        Ok(())
    }
}
