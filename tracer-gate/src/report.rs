//! The two places that the tracer probes. Without a probe they do nothing.

use core::arch::{asm, global_asm};

use crate::abi::{EVENT_SHIFT, SIZE_BITS, event};

// The kernel emulates a `nop`, and would single-step a `ret`. Each site has a caller of its own,
// by which the tracer knows a report's stack from that of a thread that was caught in the gate.
global_asm!(
    r#"
    .macro function name
    .hidden \name
    .globl \name
    .type \name, @function
    \name: .cfi_startproc
    .endm
    .macro end name
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    .section .text.reports, "ax"
    function trace_gate_acquire
    nop
    end trace_gate_acquire
    function trace_gate_release
    nop
    end trace_gate_release
    function trace_gate_report
    call trace_gate_acquire
    ret
    .Lrelease: call trace_gate_release
    end trace_gate_report
    .hidden trace_gate_report_release
    .globl trace_gate_report_release
    .set trace_gate_report_release, .Lrelease
    "#
);

#[inline(always)]
pub fn send(event: u64, hook: usize, address: u64, size: u64) {
    let word = size.min((1 << SIZE_BITS) - 1) | (hook as u64) << SIZE_BITS | event << EVENT_SHIFT;
    // SAFETY: both only call a `nop`, and change no register.
    unsafe {
        if event == event::SAMPLED || event == event::MAPPED {
            asm!("call trace_gate_report", in("rdi") address, in("rsi") word);
        } else {
            asm!("call trace_gate_report_release", in("rdi") address, in("rsi") word);
        }
    }
}
