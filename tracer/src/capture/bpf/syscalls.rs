//! The calls that aya 0.14 has no way to make: loading a program for a multi-uprobe link, creating
//! one, and putting either program on either kind of uprobe.

use std::ffi::CStr;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type, perf_event_attr};

const BPF_F_UPROBE_MULTI_RETURN: u32 = 1;
pub const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;

/// # Safety
/// `result` must be that of a call which returns a new descriptor.
pub unsafe fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

/// # Safety
/// `command` must return a descriptor, and the pointers that `fill` stores must be valid for it.
pub unsafe fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the union holds only integers, and the kernel wants the unused ones zero.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the size is that of the attributes; the caller vouches for the rest.
    unsafe {
        descriptor(libc::syscall(
            libc::SYS_bpf,
            command,
            &raw mut attributes,
            size_of::<bpf_attr>(),
        ))
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer and the size are those of `btf`.
    unsafe {
        create(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
        })
    }
}

/// How uprobes are attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// All of a binary's at once.
    Multi,
    /// A perf event each.
    Perf,
}

/// Loads a relocated uprobe program. A `log` that is not empty receives the verifier's.
pub fn load_program(
    function: &Function,
    license: &CStr,
    btf: BorrowedFd,
    interface: Interface,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let lines = function.line_info.line_info_bytes();
    // SAFETY: each pointer comes with its length, and all of them outlive the call.
    unsafe {
        create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            if interface == Interface::Multi {
                load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
            }
            for (to, from) in load.prog_name.iter_mut().zip(function.name.bytes().take(15)) {
                *to = from as libc::c_char;
            }
            load.insns = function.instructions.as_ptr() as u64;
            load.insn_cnt = function.instructions.len() as u32;
            load.license = license.as_ptr() as u64;
            load.prog_btf_fd = btf.as_raw_fd() as u32;
            load.func_info = functions.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            load.line_info = lines.as_ptr() as u64;
            load.line_info_cnt = function.line_info.len() as u32;
            load.line_info_rec_size = function.line_info_rec_size as u32;
            if !log.is_empty() {
                (load.log_level, load.log_buf, load.log_size) =
                    (1, log.as_mut_ptr() as u64, log.len() as u32);
            }
        })
    }
}

/// Where a set of uprobes goes.
pub struct Target<'a> {
    pub program: BorrowedFd<'a>,
    pub path: &'a CStr,
    /// They fire in this task's address space alone. Zero would mean everywhere.
    pub task: std::num::NonZeroU32,
    pub at_return: bool,
}

/// `probes` are file offsets with their cookies. They become live in that order.
pub fn link_multi(target: &Target, probes: &[(u64, u64)]) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    // SAFETY: both arrays have `cnt` entries, and they and the path outlive the call.
    unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = target.program.as_raw_fd() as u32;
            link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
            let multi = &mut link.__bindgen_anon_3.uprobe_multi;
            multi.path = target.path.as_ptr() as u64;
            multi.offsets = offsets.as_ptr() as u64;
            multi.cookies = cookies.as_ptr() as u64;
            multi.cnt = probes.len() as u32;
            multi.flags = if target.at_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
            multi.pid = target.task.get();
        })
    }
}

pub fn link_perf(target: &Target, offset: u64, cookie: u64) -> io::Result<OwnedFd> {
    let source = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    // SAFETY: the structure holds only integers, and the kernel wants the unused ones zero.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    event.size = size_of::<perf_event_attr>() as u32;
    event.type_ = source.trim().parse().map_err(io::Error::other)?;
    event.config = target.at_return.into();
    event.__bindgen_anon_3.config1 = target.path.as_ptr() as u64;
    event.__bindgen_anon_4.config2 = offset;
    // SAFETY: the structure and the path outlive the first call; the second takes no pointers.
    unsafe {
        let (task, any) = (target.task.get(), -1);
        let event = descriptor(libc::syscall(
            libc::SYS_perf_event_open,
            &raw const event,
            task,
            any,
            any,
            PERF_FLAG_FD_CLOEXEC,
        ))?;
        create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = target.program.as_raw_fd() as u32;
            link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
            link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        })
    }
}
