//! What must hold of the host and of a process before tracing, each with its cause and mend.

use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::bpf::BTF_PATH;
use crate::sys::files::open_regular;
use crate::sys::host::{self, Capability};
use crate::sys::process::Proc;

const OLDEST_KERNEL: [u32; 3] = [6, 1, 0];
pub const RETURN_PROBE_MEND: &str = "Use --mode pages, or Linux 6.12.14, 6.13.3 or later.";

pub fn kernel_version(release: &str) -> Result<()> {
    ensure!(
        host::parse_release(release) >= OLDEST_KERNEL,
        "Linux {release} is too old: trace needs 6.1 or later\n\
         Record on a host with a newer kernel. Reading recordings works anywhere."
    );
    Ok(())
}

pub fn kernel_features() -> Result<()> {
    ensure!(
        Path::new(BTF_PATH).exists(),
        "the kernel does not describe its types: {BTF_PATH} is missing\n\
         Use a kernel built with CONFIG_DEBUG_INFO_BTF, as distributions' are; in a container, mount /sys."
    );
    ensure!(
        Path::new("/sys/bus/event_source/devices/uprobe").exists(),
        "the kernel has no uprobes\nUse one built with CONFIG_UPROBE_EVENTS, as distributions' are."
    );
    Ok(())
}

pub fn privileges() -> Result<()> {
    let loads = host::has(Capability::Admin)
        || (host::has(Capability::Bpf) && host::has(Capability::Perfmon));
    ensure!(
        loads && host::has(Capability::Ptrace),
        "no privileges: loading eBPF programs and reading another process need root\n\
         Run it with sudo. In a container, add the capabilities SYS_ADMIN and SYS_PTRACE."
    );
    Ok(())
}

pub fn host() -> Result<()> {
    kernel_version(&host::kernel_release())?;
    privileges()?;
    kernel_features()
}

/// The process that the user means by `pid`.
pub fn process(pid: u32) -> Result<Proc> {
    let Some(proc) = Proc::find(pid) else {
        ensure!(
            !Path::new(&format!("/proc/{pid}")).exists(),
            "process {pid} is a zombie or a kernel thread: it has no memory to trace\nName a running program."
        );
        bail!(
            "no such process: {pid}\nFind the job's PID with `pgrep -a NAME`. For a job in a container, use its PID as seen from here."
        );
    };
    ensure!(proc.pid != std::process::id(), "process {pid} is this tracer\nName the job's PID.");
    Ok(proc)
}

/// Checks that the program is of the tracer's own architecture.
pub fn architecture(proc: &Proc) -> Result<()> {
    let mut start = [0; 5];
    match open_regular(&proc.path("exe")).and_then(|mut program| program.read_exact(&mut start)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot read process {}: {error}\nRun trace with sudo.", proc.pid)
        }
        _ => ensure!(
            start != *b"\x7fELF\x01",
            "{} ({}) is a 32-bit program, and trace reads only x86-64 ones.\nTrace a 64-bit build of it.",
            proc.name(),
            proc.pid
        ),
    }
    Ok(())
}

/// From 6.11 a return probe makes a system call of its own. Until that was exempted from
/// seccomp, a filter that did not know it killed the job.
fn filters_return_probes(version: [u32; 3]) -> bool {
    ([6, 11, 0]..[6, 12, 14]).contains(&version) || ([6, 13, 0]..[6, 13, 3]).contains(&version)
}

/// Why a return probe might harm any process on this host, if it might: a filter can be
/// installed at any moment, and the probe cannot be removed in time.
pub fn return_probe_risk() -> Option<String> {
    let release = host::kernel_release();
    filters_return_probes(host::parse_release(&release)).then(|| {
        format!("on Linux {release}, a return probe can kill a process that runs under seccomp")
    })
}

/// Why a return probe would harm this process, if it would. Each thread has its own filters.
pub fn return_probe_hazard(proc: &Proc) -> Option<anyhow::Error> {
    let risk = return_probe_risk()?;
    let is_filtered = |tid| {
        let status = proc.thread_file(tid, "status").unwrap_or_default();
        host::number(&status, "Seccomp").unwrap_or(0) != 0
    };
    proc.threads().into_iter().any(is_filtered).then(|| anyhow!("{risk}.\n{RETURN_PROBE_MEND}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_named_with_the_one_needed() {
        let message = kernel_version("5.15.0-91-generic").unwrap_err().to_string();
        assert!(message.contains("5.15.0-91-generic") && message.contains("6.1 or later"));
        assert!(kernel_version("6.1.0-18-amd64").is_ok());
    }

    #[test]
    fn only_the_kernels_with_the_seccomp_fault_are_avoided() {
        let versions = [[6, 10, 9], [6, 11, 0], [6, 12, 13], [6, 12, 14], [6, 13, 2], [6, 14, 0]];
        assert_eq!(versions.map(filters_return_probes), [false, true, true, false, true, false]);
    }
}
