//! CPU and wall profiles. Jobs burn CPU time by their thread's clock and print how long each part
//! took, so the right answer is known however busy the machine is.

use std::fs;
use std::process::Command;

use tracer_tests::*;

const SOURCE: &str = "time/profile.c";

/// The seconds of each line `took NAME SECONDS` of a job.
pub fn took(recording: &Recording, name: &str) -> Vec<f64> {
    let lines = recording.job_stdout.lines();
    lines.filter_map(|line| line.strip_prefix(&format!("took {name} "))?.parse().ok()).collect()
}

fn seconds(folded: &Folded, path: &[&str]) -> f64 {
    folded.under(path) as f64 / 1e9
}

#[track_caller]
fn assert_shares(folded: &Folded, expected: [(&str, f64); 3]) {
    let total: f64 = expected.iter().map(|(_, seconds)| seconds).sum();
    let measured: f64 = expected.iter().map(|(name, _)| seconds(folded, &[name])).sum();
    assert!((0.9..1.25).contains(&(measured / total)), "not {total} s in all:\n{folded}");
    for (name, time) in expected {
        let (share, expected) = (seconds(folded, &[name]) / measured, time / total);
        assert!((share - expected).abs() < 0.03, "{name} has {share}, not {expected}:\n{folded}");
    }
}

fn assert_both_views(recording: &Recording, sleep: &str) {
    assert_shares(&recording.folded("cpu"), [("heavy", 1.4), ("light", 0.6), ("nap", 0.0)]);
    let summary = &recording.tracer.stderr;
    assert!(summary.contains(&format!("waiting: {sleep}")), "{summary}");
    let wall = recording.folded("wall");
    assert_shares(&wall, ["heavy", "light", "nap"].map(|name| (name, took(recording, name)[0])));
    assert!(seconds(&wall, &["nap", sleep]) > 0.99, "{wall}");
}

fn python_job(function: &str) -> Command {
    let mut job = python("3.11");
    job.arg(fixture("time/shares.py")).arg(function);
    job
}

#[test]
fn a_c_program_s_shares_are_right_in_both_views() {
    let recording = Recording::by_attach(scenario(SOURCE, "shares"), &["--mode", "off", "--wall"]);
    assert_both_views(&recording, "clock_nanosleep");
}

#[test]
fn a_python_program_s_shares_are_right_in_both_views() {
    let recording =
        Recording::by_run(python_job("shares"), &["--mode", "pages", "--cpu", "--wall"]);
    assert_both_views(&recording, "clock_nanosleep");
}

#[test]
fn a_java_program_s_shares_are_right_in_both_views() {
    let recording = Recording::by_attach(java(17).arg("Shares"), &["--mode", "off", "--wall"]);
    assert_both_views(&recording, "futex");
    let cpu = recording.folded("cpu");
    assert!(seconds(&cpu, &["Shares.main", "Shares.burn", "Shares.scramble"]) > 1.5, "{cpu}");
}

#[test]
fn old_threads_new_threads_and_children_are_each_sampled_once() {
    let recording = Recording::by_attach(
        scenario(SOURCE, "family"),
        &["--mode", "off", "--cpu", "--frequency", "500"],
    );
    let (cpu, samples) = (recording.folded("cpu"), recording.folded_counts("cpu"));
    for name in ["old_thread", "new_thread", "child"] {
        assert!((0.25..0.45).contains(&seconds(&cpu, &[name])), "{name} in\n{cpu}");
        assert_eq!(cpu.under(&[name]), samples.under(&[name]) * 2_000_000);
    }
    for selection in [["--thread", "old"], ["--only-op", "decode"]] {
        let part = recording.folded_with("cpu", &selection);
        assert!(
            seconds(&part, &["old_thread"]) > 0.25 && part.under(&["new_thread"]) == 0,
            "{part}"
        );
    }
}

#[test]
fn threads_that_never_wake_are_charged_with_what_they_wait_on() {
    let job = Job::start(scenario(SOURCE, "blocked"));
    let asleep =
        |task: fs::DirEntry| fs::read_to_string(task.path().join("stat")).unwrap().contains(") S ");
    wait_until("all threads sleep", || {
        fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap().flatten().all(asleep)
    });
    let (tracer, mut job) = (Tracer::attach(job.pid(), &["--mode", "off", "--wall"]), job);
    job.go();
    let mut recording = tracer.stop();
    recording.job_stdout = job.finish().success().stdout;

    let (wall, nap) = (recording.folded("wall"), took(&recording, "nap")[0]);
    let duration = recording.json()["recording"]["to_seconds"].as_f64().unwrap();
    for path in [["await_lock", "futex"], ["await_pipe", "read on a pipe"]] {
        assert!((nap..=duration).contains(&seconds(&wall, &path)), "{path:?} in\n{wall}");
    }
    assert!(seconds(&wall, &["await_socket", "read on a socket"]) > nap / 2.0, "{wall}");
    // A thread's last wait counts, and ends with the thread.
    let brief = seconds(&wall, &["brief", "clock_nanosleep"]);
    assert!((0.095..took(&recording, "brief")[0] + 0.25).contains(&brief), "{wall}");
    assert!(recording.folded("cpu").total() < 100_000_000);
}

#[test]
fn a_wait_for_the_gil_is_named() {
    let wall =
        Recording::by_attach(python_job("rivals"), &["--mode", "off", "--wall"]).folded("wall");
    assert!(seconds(&wall, &["light", "burn", "futex on the GIL"]) > 0.5, "{wall}");
}

#[test]
fn samples_that_cut_into_exact_mode_s_probes_spoil_neither_profile() {
    let recording =
        Recording::by_attach(scenario(SOURCE, "allocating"), &["--wall", "--frequency", "2000"]);
    let (cpu, blocks) = (recording.folded("cpu"), recording.folded_counts("allocated"));
    assert_eq!(blocks.under(&["allocating", "churn"]), blocks.total(), "{blocks}");
    // Emulation spends long on the first run of each instruction, wherever in a trap that is.
    let percent = if in_guest() { 50 } else { 95 };
    assert!(cpu.under(&["allocating", "churn"]) * 100 > cpu.total() * percent, "{cpu}");
}

#[test]
fn assembly_without_an_unwind_table_keeps_its_callers() {
    let cpu = Recording::by_attach(scenario(SOURCE, "assembly"), &["--mode", "off", "--cpu"])
        .folded("cpu");
    assert!(seconds(&cpu, &["kernel"]) > 0.1, "{cpu}");
    cpu.assert_under(&["_start", "main", "assembly", "kernel"], cpu.under(&["kernel"]));
}

#[test]
fn threads_too_brief_to_sample_are_reported() {
    let text =
        Recording::by_attach(scenario(SOURCE, "swarm"), &["--mode", "off", "--frequency", "10"])
            .text();
    assert!(text.contains("40 threads and processes ended between two samples"), "{text}");
}

#[test]
fn the_hottest_lines_of_etl_agree_with_py_spy_s() {
    let folder = scratch();
    let theirs = folder.path().join("py-spy.txt");
    let mut job = Command::new(python_path("py-spy").with_file_name("py-spy"));
    job.args(["record", "--format", "raw", "--rate", "500", "--nonblocking", "--output"])
        .arg(&theirs)
        .arg("--");
    job.arg(python_path("3.11")).arg(repository().join("bench/jobs/etl.py")).arg("1000");
    // py-spy's status depends on which of its threads first sees the job end.
    let ours = Tracer::run(job, &["--mode", "off", "--frequency", "500"]).wait().folded("cpu");
    let theirs =
        Folded::parse(fs::read_to_string(theirs).unwrap().replace("\n ", "\nidle ").trim_start());
    for line in (10..=14).map(|line| format!("etl.py:{line}")) {
        let share = |folded: &Folded| {
            seconds(folded, &["etl.py:21", &line]) / seconds(folded, &["etl.py:21"])
        };
        assert!((share(&ours) - share(&theirs)).abs() < 0.1, "{line} in\n{ours}\nand\n{theirs}");
    }
}

#[test]
fn bad_time_flags_are_refused() {
    let nine = "cycles,instructions,branches,branch-misses,cache-misses,r01,r02,r03,r04";
    for (flag, value, said) in [
        ("--frequency", "0", "1 to 10000"),
        ("--counters", "cycels", "cycles"),
        ("--counters", nine, "leave some out"),
        ("--span-threshold", "soon", "such as"),
    ] {
        let folder = scratch();
        finish(trace().current_dir(folder.path()).args(["run", flag, value, "--", "true"]))
            .refused(&[said]);
    }
}
