//! What the collector tells the programs before they load.

use bytemuck::{Pod, Zeroable};

macro_rules! fields {
    ($($name:ident = $structure:literal $path:literal,)*) => {
        /// A field of a kernel structure. Its offset comes from the running kernel's BTF.
        #[derive(Clone, Copy)]
        pub enum Field { $($name,)* }

        /// The structure and the dotted path of each [`Field`], in order.
        pub const FIELDS: &[(&str, &str)] = &[$(($structure, $path),)*];
    };
}

fields! {
    TaskPid = "task_struct" "pid",
    TaskTgid = "task_struct" "tgid",
    TaskLeader = "task_struct" "group_leader",
    TaskPids = "task_struct" "thread_pid",
    TaskName = "task_struct" "comm",
    TaskMemory = "task_struct" "mm",
    TaskSignal = "task_struct" "signal",
    TaskThreadPointer = "task_struct" "thread.fsbase",
    TaskAltStack = "task_struct" "sas_ss_sp",
    TaskAltStackSize = "task_struct" "sas_ss_size",
    TaskState = "task_struct" "__state",
    TaskVoluntarySwitches = "task_struct" "nvcsw",
    TaskForcedSwitches = "task_struct" "nivcsw",
    TaskMinorFaults = "task_struct" "min_flt",
    TaskMajorFaults = "task_struct" "maj_flt",
    TaskRuntime = "task_struct" "se.sum_exec_runtime",
    TaskFlags = "task_struct" "flags",
    TaskFiles = "task_struct" "files",
    TaskProbing = "task_struct" "utask",
    ProbingAddress = "uprobe_task" "vaddr",
    ProbingCopy = "uprobe_task" "xol_vaddr",
    ProbingReturns = "uprobe_task" "return_instances",
    ReturnSlot = "return_instance" "stack",
    ReturnAddress = "return_instance" "orig_ret_vaddr",
    FilesTable = "files_struct" "fdt",
    TableLength = "fdtable" "max_fds",
    TableFiles = "fdtable" "fd",
    FileInode = "file" "f_inode",
    InodeMode = "inode" "i_mode",
    PidLevel = "pid" "level",
    PidNumbers = "pid" "numbers",
    NamespaceInode = "pid_namespace" "ns.inum",
    MemoryBreak = "mm_struct" "brk",
    MemoryHeap = "mm_struct" "start_brk",
    MemoryMapped = "mm_struct" "total_vm",
    MemoryPrivate = "mm_struct" "data_vm",
    MemoryStack = "mm_struct" "start_stack",
    MemoryVector = "mm_struct" "saved_auxv",
    ProgramPath = "linux_binprm" "interp",
    SignalLive = "signal_struct" "live",
    SignalFlags = "signal_struct" "flags",
    SignalThreads = "signal_struct" "nr_threads",
    SignalExitCode = "signal_struct" "group_exit_code",
    SignalOomMemory = "signal_struct" "oom_mm",
    AreaStart = "vm_area_struct" "vm_start",
    AreaEnd = "vm_area_struct" "vm_end",
    AreaFlags = "vm_area_struct" "vm_flags",
    AreaFile = "vm_area_struct" "vm_file",
    FileEntry = "file" "f_path.dentry",
    EntryName = "dentry" "d_name.name",
}

/// Read-only in the programs, so the verifier removes the code that a setting turns off.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    pub offsets: [u32; FIELDS.len()],
    /// The inode of the collector's PID namespace, or zero if that is the initial one.
    pub pid_namespace: u32,
    pub free_stacks: u32,
    /// How many perf events each span reads.
    pub perf_counters: u32,
    /// Return from every uprobe at once: the floor of the benchmark.
    pub empty_probes: u32,
    /// Whether anonymous memory gets huge pages without asking.
    pub huge_pages_always: u32,
    /// Stack copies are left out while the ring holds more than this many bytes.
    pub copy_limit: u32,
}
