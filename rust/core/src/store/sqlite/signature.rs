//! Keeps two kernels, such as a laptop's and Docker Desktop's, from using one store at once.
//!
//! They do not see each other's locks, so even opening the store from the second does harm. A
//! kernel that shares the folder therefore signs a small file beside the store, to be read first.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use super::Failure;
use super::location::{Location, with_suffix};
use crate::os;
use crate::policy::storage::{HANDOVER, Reach, is_used_elsewhere};
use crate::time::Span;

pub struct Signature {
    path: PathBuf,
    /// `None` on a local disk, where nobody signs and any signature is a guest's.
    kernel: Option<String>,
    renewed_at: Instant,
}

impl Signature {
    /// Refuses a store that another kernel is using.
    pub fn claim(at: &Location) -> Result<Signature, Failure> {
        let signature = Signature {
            path: with_suffix(&at.file, "-kernel"),
            kernel: (at.reach() != Reach::Local).then(os::kernel_id),
            renewed_at: Instant::now(),
        };
        let written = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        let quiet_for = written(&at.log).map(|log| {
            let last = written(&signature.path).map_or(log, |signed| signed.max(log));
            Span(SystemTime::now().duration_since(last).unwrap_or_default().as_micros() as i64)
        });
        // It is read last, since a process that starts at the same moment signs before it writes.
        let signed_here = signature.is_ours()?;
        if is_used_elsewhere(at.reach(), signed_here, quiet_for) {
            return Err(used_elsewhere());
        }
        // If it is ours already, the file may belong to another user of this kernel.
        let needs_change = signed_here != signature.expected();
        match signature.sign() {
            Err(error) if needs_change && error.kind() != ErrorKind::NotFound => {
                Err(signature.failure(&error))
            }
            _ => Ok(signature),
        }
    }

    /// Signs again if that is due, unless another kernel has taken the store meanwhile.
    pub fn renew(&mut self) -> Result<(), Failure> {
        if self.renewed_at.elapsed() < (HANDOVER / 6).to_std() {
            return Ok(());
        }
        if self.is_ours().is_ok_and(|signed_here| signed_here != self.expected()) {
            return Err(used_elsewhere());
        }
        self.renewed_at = Instant::now();
        if self.kernel.is_some() {
            // The log shows that the store is in use too, so a failure here stops nothing.
            let _ = self.sign();
        }
        Ok(())
    }

    fn expected(&self) -> Option<bool> {
        self.kernel.as_ref().map(|_| true)
    }

    fn is_ours(&self) -> Result<Option<bool>, Failure> {
        match std::fs::read_to_string(&self.path) {
            Ok(signed) => Ok(Some(self.kernel == Some(signed))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failure(&error)),
        }
    }

    fn sign(&self) -> io::Result<()> {
        let Some(kernel) = &self.kernel else { return std::fs::remove_file(&self.path) };
        // It never truncates first, since another process may be reading.
        let mut file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        file.write_all(kernel.as_bytes())?;
        file.set_len(kernel.len() as u64)
    }

    fn failure(&self, error: &io::Error) -> Failure {
        Failure::Passing(format!("{}: {error}", self.path.display()))
    }
}

fn used_elsewhere() -> Failure {
    Failure::refused(format!(
        "it is in use on the other side of a shared folder, by a virtual machine (such as Docker \
         Desktop's) or its host, and SQLite's locks do not cross that; run every process on one \
         side, or use PostgreSQL. If the other side has just ended, try again in {}",
        HANDOVER.rough()
    ))
}
