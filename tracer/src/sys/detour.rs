//! Borrowing one thread of a job for an [`Errand`], so that the job cannot tell.

use std::io;
use std::time::{Duration, Instant};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};

use super::host::{field, number};
use super::launch::Held;
use super::patch::Patcher;
use super::process::Proc;
use super::stub::{self, Errand};
use crate::model::Memory;

/// How long to look for a thread that can be stopped.
const SEARCH: Duration = Duration::from_secs(1);
const HELPER_SECONDS: u32 = 10;
const TRAP_FLAG: u64 = 0x100;
const PTRACE_GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it runs under seccomp, which may kill it for mapping the gate")]
    Seccomp = 1,
    #[error("it has a shadow stack")]
    ShadowStack,
    #[error("it is stopped")]
    Stopped,
    #[error("ptrace is not allowed on it, or a debugger is attached")]
    NotAllowed,
    #[error("none of its threads could be paused without its noticing")]
    NoThread,
    #[error("it is starting another program")]
    Replaced,
}

/// Sends a thread of a running process on the errand, and does not wait for it to be done.
/// The process may have `known_filters` seccomp filters.
///
/// A child process does this, since it finishes even if the tracer is killed, and since ptrace's
/// stops would otherwise reach whichever of our threads waits for the job to exit.
pub fn send(process: &Proc, errand: &Errand, known_filters: u64) -> Result<(), Obstacle> {
    use Obstacle::{NoThread, NotAllowed, Replaced, Seccomp, ShadowStack, Stopped};
    // SAFETY: the child takes no lock but the allocator's, which `fork` leaves usable, and exits
    // without returning.
    let child = match unsafe { unistd::fork() }.map_err(|_| NoThread)? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let _ = unistd::setsid();
            let _ = (SigSet::all().thread_block(), SigSet::from(Signal::SIGALRM).thread_unblock());
            unistd::alarm::set(HELPER_SECONDS);
            let outcome = search(process, errand, known_filters);
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(outcome.err().map_or(0, |obstacle| obstacle as i32)) }
        }
    };
    let status =
        std::iter::repeat_with(|| waitpid(child, None)).find(|it| *it != Err(Errno::EINTR));
    let Some(Ok(WaitStatus::Exited(_, code))) = status else { return Err(NoThread) };
    let obstacles = [Seccomp, ShadowStack, Stopped, NotAllowed, NoThread, Replaced];
    obstacles.into_iter().find(|&obstacle| obstacle as i32 == code).map_or(Ok(()), Err)
}

fn search(process: &Proc, errand: &Errand, known_filters: u64) -> Result<(), Obstacle> {
    let (start, mut obstacle) = (Instant::now(), Obstacle::NoThread);
    while start.elapsed() < SEARCH && process.is_alive() {
        let rank = |tid| Some((disturbance(&process.thread_file(tid, "syscall").ok()?)?, tid));
        let mut threads: Vec<(u8, u32)> = process.threads().into_iter().filter_map(rank).collect();
        threads.sort_unstable();
        for (_, thread) in threads {
            let thread = Proc { thread, ..*process };
            // Checked again once it is stopped. This spares it the stop.
            let status = thread.status().unwrap_or_default();
            check_defences(&status, known_filters)?;
            obstacle = match field(&status, "State") {
                Some("T") => Obstacle::Stopped,
                Some("t") => Obstacle::NotAllowed,
                Some("R" | "S") => match borrow(&thread, errand, known_filters) {
                    Err(passing @ (Obstacle::NoThread | Obstacle::NotAllowed)) => passing,
                    outcome => return outcome,
                },
                _ => obstacle,
            };
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(obstacle)
}

/// How much a stop would disturb a thread, by its `/proc` file `syscall`. `None` if the call that
/// it is in might return with its work half done.
fn disturbance(syscall: &str) -> Option<u8> {
    let words: Vec<&str> = syscall.split_whitespace().collect();
    let Ok(call) = words.first()?.parse::<i64>() else { return Some(1) };
    let waits_for_all = |position: usize| {
        let flags = words.get(position + 1).and_then(|word| word.strip_prefix("0x"));
        let flags = flags.and_then(|flags| u64::from_str_radix(flags, 16).ok());
        flags.is_none_or(|flags| flags & libc::MSG_WAITALL as u64 != 0)
    };
    match call {
        libc::SYS_futex
        | libc::SYS_futex_waitv
        | libc::SYS_nanosleep
        | libc::SYS_clock_nanosleep
        | libc::SYS_restart_syscall
        | libc::SYS_poll
        | libc::SYS_ppoll
        | libc::SYS_select
        | libc::SYS_pselect6
        | libc::SYS_wait4
        | libc::SYS_waitid
        | libc::SYS_pause
        | libc::SYS_rt_sigsuspend
        | libc::SYS_flock
        | libc::SYS_fcntl
        | libc::SYS_msgrcv
        | libc::SYS_mq_timedreceive
        | libc::SYS_openat => Some(0),
        -1 => Some(1),
        libc::SYS_recvfrom if waits_for_all(3) => None,
        libc::SYS_recvmsg if waits_for_all(2) => None,
        // With a timeout, which these seldom have and the next often, the wait starts over.
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_accept
        | libc::SYS_accept4
        | libc::SYS_semop => Some(2),
        libc::SYS_epoll_wait
        | libc::SYS_epoll_pwait
        | libc::SYS_epoll_pwait2
        | libc::SYS_rt_sigtimedwait
        | libc::SYS_semtimedop => Some(3),
        libc::SYS_write | libc::SYS_sendto => Some(4),
        _ => None,
    }
}

fn check_defences(status: &str, known_filters: u64) -> Result<(), Obstacle> {
    let strict = number(status, "Seccomp") == Some(1);
    if strict || number(status, "Seccomp_filters").unwrap_or(0) > known_filters {
        return Err(Obstacle::Seccomp);
    }
    let features = status.lines().find(|line| line.starts_with("x86_Thread_features:"));
    if features.is_some_and(|line| line.contains("shstk")) {
        return Err(Obstacle::ShadowStack);
    }
    Ok(())
}

fn borrow(thread: &Proc, errand: &Errand, known_filters: u64) -> Result<(), Obstacle> {
    let id = Pid::from_raw(thread.thread as i32);
    ptrace::seize(id, ptrace::Options::empty()).map_err(|error| match error {
        Errno::EPERM | Errno::EACCES => Obstacle::NotAllowed,
        _ => Obstacle::NoThread,
    })?;
    let _ = ptrace::interrupt(id);
    let mut status = 0;
    // SAFETY: `status` outlives the call. nix would reject a stop by a real-time signal.
    let waited = unsafe { libc::waitpid(id.as_raw(), &raw mut status, libc::__WALL) };
    if waited < 0 || !libc::WIFSTOPPED(status) {
        return Err(Obstacle::NoThread);
    }
    let (is_ours, signal) = (status >> 16 == libc::PTRACE_EVENT_STOP, libc::WSTOPSIG(status));
    let outcome = match hide_interruption(id) {
        Ok(registers) if is_ours && signal == libc::SIGTRAP => {
            divert_if_safe(thread, &registers, errand, known_filters)
        }
        _ => Err(Obstacle::NoThread),
    };
    let passed_on = if is_ours { 0 } else { libc::c_long::from(signal) };
    // SAFETY: this request takes no pointers.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, id.as_raw(), 0usize, passed_on) };
    outcome
}

/// Some calls fail with `EINTR` at any stop. This has them start again unless a handler runs.
fn hide_interruption(id: Pid) -> nix::Result<Registers> {
    let mut registers = ptrace::getregs(id)?;
    let call = registers.orig_rax as i64;
    if call >= 0 && call != libc::SYS_close && registers.rax as i64 == -i64::from(libc::EINTR) {
        registers.rax = stub::RESTART_UNLESS_HANDLED as u64;
        ptrace::setregs(id, registers)?;
    }
    Ok(registers)
}

fn divert_if_safe(
    thread: &Proc,
    registers: &Registers,
    errand: &Errand,
    known_filters: u64,
) -> Result<(), Obstacle> {
    let status = thread.status().map_err(|_| Obstacle::NoThread)?;
    check_defences(&status, known_filters)?;
    let set = |key| field(&status, key).and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let signals = |key| set(key).unwrap_or(0);
    // A signal that is to end its wait must find it still there.
    let woken = (signals("SigPnd") | signals("ShdPnd")) & signals("SigCgt") != 0
        && stub::will_restart(registers);
    // Opened after the stop, so that it is the memory of the program that the thread now runs.
    let memory = Patcher::open(thread).map_err(|_| Obstacle::NoThread)?;
    if memory.bytes(errand.stub, stub::code().len() as u64).as_deref() != Some(stub::code()) {
        return Err(Obstacle::Replaced);
    }
    let stepping = registers.eflags & TRAP_FLAG != 0;
    if woken || stepping || is_in_restartable_sequence(thread, &memory, registers.rip) {
        return Err(Obstacle::NoThread);
    }
    divert(thread, &memory, registers, errand).map_err(|_| Obstacle::NoThread)
}

fn divert(thread: &Proc, memory: &Patcher, at: &Registers, errand: &Errand) -> io::Result<()> {
    let (registers, frame) = errand.detour(at);
    memory.write(registers.rsp, &frame)?;
    Ok(ptrace::setregs(Pid::from_raw(thread.thread as i32), registers)?)
}

/// The kernel must abort such a sequence after any pause, which it would not from the stub.
fn is_in_restartable_sequence(thread: &Proc, memory: &Patcher, ip: u64) -> bool {
    // The address of the thread's `struct rseq` comes first.
    let mut configuration = [0u64; 3];
    let (size, into) = (size_of_val(&configuration), configuration.as_mut_ptr());
    // SAFETY: the kernel writes at most `size` bytes.
    unsafe { libc::ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread.thread, size, into) };
    let inside = || {
        let sequence = memory.u64(configuration[0].checked_add(8)?)?;
        let start = memory.u64(sequence.checked_add(8)?)?;
        Some(ip.wrapping_sub(start) < memory.u64(sequence.checked_add(16)?)?)
    };
    inside().unwrap_or(false)
}

impl Held {
    /// Has it run the errand, after [`Self::load_libraries`], and holds it again.
    pub fn run_errand(&self, errand: &Errand) -> io::Result<()> {
        let process = Proc { pid: self.pid(), thread: self.pid() };
        let registers = self.next_system_call_stop()?;
        divert(&process, &Patcher::open(&process)?, &registers, errand)?;
        let errand_calls = [libc::SYS_memfd_create, libc::SYS_mmap, libc::SYS_munmap];
        while errand_calls.contains(&(self.next_system_call_stop()?.orig_rax as i64)) {}
        Ok(())
    }

    fn next_system_call_stop(&self) -> io::Result<Registers> {
        let mut pending = None;
        loop {
            ptrace::syscall(self.id(), pending)?;
            pending = match self.next_stop()? {
                WaitStatus::PtraceSyscall(_) => return Ok(ptrace::getregs(self.id())?),
                WaitStatus::PtraceEvent(_, signal, _) | WaitStatus::Stopped(_, signal) => {
                    (signal != Signal::SIGTRAP).then_some(signal)
                }
                _ => return Err(io::Error::other("it ended")),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_whose_call_could_return_half_done_is_never_chosen() {
        let (futex, epoll) = ("202 0x7f00 0x80 0x0 0x0 0x0 0x0", "232 0x4 0x7f00 0x1 0x3e8");
        assert!(disturbance(futex) < disturbance("running"));
        assert!(disturbance("running") < disturbance(epoll));
        assert!(disturbance("45 0x3 0x7f00 0x1000 0x0 0x0 0x0").is_some());
        assert_eq!(disturbance("45 0x3 0x7f00 0x1000 0x100 0x0 0x0"), None);
        assert_eq!(disturbance("20 0x1 0x7f00 0x2 0x0 0x0 0x0"), None);
    }
}
