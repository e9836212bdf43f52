//! Python frames, against the interpreter's own account of them.

use std::process::Command;

use serde_json::Value;
use tracer_tests::*;

fn job(version: &str, script: &str) -> Command {
    let library = Fixture::new("python/native.c").library("libnative.so").build();
    let mut job = python(version);
    job.arg(fixture("python").join(script)).arg(library);
    job
}

fn assert_matches_traceback(recording: &Recording) {
    let printed = recording.job_stdout.lines().find_map(|line| line.strip_prefix("expected "));
    let expected: Value = serde_json::from_str(printed.unwrap()).unwrap();
    let live = recording.folded("live").through(&["native_allocate"]);
    assert_eq!(expected.as_object().unwrap().len(), 17);
    for (label, point) in expected.as_object().unwrap() {
        let found = live.0.iter().find(|(_, bytes)| point["size"] == *bytes);
        let (stack, _) =
            found.unwrap_or_else(|| panic!("{label}: no stack of its size in\n{live}"));
        let ours: Vec<&String> = stack.iter().filter(|frame| frame.contains(".py:")).collect();
        let theirs = point["frames"].as_array().unwrap();
        let same = |(frame, it): (&&String, &Value)| {
            let place = format!("{}:{}", it[1].as_str().unwrap(), it[2]);
            names(frame, it[0].as_str().unwrap()) && names(frame, &place)
        };
        let agree = ours.len() == theirs.len() && ours.iter().zip(theirs).all(same);
        assert!(agree, "{label}: we have {ours:#?}\nand traceback has {}", point["frames"]);
    }
    live.heaviest(&[
        "<module>",
        "calls_c",
        "native_call_back",
        "called_from_c",
        "allocate",
        "native_allocate",
    ]);
    assert_eq!(live.under(&["_PyEval_EvalFrameDefault"]), 0, "the interpreter is not hidden");
    recording.assert_stacks_whole();
}

fn assert_reused_code_is_renamed(version: &str) {
    let live = Recording::by_attach(job(version, "reused_code.py"), &[]).folded("live");
    for n in 0..40 {
        live.assert_under(&[&format!("made_{n:02}"), "native_allocate"], 100_000 + n);
    }
}

macro_rules! on_each_version {
    ($($module:ident: $version:literal,)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn frames_match_traceback() {
                assert_matches_traceback(&Recording::by_attach(job($version, "frames.py"), &[]));
            }

            #[test]
            fn a_reused_code_object_gets_its_new_name() {
                assert_reused_code_is_renamed($version);
            }
        }
    )*};
}

on_each_version! {
    v3_9: "3.9",
    v3_10: "3.10",
    v3_11: "3.11",
    v3_12: "3.12",
    v3_13: "3.13",
    v3_14: "3.14",
    debian: "system",
}

#[test]
fn frames_match_traceback_by_run() {
    assert_matches_traceback(&Recording::by_run(job("3.13", "frames.py"), &[]));
}

#[test]
fn frames_match_traceback_in_a_shared_libpython() {
    let flags = ["-I/usr/include/python3.11", "-lpython3.11"];
    let mut embedded = Fixture::new("python/embedded.c").flags(&flags).command();
    embedded.args(job("system", "frames.py").get_args());
    embedded.env("PYTHONHOME", "/usr").env("PYTHONDONTWRITEBYTECODE", "1");
    assert_matches_traceback(&Recording::by_attach(embedded, &[]));
}

#[test]
fn flags_show_python_only_native_only_or_everything() {
    let recording = Recording::by_attach(job("3.11", "reused_code.py"), &[]);
    let frames = ["made_00", "native_allocate", "_PyEval_EvalFrameDefault"];
    for (choice, expected) in [("python", [true, false, false]), ("all", [true, true, true])] {
        let live = recording.folded_with("live", &["--frames", choice]);
        assert_eq!(frames.map(|frame| live.under(&[frame]) > 0), expected, "{choice}:\n{live}");
    }
    let native = recording.folded_with("live", &["--frames", "native"]);
    assert_eq!((native.under(&["made_00"]), native.under(&["native_allocate"])), (0, 4_000_780));
}
