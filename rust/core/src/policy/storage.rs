//! Where a SQLite file is safe, and how much of its volume its log may take.

use crate::time::Span;

/// Who else can reach a file system. SQLite's locks and shared memory stop at one kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Local,
    /// A program serves it, and may serve the same files elsewhere.
    Unknown,
    /// A virtual machine's view of a folder of its host.
    Host,
    Network,
}

impl Reach {
    pub fn of(file_system: &str) -> Reach {
        match file_system.trim_start_matches("fuse.") {
            "nfs" | "nfs4" | "cifs" | "smb3" | "smbfs" | "ceph" | "ceph-fuse" | "afs"
            | "lustre" | "glusterfs" | "sshfs" | "s3fs" | "gcsfuse" | "rclone" => Reach::Network,
            "9p" | "virtiofs" | "fakeowner" | "grpcfuse" | "osxfs" | "vboxsf" | "vmhgfs-fuse"
            | "prl_fs" => Reach::Host,
            _ if file_system.split('.').next() == Some("fuse") => Reach::Unknown,
            _ => Reach::Local,
        }
    }
}

/// How long a store must be quiet before another kernel may open it.
pub const HANDOVER: Span = Span::millis(30_000);

/// Whether another kernel is using a store. Only a kernel that shares the folder signs for it, so
/// there a store without a signature is the host's. `quiet_for` is `None` for a closed store.
pub fn is_used_elsewhere(reach: Reach, signed_here: Option<bool>, quiet_for: Option<Span>) -> bool {
    !signed_here.unwrap_or(reach == Reach::Local) && quiet_for.is_some_and(|it| it < HANDOVER)
}

/// The size, in bytes, at which the log is folded into the file even under load.
pub const LONGEST_LOG: u64 = 48 << 20;

/// The same for a volume with `room` for the log. Folding needs as much again, for the file.
pub fn log_limit(room: u64) -> u64 {
    (room / 4).min(LONGEST_LOG)
}

/// Whether a log that cannot be folded yet must stop growing. If it took the space that the file
/// needs to grow by, it could never be folded, and so never shrink.
pub fn must_stop_growing(free: u64, file_growth: u64) -> bool {
    free < file_growth + (2 << 20)
}

#[cfg(test)]
mod tests {
    use super::{Reach::*, *};

    #[test]
    fn file_systems_are_told_apart_by_name() {
        for (name, expected) in [
            ("ext4", Local),
            ("fuseblk", Local),
            ("fuse", Unknown),
            ("fuse.bindfs", Unknown),
            ("9p", Host),
            ("virtiofs", Host),
            ("fuse.grpcfuse", Host),
            ("nfs4", Network),
            ("fuse.sshfs", Network),
        ] {
            assert_eq!(Reach::of(name), expected, "{name}");
        }
    }

    #[test]
    fn only_a_store_that_another_kernel_has_just_used_is_refused() {
        for (reach, signed_here, quiet_for, expected) in [
            (Local, None, Some(0), false),
            (Local, Some(false), Some(29), true),
            (Host, None, Some(0), true),
            (Host, Some(true), Some(0), false),
            (Host, Some(false), Some(30), false),
            (Host, Some(false), None, false),
        ] {
            let quiet_for = quiet_for.map(|seconds| Span::SECOND * seconds);
            let refused = is_used_elsewhere(reach, signed_here, quiet_for);
            assert_eq!(refused, expected, "{reach:?}, {signed_here:?}, {quiet_for:?}");
        }
    }

    #[test]
    fn the_log_leaves_room_to_be_folded() {
        for (room, limit) in [(32, 8), (1_000, 48)] {
            assert_eq!(log_limit(room << 20), limit << 20);
        }
        for (free, growth, expected) in [(1, 0, true), (3, 0, false), (6, 5, true)] {
            assert_eq!(must_stop_growing(free << 20, growth << 20), expected, "{free}, {growth}");
        }
    }
}
