//! Starting a job and holding it until its probes are live.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{self, Pid};

use super::user::User;

/// The loader makes a few dozen system calls for each library.
const MAX_LOADER_STOPS: usize = 200_000;

/// A new process that has run none of its own code. Dropping it kills it.
///
/// Use it on the thread that started it, which ptrace requires.
pub struct Held(Option<Child>);

impl Held {
    /// Starts `program` as the invoking user, with the tracer's standard streams.
    pub fn start(program: &OsString, arguments: &[OsString]) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments);
        let user = User::invoking().map(|user| {
            let Some(account) = user.account() else { return (vec![user.gid.into()], user) };
            command
                .env("HOME", account.home)
                .env("USER", &account.name)
                .env("LOGNAME", &account.name);
            (account.groups, user)
        });
        let prepare = move || {
            // While still root, so that a set-uid program keeps its privileges.
            ptrace::traceme()?;
            if let Some((groups, user)) = &user {
                unistd::setgroups(groups)?;
                unistd::setgid(user.gid.into())?;
                unistd::setuid(user.uid.into())?;
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        let held = Self(Some(unsafe { command.pre_exec(prepare) }.spawn()?));
        held.next_stop()?;
        Ok(held)
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().map_or(0, Child::id)
    }

    pub(super) fn id(&self) -> Pid {
        Pid::from_raw(self.pid() as i32)
    }

    /// Waits for a stop or an exit. An exit's status is left for the `Child` to collect.
    pub(super) fn next_stop(&self) -> io::Result<WaitStatus> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT;
        Ok(waitid(Id::Pid(self.id()), flags)?)
    }

    /// Lets the dynamic loader map the program's libraries, and stops it before any of their code
    /// runs: it registers the main thread in between. Returns false if the loader gave up.
    pub fn load_libraries(&self) -> io::Result<bool> {
        ptrace::setoptions(self.id(), ptrace::Options::PTRACE_O_TRACESYSGOOD)?;
        let mut pending = None;
        for _ in 0..MAX_LOADER_STOPS {
            ptrace::syscall(self.id(), pending.take())?;
            match self.next_stop()? {
                WaitStatus::PtraceSyscall(_) => {
                    if ptrace::getregs(self.id())?.orig_rax == libc::SYS_set_tid_address as u64 {
                        break;
                    }
                }
                WaitStatus::PtraceEvent(_, signal, _) | WaitStatus::Stopped(_, signal) => {
                    pending = (signal != Signal::SIGTRAP).then_some(signal);
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Lets it run. From here on it does not depend on the tracer.
    pub fn release(mut self) -> Child {
        // This fails only if it has already exited.
        let _ = ptrace::detach(self.id(), None);
        self.0.take().expect("only `release` and `drop` take the child")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
