//! How much more memory this process can get. A limit that cannot be read is no limit.

use std::path::Path;
use std::{fmt, fs};

/// A size that prints in binary units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => f.pad(&format!("{:.2} {unit}", self.0 as f64 / (1u64 << shift) as f64)),
            None => f.pad(&format!("{} B", self.0)),
        }
    }
}

/// The memory left under the tightest limit on this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory {
    bytes: Bytes,
    limit: &'static str,
}

impl Memory {
    /// The least of the system's available memory, and of what cgroups, `ulimit -d` and `ulimit -v` leave.
    ///
    /// Swap does not count, and reclaimable file cache does. Outside Linux this is `None`.
    pub fn available() -> Option<Self> {
        Self::under(Path::new("/"))
    }

    /// The amount.
    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// What is left once `promised` bytes have been taken.
    pub(crate) fn less(self, promised: u64) -> Self {
        Self { bytes: Bytes(self.bytes.0.saturating_sub(promised)), ..self }
    }

    fn under(root: &Path) -> Option<Self> {
        let (limits, status) = (read(root, "proc/self/limits"), read(root, "proc/self/status"));
        let rlimit = |limit, used| Some(field(&limits, limit)?.saturating_sub(field(&status, used)? << 10));
        let bounds = [
            (field(&read(root, "proc/meminfo"), "MemAvailable:").map(|kib| kib << 10), "on this machine"),
            (cgroup_room(root), "under the cgroup's memory limit"),
            (rlimit("Max data size", "VmData:"), "under `ulimit -d`"),
            (rlimit("Max address space", "VmSize:"), "under `ulimit -v`"),
        ];
        bounds.into_iter().filter_map(|(bytes, limit)| Some(Self { bytes: Bytes(bytes?), limit })).min()
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is available {}", self.bytes, self.limit)
    }
}

/// Where a version of cgroups keeps its memory figures.
struct Controller {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    file_cache: [&'static str; 2],
}

const V1: Controller = Controller {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    file_cache: ["total_active_file", "total_inactive_file"],
};
const V2: Controller = Controller {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    file_cache: ["active_file", "inactive_file"],
};

impl Controller {
    fn room(&self, group: &Path) -> Option<u64> {
        let limit = field(&read(group, self.limit), "")?;
        let stat = read(group, "memory.stat");
        let reclaimable = self.file_cache.iter().filter_map(|key| field(&stat, key)).sum();
        Some(limit.saturating_sub(field(&read(group, self.usage), "")?.saturating_sub(reclaimable)))
    }
}

/// Every ancestor's limit binds too. In a container, only the mount's root may exist.
fn cgroup_room(root: &Path) -> Option<u64> {
    let room = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let controller = match controllers {
            "" => V2,
            _ if controllers.split(',').any(|name| name == "memory") => V1,
            _ => return None,
        };
        let mount = root.join(controller.mount);
        Path::new(group).ancestors().filter_map(|group| controller.room(&mount.join(group))).min()
    };
    read(root, "proc/self/cgroup").lines().filter_map(room).min()
}

fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default()
}

/// The number after `key` at the start of a line. Words such as `max` and `unlimited` give `None`.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// What the weights and the KV cache leave of `available` for everything else: 256 MiB, or a quarter if that is less.
pub(crate) fn spare_bytes(available: u64) -> u64 {
    (available / 4).min(256 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  8388608 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Memory::under(root.path()).unwrap().to_string()
    }

    #[test]
    fn without_limits_the_machine_decides() {
        assert_eq!(available(&[]), "8.00 GiB is available on this machine");
        assert_eq!(Memory::under(tempfile::tempdir().unwrap().path()), None);
    }

    #[test]
    fn a_parent_cgroup_binds_and_its_file_cache_is_free() {
        let files = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "10240\n"),
            ("sys/fs/cgroup/pod/memory.current", "8192\n"),
            ("sys/fs/cgroup/pod/memory.stat", "inactive_file 1024\nactive_file 2048\n"),
        ];
        assert_eq!(available(&files), "5.00 KiB is available under the cgroup's memory limit");
    }

    #[test]
    fn a_v1_container_sees_its_limit_at_the_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/elsewhere\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n"),
        ];
        assert_eq!(available(&files), "900 B is available under the cgroup's memory limit");
    }

    #[test]
    fn an_rlimit_counts_what_is_in_use() {
        let files = [
            ("proc/self/limits", "Max data size  unlimited  unlimited\nMax address space  3145728  unlimited\n"),
            ("proc/self/status", "VmSize:\t 1024 kB\nVmData:\t 4 kB\n"),
        ];
        assert_eq!(available(&files), "2.00 MiB is available under `ulimit -v`");
    }
}
