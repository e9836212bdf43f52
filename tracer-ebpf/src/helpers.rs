//! Safe wrappers of the kernel's helper functions.

use core::ffi::c_void;
use core::mem::{MaybeUninit, size_of};
use core::ptr;

use aya_ebpf::helpers::generated as raw;
use bytemuck::Pod;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { raw::bpf_ktime_get_ns() }
}

/// Fills `into` from the job's memory, or with zeros. It never faults a page in.
#[inline(always)]
pub fn copy_user<T: Pod>(into: &mut T, address: u64) -> bool {
    copy_user_bytes(into, address, size_of::<T>() as u64)
}

/// Like [`copy_user`], for at most the first `length` bytes.
#[inline(always)]
pub fn copy_user_bytes<T: Pod>(into: &mut T, address: u64, length: u64) -> bool {
    let length = opaque(length).min(size_of::<T>() as u64) as u32;
    // SAFETY: the length fits `into`, for which any bytes are valid; the source is checked.
    unsafe { raw::bpf_probe_read_user(ptr::from_mut(into).cast(), length, address as _) == 0 }
}

/// Copies a C string from the job, and returns its length without the NUL.
#[inline(always)]
pub fn copy_user_text<const N: usize>(into: &mut [u8; N], address: u64) -> u64 {
    // SAFETY: the length is that of `into`; the source is checked.
    let copied =
        unsafe { raw::bpf_probe_read_user_str(into.as_mut_ptr().cast(), N as u32, address as _) };
    (copied - 1).max(0) as u64
}

#[inline(always)]
pub fn copy_kernel<T: Pod>(into: &mut T, address: u64) {
    // SAFETY: the length is that of `into`, for which any bytes are valid; the source is checked.
    unsafe {
        raw::bpf_probe_read_kernel(ptr::from_mut(into).cast(), size_of::<T>() as u32, address as _)
    };
}

#[inline(always)]
pub fn copy_kernel_text<const N: usize>(into: &mut [u8; N], address: u64) {
    // SAFETY: the length is that of `into`; the source is checked.
    unsafe { raw::bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), N as u32, address as _) };
}

/// A value in the job's memory, or zero.
#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros if it fails, and `T` is plain data.
    unsafe {
        raw::bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// A value in the kernel's memory, or zero.
#[inline(always)]
pub fn read_kernel<T: Pod>(address: u64) -> T {
    let mut value = T::zeroed();
    copy_kernel(&mut value, address);
    value
}

/// Hides what the compiler knows of a number, so that it keeps a bound that the verifier needs.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: it reads a local variable.
    unsafe { ptr::read_volatile(&raw const value) }
}

/// A loop's body. It returns whether to go on.
pub trait Body<T> {
    fn run(state: &mut T) -> bool;
}

/// Runs `B` until it says to stop, at most `limit` times. Returns whether it stopped by itself.
#[inline(always)]
pub fn repeat<T, B: Body<T>>(limit: u32, mut state: &mut T) -> bool {
    extern "C" fn callback<T, B: Body<T>>(_: u64, state: &mut &mut T) -> u64 {
        u64::from(!B::run(state))
    }
    let callback = callback::<T, B> as *mut c_void;
    // SAFETY: the callback takes the context as the type that it is passed as, and the borrow
    // outlives the call.
    let rounds = unsafe { raw::bpf_loop(limit + 1, callback, ptr::from_mut(&mut state).cast(), 0) };
    rounds <= limit.into()
}
