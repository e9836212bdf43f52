//! The harness's own promises.

use std::path::Path;
use std::process::Command;

use tracer_tests::*;

#[test]
fn dropping_a_job_kills_its_children_too() {
    let job = Job::start(Command::new("sh").args(["-c", "sleep 600 & echo ready $!; wait"]));
    let child = job.stdout().trim().strip_prefix("ready ").unwrap().to_owned();
    let executable = Path::new("/proc").join(child).join("exe");
    assert!(executable.exists());
    drop(job);
    wait_until("the child is gone", || !executable.exists());
}

#[test]
#[should_panic(expected = "the output ended before a line `ready`")]
fn a_job_that_dies_early_fails_its_test_at_once() {
    Job::start(Command::new("true"));
}

#[test]
fn a_fixture_is_built_once_for_its_flags() {
    let churn = || Fixture::new(repository().join("bench/jobs/churn.c"));
    assert_eq!(churn().build(), churn().build());
    assert_ne!(churn().build(), churn().flags(&["-g"]).build());
    assert!(finish(churn().command().arg("10")).success().stdout.starts_with("seconds"));
}
