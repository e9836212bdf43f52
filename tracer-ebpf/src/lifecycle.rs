//! Following the job through fork, exec and exit. Any other process costs one lookup.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use tracer_common::event::{Birth, Farewell, Pair, Tag};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::process::{Identity, Settings};

use crate::helpers::now;
use crate::loader;
use crate::maps::{self, IDENTITIES, SETTINGS};
use crate::ring::{Record, Urgency};
use crate::task::{Task, read};
use crate::thread::Thread;

/// In `signal_struct.flags`: the whole process is exiting.
const GROUP_EXIT: u32 = 4;

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn forked(context: RawTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let ids = parent.ids();
    let Some(parent_image) = maps::identity(ids.pid).map(|identity| identity.image) else {
        return 0;
    };
    let pid = child.pid();
    if pid == ids.pid {
        return 0;
    }
    let image = mix(now(), pid.into());
    if IDENTITIES.insert(pid, Identity { image, space: image }, 0).is_err() {
        warn!(&context, "process {} is not followed: the job has too many processes", pid);
        return 0;
    }
    if let Some(settings) =
        maps::settings(ids.pid).filter(|settings| settings.image == parent_image)
    {
        // A child without settings only lacks Python frames until the collector writes them.
        let _ = SETTINGS.insert(
            pid,
            Settings { image, generation: 0, watches_code: 0, ..*settings },
            0,
        );
    }
    let mut record = Record::new(Tag::Fork, ids, Birth { image, name: child.get(Field::TaskName) });
    record.header.extra = pid;
    record.send(Urgency::Now);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn replaced(context: RawTracePointContext) -> u32 {
    let task = Task::current();
    let Some(identity) = maps::identity(task.pid()) else { return 0 };
    let ids = task.ids();
    let image = mix(now(), ids.pid.into());
    *identity = Identity { image, space: image };
    if let Some(thread) = Thread::existing() {
        thread.ids.pid = 0;
        thread.handled.ip = 0;
        thread.memory.calls[0].sp = 0;
        thread.memory.calls[1].sp = 0;
    }
    Record::new(Tag::Exec, ids, Birth { image, name: task.get(Field::TaskName) })
        .send(Urgency::Now);
    if let Some(thread) = Thread::current() {
        loader::announce_program(thread, read(context.arg(2), Field::ProgramPath));
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn exited(_context: RawTracePointContext) -> u32 {
    let task = Task::current();
    if maps::identity(task.pid()).is_none() {
        return 0;
    }
    let ids = task.ids();
    let others: u32 = task.shared(Field::SignalLive);
    let code: u32 = task.shared(Field::SignalExitCode);
    // Probes hang on a thread, so the collector may have to move them.
    let farewell =
        Farewell { name: task.get(Field::TaskName), runtime: task.get(Field::TaskRuntime) };
    let mut record = Record::new(Tag::ThreadExit, ids, farewell);
    record.header.extra =
        if task.shared::<u32>(Field::SignalFlags) & GROUP_EXIT == 0 { others } else { 0 };
    record.try_send(if ids.pid == ids.tid { Urgency::Now } else { Urgency::Later });
    // Several threads may see that they are the last; one of them removes the entry.
    if others == 0 && IDENTITIES.remove(ids.pid).is_ok() {
        let _ = SETTINGS.remove(ids.pid);
        let oom_victim = task.shared::<u64>(Field::SignalOomMemory) != 0;
        Record::new(Tag::Exit, ids, Pair(code.into(), oom_victim.into())).send(Urgency::Now);
    }
    0
}
