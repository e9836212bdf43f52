//! Each export, read by the program that it is for.

use std::process::Command;

use serde_json::json;
use tracer_tests::{cache_dir, python, python_path};

use crate::job::{Saved, assert_has};
use crate::{live, samples};

fn pprof(saved: &Saved, export: &str, flags: &str) -> String {
    saved.text(&format!("export job.trace --format pprof -o job.pb.gz --view {export}"));
    let go = Command::new(python_path("readers").with_file_name("go"));
    saved.run(go, &format!("tool pprof -symbolize=none {flags} job.pb.gz")).success().stdout
}

fn script(saved: &Saved, text: &str, arguments: &str) -> String {
    let mut python = python("readers");
    python.args(["-c", text]);
    saved.run(python, arguments).success().stdout
}

#[test]
fn pprof_has_the_same_totals_and_labels() {
    let saved = samples::training().save();
    let heap = &saved.json("report job.trace --json")["heap"];
    for (sample_type, key, unit) in [
        ("inuse_space", "current_live_bytes", "B"),
        ("inuse_objects", "current_live", ""),
        ("alloc_space", "total_bytes_allocated", "B"),
        ("alloc_objects", "total_allocations", ""),
    ] {
        let scale = if unit.is_empty() { "" } else { " -unit=B" };
        let top = pprof(&saved, "live", &format!("-top -sample_index={sample_type}{scale}"));
        assert_has(&top, &[&format!("of {}{unit} total", heap[key])]);
    }
    assert_has(&pprof(&saved, "live", "-tags"), &["(92.59%): aten::mm", "malloc"]);
    assert_has(&pprof(&saved, "cpu", "-top -lines"), &["3.50s 70.00%", "step /w/train.py:29"]);
    assert_has(&pprof(&samples::hostile().save(), "live", "-top"), &["onerror"]);
}

#[test]
fn promtool_accepts_the_metrics() {
    for job in [samples::training(), samples::hostile()] {
        let saved = job.save();
        std::fs::write(saved.path("metrics"), live::metrics(&job)).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#""$0" "$@" < metrics"#]);
        shell.arg(cache_dir().join("readers/prometheus/usr/bin/promtool"));
        assert_eq!(saved.run(shell, "check metrics").success().stderr, "");
    }
}

#[test]
fn pstats_counts_recursion_once() {
    let saved = samples::training().save();
    saved.text("export job.trace --format pstats -o job.pstats");
    let read = "import pstats, sys
pstats.Stats(sys.argv[1]).sort_stats('cumulative').print_stats().print_callers()";
    let printed = script(&saved, read, "job.pstats");
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &printed,
        &[
            "in 5.000 seconds",
            "700 3.500 0.005 3.500 0.005 job:0(burn)",
            "5.000 0.005 job:0(again)",
        ],
    );
}

#[test]
fn callgrind_annotate_has_own_and_inclusive_costs() {
    let saved = samples::training().save();
    saved.text("export job.trace --format callgrind --view cpu -o job.out");
    let annotate = |flag: &str| {
        let done = saved
            .run(Command::new("callgrind_annotate"), &format!("--auto=no {flag} job.out"))
            .success();
        assert_eq!(done.stderr, "");
        done.stdout
    };
    assert_has(&annotate("--inclusive=no"), &["3,500,000,000 (70.00%)  job:burn"]);
    assert_has(&annotate("--inclusive=yes"), &["5,000,000,000 (100.0%)  /w/train.py:step"]);
}

#[test]
fn speedscope_s_schema_accepts_the_export() {
    let saved = samples::training().save();
    saved.text("export job.trace --format speedscope --view wall -o job.json");
    let schema =
        cache_dir().join("readers/speedscope/package/dist/release/file-format-schema.json");
    let check = "import json, jsonschema, sys
file, schema = (json.load(open(path)) for path in sys.argv[1:])
jsonschema.validate(file, schema)
for p in file['profiles']:
    print(p['name'], [(file['shared']['frames'][s[-1]]['name'], w) for s, w in zip(p['samples'], p['weights'])])";
    let printed = script(&saved, check, &format!("job.json {}", schema.display()));
    assert_has(
        &printed,
        &[
            "('burn', 3500000000)",
            "reader (thread 101) [('[waiting: read on a pipe]', 5000000000)]",
        ],
    );
}

/// Perfetto's trace processor is in none of our package sources, so this holds the file to the
/// Trace Event format's rules instead.
#[test]
fn the_timeline_follows_the_trace_event_format() {
    let saved = samples::training().save();
    let file = saved.json("export job.trace --format chrome --max-depth 1");
    let events = file["traceEvents"].as_array().unwrap();
    for event in events {
        assert!(event["name"].is_string() && event["pid"] == 100, "{event}");
        let fits = match event["ph"].as_str().unwrap() {
            "M" => event["args"]["name"].is_string(),
            "X" => event["ts"].is_number() && event["dur"].is_number() && event["tid"].is_u64(),
            "C" => event["ts"].is_number() && event["args"]["bytes"].is_u64(),
            "i" => event["ts"].is_number() && (event["s"] == "g" || event["s"] == "p"),
            _ => false,
        };
        assert!(fits, "{event}");
    }
    let spans = events.iter().filter(|event| event["ph"] == "X");
    let spans: Vec<_> = spans.map(|span| json!([span["name"], span["ts"], span["dur"]])).collect();
    assert_eq!(spans, [json!(["outer", 50_000.0, 100_000.0])]);
    assert_eq!(
        events.iter().rfind(|event| event["name"] == "live").unwrap()["args"]["bytes"],
        108 << 20
    );
}
