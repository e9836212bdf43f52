//! What the programs keep for each thread of the job.
//!
//! A uprobe's program can be preempted, so scratch space per CPU would not be safe.

use core::ptr;

use aya_ebpf::bindings::{BPF_LOCAL_STORAGE_GET_F_CREATE, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE};
use aya_ebpf::helpers::generated as raw;
use aya_ebpf::macros::btf_map;
use tracer_common::Words;
use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Death, Fault, Library, Name, Op, Pose, Tag, WINDOW_BYTES, Window};
use tracer_common::kernel::Field;
use tracer_common::time::Readings;

use crate::heap::Call;
use crate::helpers::{copy_user, opaque};
use crate::loader::Search;
use crate::maps::ON_DEMAND;
use crate::pages::LastFault;
use crate::python::PythonWalk;
use crate::ring::{Record, Urgency};
use crate::stack::Walk;
use crate::task::{Ids, Task};

/// A map definition as BTF spells it: each number is the length of an array.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const [u64; size_of::<Thread>() / 8],
    map_flags: *const [i32; ON_DEMAND],
}

// SAFETY: the pointers are null, and only their types are ever looked at.
unsafe impl Sync for TaskStorage {}

#[btf_map]
static THREADS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    map_flags: ptr::null(),
};

/// Starts as zeros.
#[repr(C)]
pub struct Thread {
    pub ids: Ids,
    /// Non-zero while a program uses the scratch space, which an interrupt must then leave alone.
    pub busy: u64,
    /// The probed function's registers.
    pub arguments: [u64; 16],
    /// The block last passed to `free`, and until the next allocation which function that was.
    pub last_freed: u64,
    pub last_freed_by: u64,
    /// The last fault that went to a handler.
    pub handled: Fault,
    /// Where the stack pointer was when a handler last left the thread's own stack.
    pub interrupted_sp: u64,
    pub search: Search,
    /// How many span and op records it has made.
    pub crossings: u64,
    pub last_fault: LastFault,
    pub memory: Memory,
    pub walk: Walk,
    pub python: PythonWalk,
    pub large: Large,
}

// Some kernels allocate nothing larger for a BPF map while a program runs.
const _: () = assert!(size_of::<Thread>() <= 4096 - 128);

/// Room for a record that is too large for the stack.
#[repr(C)]
pub struct Large([u64; size_of::<Record<Library>>() / 8]);

impl Large {
    #[inline(always)]
    fn as_record<T>(&mut self) -> &mut Record<T> {
        const { assert!(size_of::<Record<T>>() <= size_of::<Self>()) };
        // SAFETY: it fits and is aligned, and the callers' types are plain data.
        unsafe { &mut *ptr::from_mut(self).cast() }
    }

    #[inline(always)]
    pub fn library(&mut self) -> &mut Record<Library> {
        self.as_record()
    }

    #[inline(always)]
    pub fn pose(&mut self) -> &mut Record<Pose> {
        self.as_record()
    }

    #[inline(always)]
    pub fn op(&mut self) -> &mut Record<Op> {
        self.as_record()
    }

    #[inline(always)]
    pub fn readings(&mut self) -> &mut Record<Readings> {
        self.as_record()
    }

    #[inline(always)]
    pub fn death(&mut self) -> &mut Record<Death> {
        self.as_record()
    }
}

impl Thread {
    /// The current thread's storage, if a program has made it.
    #[inline(always)]
    pub fn existing() -> Option<&'static mut Self> {
        Self::storage(0)
    }

    /// The current thread's storage. Only for a thread of the job.
    #[inline(always)]
    pub fn current() -> Option<&'static mut Self> {
        let thread = Self::storage(BPF_LOCAL_STORAGE_GET_F_CREATE)?;
        if thread.ids.pid == 0 {
            thread.introduce();
        }
        Some(thread)
    }

    #[inline(always)]
    pub fn set_busy(&mut self, busy: bool) {
        // SAFETY: a reference is valid to write. Volatile, because an interrupt reads it.
        unsafe { ptr::write_volatile(&raw mut self.busy, busy.into()) }
    }

    #[inline(never)]
    fn introduce(&mut self) {
        let task = Task::current();
        self.ids = task.ids();
        let name: Name = task.get(Field::TaskName);
        Record::new(Tag::ThreadSeen, self.ids, name).try_send(Urgency::Later);
    }

    #[inline(always)]
    fn storage(flags: u32) -> Option<&'static mut Self> {
        let map = ptr::from_ref(&THREADS).cast_mut().cast();
        // SAFETY: the value is as large as a `Thread`, for which any bytes are valid. It lives as
        // long as the task, and only programs running on that task use it.
        unsafe {
            let task = raw::bpf_get_current_task_btf();
            raw::bpf_task_storage_get(map, task, ptr::null_mut(), flags.into())
                .cast::<Self>()
                .as_mut()
        }
    }
}

/// The job's memory, read a window at a time: one copy costs little more than one word.
#[repr(C)]
pub struct Memory {
    pub window: Record<Window>,
    /// The probed calls in progress, by layer.
    pub calls: [Call; 2],
}

impl Memory {
    const EMPTY: u64 = 1;

    /// Drops the window, since the job has run.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.window.body.address = Self::EMPTY;
    }

    /// Loads the window that starts at `address`.
    #[inline(never)]
    pub fn load(&mut self, address: u64) -> bool {
        if !copy_user(&mut self.window.body.words, address) {
            self.forget();
            return false;
        }
        self.window.body.address = address;
        self.restore_return_address(0);
        self.restore_return_address(1);
        true
    }

    /// A return probe replaces the return address on the stack with its trampoline, which starts
    /// a page. This puts the real one back in our copy.
    #[inline(always)]
    fn restore_return_address(&mut self, layer: usize) {
        let (call, window) = (&self.calls[layer], &mut self.window.body);
        if call.sp & !(WINDOW_BYTES - 1) == window.address {
            let slot = &mut window.words[index(opaque(call.sp))];
            if slot.is_multiple_of(PAGE_BYTES) {
                *slot = call.return_address;
            }
        }
    }
}

#[inline(always)]
fn index(address: u64) -> usize {
    (address % WINDOW_BYTES / 8) as usize
}

impl Words for Memory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(WINDOW_BYTES - 1);
        if self.window.body.address != start && !self.load(start) {
            return None;
        }
        Some(self.window.body.words[index(address)])
    }
}

/// Only what the window holds already.
pub struct Loaded<'a>(pub &'a Window);

impl Words for Loaded<'_> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        (address & !(WINDOW_BYTES - 1) == self.0.address).then(|| self.0.words[index(address)])
    }
}
