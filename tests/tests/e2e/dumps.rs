//! Looking at a job that is still alive: `trace dump`, hangs and snapshots on demand.

use std::process::Command;

use serde_json::{Value, json};
use tracer_tests::*;

use crate::crashes::{assert_passes, only_incident};

fn dump(pid: u32, flags: &[&str]) -> Value {
    let output = finish(trace().args(["dump", &pid.to_string(), "--json"]).args(flags)).success();
    serde_json::from_str(&output.stdout).unwrap()
}

/// The first dump in which so many threads are asleep in a wait that mentions each of `waits`.
fn dump_when_waiting(pid: u32, waits: &[&str]) -> Value {
    let mut last = Value::Null;
    wait_until("the threads are waiting", || {
        last = dump(pid, &[]);
        let threads = last["threads"].as_array().unwrap();
        let waiting = |wait: &str| {
            threads.iter().filter(|thread| thread["waits_on"].to_string().contains(wait)).count()
        };
        waits
            .iter()
            .all(|wait| waiting(wait) >= waits.iter().filter(|other| *other == wait).count())
    });
    last
}

#[track_caller]
fn thread_in<'a>(incident: &'a Value, function: &str) -> &'a Value {
    let mut threads = incident["threads"].as_array().unwrap().iter();
    threads
        .find(|thread| passes_through(&stack(&thread["stack"]), &[function]))
        .unwrap_or_else(|| panic!("no {function} in {:#}", incident["threads"]))
}

fn script(version: &str, name: &str) -> Command {
    let mut command = python(version);
    command.arg(fixture(name));
    command
}

fn assert_shows_the_deadlock(incident: &Value) {
    for function in ["transfer", "audit"] {
        let line = tagged_line("python/deadlock.py", function);
        assert_passes(&thread_in(incident, function)["stack"], &[&line]);
    }
}

#[test]
fn a_dump_says_what_each_thread_waits_on_and_disturbs_none() {
    let job = Job::start(scenario("incidents/waiting.c", "mixed"));
    let dump = dump_when_waiting(job.pid(), &["mutex", "accept", "epoll", "read"]);
    let waits = |function| thread_in(&dump, function)["waits_on"].as_str().unwrap().to_owned();
    assert!(
        waits("wants_lock").contains(&format!("held by thread {}", job.pid())),
        "{}",
        waits("wants_lock")
    );
    assert!(waits("accepts").contains("tcp 127.0.0.1:") && waits("accepts").contains("listen"));
    assert!(waits("mixed").starts_with("read on fd 0, pipe:"));
    let spinner = thread_in(&dump, "spins");
    assert_eq!((&spinner["name"], &spinner["state"]), (&json!("spinner"), &json!("running")));
    assert_passes(&spinner["stack"], &["spins", "spin"]);
    assert!(!spinner["stack"].to_string().contains("incomplete"), "{spinner:#}");
    assert_eq!((&dump["cause"], &dump["missing_threads"]), (&json!("dump"), &json!(0)));
    job.finish().success();
}

#[test]
fn a_stopped_process_can_be_dumped() {
    let job = Job::start(scenario("incidents/waiting.c", "livelock"));
    job.signal(Signal::STOP);
    wait_until("it has stopped", || dump(job.pid(), &[])["threads"][0]["state"] == "stopped");
    assert_passes(&dump(job.pid(), &[])["threads"][0]["stack"], &["_start", "livelock"]);
}

#[test]
fn a_python_deadlock_shows_both_lines_on_every_version() {
    for version in PYTHON_VERSIONS {
        let mut job = Job::start(script(version, "python/deadlock.py"));
        job.go();
        wait_until("both threads want their second lock", || {
            let dump = dump(job.pid(), &[]).to_string();
            ["transfer", "audit"]
                .iter()
                .all(|tag| dump.contains(&tagged_line("python/deadlock.py", tag)))
        });
        assert_shows_the_deadlock(&dump(job.pid(), &[]));
        job.finish().success();
    }
}

#[test]
fn a_dump_names_the_holder_of_the_gil() {
    for version in ["3.9", "3.11", "3.12", "3.14"] {
        let job = Job::start(script(version, "python/gil.py"));
        let dump = dump_when_waiting(
            job.pid(),
            &["read on fd 0", &format!("the GIL, held by thread {}", job.pid())],
        );
        assert_eq!(
            (&thread_in(&dump, "keeps")["holds_gil"], &thread_in(&dump, "wants")["holds_gil"]),
            (&json!(true), &json!(false))
        );
    }
}

#[test]
fn secrets_are_masked_unless_asked_for() {
    let mut command = scenario("incidents/crashes.c", "waits");
    command.args(["--password", "hunter2"]).envs([("HF_TOKEN", "swordfish"), ("COLOUR", "teal")]);
    let job = Job::start(command);
    let text = finish(trace().args(["dump", &job.pid().to_string()])).success().stdout;
    let recording =
        Tracer::attach(job.pid(), &["--dump-after", "1ms", "--duration", "100ms"]).wait().success();
    for shown in [text, dump(job.pid(), &[]).to_string(), recording.json().to_string()] {
        assert!(
            shown.contains("teal") && !shown.contains("hunter2") && !shown.contains("swordfish"),
            "{shown}"
        );
    }
    let open = dump(job.pid(), &["--show-secrets"]).to_string();
    assert!(open.contains("hunter2") && open.contains("swordfish"));
}

#[test]
fn a_hang_is_dumped_once_and_the_recording_goes_on() {
    let mut job = Job::start(script("3.11", "python/deadlock.py"));
    job.go();
    let tracer = Tracer::attach(job.pid(), &["--mode", "off", "--hang-timeout", "500ms"]);
    tracer.expect_stderr("hang.txt");
    assert!(!tracer.has_ended());
    let incident = only_incident(&tracer.stop());
    assert_eq!(incident["cause"], "hang");
    assert_shows_the_deadlock(&incident);
}

#[test]
fn a_thread_that_spins_in_one_place_is_hung_too() {
    let mut job = Job::start(scenario("incidents/waiting.c", "livelock"));
    job.release();
    let tracer = Tracer::attach(job.pid(), &["--mode", "off", "--hang-timeout", "500ms"]);
    tracer.expect_stderr("hang.txt");
    assert_passes(&only_incident(&tracer.stop())["threads"][0]["stack"], &["livelock", "spin"]);
}

#[test]
fn sigusr1_dumps_the_threads_and_marks_a_snapshot() {
    let job = Job::start(scenario("incidents/crashes.c", "waits"));
    let tracer = Tracer::attach(job.pid(), &[]);
    tracer.signal(Signal::USR1);
    tracer.expect_stderr("dump.txt");
    let recording = tracer.stop();
    crate::crashes::assert_bystanders(&only_incident(&recording), 2);
    assert_eq!(recording.json()["snapshots"][0]["label"], "SIGUSR1");
    job.finish().success();
}
