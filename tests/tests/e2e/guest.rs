//! What must not happen on a developer's own machine. `cargo xtask vm` runs all of these.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use tracer_tests::*;

/// The kernel's count of them is the host's.
static OOM_KILLS: Mutex<()> = Mutex::new(());

#[test]
#[ignore = "runs under `cargo xtask vm`"]
fn a_job_killed_by_its_cgroup_leaves_its_stacks_and_its_hoard() {
    let hog = Fixture::new("heap/hog.c").command();
    only_in_guest!();
    let _alone = OOM_KILLS.lock();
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

#[test]
#[ignore = "runs under `cargo xtask vm`"]
fn an_earlier_oom_kill_of_a_stranger_is_not_taken_for_the_job_s() {
    let [hog, leak] = ["heap/hog.c", "heap/leak.c"].map(|name| Fixture::new(name).command());
    only_in_guest!();
    let _alone = OOM_KILLS.lock();
    let cgroups = ["stranger", "job"].map(|name| Path::new("/sys/fs/cgroup").join(name));
    let (mut stranger, job) = (Job::start(hog), Job::start(leak));
    for (cgroup, pid) in cgroups.iter().zip([stranger.pid(), job.pid()]) {
        fs::create_dir(cgroup).unwrap();
        fs::write(cgroup.join("cgroup.procs"), pid.to_string()).unwrap();
    }
    let tracer = Tracer::attach(job.pid(), &["--mode", "off"]);
    fs::write(cgroups[0].join("memory.max"), "16M").unwrap();
    stranger.release();
    assert_eq!(stranger.finish().code(), 137);
    let recorded = || tracer.report_so_far()["recording"]["to_seconds"].as_f64().unwrap_or(0.0);
    let then = recorded();
    wait_until("that is some seconds ago", || recorded() > then + 5.0);
    // The kernel sends this signal, as it does when a container is torn down.
    fs::write(cgroups[1].join("cgroup.kill"), "1").unwrap();
    assert_eq!(job.finish().code(), 137);
    assert_eq!(tracer.wait().success().json()["incidents"][0]["cause"], "killed");
}
