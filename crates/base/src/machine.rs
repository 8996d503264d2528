//! What this process may use of the machine.

use std::ffi::CString;
use std::fs::read_to_string;
use std::io;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

/// More workers than this are a typing mistake.
pub const MAX_WORKERS: usize = 1024;

/// The number of cores that this process may use, which is the default number of workers.
pub fn available_workers() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS)
}

/// The memory that can still be taken: the least of what is free, the container's limit and the
/// process's limits. Where the system does not say, it is taken to be 16 GiB.
pub fn free_memory_bytes() -> u64 {
    let number_after = |path: &str, label: &str| {
        let text = read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let containers = group
        .ancestors()
        .map(|group| number_after(&format!("/sys/fs/cgroup{}/memory.max", group.display()), ""));
    let limits = [
        number_after("/proc/meminfo", "MemAvailable:").map(|kilobytes| kilobytes << 10),
        number_after("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""),
        number_after("/proc/self/limits", "Max address space"),
        number_after("/proc/self/limits", "Max data size"),
    ];
    limits.into_iter().chain(containers).flatten().min().unwrap_or(16 << 30)
}

/// What this user can still write to the disk that holds `path`.
#[allow(unsafe_code, clippy::unnecessary_cast)]
pub fn free_disk_bytes(path: &Path) -> io::Result<u64> {
    let (path, mut found) = (CString::new(path.as_os_str().as_encoded_bytes())?, MaybeUninit::uninit());
    // SAFETY: the path ends with a zero, and `found` is read only if the call has filled it.
    let found =
        unsafe { (libc::statvfs(path.as_ptr(), found.as_mut_ptr()) == 0).then(|| found.assume_init()) };
    let found = found.ok_or_else(io::Error::last_os_error)?;
    Ok((found.f_bavail as u64).saturating_mul(found.f_frsize as u64))
}

/// A path from the environment. An empty variable counts as unset.
pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder for the user's caches.
pub fn user_cache() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
}
