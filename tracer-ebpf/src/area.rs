//! Looking up one of the current process's mappings.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated as raw;
use tracer_common::event::Area;
use tracer_common::kernel::Field;

use crate::helpers::{copy_kernel_text, read_kernel};
use crate::task::read;

const ENOENT: i64 = 2;

/// Describes the mapping at `address`. Returns false if the mappings were locked.
#[inline(always)]
pub fn find(address: u64, mut area: &mut Area) -> bool {
    extern "C" fn found(_task: u64, mapping: u64, area: &mut &mut Area) -> u64 {
        // The verifier allows arithmetic on a copy that it no longer knows to be a pointer.
        let mapping: u64 = read_kernel(ptr::from_ref(&mapping) as u64);
        area.start = read(mapping, Field::AreaStart);
        area.end = read(mapping, Field::AreaEnd);
        area.flags = read(mapping, Field::AreaFlags);
        area.file[0] = 0;
        let file: u64 = read(mapping, Field::AreaFile);
        if file != 0 {
            copy_kernel_text(&mut area.file, read(read(file, Field::FileEntry), Field::EntryName));
        }
        0
    }
    area.end = 0;
    let (callback, context) = (found as *mut c_void, ptr::from_mut(&mut area).cast());
    // SAFETY: the callback takes the context as the type that it is passed as.
    let result = unsafe {
        raw::bpf_find_vma(raw::bpf_get_current_task_btf(), address, callback, context, 0)
    };
    result == 0 || result == -ENOENT
}
