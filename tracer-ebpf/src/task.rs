//! Reading the kernel's structures, at offsets from its BTF.

use aya_ebpf::helpers::generated as raw;
use bytemuck::Pod;
use tracer_common::arch::Registers;
use tracer_common::kernel::Field;

use crate::helpers::{copy_kernel, read_kernel};
use crate::maps::config;

/// PID namespaces nest at most this deep in any layout that we follow.
const NAMESPACE_LEVELS: u64 = 8;

/// A process and a thread, as the collector's PID namespace numbers them; zero outside it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

#[inline(always)]
pub fn address_of(structure: u64, field: Field) -> u64 {
    structure.wrapping_add(config(|config| &config.offsets[field as usize]).into())
}

#[inline(always)]
pub fn read<T: Pod>(structure: u64, field: Field) -> T {
    read_kernel(address_of(structure, field))
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: it takes no arguments.
        Self(unsafe { raw::bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn get<T: Pod>(self, field: Field) -> T {
        read(self.0, field)
    }

    /// A field of the state that all threads of the process share.
    #[inline(always)]
    pub fn shared<T: Pod>(self, field: Field) -> T {
        read(self.get(Field::TaskSignal), field)
    }

    #[inline(always)]
    pub fn memory(self, field: Field) -> u64 {
        read(self.get(Field::TaskMemory), field)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        if config(|config| &config.pid_namespace) == 0 {
            return self.get(Field::TaskTgid);
        }
        number_in_namespace(self.get(Field::TaskLeader))
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        if config(|config| &config.pid_namespace) == 0 {
            return self.get(Field::TaskPid);
        }
        number_in_namespace(self.0)
    }

    #[inline(always)]
    pub fn ids(self) -> Ids {
        Ids { pid: self.pid(), tid: self.tid() }
    }
}

/// The current thread's registers as it last left user space.
#[inline(always)]
pub fn copy_user_registers(into: &mut Registers) {
    // SAFETY: the argument is the typed pointer to a task that the helper requires.
    let address = unsafe { raw::bpf_task_pt_regs(raw::bpf_get_current_task_btf()) };
    copy_kernel(into, address as u64);
}

#[inline(never)]
fn number_in_namespace(task: u64) -> u32 {
    let pids: u64 = read(task, Field::TaskPids);
    let deepest: u32 = read(pids, Field::PidLevel);
    let numbers = address_of(pids, Field::PidNumbers);
    for level in 0..NAMESPACE_LEVELS {
        if level > deepest.into() {
            break;
        }
        // `struct upid`.
        let [number, namespace]: [u64; 2] = read_kernel(numbers + level * 16);
        if read::<u32>(namespace, Field::NamespaceInode) == config(|config| &config.pid_namespace) {
            return number as u32;
        }
    }
    0
}
