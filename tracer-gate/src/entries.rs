//! Where the job's calls come in, and the table by which the tracer finds those places.

use core::arch::{global_asm, naked_asm};
use core::mem::offset_of;

use crate::abi::{Control, HOOK_COUNT, HOOKS, Shape};
use crate::{CONTROL, blocks, mappings};

extern "C" fn plain<const H: usize>(a: u64, b: u64, c: u64) -> u64 {
    match const { HOOKS[H].shape } {
        Shape::Free => blocks::free::<H>(a, b, c),
        Shape::Realloc | Shape::ReallocArray => blocks::reallocate::<H>(a, b, c),
        Shape::PosixMemalign => blocks::allocate_into::<H>(a, b, c),
        Shape::SmallFree => blocks::free_small::<H>(a, b),
        Shape::SmallRealloc => blocks::reallocate_small::<H>(a, b, c),
        Shape::SmallMalloc | Shape::SmallCalloc => blocks::allocate_small::<H>(a, b, c),
        _ => blocks::allocate::<H>(a, b, c),
    }
}

/// The job's unwinder finds tables through the loader, which does not know the gate. So no frame
/// of the gate may be under a function that throws, and that jump is not left to the optimiser.
#[unsafe(naked)]
extern "C" fn throwing<const H: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "push rdi; .cfi_adjust_cfa_offset 8",
        "push rsi; .cfi_adjust_cfa_offset 8",
        "push rdx; .cfi_adjust_cfa_offset 8",
        "call {try_new}",
        "pop rdx; .cfi_adjust_cfa_offset -8",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rdi; .cfi_adjust_cfa_offset -8",
        "test rax, rax",
        "jnz 2f",
        "jmp [rip + {control} + {real}]",
        "2: ret",
        ".cfi_endproc",
        try_new = sym blocks::try_new::<H>,
        control = sym CONTROL,
        real = const offset_of!(Control<u64>, real) + 8 * H,
    )
}

/// Lets the allocator's own calls through unreported.
#[unsafe(naked)]
extern "C" fn mapping<const H: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "mov r11, [rsp]",
        "cmp r11, [rip + {control} + {start}]",
        "jb {wrap}",
        "cmp r11, [rip + {control} + {end}]",
        "jae {wrap}",
        "jmp [rip + {control} + {real}]",
        ".cfi_endproc",
        wrap = sym mappings::wrap::<H>,
        control = sym CONTROL,
        start = const offset_of!(Control<u64>, allocator_start),
        end = const offset_of!(Control<u64>, allocator_end),
        real = const offset_of!(Control<u64>, real) + 8 * H,
    )
}

const fn style(hook: usize) -> u8 {
    match HOOKS[hook].shape {
        Shape::New { .. } => 1,
        Shape::Map | Shape::Unmap | Shape::Remap => 2,
        _ => 0,
    }
}

/// `trace_gate_table`: the distances from itself to the control words and to each
/// hook's entry. The linker drops the entries of the styles that a hook does not have.
macro_rules! table {
    ($($hook:literal)*) => {
        const _: () = assert!([$($hook),*].len() == HOOK_COUNT);
        global_asm!(
            r#".section .rodata.entries, "a""#,
            ".type trace_gate_table, @object",
            "trace_gate_table:",
            ".long {} - trace_gate_table",
            $(concat!(
                "/* ", $hook, " */ .set style, {}\n",
                ".if style == 0\n.long {} - trace_gate_table\n",
                ".elseif style == 1\n.long {} - trace_gate_table\n",
                ".else\n.long {} - trace_gate_table\n.endif",
            ),)*
            sym CONTROL,
            $(const style($hook), sym plain::<$hook>, sym throwing::<$hook>, sym mapping::<$hook>,)*
        );
    };
}

table!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26
    27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53
    54 55 56 57
);
