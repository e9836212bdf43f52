//! The machine, and the tracer's own standing on it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};

use crate::model::Nanos;

/// The kernel's fixed inode for the first PID namespace.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The clock of the kernel's events.
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from);
    time.map_or(0, |time| time.as_nanos() as Nanos)
}

fn kernel_setting(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned()
}

pub fn name() -> String {
    kernel_setting("hostname")
}

pub fn balances_numa() -> bool {
    !matches!(kernel_setting("numa_balancing").as_str(), "" | "0")
}

/// Whether anonymous memory gets huge pages without asking.
pub fn huge_pages_always() -> bool {
    fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
        .is_ok_and(|choices| choices.contains("[always]"))
}

pub fn kernel_release() -> String {
    kernel_setting("osrelease")
}

/// The major, minor and patch numbers of a release such as `6.12.9-amd64`.
pub fn parse_release(release: &str) -> [u32; 3] {
    let numeric = release.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or("");
    let mut numbers = numeric.split('.').map(|number| number.parse().unwrap_or(0));
    [(); 3].map(|()| numbers.next().unwrap_or(0))
}

/// The inode of the tracer's PID namespace, unless that is the initial one.
pub fn nested_pid_namespace() -> Option<u32> {
    let inode = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    (inode != INITIAL_PID_NAMESPACE).then_some(inode as u32)
}

/// The value of `key` in a file of lines such as `key: value unit` or `key value`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == key).then(|| words.next())?
    })
}

pub fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// The host's memory in all, and what is left of it, in bytes.
pub fn memory() -> Option<(u64, u64)> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    Some((number(&text, "MemTotal")? * 1024, number(&text, "MemAvailable")? * 1024))
}

/// The tracer's own anonymous memory, in bytes.
pub fn own_memory() -> u64 {
    number(&fs::read_to_string("/proc/self/status").unwrap_or_default(), "RssAnon").unwrap_or(0)
        * 1024
}

/// How many processes the OOM killer has ended since boot.
pub fn oom_kills() -> u64 {
    fs::read_to_string("/proc/vmstat").ok().and_then(|text| number(&text, "oom_kill")).unwrap_or(0)
}

#[derive(Clone, Copy)]
pub enum Capability {
    Ptrace = 19,
    Admin = 21,
    Perfmon = 38,
    Bpf = 39,
}

pub fn has(capability: Capability) -> bool {
    own_mask_has("CapEff", capability as u32)
}

/// Whether the tracer was started with this signal ignored.
pub fn ignores(signal: nix::sys::signal::Signal) -> bool {
    own_mask_has("SigIgn", signal as u32 - 1)
}

fn own_mask_has(key: &str, bit: u32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = field(&status, key).and_then(|hex| u64::from_str_radix(hex, 16).ok());
    mask.is_some_and(|mask| mask >> bit & 1 != 0)
}

/// Lets the tracer hold a descriptor for every probe and library. Where it cannot, the call that
/// runs out says so.
pub fn raise_file_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// Sets the calling thread's niceness, if that is allowed.
pub fn set_thread_niceness(niceness: i32) {
    // SAFETY: it takes no pointers. On Linux, zero names the calling thread.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_of_distributions_parse() {
        assert_eq!(parse_release("6.12.38+deb13-amd64"), [6, 12, 38]);
        assert_eq!(parse_release("5.14.0-427.13.1.el9_4.x86_64"), [5, 14, 0]);
        assert_eq!(parse_release("6.2-rc1"), [6, 2, 0]);
    }
}
