//! File permissions, and file systems that are unsafe for SQLite.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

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
