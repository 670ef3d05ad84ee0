//! Notices changes to files. It polls, which works through symlinks, mounts and network shares.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::lock;

const INTERVAL: Duration = Duration::from_millis(500);
/// A change counts once the files have stood still for this long.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Seen,
    Announced,
    Closed,
}

/// Each file's size, time of change, and on Unix the inode and its own time of change.
type Signature = Vec<(PathBuf, Option<(u64, Option<SystemTime>, [i64; 3])>)>;

pub struct FileWatch {
    /// Files, or folders of files.
    paths: Vec<PathBuf>,
    known: Mutex<Option<Signature>>,
    told: Mutex<Option<Change>>,
    wake_up: Condvar,
}

impl FileWatch {
    /// Its first change comes at once, since the files may have changed before it was made.
    pub fn new(paths: Vec<PathBuf>) -> FileWatch {
        FileWatch {
            paths,
            known: Mutex::default(),
            told: Mutex::default(),
            wake_up: Condvar::new(),
        }
    }

    pub fn wait(&self) -> Change {
        let (mut known, mut last) = (lock(&self.known), self.signature());
        loop {
            let pause = if known.as_ref() == Some(&last) { INTERVAL } else { SETTLING };
            let woken = self.wake_up.wait_timeout_while(lock(&self.told), pause, |it| it.is_none());
            let told = woken.unwrap_or_else(PoisonError::into_inner).0.take();
            let present = self.signature();
            if told.is_some() || (present == last && known.as_ref() != Some(&present)) {
                *known = Some(present);
                return told.unwrap_or(Change::Seen);
            }
            last = present;
        }
    }

    /// Makes the next wait end soon, whether or not the files change.
    pub fn forget(&self) {
        *lock(&self.known) = None;
    }

    pub fn tell(&self, change: Change) {
        let mut told = lock(&self.told);
        *told = told.max(Some(change));
        self.wake_up.notify_all();
    }

    fn signature(&self) -> Signature {
        let mut files = self.paths.clone();
        for folder in self.paths.iter().filter_map(|path| fs::read_dir(path).ok()) {
            files.extend(folder.flatten().map(|entry| entry.path()));
        }
        files.sort_unstable();
        let state = |it: Metadata| (it.len(), it.modified().ok(), inode(&it));
        files.into_iter().map(|path| (path.clone(), fs::metadata(path).ok().map(state))).collect()
    }
}

fn inode(metadata: &Metadata) -> [i64; 3] {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        [metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()]
    }
    #[cfg(not(unix))]
    [i64::from(metadata.is_dir()), 0, 0]
}

/// Whether some process has the file open for writing. Only Linux can say, to its owner or root.
pub fn is_being_written(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(file) = fs::File::open(path)
        && super::file_system(path).is_none_or(|it| !it.starts_with("nfs") && it != "cifs")
    {
        const F_SETSIG: libc::c_int = 10;
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
        // SAFETY: these act on our own descriptor. A writer that comes while the lease is held
        // causes a signal, so one is chosen that is ignored by default.
        unsafe {
            if libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) != 0 {
                return false;
            } else if libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) != 0 {
                return std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
            }
            libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
        }
    }
    let _ = path;
    false
}
