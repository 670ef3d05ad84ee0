//! Keeps two kernels, such as a laptop's and Docker Desktop's, from using one store at once.
//!
//! They do not see each other's locks, so even opening the store from the second does harm. A
//! kernel that shares the folder therefore signs a small file beside the store, to be read first.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use super::Failure;
use super::location::{Location, with_suffix};
use crate::os;
use crate::policy::storage::{HANDOVER, Reach, is_used_elsewhere};
use crate::time::Span;

pub struct Signature {
    path: PathBuf,
    kernel: String,
    signed_at: Instant,
}

impl Signature {
    /// Refuses a store that another kernel is using. It is `None` on a local disk.
    pub fn claim(at: &Location) -> Result<Option<Signature>, Failure> {
        let path = with_suffix(&at.file, "-kernel");
        let mut signature = Signature { path, kernel: os::kernel_id(), signed_at: Instant::now() };
        let signed_here = signature.is_ours()?;
        let written = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        let quiet_for = written(&at.log).map(|log| {
            let last = written(&signature.path).map_or(log, |signed| signed.max(log));
            Span(SystemTime::now().duration_since(last).unwrap_or_default().as_micros() as i64)
        });
        if is_used_elsewhere(at.reach(), signed_here, quiet_for) {
            return Err(used_elsewhere());
        }
        if at.reach() != Reach::Local {
            return signature.sign().map(|()| Some(signature));
        }
        if signed_here.is_some() {
            let _ = std::fs::remove_file(&signature.path);
        }
        Ok(None)
    }

    /// Signs again if that is due, unless another kernel has taken the store meanwhile.
    pub fn renew(&mut self) -> Result<(), Failure> {
        if self.signed_at.elapsed() < (HANDOVER / 6).to_std() {
            return Ok(());
        }
        match self.is_ours() {
            Ok(Some(false)) => Err(used_elsewhere()),
            // The log shows that the store is in use too, so a failure here stops nothing.
            _ => self.sign().or(Ok(())),
        }
    }

    fn is_ours(&self) -> Result<Option<bool>, Failure> {
        match std::fs::read(&self.path) {
            Ok(signed) if signed.is_empty() => Ok(None),
            Ok(signed) => Ok(Some(signed == self.kernel.as_bytes())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Failure::Passing(format!("{}: {error}", self.path.display()))),
        }
    }

    /// It never truncates first, since another process may be reading.
    fn sign(&mut self) -> Result<(), Failure> {
        self.signed_at = Instant::now();
        let mut options = std::fs::File::options();
        let signed = options.write(true).create(true).open(&self.path).and_then(|mut file| {
            std::io::Write::write_all(&mut file, self.kernel.as_bytes())?;
            file.set_len(self.kernel.len() as u64)
        });
        match signed {
            // Another user of this kernel may own it.
            Err(error) if self.is_ours()? != Some(true) => {
                Err(Failure::Passing(format!("{}: {error}", self.path.display())))
            }
            _ => Ok(()),
        }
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
