//! What the shared code knows about x86-64.

use bytemuck::{Pod, Zeroable};

pub const PAGE_BYTES: u64 = 4096;

pub const MAX_INSTRUCTION_BYTES: u64 = 15;
/// `int3`, which a uprobe puts in place of an instruction's first byte.
pub const TRAP: u8 = 0xcc;

/// How far below the stack pointer a function may keep data.
pub const RED_ZONE_BYTES: u64 = 128;

/// The kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Registers(pub [u64; 21]);

/// Indices into [`Registers`].
pub mod reg {
    pub const R15: u8 = 0;
    pub const R14: u8 = 1;
    pub const R13: u8 = 2;
    pub const R12: u8 = 3;
    pub const BP: u8 = 4;
    pub const BX: u8 = 5;
    pub const R11: u8 = 6;
    pub const R10: u8 = 7;
    pub const R9: u8 = 8;
    pub const R8: u8 = 9;
    pub const AX: u8 = 10;
    pub const CX: u8 = 11;
    pub const DX: u8 = 12;
    pub const SI: u8 = 13;
    pub const DI: u8 = 14;
    /// The number of the system call in progress, else -1.
    pub const SYSCALL: u8 = 15;
    pub const IP: u8 = 16;
    pub const FLAGS: u8 = 18;
    pub const SP: u8 = 19;

    /// Where a function finds its integer arguments.
    pub const ARGUMENTS: [u8; 6] = [DI, SI, DX, CX, R8, R9];
    pub const SYSCALL_ARGUMENTS: [u8; 6] = [DI, SI, DX, R10, R8, R9];
}

impl Registers {
    #[inline(always)]
    pub const fn get(&self, index: u8) -> u64 {
        self.0[index as usize]
    }
}

/// Byte offsets in the `ucontext` that the kernel leaves on the stack for a signal handler.
pub mod ucontext {
    /// The start of the general registers, in the order of [`ORDER`].
    pub const REGISTERS: u64 = 40;
    pub const BP: u64 = REGISTERS + 10 * 8;
    pub const BX: u64 = REGISTERS + 11 * 8;
    pub const SP: u64 = REGISTERS + 15 * 8;
    pub const IP: u64 = REGISTERS + 16 * 8;
    pub const FAULT_ADDRESS: u64 = REGISTERS + 22 * 8;
    /// The `siginfo` that follows. Filled in only for handlers with `SA_SIGINFO`.
    pub const SIGINFO: u64 = 304;

    pub const ORDER: [u8; 18] = {
        use super::reg as r;
        [
            r::R8,
            r::R9,
            r::R10,
            r::R11,
            r::R12,
            r::R13,
            r::R14,
            r::R15,
            r::DI,
            r::SI,
            r::BP,
            r::BX,
            r::DX,
            r::AX,
            r::CX,
            r::SP,
            r::IP,
            r::FLAGS,
        ]
    };
}
