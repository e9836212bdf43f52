//! Verdicts on real jobs, and the live outputs: `top` and the metrics.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;
use tracer_tests::*;

const EXACT: [&str; 2] = ["--mode", "exact"];
const STEPS: f64 = 500.0;

fn course(name: &str) -> Command {
    scenario("growth/courses.c", name)
}

#[track_caller]
fn assert_leaks(name: &str, bytes_per_step: f64) {
    let recording = Recording::by_attach(course(name), &EXACT);
    let seconds: f64 = recording.job_stdout.split_whitespace().last().unwrap().parse().unwrap();
    let suspects = recording.json()["suspects"].as_array().unwrap();
    assert_eq!(suspects.len(), 1, "{}", recording.text());
    assert!(passes_through(&stack(&suspects[0]["stack"]), &["subject"]));
    let ratio =
        suspects[0]["bytes_per_second"].as_f64().unwrap() / (bytes_per_step * STEPS / seconds);
    assert!((0.9..1.1).contains(&ratio), "the rate is off by {ratio}:\n{}", recording.text());
}

#[track_caller]
fn assert_no_leak(recording: &Recording, pointer: &str, expected: &[&str]) {
    let (report, text) = (recording.json(), recording.text());
    assert_eq!(report["suspects"], json!([]), "{text}");
    assert!(text.contains("no leak found"), "{text}");
    let found = report.pointer(pointer).and_then(|value| value.as_str());
    assert!(found.is_some_and(|found| expected.contains(&found)), "{found:?} in\n{text}");
}

#[test]
fn a_steady_leak() {
    assert_leaks("steady", 65536.0);
}

#[test]
fn a_small_leak_beside_heavy_churn() {
    assert_leaks("small_leak", 256.0);
}

#[test]
fn warm_up_only() {
    assert_no_leak(
        &Recording::by_attach(course("warm_up"), &EXACT),
        "/not_suspects/0/pattern",
        &["warm_up"],
    );
}

#[test]
fn a_bounded_cache() {
    let recording = Recording::by_attach(course("cache"), &EXACT);
    assert_no_leak(&recording, "/not_suspects/0/pattern", &["cache", "backlog"]);
}

#[test]
fn a_sawtooth() {
    assert_no_leak(
        &Recording::by_run(course("sawtooth"), &EXACT),
        "/not_suspects/0/pattern",
        &["sawtooth"],
    );
}

#[test]
fn fragmentation() {
    assert_no_leak(
        &Recording::by_attach(course("fragmentation"), &EXACT),
        "/verdict/result",
        &["fragmentation"],
    );
}

#[test]
fn descriptors_that_pile_up() {
    assert_no_leak(
        &Recording::by_attach(course("descriptors"), &EXACT),
        "/resource_growth/0/name",
        &["open files"],
    );
}

#[test]
fn real_leaks_are_the_first_suspects_and_their_fixes_have_none() {
    for (name, steps, leaf) in [
        ("numpy_flatiter", 3000, "PyArray_IterNew"),
        ("protobuf_bytesize", 30_000, "upb_util_HasUnsetRequired"),
        ("polars_storage", 500, "step"),
    ] {
        let recording = Recording::by_attach(case(name, steps), &EXACT);
        assert_eq!(recording.json()["verdict"]["result"], "leak", "{}", recording.text());
        assert!(
            passes_through(&stack(&recording.json()["suspects"][0]["stack"]), &[leaf]),
            "{}",
            recording.text()
        );
        let fixed = Recording::by_attach(case(&format!("{name}-fixed"), steps), &EXACT);
        assert_eq!(fixed.json()["suspects"], json!([]), "{}", fixed.text());
    }
}

#[test]
fn training_has_a_suspect_only_when_it_leaks() {
    let record =
        |arguments: &[&str]| Recording::by_attach(crate::ops::training().args(arguments), &EXACT);
    let (healthy, leaking) = (record(&["12"]), record(&["12", "leak"]));
    assert_eq!(healthy.json()["suspects"], json!([]), "{}", healthy.text());
    assert_eq!(leaking.json()["suspects"][0]["op"], "aten::mm", "{}", leaking.text());
}

#[test]
fn metrics_are_served_while_recording() {
    let (mut job, folder) = (Job::start(course("steady")), scratch());
    let mut attach = trace();
    attach
        .args(["attach", &job.pid().to_string(), "--metrics", ":0"])
        .args(EXACT)
        .current_dir(&folder);
    let tracer = Process::spawn(&mut attach);
    let line = tracer.expect_stderr("metrics are at");
    let address = line.split('/').nth(2).unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{line}");
    tracer.expect_stderr("attached");
    let _silent_client = TcpStream::connect(address).unwrap();
    job.go();
    wait_until("the leak is in the metrics", || {
        let (mut client, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        client.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        client.read_to_string(&mut response).unwrap();
        response.contains("\ntrace_live_bytes{kind=\"malloc\",op=\"(none)\"} 32768000\n")
    });
    job.finish().success();
    tracer.finish().success();
}

#[test]
fn top_shows_a_live_job_and_keeps_its_snapshot() {
    let (mut job, folder) = (Job::start(course("steady")), scratch());
    let top = format!(
        "stty rows 24 cols 120; exec '{}' top {} --mode exact -o job.trace",
        trace_path().display(),
        job.pid()
    );
    let mut terminal = Command::new("script");
    terminal
        .args(["--quiet", "--return", "--flush", "--command", &top, "screen"])
        .current_dir(&folder);
    let mut terminal = Process::spawn(&mut terminal);
    let shows = |text| {
        let screen = || std::fs::read(folder.path().join("screen")).unwrap_or_default();
        wait_until(text, || String::from_utf8_lossy(&screen()).contains(text));
    };
    shows("quit");
    job.go();
    shows("subject");
    terminal.send_line("sq");
    terminal.finish().success();
    shows("Next: trace report");
    let diff =
        finish(trace().args(["diff", "job.trace@0s", "@key"]).current_dir(&folder)).success();
    assert!(diff.stdout.contains("+31.2 MiB"), "{}", diff.stdout);
    job.finish().success();
}
