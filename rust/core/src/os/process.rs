//! Who this process is, and whether another still exists.

use serde::{Deserialize, Serialize};

/// Enough to tell later, on the same host, whether a process still exists.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    /// Equal for two processes only if they see the same process ids.
    pub pid_space: Option<String>,
    /// Tells it from a later process with the same id.
    pub birth: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
    Unknown,
}

impl Process {
    pub fn current() -> Process {
        let pid = std::process::id();
        Process {
            host: host_name(),
            pid,
            pid_space: pid_space(),
            birth: inspect(pid).map(|(_, birth)| birth.to_string()),
        }
    }

    pub fn liveness_of(&self, other: &Process) -> Liveness {
        if self.pid_space.is_none() || self.pid_space != other.pid_space {
            return Liveness::Unknown;
        }
        match inspect(other.pid) {
            Some((true, _)) => Liveness::Dead,
            // Under qemu-user, format 1 stored a birth that was a little late, or zero.
            Some((false, birth)) => match other.birth.as_ref().and_then(|it| it.parse().ok()) {
                None | Some(0) => Liveness::Unknown,
                Some(stored) if birth > stored => Liveness::Dead,
                Some(_) => Liveness::Alive,
            },
            None if has_no_process(other.pid) => Liveness::Dead,
            None => Liveness::Unknown,
        }
    }
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

/// The same for all the processes and containers of one running kernel.
pub fn kernel_id() -> String {
    boot_id().unwrap_or_else(host_name)
}

/// The boot and the namespaces that give ids and start times their meaning. Only Linux can say.
fn pid_space() -> Option<String> {
    let link = |path| Some(std::fs::read_link(path).ok()?.to_str()?.to_owned());
    let proc_is_ours = link("/proc/self")? == std::process::id().to_string();
    let boot = boot_id()?;
    let (pids, times) =
        (link("/proc/self/ns/pid")?, link("/proc/self/ns/time").unwrap_or_default());
    proc_is_ours.then(|| format!("{boot} {pids} {times}"))
}

/// Whether a process has exited without being collected, and when it started.
fn inspect(pid: u32) -> Option<(bool, u64)> {
    // qemu-user makes up a process's own `stat`, but not that of its main thread.
    let stat = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads, birth) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    Some((matches!(state, "Z" | "X") && matches!(threads, "0" | "1"), birth.parse().ok()?))
}

fn has_no_process(pid: u32) -> bool {
    #[cfg(unix)]
    {
        // SAFETY: signal 0 only asks whether the process exists.
        let failed = unsafe { libc::kill(pid as libc::pid_t, 0) } != 0;
        failed && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
    #[cfg(not(unix))]
    {
        let _ = pid;
        false
    }
}

/// Kills this process, and the group that it leads, soon after `parent` is gone. It needs no GIL.
pub fn die_with(parent: u32) {
    #[cfg(unix)]
    std::thread::spawn(move || {
        while std::os::unix::process::parent_id() == parent {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        // SAFETY: it only sends a signal, to the group that has this process's id.
        unsafe { libc::killpg(libc::getpid(), libc::SIGKILL) };
    });
    let _ = parent;
}
