//! Timed calls and their counters.

use std::fs;

use serde_json::Value;
use tracer_tests::*;

use crate::time::took;

const SOURCE: &str = "time/spans.cpp";

fn record(name: &str, flags: &[&str]) -> Recording {
    Recording::by_attach(scenario(SOURCE, name), flags)
}

/// The logged calls of `name`, by their start.
fn logged(recording: &Recording, name: &str) -> Vec<Value> {
    let lines = recording.read_with("export", &["--format", "spans"]);
    let mut spans: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    spans.retain(|span| span["name"] == name);
    spans.sort_by(|a, b| number(a, "start_seconds").total_cmp(&number(b, "start_seconds")));
    spans
}

#[track_caller]
fn totals<'a>(recording: &'a Recording, name: &str) -> &'a Value {
    let row = recording.json()["spans"].as_array().unwrap().iter().find(|row| row["name"] == name);
    row.unwrap_or_else(|| panic!("no span {name} in\n{}", recording.text()))
}

#[track_caller]
fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap_or_else(|| panic!("no number `{key}` in {value}"))
}

fn duration(span: &Value) -> f64 {
    number(span, "duration_seconds")
}

#[test]
fn durations_agree_with_the_job_s_clock_and_short_calls_are_only_counted() {
    let mut job = scenario(SOURCE, "clocked");
    let recording = Recording::by_run(
        job.env("RANK", "3"),
        &["--mode", "off", "--span", "model::step", "--span", "blink"],
    );
    for name in ["model::step", "marked"] {
        let (spans, own) = (logged(&recording, name), took(&recording, name));
        assert_eq!((spans.len(), &totals(&recording, name)["count"]), (21, &21.into()));
        let mut ratios: Vec<f64> =
            spans.iter().zip(own).map(|(span, own)| duration(span) / own).collect();
        ratios.sort_by(f64::total_cmp);
        // The job's clock also counts a preemption just outside the call.
        assert!(ratios[10] > 0.98 && ratios[20] <= 1.0, "{ratios:?}");
        let sum: f64 = spans.iter().map(duration).sum();
        assert!((number(totals(&recording, name), "total_seconds") - sum).abs() < 1e-4);
        assert!(number(totals(&recording, name), "p50_seconds") > 0.0099);
        let span = &spans[0];
        assert_eq!(
            (&span["rank"], &span["thread"], &span["tid"]),
            (&3.into(), &"spans".into(), &span["pid"])
        );
        assert!(span["allocated_bytes"].is_null());
    }
    assert_eq!(totals(&recording, "blink")["count"], 500);
    assert!(logged(&recording, "blink").iter().all(|span| duration(span) >= 0.001));
}

#[test]
fn a_span_counts_its_own_thread_s_faults_and_switches() {
    let recording = record(
        "faults",
        &["--mode", "off", "--span", "touch", "--span", "idle", "--span-threshold", "0"],
    );
    let touches = logged(&recording, "touch");
    assert_eq!(touches.len(), 2);
    for span in &touches {
        assert!((1000.0..1010.0).contains(&number(&span["counters"], "page-faults")), "{span}");
    }
    let idle = &logged(&recording, "idle")[0]["counters"];
    assert!(
        number(idle, "page-faults") < 100.0 && number(idle, "context-switches") >= 5.0,
        "{idle}"
    );

    let has_counters = fs::read_dir("/sys/bus/event_source/devices")
        .unwrap()
        .flatten()
        .any(|source| source.file_name().to_string_lossy().starts_with("cpu"));
    for name in ["cycles", "instructions"] {
        let value = &touches[0]["counters"][name];
        assert!(value == "unavailable" || (has_counters && value.as_u64() > Some(1000)), "{value}");
    }
}

#[test]
fn a_perf_event_that_counts_part_of_the_time_is_scaled_and_one_that_never_does_is_unavailable() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<String> = (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .map(|cpu| cpu.to_string())
        .collect();
    let [first, second, ..] = &cpus[..] else { skip_for_missing_hardware!("two CPUs") };
    let mut job = scenario(SOURCE, "roaming");
    job.env("FIRST_CPU", first).env("SECOND_CPU", second);
    let flags = [
        "--mode",
        "off",
        "--span",
        "stay",
        "--span",
        "roam",
        "--counters",
        "task-clock",
        "--counter-cpu",
        first,
    ];
    let recording = Recording::by_attach(job, &flags);
    let (stays, roam) = (logged(&recording, "stay"), &logged(&recording, "roam")[0]);
    for (span, nanos, scaled) in [(&stays[0], 0.1e9, 0), (roam, 0.2e9, 1)] {
        assert!((0.95..1.5).contains(&(number(&span["counters"], "task-clock") / nanos)), "{span}");
        assert_eq!(span["scaled_counters"].as_array().unwrap().len(), scaled, "{span}");
    }
    assert_eq!(stays[1]["counters"]["task-clock"], "unavailable");
}

#[test]
fn a_span_has_the_bytes_that_it_allocated_and_kept() {
    let recording =
        record("memory", &["--span", "outer", "--span", "inner", "--span-threshold", "0"]);
    let bytes = |name| {
        ["allocated_bytes", "kept_bytes"]
            .map(|key| logged(&recording, name)[0][key].as_u64().unwrap())
    };
    assert_eq!(bytes("inner"), [3500, 3000]);
    assert_eq!(bytes("outer"), [70_000 + 3500 + 300 + 50_000 + 2000 * 4096, 3000 + 200 + 4096]);
}

#[test]
fn recursive_calls_on_several_threads_nest_and_their_time_counts_once() {
    let recording = record("recursion", &["--mode", "pages", "--span", "descend"]);
    let spans = logged(&recording, "descend");
    assert_eq!(totals(&recording, "descend")["count"], 12);
    for depth in 0..4 {
        let level =
            spans.iter().filter(|span| span["depth"] == depth && span["thread"] == "worker");
        assert_eq!(
            level.filter(|span| duration(span) >= f64::from(4 - depth) * 0.005).count(),
            3,
            "{spans:?}"
        );
    }
    let outermost: f64 = spans.iter().filter(|span| span["depth"] == 0).map(duration).sum();
    assert!((number(totals(&recording, "descend"), "total_seconds") - outermost).abs() < 1e-4);
}

#[test]
fn a_throw_or_a_longjmp_ends_the_span_and_spoils_no_other() {
    let recording = record("unwinding", &["--span", "risky", "--span", "survivor"]);
    let (risky, survivors) = (logged(&recording, "risky"), logged(&recording, "survivor"));
    assert_eq!((risky.len(), survivors.len()), (20, 10), "{}", recording.text());
    assert!(
        risky.iter().all(|span| span["depth"] == 1)
            && survivors.iter().all(|span| span["depth"] == 0)
    );
    for (calls, survivor) in risky.chunks(2).zip(&survivors) {
        assert!(
            calls.iter().map(duration).sum::<f64>() + 0.02 <= duration(survivor),
            "{calls:?} in {survivor}"
        );
    }
}

#[test]
fn a_function_that_ends_in_a_tail_call_is_timed_to_its_real_end() {
    let recording = record(
        "tails",
        &["--mode", "off", "--span", "direct", "--span", "forward", "--span", "indirect"],
    );
    for (name, calls) in [("direct", 10), ("forward", 5), ("indirect", 5)] {
        let spans = logged(&recording, name);
        assert_eq!(
            spans.iter().filter(|span| duration(span) >= 0.003).count(),
            calls,
            "{name}: {}",
            recording.text()
        );
    }
}

#[test]
fn a_name_covers_static_namesakes_and_very_long_symbols() {
    let other = Fixture::new("time/namesake.c").flags(&["-c"]).build();
    let job = Fixture::new("time/namesake.cpp").flags(&[other.to_str().unwrap()]);
    let recording = Recording::by_attach(job.command(), &["--mode", "off", "--span", "work"]);
    assert_eq!(totals(&recording, "work")["count"], 3);
}

#[test]
fn a_name_that_the_job_lacks_is_reported() {
    let recording = record("faults", &["--mode", "off", "--span", "tuch"]);
    assert!(recording.text().contains("No function `tuch`"), "{}", recording.text());
}
