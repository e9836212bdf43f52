//! The wrappers of `mmap` and its kin. They are slow anyway, so every call is reported.

use crate::abi::{HOOKS, Shape, event};
use crate::{CONTROL, call, is_watched, report};

const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_FAILED: u64 = u64::MAX;

pub extern "C" fn wrap<const H: usize>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> u64 {
    let real = || call!(CONTROL.real[H], a, b, c, d, e, f);
    if !is_watched() {
        return real();
    }
    // What goes is reported first: afterwards, another thread may have its addresses.
    match HOOKS[H].shape {
        Shape::Unmap => {
            report::send(event::UNMAPPED, H, a, b);
            real()
        }
        Shape::Remap => {
            report::send(event::MOVING, H, a, b);
            let result = real();
            let event = if result == MAP_FAILED { event::MOVE_FAILED } else { event::MAPPED };
            report::send(event, H, result, c);
            result
        }
        _ => {
            let (result, protection, flags) = (real(), c as u32, d);
            // A mapping without any access only reserves addresses.
            if result != MAP_FAILED && flags & MAP_ANONYMOUS != 0 && protection != 0 {
                report::send(event::MAPPED, H, result, b);
            } else if result != MAP_FAILED && flags & MAP_FIXED != 0 {
                report::send(event::OVERMAPPED, H, result, b);
            }
            result
        }
    }
}
