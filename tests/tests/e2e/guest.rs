//! What must not happen on a developer's own machine. `cargo xtask vm` runs all of these.

use std::fs;
use std::path::Path;

use tracer_tests::*;

#[test]
#[ignore = "runs under `cargo xtask vm`"]
fn a_job_killed_by_its_cgroup_leaves_its_stacks_and_its_hoard() {
    let hog = Fixture::new("heap/hog.c").command();
    only_in_guest!();
    let mut job = Job::start(hog);
    let cgroup = Path::new("/sys/fs/cgroup/hog");
    fs::create_dir(cgroup).unwrap();
    fs::write(cgroup.join("memory.max"), "64M").unwrap();
    fs::write(cgroup.join("cgroup.procs"), job.pid().to_string()).unwrap();
    let tracer = Tracer::attach(job.pid(), &[]);
    job.release();
    assert_eq!(job.finish().code(), 137);

    let recording = tracer.wait().success();
    let incident = &recording.json()["incidents"][0];
    assert_eq!(incident["cause"], "oom_kill", "{}", recording.text());
    let threads = incident["threads"].as_array().unwrap();
    for path in [&["main", "hoard"][..], &["bystander"]] {
        let found = threads.iter().any(|thread| passes_through(&stack(&thread["stack"]), path));
        assert!(found, "no thread in {path:?}: {incident:#}");
    }
    let hoarded = recording.folded("live").under(&["main", "hoard"]);
    assert!((56 << 20..=65 << 20).contains(&hoarded), "{}", recording.text());
}
