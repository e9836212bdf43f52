//! Ops that are read off the stack, on real frameworks.

use std::process::Command;

use tracer_tests::*;

const MIB: u64 = 1 << 20;

/// train.py has no handshake of its own, so its `ready` is made to wait, and so is its end.
const HOLD_TRAINING: &str = "
import builtins, runpy, sys
def held(line, **_):
    sys.stdout.write('ready\\n' if line == 'ready' else 'done\\n')
    sys.stdout.flush()
    sys.stdin.readline()
sys.argv.pop(0)
runpy.run_path(sys.argv[0], {'print': held}, '__main__')
";

/// train.py as a [`Job`], less its arguments.
pub fn training() -> Command {
    let mut job = python("torch");
    job.args(["-c", HOLD_TRAINING]).arg(repository().join("bench/jobs/train.py"));
    job
}

#[test]
fn a_leaking_training_loop_is_blamed_on_its_op_and_line() {
    const STEPS: u64 = 24;
    let recording = Recording::by_attach(training().args([&STEPS.to_string(), "leak"]), &[]);
    assert_eq!(recording.number("/quality/lost_events"), 0);
    recording.assert_stacks_whole();

    let ops = recording.json()["ops"].as_array().unwrap();
    assert_eq!(ops[0]["name"], "aten::mm", "{}", recording.text());
    let at_line = recording.folded("live").through(&["step", "remember_similarity"]);
    for bytes in [recording.op("aten::mm").1, at_line.under(&["train.py:20"])] {
        assert!((STEPS * MIB..STEPS * MIB + MIB / 4).contains(&bytes), "{}", recording.text());
    }
    let is_backward =
        |op: &serde_json::Value| op["name"].to_string().to_lowercase().contains("backward");
    assert!(ops.iter().any(is_backward), "no backward op in {ops:?}");
}

#[test]
fn a_jax_job_s_kept_arrays_show_with_their_line() {
    let mut job = python("jax");
    job.env("JAX_PLATFORMS", "cpu").arg(fixture("python/jax_job.py"));
    let recording = Recording::by_attach(job, &[]);
    let live = recording.folded("live");
    assert!((40 * MIB..46 * MIB).contains(&recording.number("/heap/current_live_bytes")), "{live}");
    let uploaded = live.under(&[&tagged_line("python/jax_job.py", "upload")]);
    assert!((20 * MIB..21 * MIB).contains(&uploaded), "{live}");
}

#[test]
fn numpy_has_built_in_ops_and_a_pattern_adds_a_python_function() {
    let mut job = python("numpy_flatiter-fixed");
    let recording = Recording::by_attach(job.arg(fixture("python/arrays.py")), &["--op", "load_*"]);
    let ops = recording.json()["ops"].as_array().unwrap();
    for (part, bytes) in
        [("numpy.ufunc", 5 * MIB), ("concatenate", 10 * MIB), ("load_page", 3_000_000)]
    {
        let op = ops.iter().find(|op| op["name"].as_str().unwrap().to_lowercase().contains(part));
        let held = op.unwrap_or_else(|| panic!("no {part} in\n{}", recording.text()));
        let held = held["current_live_bytes"].as_u64().unwrap();
        assert!((bytes..bytes + 10_000).contains(&held), "{part} holds {held}");
    }
}
