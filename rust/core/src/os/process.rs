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
            birth: Stat::of(pid).map(|it| it.birth.to_string()),
        }
    }

    pub fn liveness_of(&self, other: &Process) -> Liveness {
        if self.pid_space.is_none() || self.pid_space != other.pid_space {
            return Liveness::Unknown;
        }
        match Stat::of(other.pid).map(|it| (it.has_exited, it.birth)) {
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
    let boot = boot_id()?;
    let (pids, times) =
        (link("/proc/self/ns/pid")?, link("/proc/self/ns/time").unwrap_or_default());
    proc_is_ours().then(|| format!("{boot} {pids} {times}"))
}

/// Whether /proc is there, and shows the process ids that this process uses.
fn proc_is_ours() -> bool {
    let own = std::fs::read_link("/proc/self");
    own.is_ok_and(|it| it.as_os_str() == std::process::id().to_string().as_str())
}

/// A process as Linux describes it.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(super) struct Stat {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    pub birth: u64,
    /// It only waits to be collected.
    pub has_exited: bool,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Stat> {
        // qemu-user makes up a process's own `stat`, but not that of its main thread.
        let stat = std::fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let id = |at: usize| fields.get(at)?.parse::<i64>().ok().map(|id| id as u32);
        Some(Stat {
            pid,
            parent: id(1)?,
            group: id(2)?,
            session: id(3)?,
            birth: fields.get(19)?.parse().ok()?,
            has_exited: matches!(fields[0], "Z" | "X") && matches!(fields[17], "0" | "1"),
        })
    }

    #[cfg(unix)]
    pub fn all() -> Option<Vec<Stat>> {
        let entries = std::fs::read_dir("/proc").ok().filter(|_| proc_is_ours())?;
        let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Some(pids.filter_map(Stat::of).collect())
    }

    #[cfg(unix)]
    pub fn is(&self, other: &Stat) -> bool {
        (self.pid, self.birth) == (other.pid, other.birth)
    }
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
