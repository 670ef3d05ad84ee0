//! All that depends on the operating system. Each function has a portable fallback.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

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
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid,
            pid_space: pid_space(),
            birth: inspect(pid).map(|(_, birth)| birth),
        }
    }

    pub fn liveness_of(&self, other: &Process) -> Liveness {
        if self.pid_space.is_none() || self.pid_space != other.pid_space {
            return Liveness::Unknown;
        }
        match inspect(other.pid) {
            Some((false, birth)) if other.birth.as_ref() == Some(&birth) => Liveness::Alive,
            Some(_) => Liveness::Dead,
            None if has_no_process(other.pid) => Liveness::Dead,
            None => Liveness::Unknown,
        }
    }
}

/// The boot and the namespaces that give ids and start times their meaning. Only Linux can say.
fn pid_space() -> Option<String> {
    let link = |path| Some(std::fs::read_link(path).ok()?.to_str()?.to_owned());
    let proc_is_ours = link("/proc/self")? == std::process::id().to_string();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let (pids, times) =
        (link("/proc/self/ns/pid")?, link("/proc/self/ns/time").unwrap_or_default());
    proc_is_ours.then(|| format!("{} {pids} {times}", boot.trim()))
}

/// Whether a process has exited without being collected, and when it started.
fn inspect(pid: u32) -> Option<(bool, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads, birth) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    Some((matches!(state, "Z" | "X") && matches!(threads, "0" | "1"), birth.into()))
}

fn has_no_process(pid: u32) -> bool {
    #[cfg(unix)]
    {
        // SAFETY: signal 0 only asks whether the process exists.
        let failed = unsafe { libc::kill(pid as libc::pid_t, 0) } != 0;
        failed && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
    #[cfg(not(unix))]
    {
        let _ = pid;
        false
    }
}

/// Creates a file that only its owner can read. It must not exist.
pub fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

pub fn make_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let _ = path;
    Ok(())
}

/// The name of the network file system that holds `folder`, where that can be told.
pub fn network_file_system(folder: &Path) -> Option<&'static str> {
    #[cfg(target_os = "linux")]
    {
        let folder = std::ffi::CString::new(folder.as_os_str().as_encoded_bytes()).ok()?;
        // SAFETY: `statfs` fills plain data, and the path is a valid C string.
        let kind = unsafe {
            let mut info: libc::statfs = std::mem::zeroed();
            (libc::statfs(folder.as_ptr(), &mut info) == 0).then_some(info.f_type as u32)?
        };
        match kind {
            0x6969 => Some("NFS"),
            0x517B | 0xFF53_4D42 | 0xFE53_4D42 => Some("SMB"),
            0x00C3_6400 => Some("CephFS"),
            0x5346_414F => Some("AFS"),
            _ => None,
        }
    }
    #[cfg(not(target_os = "linux"))]
    {
        let path = folder.to_string_lossy();
        (path.starts_with(r"\\") && !path.starts_with(r"\\?\")).then_some("SMB")
    }
}

/// Runs `before` and `after` around every fork, the latter in both processes.
pub fn around_fork(before: unsafe extern "C" fn(), after: unsafe extern "C" fn()) {
    #[cfg(unix)]
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe {
        libc::pthread_atfork(Some(before), Some(after), Some(after));
    }
    let _ = (before, after);
}

/// Asks for timers that are not rounded up to save power.
pub fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    // SAFETY: it changes one setting of the calling thread.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1_000 as libc::c_ulong);
    }
}

/// Makes the bundled SQLite tie its file locks to its own descriptors.
///
/// Classic POSIX locks belong to the process, which loses them all when any of its code closes the
/// file, as Python's `sqlite3` or a plain `open()` would. Another process could then delete the
/// log under us. Open-file-description locks are immune, and exclude classic ones as usual.
pub fn pin_sqlite_locks() {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    {
        use libc::c_int;

        unsafe extern "C" fn fcntl(file: c_int, command: c_int, lock: *mut libc::flock) -> c_int {
            let pinned = match command {
                libc::F_SETLK => libc::F_OFD_SETLK,
                libc::F_GETLK => libc::F_OFD_GETLK,
                // SAFETY: the argument is passed on as it came.
                _ => return unsafe { libc::fcntl(file, command, lock) },
            };
            // SAFETY: with these commands SQLite passes a `flock` that it owns.
            unsafe {
                (*lock).l_pid = 0;
                match libc::fcntl(file, pinned, lock) {
                    // Some sandboxed kernels have only the classic kind.
                    -1 if *libc::__errno_location() == libc::EINVAL => {
                        libc::fcntl(file, command, lock)
                    }
                    result => result,
                }
            }
        }

        // SAFETY: this is SQLite's documented way to replace a system call, and on 64-bit Linux a
        // variadic call passes its third argument as a fixed one would.
        unsafe {
            let vfs = rusqlite::ffi::sqlite3_vfs_find(std::ptr::null());
            let replacement = std::mem::transmute::<*const (), unsafe extern "C" fn()>(fcntl as _);
            if let Some(replace) = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall) {
                replace(vfs, c"fcntl".as_ptr(), Some(replacement));
            }
        }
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
