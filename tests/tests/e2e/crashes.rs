//! The snapshot that a dying job leaves.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tracer_tests::*;

fn crashes(name: &str) -> Command {
    scenario("incidents/crashes.c", name)
}

/// Attaches, lets the job die, and checks that it dies as it does untraced.
#[track_caller]
fn witness(job: impl Fn() -> Command, flags: &[&str]) -> Recording {
    let running = Job::start(job());
    let tracer = Tracer::attach(running.pid(), flags);
    let traced = running.finish();
    assert_eq!(traced.status, finish(&mut job()).status, "{traced}");
    tracer.wait().success()
}

#[track_caller]
pub fn only_incident(recording: &Recording) -> Value {
    let incidents = recording.json()["incidents"].as_array().unwrap();
    assert_eq!(incidents.len(), 1, "{}", recording.text());
    incidents[0].clone()
}

#[track_caller]
pub fn assert_passes(frames: &Value, path: &[&str]) {
    assert!(passes_through(&stack(frames), path), "no {path:?} in {frames:#}");
}

/// The crash of a scenario, with its signal, the crashed thread's stack and a part of the text.
#[track_caller]
fn assert_crash(name: &str, signal: &str, path: &[&str], explained: &str) -> Value {
    let incident = only_incident(&witness(|| crashes(name), &[]));
    assert_eq!(
        (&incident["cause"], &incident["signal"]),
        (&json!("crash"), &json!(signal)),
        "{incident:#}"
    );
    assert_eq!(incident["threads"][0]["crashed"], true);
    assert_passes(&incident["threads"][0]["stack"], path);
    assert!(
        incident["explanation"].to_string().contains(explained),
        "{:#}",
        incident["explanation"]
    );
    incident
}

fn leaf(incident: &Value) -> String {
    stack(&incident["threads"][0]["stack"]).pop().unwrap()
}

#[test]
fn a_null_pointer_leaves_the_address_the_registers_and_the_heap() {
    let incident =
        assert_crash("near_null", "SIGSEGV", &["_start", "main", "near_null", "poke"], "near null");
    assert_eq!(
        (&incident["fault_address"], &incident["registers"]["rdi"]),
        (&json!(24), &json!(24))
    );
    assert_eq!((&incident["code"], &incident["block"]), (&json!("SEGV_MAPERR"), &Value::Null));
    assert_eq!(incident["heap"]["current_live_bytes"], 5000);
}

#[test]
fn every_fatal_signal_is_explained() {
    assert_crash("illegal", "SIGILL", &["main", "illegal"], "instruction");
    assert_crash("divide", "SIGFPE", &["main", "divide"], "divided by zero");
    assert_crash("aborts", "SIGABRT", &["main", "aborts"], "abort()");
    assert_crash("asserts", "SIGABRT", &["main", "asserts"], "keep(NULL) != NULL");
    assert_crash("bus", "SIGBUS", &["bus", "poke"], "8 bytes into a mapping of memfd:too-short");
    assert_crash("read_only", "SIGSEGV", &["read_only", "poke"], "with access r--");
}

#[test]
fn a_jump_to_a_bad_address_shows_who_jumped() {
    assert_crash(
        "bad_jump",
        "SIGSEGV",
        &["_start", "main", "bad_jump", "0x1234560"],
        "jumped to 0x1234560",
    );
}

#[test]
fn a_use_after_free_names_who_allocated_and_who_freed() {
    let block =
        &assert_crash("after_free", "SIGSEGV", &["after_free", "poke"], "Use after free")["block"];
    assert_eq!(
        (&block["state"], &block["size"], &block["offset"]),
        (&json!("freed"), &json!(1 << 20), &json!(5000))
    );
    assert_passes(&block["allocated_at"], &["main", "after_free", "make_block"]);
    assert_passes(&block["freed_at"], &["drop_block"]);
    let whole = only_incident(&witness(|| crashes("after_free"), &["--free-stacks"]));
    assert_passes(&whole["block"]["freed_at"], &["main", "after_free", "drop_block"]);
}

#[test]
fn an_address_in_or_past_a_live_block_names_it() {
    let inside =
        assert_crash("protected", "SIGSEGV", &["poke"], "100 bytes inside a live block of 4096");
    assert_passes(&inside["block"]["allocated_at"], &["protected"]);
    let past = assert_crash("past_end", "SIGSEGV", &["poke"], "4 bytes past the end");
    assert_eq!((&past["block"]["state"], &past["block"]["offset"]), (&json!("live"), &json!(4100)));
}

#[test]
fn a_double_free_names_the_first() {
    let block =
        &assert_crash("free_twice", "SIGABRT", &["main", "free_twice"], "Double free")["block"];
    assert_eq!((&block["state"], &block["size"]), (&json!("freed"), &json!(40)));
    assert_passes(&block["freed_at"], &["drop_block"]);
}

#[test]
fn a_damaged_heap_names_the_block_and_its_neighbours() {
    let incident =
        assert_crash("smashed", "SIGABRT", &["smashed", "drop_block"], "for the first time");
    assert_eq!(
        (&incident["block"]["state"], &incident["block"]["size"]),
        (&json!("live"), &json!(3000))
    );
    assert_eq!(
        (&incident["neighbours"][0]["size"], &incident["neighbours"][1]["size"]),
        (&json!(2008), &json!(4000))
    );
}

#[test]
fn a_crash_inside_malloc_has_its_callers() {
    assert_crash(
        "inside_malloc",
        "SIGSEGV",
        &["_start", "inside_malloc", "make_block", "_int_malloc"],
        "near null",
    );
}

#[test]
fn a_stack_overflow_shows_the_recursion_with_or_without_a_handler() {
    for name in ["overflow", "handled_overflow"] {
        let incident = assert_crash(name, "SIGSEGV", &["recurse"; 500], "Stack overflow");
        assert!(names(&leaf(&incident), "recurse"));
    }
}

#[test]
fn a_handler_that_ends_the_job_does_not_hide_the_fault() {
    for name in ["handler_aborts", "handler_raises"] {
        let incident = assert_crash(name, "SIGSEGV", &["_start", name, "poke"], "own handler");
        assert_eq!(
            (&incident["fault_address"], &incident["registers"]["rdi"]),
            (&json!(24), &json!(24))
        );
        assert!(names(&leaf(&incident), "poke"));
    }
}

#[test]
fn a_crash_in_a_handler_shows_what_it_interrupted() {
    assert_crash(
        "in_handler",
        "SIGSEGV",
        &["_start", "in_handler", "faulty_handler", "poke"],
        "near null",
    );
}

#[test]
fn a_fault_that_was_survived_is_no_crash_nor_the_cause_of_a_later_one() {
    assert_eq!(witness(|| crashes("survives"), &[]).json()["incidents"], json!([]));
    assert_crash("survives_then_aborts", "SIGABRT", &["survives_then_aborts"], "abort()");
}

#[test]
fn an_exit_with_threads_running_is_no_incident() {
    assert_eq!(witness(|| crashes("exits"), &[]).json()["incidents"], json!([]));
}

#[track_caller]
pub fn assert_bystanders(incident: &Value, count: usize) {
    let threads = incident["threads"].as_array().unwrap();
    assert_eq!((threads.len(), &incident["missing_threads"]), (count + 1, &json!(0)));
    for thread in &threads[1..] {
        assert_eq!((&thread["name"], &thread["crashed"]), (&json!("bystander"), &json!(false)));
        assert_passes(&thread["stack"], &["start_thread", "bystander"]);
    }
}

#[test]
fn all_of_200_threads_are_in_the_snapshot() {
    assert_bystanders(&assert_crash("crowd", "SIGSEGV", &["crowd", "poke"], "near null"), 199);
}

#[test]
fn a_kill_from_outside_names_the_sender() {
    for (signal, name) in
        [(Signal::KILL, "SIGKILL"), (Signal::TERM, "SIGTERM"), (Signal::ABORT, "SIGABRT")]
    {
        let job = Job::start(crashes("waits"));
        let tracer = Tracer::attach(job.pid(), &["--mode", "off"]);
        job.signal(signal);
        let incident = only_incident(&tracer.wait().success());
        assert_eq!((&incident["cause"], &incident["signal"]), (&json!("killed"), &json!(name)));
        assert_eq!(incident["sender"]["pid"], std::process::id());
        assert_bystanders(&incident, 2);
    }
}

#[test]
fn the_report_is_printed_and_written_beside_the_recording_never_over_an_older_one() {
    let job = Job::start(crashes("near_null"));
    let tracer = Tracer::attach(job.pid(), &["--mode", "off"]);
    let older = tracer.path().with_extension("crash.txt");
    fs::write(&older, "older").unwrap();
    job.finish();
    let recording = tracer.wait().success();
    let written = fs::read_to_string(recording.path().with_extension("crash-2.txt")).unwrap();
    assert!(written.contains("SIGSEGV") && written.contains("poke"), "{written}");
    assert!(recording.tracer.stderr.contains(written.trim()), "{}", recording.tracer);
    assert_eq!(fs::read_to_string(older).unwrap(), "older");
}

#[test]
fn a_hundred_crashes_in_a_row_give_a_hundred_whole_snapshots() {
    let program = Fixture::new("incidents/crashes.c").build();
    let mut shell = Command::new("sh");
    shell.args(["-c", "for i in $(seq 100); do \"$0\" pair; done; exit 0"]).arg(program);
    let recording = Recording::by_run(shell, &["--mode", "off"]);
    let incidents = recording.json()["incidents"].as_array().unwrap();
    assert_eq!(incidents.len(), 100);
    for incident in incidents {
        assert_passes(&incident["threads"][0]["stack"], &["_start", "main", "pair", "poke"]);
        assert_bystanders(incident, 1);
    }
}

#[test]
fn python_s_names_outlive_the_process() {
    let job = Job::start(case("crash_numpy_lexsort", 1));
    let tracer = Tracer::attach(job.pid(), &["--mode", "off"]);
    tracer.signal(Signal::STOP);
    assert_eq!(job.finish().code(), 139);
    tracer.signal(Signal::CONT);
    let incident = only_incident(&tracer.wait().success());
    assert_passes(
        &incident["threads"][0]["stack"],
        &["crash_numpy_lexsort.py:8", "PyArray_LexSort"],
    );
}

/// The values of `PYTHONFAULTHANDLER` for off and on.
const FAULTHANDLER: [&str; 2] = ["", "1"];

/// A case's crash, which must name the signal that the job's exit status names.
#[track_caller]
fn crash_of_case(name: &str, steps: u64, faulthandler: &str) -> Value {
    let recording =
        Tracer::run(case(name, steps).env("PYTHONFAULTHANDLER", faulthandler), &[]).wait();
    let incident = only_incident(&recording);
    let fatal = [(134, "SIGABRT"), (135, "SIGBUS"), (139, "SIGSEGV")];
    let died_by = fatal.iter().find(|(status, _)| *status == recording.tracer.code());
    assert_eq!(incident["signal"].as_str(), died_by.map(|row| row.1), "{}", recording.tracer);
    incident
}

#[test]
fn crash_numpy_lexsort() {
    for faulthandler in FAULTHANDLER {
        let incident = crash_of_case("crash_numpy_lexsort", 1, faulthandler);
        assert_eq!(incident["signal"], "SIGSEGV");
        assert!(incident["explanation"].to_string().contains("near null"));
        assert_passes(
            &incident["threads"][0]["stack"],
            &["crash_numpy_lexsort.py:8", "PyArray_LexSort", "PyErr_Occurred"],
        );
    }
}

#[test]
fn crash_scipy_median() {
    for faulthandler in FAULTHANDLER {
        // What the overrun spoils depends on the heap's layout. Traced or not, about one run in
        // fifty faults before glibc can notice.
        let incident = (0..5)
            .map(|_| crash_of_case("crash_scipy_median", 130, faulthandler))
            .find(|incident| incident["signal"] == "SIGABRT")
            .expect("glibc's heap check ends one of five runs");
        assert_passes(&incident["threads"][0]["stack"], &["drive.py:20", "malloc_printerr"]);
        // The overrun is found by whichever call of the allocator comes upon it first.
        let blocks = json!([incident["block"], incident["neighbours"]]).to_string();
        assert!(blocks.contains("median_filter") || incident["block"].is_null(), "{blocks}");
    }
}
