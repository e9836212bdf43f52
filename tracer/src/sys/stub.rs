//! Code that a thread of the job runs once, to map an empty file for the tracer to fill.
//!
//! All that it needs to go back to its own work is on its stack. So the tracer's part is one
//! change of registers, before which nothing has happened and after which it is not needed.

use std::arch::global_asm;

use libc::user_regs_struct as Registers;
use tracer_common::arch::RED_ZONE_BYTES;

const NAME_BYTES: usize = 32;
const SYSCALL_BYTES: u64 = 2;
/// What the kernel leaves in `rax` of a call that it will start again, and never shows the job.
const RESTARTS: [i64; 3] = [-512, -513, RESTART_UNLESS_HANDLED];
pub const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_WITH_TIME_LEFT: i64 = -516;

// On entry `rbx` and `r12` hold the sizes of the whole and of the code.
global_asm!(
    r#"
    .pushsection .rodata
    .globl trace_stub_start, trace_stub_end
    .hidden trace_stub_start, trace_stub_end
trace_stub_start:
    mov rdi, rsp; mov esi, {cloexec}
    mov eax, {memfd_create}; syscall
    test rax, rax; js 3f
    mov r13, rax
    xor edi, edi; mov rsi, rbx; mov edx, {read_write}; mov r10d, {anonymous}; or r8, -1; xor r9d, r9d
    mov eax, {mmap}; syscall
    test rax, rax; js 2f
    mov rdi, rax; mov rsi, r12; mov edx, {read_execute}; mov r10d, {fixed}; mov r8, r13
    mov eax, {mmap}; syscall
    test rax, rax; jns 2f
    mov rsi, rbx
    mov eax, {munmap}; syscall
2:  mov rdi, r13
    mov eax, {close}; syscall
3:  add rsp, {name_bytes}
    pop rax; pop r13; pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9
    test r13, r13; jz 4f
    add rsi, r13; sub rdx, r13
    syscall
    sub rsi, r13; add rdx, r13
    test rax, rax; js 4f
    add [rsp], rax
4:  pop rax; pop rcx; pop r11; pop rbx; pop r12; pop r13
    popfq
    ret {red_zone}
trace_stub_end:
    .popsection
    "#,
    cloexec = const libc::MFD_CLOEXEC,
    memfd_create = const libc::SYS_memfd_create,
    mmap = const libc::SYS_mmap,
    munmap = const libc::SYS_munmap,
    close = const libc::SYS_close,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    read_execute = const libc::PROT_READ | libc::PROT_EXEC,
    anonymous = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
    fixed = const libc::MAP_PRIVATE | libc::MAP_FIXED,
    name_bytes = const NAME_BYTES,
    red_zone = const RED_ZONE_BYTES,
);

pub fn code() -> &'static [u8] {
    unsafe extern "C" {
        static trace_stub_start: u8;
        static trace_stub_end: u8;
    }
    let (start, end) = (&raw const trace_stub_start, &raw const trace_stub_end);
    // SAFETY: the two labels enclose read-only bytes of this program.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// What to map.
pub struct Errand {
    /// Where [`code`] is in the job.
    pub stub: u64,
    /// The file's name, of which 31 bytes are kept.
    pub name: String,
    /// So much of the file is mapped as code, and zeroed memory follows up to `total_bytes`.
    pub code_bytes: u64,
    pub total_bytes: u64,
}

/// Whether the thread is stopped in a system call that the kernel is about to start again.
pub fn will_restart(registers: &Registers) -> bool {
    let result = registers.rax as i64;
    registers.orig_rax as i64 >= 0
        && (RESTARTS.contains(&result) || result == RESTART_WITH_TIME_LEFT)
}

impl Errand {
    /// The registers that send a stopped thread on the errand, and what goes at their `rsp`.
    pub fn detour(&self, at: &Registers) -> (Registers, Vec<u8>) {
        let (call, result) = (at.orig_rax as i64, at.rax as i64);
        let (rip, rax) = match result {
            _ if !will_restart(at) => (at.rip, at.rax),
            RESTART_WITH_TIME_LEFT => (at.rip - SYSCALL_BYTES, libc::SYS_restart_syscall as u64),
            _ => (at.rip - SYSCALL_BYTES, at.orig_rax),
        };
        // The stop may have cut a write short. The stub writes the rest.
        let is_write = call == libc::SYS_write || call == libc::SYS_sendto;
        let written = if is_write && result > 0 && at.rax < at.rdx { at.rax } else { 0 };

        let mut frame: Vec<u8> = self.name.bytes().take(NAME_BYTES - 1).collect();
        frame.resize(NAME_BYTES, 0);
        let write = [at.orig_rax, written, at.rdi, at.rsi, at.rdx, at.r10, at.r8, at.r9];
        let rest = [rax, at.rcx, at.r11, at.rbx, at.r12, at.r13, at.eflags, rip];
        frame.extend(write.into_iter().chain(rest).flat_map(u64::to_le_bytes));
        let registers = Registers {
            rip: self.stub,
            rsp: at.rsp.wrapping_sub(RED_ZONE_BYTES + frame.len() as u64),
            rbx: self.total_bytes,
            r12: self.code_bytes,
            orig_rax: u64::MAX,
            ..*at
        };
        (registers, frame)
    }
}
