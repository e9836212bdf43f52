//! The names of signals, their codes and registers.

use nix::sys::signal::Signal;
use tracer_common::arch::{Registers, reg};

/// `si_code` of a fault that the CPU gave no address for.
pub const SI_KERNEL: i32 = 0x80;

/// The names of the codes of each fault, from 1.
const FAULT_CODES: [(i32, &[&str]); 5] = [
    (libc::SIGSEGV, &["SEGV_MAPERR", "SEGV_ACCERR", "SEGV_BNDERR", "SEGV_PKUERR"]),
    (libc::SIGBUS, &["BUS_ADRALN", "BUS_ADRERR", "BUS_OBJERR", "BUS_MCEERR_AR", "BUS_MCEERR_AO"]),
    (
        libc::SIGILL,
        &["ILL_ILLOPC", "ILL_ILLOPN", "ILL_ILLADR", "ILL_ILLTRP", "ILL_PRVOPC", "ILL_PRVREG"],
    ),
    (
        libc::SIGFPE,
        &[
            "FPE_INTDIV",
            "FPE_INTOVF",
            "FPE_FLTDIV",
            "FPE_FLTOVF",
            "FPE_FLTUND",
            "FPE_FLTRES",
            "FPE_FLTINV",
        ],
    ),
    (libc::SIGTRAP, &["TRAP_BRKPT", "TRAP_TRACE"]),
];

const REGISTERS: [(&str, u8); 18] = [
    ("rip", reg::IP),
    ("rsp", reg::SP),
    ("rbp", reg::BP),
    ("rax", reg::AX),
    ("rbx", reg::BX),
    ("rcx", reg::CX),
    ("rdx", reg::DX),
    ("rsi", reg::SI),
    ("rdi", reg::DI),
    ("r8", reg::R8),
    ("r9", reg::R9),
    ("r10", reg::R10),
    ("r11", reg::R11),
    ("r12", reg::R12),
    ("r13", reg::R13),
    ("r14", reg::R14),
    ("r15", reg::R15),
    ("eflags", reg::FLAGS),
];

pub fn name(signal: i32) -> String {
    Signal::try_from(signal).map_or(format!("signal {signal}"), |known| known.as_str().into())
}

/// Whether the CPU raises it.
pub fn is_fault(signal: i32) -> bool {
    FAULT_CODES.iter().any(|&(fault, _)| fault == signal)
}

/// Whether a process that brings it on itself has crashed.
pub fn is_crash(signal: i32) -> bool {
    is_fault(signal) || signal == libc::SIGABRT || signal == libc::SIGSYS
}

pub fn code_name(signal: i32, code: i32) -> String {
    let of_fault = || {
        let (_, names) = FAULT_CODES.iter().find(|&&(fault, _)| fault == signal)?;
        names.get(usize::try_from(code).ok()?.checked_sub(1)?).copied()
    };
    let name = match code {
        libc::SI_USER => Some("SI_USER"),
        libc::SI_QUEUE => Some("SI_QUEUE"),
        libc::SI_TKILL => Some("SI_TKILL"),
        SI_KERNEL => Some("SI_KERNEL"),
        _ => of_fault(),
    };
    name.map_or(format!("code {code}"), str::to_owned)
}

pub fn named_registers(registers: &Registers) -> Vec<(String, u64)> {
    REGISTERS.iter().map(|&(name, index)| (name.into(), registers.get(index))).collect()
}
