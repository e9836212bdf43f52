//! Jobs that several tests read.

use tracer::model::*;

use crate::job::{Job, KIB, MIB, TICK};

pub const HOSTILE: &str = "</script><img src=x onerror=alert(1)>;a\n\x1b[2J\u{9b}\" 12";

/// Five seconds: `aten::mm` leaks 1 MiB a tick, beside a 48 MiB sawtooth and 8 MiB of warm-up.
/// `burn` takes 3.5 s of CPU and `spin` 1.5 s; a second thread waits throughout.
pub fn training() -> Job {
    let mut job =
        Job::with(Header { host: "node1".into(), cpu: true, wall: true, ..<_>::default() });
    let under = |rest: &[&'static str]| {
        [&["main", "~_PyEval_EvalFrameDefault", "step@/w/train.py:29"], rest].concat()
    };
    let leak = job.site(&under(&[
        "remember@/w/train.py:20",
        "at::_ops::mm::call(at::Tensor const&)",
        "at::_ops::empty_memory_format::call(long)",
        "c10::alloc_cpu(unsigned long)",
    ]));
    let saw = job.site(&under(&["at::_ops::add_Tensor::call(int)"]));
    let warm = job.site(&["main", "load"]);
    let [burn, spin] = ["burn", "spin"]
        .map(|name| job.site_with(&under(&["again", "again", name]), Site::default()));
    job.thread = ThreadId(1);
    job.add(Record::Thread(Thread {
        id: job.thread,
        tid: 101,
        name: "reader".into(),
        ..<_>::default()
    }));
    let wait = job.site_with(
        &["start", "read"],
        Site { via: Some("read on a pipe".into()), ..<_>::default() },
    );
    job.malloc(warm, 8 * MIB);
    let mut teeth = Vec::new();
    job.run(100, |job, tick| {
        job.malloc(leak, MIB);
        teeth.push(job.malloc(saw, 2 * MIB));
        if teeth.len() == 25 {
            teeth.drain(..).for_each(|block| job.free(block));
        }
        let spent = |site, share| TimeSpent { site, samples: share, nanos: TICK * share / 10 };
        job.tick.on_cpu = vec![spent(burn, 7), spent(spin, 3)];
        job.tick.off_cpu = vec![spent(wait, 10)];
        let anonymous = (60 + tick + 2 * teeth.len() as u64) * MIB;
        let limit = Some(2048 * MIB);
        job.usage = Usage {
            anonymous,
            cgroup_limit: limit,
            headroom: Some(2048 * MIB - anonymous),
            ..<_>::default()
        };
    });
    for (time, label) in [(20 * TICK, "warm"), (80 * TICK, "late")] {
        job.add(Record::Snapshot(Snapshot { time, label: label.into() }));
    }
    let counter = |name: &str, value| Counter { name: name.into(), value, scaled: false };
    let counters = vec![counter("cycles", None), counter("page-faults", Some(1000))];
    for (name, depth) in [("inner", 1), ("outer", 0)] {
        let duration = u64::from(2 - depth) * TICK;
        let span = Span {
            name: name.into(),
            start: TICK,
            duration,
            depth,
            counters: counters.clone(),
            ..<_>::default()
        };
        job.add(Record::Span(span));
    }
    let histogram = vec![(1_000_000, 98), (2 * TICK, 2)];
    let totals = SpanTotals {
        name: "outer".into(),
        count: 100,
        total: 298_000_000,
        longest: 2 * TICK,
        histogram,
        ..<_>::default()
    };
    job.add(Record::SpanTotals(totals));
    job
}

/// A leak and a crash in which every name that a job controls is [`HOSTILE`].
pub fn hostile() -> Job {
    let name = || HOSTILE.to_owned();
    let mut job = Job::with(Header { host: name(), cpu: true, ..<_>::default() });
    job.add(Record::Process(Process { name: name(), command: vec![name()], ..<_>::default() }));
    job.add(Record::Thread(Thread { name: name(), tid: 1, ..<_>::default() }));
    job.add_kind(HOSTILE, KindClass::Heap, None);
    let frames = ["main", &format!("{HOSTILE}@{HOSTILE}:1"), HOSTILE];
    let site = job.site_with(
        &frames,
        Site { kind: Some(job.kind), op: Some(name()), via: Some(name()), ..<_>::default() },
    );
    job.run(20, |job, _| {
        job.malloc(site, 64 * KIB);
        job.tick.on_cpu = vec![TimeSpent { site, samples: 1, nanos: TICK }];
    });
    let thread =
        ThreadSnapshot { name: name(), crashed: true, stack: job.stack(&frames), ..<_>::default() };
    let incident =
        Incident { cause: Cause::Crash, time: 20 * TICK, threads: vec![thread], ..<_>::default() };
    job.add(Record::Incident(Box::new(incident)));
    job.add(Record::Span(Span { name: name(), ..<_>::default() }));
    job.add(Record::Note(Note { time: 0, severity: Severity::Warning, text: name() }));
    job
}
