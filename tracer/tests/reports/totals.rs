//! Totals, ops, frames, selections, ranges of time, diffs and joined recordings.

use serde_json::{Value, json};
use tracer::model::*;

use crate::job::{Job, KIB, MIB, TICK, assert_has};
use crate::samples;

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn the_peak_is_the_true_one_and_carved_kinds_stay_out_of_the_total() {
    let mut job = Job::new();
    let (kept, brief) = (job.site(&["main", "kept"]), job.site(&["?", "brief"]));
    job.add_kind("pool", KindClass::Carved, None);
    let pooled = job.site(&["main", "pooled"]);
    job.malloc(kept, 100);
    job.malloc(pooled, 60);
    job.churn(brief, 2);
    let sites = vec![SiteAmount { site: brief, amount: Amount::block(4096) }];
    job.tick.peak = Some(Peak { time: TICK / 2, sites });
    job.tick.highs =
        vec![High { process: None, kind: None, amount: Amount { count: 3, bytes: 4196 } }];
    job.tick.losses.events = 7;
    job.end_tick();
    let saved = job.save();
    let report = saved.json("report job.trace --json");
    let heap = json!({
        "total_allocations": 3, "total_deallocations": 2, "total_bytes_allocated": 8292,
        "total_bytes_deallocated": 8192, "current_live": 1, "current_live_bytes": 100,
        "peak_live": 3, "peak_live_bytes": 4196,
    });
    assert_eq!(report["heap"], heap);
    assert_eq!(
        [&report["quality"]["lost_events"], &report["quality"]["incomplete_stacks"]],
        [7, 2]
    );
    assert_eq!(column(&report["kinds"], "current_live_bytes"), json!([100, 60]));
    let folded = |flags: &str| saved.text(&format!("export job.trace --format folded {flags}"));
    assert_eq!(folded("--view peak"), "main;kept 100\n[incomplete stack];brief 4096\n");
    assert_eq!(folded("--view freed --counts"), "[incomplete stack];brief 2\n");
    assert_eq!(
        folded("--kind pool --group kind,thread"),
        "pool;t100 (thread 100);main;pooled 60\n"
    );
    assert_has(&saved.trace("export job.trace --format folded").stderr, &["7 events were lost"]);
    assert_has(&saved.text("flamegraph job.trace"), &["7 events were lost", "kept (100 bytes"]);
    saved.trace("report job.trace --kind heap").refused(&["no kind `heap`", "malloc, pool"]);
    saved.trace("flamegraph job.trace --view cpu").refused(&["--cpu"]);
    saved.trace("flamegraph job.trace -o job.trace").refused(&["job.trace is a recording"]);
}

#[test]
fn estimates_are_labelled_with_their_error() {
    let mut job = Job::new();
    job.add_kind("malloc", KindClass::Heap, Some(MIB));
    let site = job.site(&["grow"]);
    job.run(100, |job, _| _ = job.malloc(site, MIB));
    for command in ["report job.trace", "flamegraph job.trace"] {
        assert_has(&job.save().text(command), &["estimates", "±10.0 MiB"]);
    }
}

#[test]
fn each_allocation_belongs_to_the_op_that_was_asked_for() {
    let backward = "torch::autograd::Engine::evaluate_function(int)";
    let numpy = |name| format!("{name}@/numpy/_core/_multiarray_umath.so");
    let cases: [(&[&str], &str); 11] = [
        (&["at::_ops::linear::call()", "at::_ops::addmm::call()"], "aten::linear"),
        (&["at::_ops::add__Tensor::call()"], "aten::add_"),
        (&["at::_ops::sum_dim_IntList::redispatch()"], "aten::sum"),
        (&["at::_ops::_to_copy::call()"], "aten::_to_copy"),
        (
            &[backward, "torch::autograd::generated::MmBackward0::apply()", "at::_ops::mm::call()"],
            "MmBackward0",
        ),
        (&[backward, "at::_ops::add_Tensor::call()"], "aten::add (backward)"),
        (&["at::_ops::mm::call()", "hook@a.py:1", "at::_ops::relu::call()"], "aten::relu"),
        (&["ones@/lib/numpy/_core/numeric.py:2", &numpy("array_empty")], "numpy.ones"),
        (&[&numpy("array_zeros"), &numpy("PyArray_Zeros_int")], "numpy.zeros"),
        (&["load_a", "load_b(int)", "at::_ops::mm::call()"], "load_b"),
        (&["array_grow"], "(none)"),
    ];
    for (frames, op) in cases {
        let mut job = Job::with(Header { op_patterns: vec!["^load_".into()], ..<_>::default() });
        let site = job.site(frames);
        let marked = job.site_with(
            frames,
            Site { kind: Some(job.kind), op: Some("marked".into()), ..<_>::default() },
        );
        job.run(1, |job, _| _ = (job.malloc(site, 2), job.malloc(marked, 1)));
        assert_eq!(column(&job.json()["ops"], "name"), json!([op, "marked"]));
    }
}

#[test]
fn the_interpreter_is_hidden_but_for_the_work_at_the_end_of_a_stack() {
    let mut job = Job::new();
    let site = job.site(&["main", "~run_mod", "f@a.py:3", "~PyObject_Vectorcall", "~list_resize"]);
    job.run(1, |job, _| _ = job.malloc(site, 1));
    for (frames, stack) in [
        ("mixed", "main;f (a.py:3);list_resize"),
        ("python", "f (a.py:3)"),
        ("native", "main;run_mod;PyObject_Vectorcall;list_resize"),
        ("all", "main;run_mod;f (a.py:3);PyObject_Vectorcall;list_resize"),
    ] {
        assert_eq!(
            job.save().text(&format!("export job.trace --format folded --frames {frames}")),
            format!("{stack} 1\n")
        );
    }
}

#[test]
fn a_range_of_time_has_what_was_allocated_in_it() {
    let saved = samples::training().save();
    let report = saved.json("report job.trace --json --from 1s --to 2");
    assert_eq!(column(&report["ops"], "current_live_bytes"), json!([30 * MIB, 20 * MIB]));
    assert_eq!(
        [&report["quality"]["older_frees"], &report["heap"]["total_deallocations"]],
        [20, 5]
    );
    let windows = &saved.json("report job.trace --json --windows 2")["windows"];
    assert_eq!(column(windows, "allocated_bytes"), json!([158 * MIB, 150 * MIB]));
    assert_eq!(column(windows, "still_live_bytes"), json!([58 * MIB, 50 * MIB]));
    saved.trace("report job.trace --from 9s").refused(&["within the recording's 5.00 s"]);
}

#[test]
fn snapshots_and_builds_compare_by_name() {
    let saved = samples::training().save();
    for sides in ["job.trace", "job.trace@1 @2", "job.trace@warm job.trace@4s"] {
        let diff = saved.json(&format!("diff {sides} --json"));
        assert_eq!(column(&diff["stacks"], "change"), json!([60 * MIB, -30 * (MIB as i64)]));
    }
    let mut once = samples::training();
    once.records.retain(|record| !matches!(record, Record::Snapshot(one) if one.label == "warm"));
    assert_eq!(column(&once.save().json("diff job.trace --json")["stacks"], "change")[0], 20 * MIB);
    saved.trace("diff job.trace@3 @4").refused(&["@1 (warm), @2 (late)"]);
    let [old, new] = [("f@/old/a.py:3", KIB), ("f@/new/a.py:9", 3 * KIB)].map(|(frame, size)| {
        let mut job = Job::new();
        let site = job.site(&["main", frame]);
        job.run(1, |job, _| _ = job.malloc(site, size));
        job.save()
    });
    let text = old.text(&format!("diff job.trace {} -o diff.svg", new.path("job.trace").display()));
    assert_has(&text, &["\n  +2.0 KiB (1.0 KiB to 3.0 KiB)\n      f (a.py:9)"]);
    assert_has(
        &std::fs::read_to_string(old.path("diff.svg")).unwrap(),
        &["f (3,072 bytes, 100.00%; +66.67%)"],
    );
}

#[test]
fn hosts_join_into_one_job() {
    let hosts = [0, 1, 2].map(|rank: u32| {
        let started = u64::from(rank) * 7_000_000;
        let mut job = Job::with(Header { host: format!("node{rank}"), started, ..<_>::default() });
        job.add(Record::Process(Process {
            pid: 100,
            rank: Some(rank),
            name: "job".into(),
            ..<_>::default()
        }));
        let site = job.site(&["main", "step"]);
        let mut last = job.malloc(site, MIB);
        job.run(40, |job, _| {
            let next = job.malloc(site, MIB);
            job.free(std::mem::replace(&mut last, next));
            (rank == 2).then(|| job.malloc(site, MIB));
        });
        job.save()
    });
    let files = hosts.each_ref().map(|host| host.path("job.trace").display().to_string()).join(" ");
    let report = hosts[0].json(&format!("report {files} --json"));
    assert_eq!(
        column(&report["processes"], "name"),
        json!(["job@node0", "job@node1", "job@node2"])
    );
    assert_eq!(report["heap"]["peak_live_bytes"], 43 * MIB);
    assert_eq!(
        [&report["outlier"]["rank"], &report["suspects"][0]["processes"][0]["rank"]],
        [2, 2]
    );
    assert_eq!(report["verdict"]["bytes_per_second"].as_f64().unwrap().round() as u64, 20 * MIB);
}

#[test]
fn time_is_split_by_function_thread_and_span() {
    let saved = samples::training().save();
    let report = saved.json("report job.trace --json");
    let functions = report["cpu"]["functions"].as_array().unwrap();
    let times = |name| {
        functions
            .iter()
            .find(|f| f["name"] == name)
            .map(|f| [&f["own_seconds"], &f["cumulative_seconds"]])
    };
    assert_eq!(times("burn").unwrap(), [3.5, 3.5]);
    assert_eq!(times("again").unwrap(), [0.0, 5.0]);
    assert_eq!(column(&report["wall"]["threads"], "seconds"), json!([5.0, 5.0]));
    assert_eq!(
        [&report["spans"][0]["p50_seconds"], &report["spans"][0]["p99_seconds"]],
        [0.001, 0.1]
    );
    assert_has(
        &saved.text("report job.trace"),
        &["cycles unavailable, page-faults 1,000", "read on a pipe"],
    );
    let outer = saved.json("export job.trace --format spans --max-depth 1");
    assert_eq!(outer["counters"], json!({"cycles": "unavailable", "page-faults": 1000}));
}

#[test]
fn hostile_names_stay_text() {
    let saved = samples::hostile().save();
    let exports = ["folded --group op,thread", "chrome", "speedscope", "callgrind", "spans"]
        .map(|f| format!("export job.trace --format {f}"));
    let others = [
        "report job.trace --windows 2",
        "report job.trace --json",
        "flamegraph job.trace",
        "diff job.trace@0.1s",
    ];
    for command in exports.iter().map(String::as_str).chain(others) {
        let done = saved.trace(command).success();
        let all = done.stdout + &done.stderr;
        assert!(
            all.contains("onerror") && !all.contains(['\x1b', '\u{9b}']) && !all.contains("a\n\\"),
            "{command}: {all}"
        );
    }
    assert!(!saved.text("flamegraph job.trace").contains("<img"));
    let folded = saved.text("export job.trace --format folded");
    assert_eq!((folded.lines().count(), folded.split(';').count()), (1, 3));
    assert_eq!(saved.json("report job.trace --json")["ops"][0]["name"], samples::HOSTILE);
}

#[test]
fn every_command_reads_a_recording_with_nothing_in_it() {
    let mut job = Job::default();
    job.add(Record::Header(Header::default()));
    let saved = job.save();
    assert_has(&saved.text("report job.trace --windows 3"), &["too short"]);
    assert_has(&saved.text("flamegraph job.trace"), &["no stacks"]);
    assert_has(&saved.text("diff job.trace job.trace -o diff.svg"), &["No stack changed"]);
    assert_eq!(saved.json("report job.trace --json --html page.html")["heap"]["current_live"], 0);
}
