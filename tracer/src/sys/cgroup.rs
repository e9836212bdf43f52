//! The memory limits on a process, in either version of cgroups.

use std::path::{Path, PathBuf};

use super::host::{self, number};
use super::process::{Proc, read_text};

/// The files of one version.
struct Files {
    limit: &'static str,
    used: &'static str,
    /// The key in `memory.stat` of what can be dropped before the limit bites.
    droppable: [&'static str; 2],
}

const V1: Files = Files {
    limit: "memory.limit_in_bytes",
    used: "memory.usage_in_bytes",
    droppable: ["total_inactive_file", "total_active_file"],
};
const V2: Files = Files {
    limit: "memory.max",
    used: "memory.current",
    droppable: ["inactive_file", "active_file"],
};

/// A cgroup whose limit is below the host's memory.
#[derive(Clone, Debug)]
pub struct Limit {
    pub name: String,
    pub bytes: u64,
    pub headroom: u64,
    folder: PathBuf,
}

impl Limit {
    /// How often the limit could not be kept. `None` once the cgroup is gone.
    pub fn breaches(&self) -> Option<u64> {
        let events = read_text(self.folder.join("memory.events.local"));
        events
            .ok()
            .and_then(|events| number(&events, "oom"))
            .or_else(|| value(&self.folder, "memory.failcnt"))
    }
}

fn value(folder: &Path, file: &str) -> Option<u64> {
    read_text(folder.join(file)).ok()?.trim().parse().ok()
}

/// The limits of the process's cgroup and of its ancestors, innermost first.
pub fn limits(process: &Proc) -> Vec<Limit> {
    let membership = read_text(process.path("cgroup")).unwrap_or_default();
    let path_for = |controller: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
        })
    };
    let (mount, files, path) = match (path_for("memory"), path_for("")) {
        (Some(path), _) => ("/sys/fs/cgroup/memory", V1, path),
        (None, Some(path)) => ("/sys/fs/cgroup", V2, path),
        (None, None) => return Vec::new(),
    };
    let host_bytes = host::memory().map_or(u64::MAX, |(total, _)| total);
    let limit_in = |folder: PathBuf, name: &Path| {
        let bytes = value(&folder, files.limit).filter(|&bytes| bytes < host_bytes)?;
        let stat = read_text(folder.join("memory.stat")).ok()?;
        let droppable: u64 = files.droppable.iter().filter_map(|key| number(&stat, key)).sum();
        let headroom = bytes.saturating_sub(value(&folder, files.used)?.saturating_sub(droppable));
        Some(Limit { name: name.display().to_string(), bytes, headroom, folder })
    };
    if path.starts_with("/..") {
        // From a sidecar, the job's cgroup is outside our view, but mounted in its own.
        let folder = process.path("root").join(mount.trim_start_matches('/'));
        return limit_in(folder, path).into_iter().collect();
    }
    path.ancestors()
        .filter_map(|name| limit_in(Path::new(mount).join(name.strip_prefix("/").ok()?), name))
        .collect()
}
