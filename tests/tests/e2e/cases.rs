//! Real leaks with known answers, and the releases that fixed them: see `tests/cases`.

use tracer_tests::*;

/// Each step leaks `bytes` under `path`, and the fixed release nothing.
fn assert_found(name: &str, steps: u64, bytes: u64, path: &[&str]) {
    let recording = Recording::by_attach(case(name, steps), &[]);
    assert_eq!(recording.number("/quality/lost_events"), 0);
    let live = recording.folded("live");
    let blamed = live.under(path);
    assert!(blamed * 10 > live.total() * 9, "{path:?} holds only {blamed} of\n{live}");
    assert!(blamed.abs_diff(steps * bytes) <= steps * bytes / 100, "{blamed} bytes in\n{live}");
    recording.assert_stacks_whole();

    let control = Recording::by_attach(case(&format!("{name}-fixed"), steps), &[]);
    assert!(control.folded("live").under(&["step"]) < blamed / 100, "{}", control.text());
    assert_eq!(control.json()["suspects"], serde_json::json!([]));
}

#[test]
fn numpy_flatiter() {
    assert_found("numpy_flatiter", 5000, 2632, &["step", "iter_ass_subscript", "PyArray_IterNew"]);
}

#[test]
fn protobuf_bytesize() {
    let path = ["step", "PyUpb_Message_ByteSize", "upb_util_HasUnsetRequired"];
    assert_found("protobuf_bytesize", 60_000, 64, &path);
}
