//! What a process uses, as the kernel counts it.

use std::fs;
use std::path::Path;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::cgroup::{self, Limit};
use super::host::{self, number};
use super::process::{Mapping, Proc, read_text};
use crate::model::{Nanos, Usage};

/// A reading is repeated only after this many times what it cost, since some hold the job's locks.
const RESTRAINT: u64 = 300;

/// glibc aligns each heap of a secondary arena to this.
const ARENA_ALIGNMENT: u64 = 64 << 20;

/// Reading `smaps` walks the page tables with the job's mappings locked, for some 10 ms a GiB.
const MOST_WALKED: u64 = 2 << 30;

/// Takes readings of one process, the costly ones less often.
#[derive(Default)]
pub struct Meter {
    last: Usage,
    pub limits: Vec<Limit>,
    files_due: Nanos,
    arenas_due: Nanos,
    /// The bytes of the arenas that were not resident when their pages were last counted.
    arena_holes: u64,
    limits_due: Nanos,
}

/// Runs `read` if it is due. It next is after `restraint` times as long as it took.
pub fn paced<T>(due: &mut Nanos, restraint: u64, read: impl FnOnce() -> T) -> Option<T> {
    let start = host::now();
    (start >= *due).then(|| {
        let value = read();
        *due = start + (host::now() - start) * restraint;
        value
    })
}

/// The CPU time of all of a process's threads, past and present.
pub fn cpu_time(pid: u32) -> Option<Nanos> {
    let time = clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?.now().ok()?;
    Some(std::time::Duration::from(time).as_nanos() as Nanos)
}

impl Meter {
    /// `None` if the process is on its way out. The `arenas` matter only beside a traced heap.
    pub fn read(&mut self, process: &Proc, arenas: bool) -> Option<Usage> {
        let usage = &mut self.last;
        paced(&mut self.files_due, RESTRAINT, || {
            (usage.open_files, usage.sockets) = count_files(process)
        });
        let read_arenas = || {
            let extent = arena_extent(process)?;
            if number(&process.status().ok()?, "VmRSS")? * 1024 <= MOST_WALKED {
                self.arena_holes = extent.saturating_sub(arenas_resident(process)?);
            }
            Some(extent.saturating_sub(self.arena_holes))
        };
        usage.allocator_resident =
            arenas.then(|| paced(&mut self.arenas_due, RESTRAINT, read_arenas)).flatten().flatten();
        paced(&mut self.limits_due, RESTRAINT, || {
            let limits = cgroup::limits(process);
            let available = host::memory().map(|(_, available)| available);
            usage.cgroup_limit = limits.iter().map(|limit| limit.bytes).min();
            usage.headroom = limits.iter().map(|limit| limit.headroom).chain(available).min();
            if process.is_alive() {
                self.limits = limits;
            }
        });
        // Last, so that the readings above are known to be of a whole process.
        let status = process.status().ok()?;
        let bytes = |key| number(&status, key).map(|kibibytes| kibibytes * 1024);
        usage.anonymous = bytes("RssAnon")?;
        usage.file = bytes("RssFile")?;
        usage.shared = bytes("RssShmem")?;
        usage.swapped = bytes("VmSwap").unwrap_or(0);
        usage.threads = number(&status, "Threads")? as u32;
        usage.cpu = cpu_time(process.pid)?;
        Some(usage.clone())
    }
}

fn count_files(process: &Proc) -> (u32, u32) {
    let descriptors = process.descriptors();
    let is_socket = |fd: &&u32| {
        let target = fs::read_link(process.path(&format!("fd/{fd}")));
        target.is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
    };
    (descriptors.len() as u32, descriptors.iter().filter(is_socket).count() as u32)
}

fn is_arena(Mapping { range, path, .. }: &Mapping) -> bool {
    let fits =
        range.start.is_multiple_of(ARENA_ALIGNMENT) && range.end - range.start <= ARENA_ALIGNMENT;
    path == Path::new("[heap]") || (path.as_os_str().is_empty() && fits)
}

fn arena_extent(process: &Proc) -> Option<u64> {
    let arenas = process.mappings().ok()?.into_iter().filter(is_arena);
    Some(arenas.map(|arena| arena.range.end - arena.range.start).sum())
}

fn arenas_resident(process: &Proc) -> Option<u64> {
    let smaps = read_text(process.path("smaps")).ok()?;
    let (mut total, mut counts) = (0, false);
    for line in smaps.lines() {
        if line.starts_with("Rss:") {
            total += if counts { number(line, "Rss")? * 1024 } else { 0 };
        } else if let Some(mapping) = Mapping::parse(line.as_bytes()) {
            counts = is_arena(&mapping);
        }
    }
    Some(total)
}
