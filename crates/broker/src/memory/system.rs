//! How much memory the process uses, and may use.

use std::fs;
use std::path::Path;

const DEFAULT_PERCENT: u64 = 60;

pub(crate) fn default_watermark() -> Option<u64> {
    Some(available()? / 100 * DEFAULT_PERCENT)
}

/// The number that is the `index`th word of a file.
fn number_in(path: impl AsRef<Path>, index: usize) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().nth(index)?.parse().ok()
}

/// The bytes of the process that are in memory, if the system tells.
pub fn resident() -> Option<u64> {
    // `statm` counts pages, and asking rustix for their size crashes under valgrind.
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.split_once("\nVmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}

/// The machine's memory, or the lowest limit of the process's control group and those around it.
fn available() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("");
    [
        number_in("/proc/meminfo", 1).map(|kib| kib * 1024),
        group_limit(Path::new("/sys/fs/cgroup"), own_group),
        number_in("/sys/fs/cgroup/memory/memory.limit_in_bytes", 0),
    ]
    .into_iter()
    .flatten()
    .min()
}

/// A systemd slice or a pod limits all the groups within it, whose own files then say `max`. Past `memory.high` the
/// kernel slows the process to a crawl, so that is a limit too.
fn group_limit(root: &Path, group: &str) -> Option<u64> {
    let groups = Path::new(group.trim_start_matches('/')).ancestors();
    let files = groups.flat_map(|group| ["memory.max", "memory.high"].map(|file| root.join(group).join(file)));
    files.filter_map(|file| number_in(file, 0)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_an_outer_group_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("slice/service")).unwrap();
        for (group, limit) in [("", "9000"), ("slice", "4096"), ("slice/service", "max")] {
            fs::write(root.path().join(group).join("memory.max"), limit).unwrap();
        }
        assert_eq!(group_limit(root.path(), "/slice/service"), Some(4096));
        assert_eq!(group_limit(root.path(), "/"), Some(9000));
        fs::write(root.path().join("slice/service/memory.high"), "2048").unwrap();
        assert_eq!(group_limit(root.path(), "/slice/service"), Some(2048));
    }
}
