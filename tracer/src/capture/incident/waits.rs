//! What a sleeping thread waits on, from the system call that it is in.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_common::arch::reg;
use tracer_common::event::Pose;

use crate::model::{Memory, OpenFile};
use crate::sys::process::Proc;

/// What a system call's arguments say of its wait.
#[derive(Clone, Copy)]
enum Object {
    Nothing,
    /// The first is a descriptor.
    File,
    /// The first two are an array of `pollfd` and its length.
    PollList,
    /// The first is a PID, if it is positive.
    Child,
    Futex,
}

const CALLS: &[(i64, &str, Object)] = &[
    (libc::SYS_read, "read", Object::File),
    (libc::SYS_readv, "readv", Object::File),
    (libc::SYS_pread64, "pread", Object::File),
    (libc::SYS_preadv, "preadv", Object::File),
    (libc::SYS_write, "write", Object::File),
    (libc::SYS_writev, "writev", Object::File),
    (libc::SYS_pwrite64, "pwrite", Object::File),
    (libc::SYS_recvfrom, "recvfrom", Object::File),
    (libc::SYS_recvmsg, "recvmsg", Object::File),
    (libc::SYS_recvmmsg, "recvmmsg", Object::File),
    (libc::SYS_sendto, "sendto", Object::File),
    (libc::SYS_sendmsg, "sendmsg", Object::File),
    (libc::SYS_sendfile, "sendfile", Object::File),
    (libc::SYS_splice, "splice", Object::File),
    (libc::SYS_accept, "accept", Object::File),
    (libc::SYS_accept4, "accept4", Object::File),
    (libc::SYS_connect, "connect", Object::File),
    (libc::SYS_ioctl, "ioctl", Object::File),
    (libc::SYS_fcntl, "fcntl", Object::File),
    (libc::SYS_flock, "flock", Object::File),
    (libc::SYS_fsync, "fsync", Object::File),
    (libc::SYS_fdatasync, "fdatasync", Object::File),
    (libc::SYS_getdents64, "getdents", Object::File),
    (libc::SYS_epoll_wait, "epoll_wait", Object::File),
    (libc::SYS_epoll_pwait, "epoll_pwait", Object::File),
    (libc::SYS_epoll_pwait2, "epoll_pwait2", Object::File),
    (libc::SYS_io_uring_enter, "io_uring_enter", Object::File),
    (libc::SYS_poll, "poll", Object::PollList),
    (libc::SYS_ppoll, "ppoll", Object::PollList),
    (libc::SYS_wait4, "wait4", Object::Child),
    (libc::SYS_futex, "futex", Object::Futex),
    (libc::SYS_select, "select", Object::Nothing),
    (libc::SYS_pselect6, "pselect", Object::Nothing),
    (libc::SYS_waitid, "waitid", Object::Nothing),
    (libc::SYS_open, "open", Object::Nothing),
    (libc::SYS_openat, "openat", Object::Nothing),
    (libc::SYS_newfstatat, "stat", Object::Nothing),
    (libc::SYS_statx, "statx", Object::Nothing),
    (libc::SYS_nanosleep, "nanosleep", Object::Nothing),
    (libc::SYS_clock_nanosleep, "clock_nanosleep", Object::Nothing),
    (libc::SYS_pause, "pause", Object::Nothing),
    (libc::SYS_rt_sigsuspend, "sigsuspend", Object::Nothing),
    (libc::SYS_rt_sigtimedwait, "sigtimedwait", Object::Nothing),
    (libc::SYS_restart_syscall, "an interrupted sleep", Object::Nothing),
    (libc::SYS_semop, "semop", Object::Nothing),
    (libc::SYS_semtimedop, "semtimedop", Object::Nothing),
    (libc::SYS_msgrcv, "msgrcv", Object::Nothing),
    (libc::SYS_vfork, "vfork", Object::Nothing),
    (libc::SYS_mmap, "mmap", Object::Nothing),
    (libc::SYS_munmap, "munmap", Object::Nothing),
    (libc::SYS_mremap, "mremap", Object::Nothing),
    (libc::SYS_mprotect, "mprotect", Object::Nothing),
    (libc::SYS_madvise, "madvise", Object::Nothing),
    (libc::SYS_msync, "msync", Object::Nothing),
    (libc::SYS_brk, "brk", Object::Nothing),
    (libc::SYS_close, "close", Object::Nothing),
    (libc::SYS_clone, "clone", Object::Nothing),
    (libc::SYS_clone3, "clone3", Object::Nothing),
    (libc::SYS_execve, "execve", Object::Nothing),
    (libc::SYS_rename, "rename", Object::Nothing),
    (libc::SYS_unlink, "unlink", Object::Nothing),
    (libc::SYS_mkdir, "mkdir", Object::Nothing),
    (libc::SYS_sync, "sync", Object::Nothing),
    (libc::SYS_sched_setaffinity, "sched_setaffinity", Object::Nothing),
    (libc::SYS_futex_waitv, "futex_waitv", Object::Nothing),
    (libc::SYS_pwritev, "pwritev", Object::File),
    (libc::SYS_sendmmsg, "sendmmsg", Object::File),
    (libc::SYS_ftruncate, "ftruncate", Object::File),
    (libc::SYS_fallocate, "fallocate", Object::File),
    (libc::SYS_copy_file_range, "copy_file_range", Object::File),
    (libc::SYS_io_getevents, "io_getevents", Object::Nothing),
];

/// How many descriptors of a `poll` are named.
const POLLED_SHOWN: u64 = 3;
/// Where glibc's mutex keeps its owner's TID, and the value that a waiter leaves in its futex.
const MUTEX_OWNER: u64 = 8;
const MUTEX_CONTENDED: u32 = 2;

/// The state of a thread, from the bits in the kernel's `include/linux/sched.h`.
pub fn state(pose: &Pose) -> &'static str {
    match pose.state {
        0 => "running",
        state if state & 8 != 0 => "stopped by a debugger",
        state if state & 4 != 0 => "stopped",
        state if state & 2 != 0 => "in uninterruptible sleep",
        _ => "sleeping",
    }
}

/// The name of the system call with this number.
pub fn call_name(number: i64) -> String {
    CALLS
        .iter()
        .find(|call| call.0 == number)
        .map_or(format!("system call {number}"), |call| call.1.into())
}

/// Whether the first argument of the system call with this number is a descriptor.
pub fn takes_descriptor(number: i64) -> bool {
    CALLS.iter().any(|call| call.0 == number && matches!(call.2, Object::File))
}

/// What is known of the process around a thread.
pub struct Scene<'a> {
    pub proc: &'a Proc,
    pub memory: Option<&'a dyn Memory>,
    pub files: &'a [OpenFile],
    /// Where the GIL is, and the thread that holds it.
    pub gil: Option<(Range<u64>, Option<u32>)>,
    /// Each thread's id in the process's own namespace, and in ours.
    pub tids: FxHashMap<u32, u32>,
}

impl Scene<'_> {
    pub fn wait_of(&self, pose: &Pose) -> Option<String> {
        let number = pose.registers.get(reg::SYSCALL) as i64;
        if pose.state == 0 {
            return None;
        } else if number < 0 {
            return (pose.state & 2 != 0).then(|| "a page fault".into());
        }
        let [first, second, third, ..] =
            reg::SYSCALL_ARGUMENTS.map(|index| pose.registers.get(index));
        let name = call_name(number);
        let object =
            match CALLS.iter().find(|call| call.0 == number).map_or(Object::Nothing, |call| call.2)
            {
                Object::Nothing => None,
                Object::File => Some(self.file(first as i32)),
                Object::PollList => self.polled(first, second),
                Object::Child => {
                    Some(first as i32).filter(|&pid| pid > 0).map(|pid| format!("child {pid}"))
                }
                Object::Futex => Some(self.futex(first, third as u32)),
            };
        Some(object.map_or(name.clone(), |object| format!("{name} on {object}")))
    }

    fn file(&self, fd: i32) -> String {
        self.files
            .iter()
            .find(|file| file.fd == fd)
            .map_or(format!("fd {fd}"), |file| format!("fd {fd}, {}", file.target))
    }

    fn polled(&self, list: u64, length: u64) -> Option<String> {
        let file = |index| Some(self.file(self.memory?.u32(list.wrapping_add(index * 8))? as i32));
        let files: Vec<String> = (0..length.min(POLLED_SHOWN)).map(file).collect::<Option<_>>()?;
        let more = if length > POLLED_SHOWN {
            format!(" and {} more", length - POLLED_SHOWN)
        } else {
            String::new()
        };
        (length > 0).then(|| files.join("; ") + &more)
    }

    fn thread(&self, tid: u32) -> String {
        format!("thread {tid} ({})", self.proc.thread_name(tid).unwrap_or_default())
    }

    /// `expected` is the value that the waiter saw at `address`.
    fn futex(&self, address: u64, expected: u32) -> String {
        if let Some((_, holder)) = self.gil.as_ref().filter(|(range, _)| range.contains(&address)) {
            return holder
                .map_or("the GIL".into(), |tid| format!("the GIL, held by {}", self.thread(tid)));
        }
        let owner = self.memory.and_then(|memory| memory.u32(address.wrapping_add(MUTEX_OWNER)));
        match (owner.and_then(|owner| self.tids.get(&owner)), self.tids.get(&expected)) {
            (Some(&owner), _) if expected == MUTEX_CONTENDED => {
                format!("the mutex at {address:#x}, held by {}", self.thread(owner))
            }
            // `pthread_join` waits on the other thread's id.
            (_, Some(&joined)) if expected > MUTEX_CONTENDED => {
                format!("the end of {}", self.thread(joined))
            }
            _ => format!("{address:#x}, a lock or a condition"),
        }
    }
}
