//! The report of a crash.

use serde_json::json;
use tracer::analysis::digest::Digest;
use tracer::model::*;
use tracer::report::{incident_json, incident_text, summary};

use crate::job::{MIB, TICK, assert_has};
use crate::samples;

#[test]
fn a_crash_has_its_stack_its_block_and_the_heap_as_it_was() {
    let mut job = samples::training();
    let recursion =
        [&["main"], &["ping", "pong"].repeat(400)[..], &["~_PyEval_EvalFrameDefault"]].concat();
    let (crashed, idle) = (job.stack(&recursion), job.stack(&["start", "wait"]));
    let thread = |tid| ThreadSnapshot {
        tid,
        crashed: tid == 5,
        stack: if tid == 5 { crashed } else { idle },
        ..<_>::default()
    };
    let block = Block {
        state: BlockState::Freed,
        size: 64,
        offset: 8,
        allocated_at: idle,
        freed_at: Some(idle),
        address: 16,
    };
    let incident = Incident {
        cause: Cause::Crash,
        time: 25 * TICK,
        signal: Some("SIGSEGV".into()),
        fault_address: Some(24),
        threads: (1..=200).map(thread).collect(),
        block: Some(block),
        ..<_>::default()
    };
    let text = incident_text(&job.recording, &incident);
    assert_has(
        &text,
        &[
            "job (pid 100) crashed with SIGSEGV at address 0x18",
            "crashed\n    _PyEval_EvalFrameDefault\n    pong\n    ping\n    … the last 2 frames repeated 399 more times\n    main",
            "199 threads with the same stack",
            "freed; the address is 8 bytes inside it",
            "Live memory then: 33.0 MiB",
            "aten::mm",
        ],
    );
    let value = incident_json(&job.recording, &incident);
    assert_eq!(
        [&value["cause"], &value["signal"], &value["block"]["state"]],
        ["crash", "SIGSEGV", "freed"]
    );
    assert_eq!(value["block"]["freed_at"], json!(["start", "wait"]));
    assert_eq!(value["heap"]["ops"][0]["current_live_bytes"], 25 * MIB);
}

#[test]
fn a_digest_tells_an_incident_as_the_whole_recording_does() {
    let mut job = samples::training();
    job.tick.losses.events = 7;
    job.end_tick();
    let incident =
        Incident { cause: Cause::OomKill, time: job.recording.duration(), ..<_>::default() };
    let mut digest = Digest::default();
    job.records.iter().for_each(|record| _ = digest.apply(record));
    let text = digest.as_one_tick(|recording| incident_text(recording, &incident));
    assert_has(&text, &["Live memory then: 108.0 MiB", "7 events were lost"]);
    assert_eq!(text, incident_text(&job.recording, &incident));
}

#[test]
fn the_summary_ends_with_a_command_that_can_be_pasted() {
    let text = summary(&samples::training().recording, "my job.trace".as_ref());
    assert_has(&text, &["leaking", "train.py:20", "trace report 'my job.trace'"]);
}
