//! How a path is mounted.

use std::path::Path;

/// Whether `file` is mounted by itself, without its folder.
pub fn is_mounted_alone(file: &Path) -> bool {
    let ids = mount_id(file).zip(file.parent().and_then(mount_id));
    ids.is_some_and(|(file, folder)| file != folder)
}

/// The type of the file system that holds `folder`, as Linux names it, where that can be told.
pub fn file_system(folder: &Path) -> Option<String> {
    let listed = || {
        let (id, mounts) = (mount_id(folder)?, std::fs::read("/proc/self/mountinfo").ok()?);
        let mounts = String::from_utf8_lossy(&mounts);
        let mount = mounts.lines().find(|line| line.split(' ').next() == Some(&id))?;
        mount.split_once(" - ")?.1.split(' ').next().map(String::from)
    };
    listed().or_else(|| unlisted_file_system(folder).map(String::from))
}

#[cfg(target_os = "linux")]
fn mount_id(path: &Path) -> Option<String> {
    use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};
    // Closing this kind of descriptor drops no locks.
    let file = std::fs::File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    info.lines().find_map(|line| Some(line.strip_prefix("mnt_id:")?.trim().into()))
}

#[cfg(not(target_os = "linux"))]
fn mount_id(_path: &Path) -> Option<String> {
    None
}

#[cfg(target_os = "linux")]
fn unlisted_file_system(folder: &Path) -> Option<&'static str> {
    let folder = super::files::c_path(folder).ok()?;
    // SAFETY: `statfs` fills plain data, and the path is a valid C string.
    let kind = unsafe {
        let mut info: libc::statfs = std::mem::zeroed();
        (libc::statfs(folder.as_ptr(), &mut info) == 0).then_some(info.f_type as u32)?
    };
    match kind {
        0x6969 => Some("nfs"),
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => Some("cifs"),
        0x00C3_6400 => Some("ceph"),
        0x5346_414F => Some("afs"),
        0x0102_1997 => Some("9p"),
        0x6573_5546 => Some("fuse"),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn unlisted_file_system(folder: &Path) -> Option<&'static str> {
    use std::path::{Component, Prefix};
    let Component::Prefix(prefix) = folder.components().next()? else { return None };
    matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)).then_some("cifs")
}
