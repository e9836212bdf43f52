//! Jobs in other mount and PID namespaces, traced from the host and from a sidecar.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracer_tests::*;

/// Starts a job that is PID 1 in a root of its own, at paths that the host does not have.
/// Returns it with its PID on the host.
fn contained(root: &Path, scenario: &str) -> (Job, u32) {
    let program = Fixture::new("processes/family.c").flags(&["-g"]).build();
    for (from, to) in [
        (program.as_path(), "srv/family"),
        (Path::new("/lib/x86_64-linux-gnu/libc.so.6"), "lib/libc.so.6"),
        (Path::new("/lib64/ld-linux-x86-64.so.2"), "lib64/ld-linux-x86-64.so.2"),
    ] {
        fs::create_dir_all(root.join(to).parent().unwrap()).unwrap();
        finish(Command::new("cp").arg(from).arg(root.join(to))).success();
    }
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount", "--root"]).arg(root);
    let job = Job::start(command.args(["/srv/family", scenario]));
    let inner = child_of(job.pid());
    (job, inner)
}

fn child_of(pid: u32) -> u32 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.trim().parse().unwrap()
}

#[track_caller]
fn assert_named(live: &Folded) {
    live.assert_under(&["_start", "main", "forks", "in_parent"], 2 << 20);
    assert!(live.heaviest(&["in_child"]).iter().any(|frame| frame.contains("family.c:")), "{live}");
    live.assert_under(&["forks", "in_child"], 3000);
}

#[test]
fn a_job_with_its_own_root_and_pids_has_full_names_from_the_host() {
    let root = scratch();
    let (mut job, pid) = contained(root.path(), "forks");
    let tracer = Tracer::attach(pid, &[]);
    job.release();
    assert_eq!(job.expect_stdout("child"), "child 2");
    tracer.await_process(child_of(pid), "family");
    job.go();
    assert_named(&tracer.stop().folded("live"));
}

#[test]
fn a_sidecar_traces_it_by_the_pids_that_they_share() {
    let (root, folder) = (scratch(), scratch());
    let (mut job, pid) = contained(root.path(), "forks");
    let file = folder.path().join("job.trace");
    let mut sidecar = Command::new("nsenter");
    sidecar.args(["--pid", "--target", &pid.to_string(), "unshare", "--mount-proc"]);
    sidecar.arg(trace_path()).args(["attach", "--mode", "exact", "1", "-o"]).arg(&file);
    let sidecar = Process::spawn(&mut sidecar);
    sidecar.expect_stderr("attached");
    job.release();
    let child: u32 = job.expect_stdout("child")["child ".len()..].parse().unwrap();
    wait_until("the child is traced", || {
        let report = finish(trace().args(["report", "--json"]).arg(&file)).stdout;
        let report: Value = serde_json::from_str(&report).unwrap_or_default();
        let second = &report["processes"][1];
        second["pid"] == child && second["unseen_seconds"].as_f64() > Some(0.0)
    });
    job.go();
    finish(Command::new("sh").args(["-c", "kill -INT $0", &child_of(sidecar.pid()).to_string()]))
        .success();
    sidecar.finish().success();
    let live = finish(trace().arg("export").arg(&file).args(["--format", "folded"])).success();
    assert_named(&Folded::parse(&live.stdout));
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let folder = scratch();
    let file = folder.path().join("job.trace");
    // The counter is that of the new namespace. A passing thread of the tracer may draw 501 first.
    let script = r#"for status in 1 2; do
        while echo 500 >/proc/sys/kernel/ns_last_pid && sh -c "[ \$\$ != 501 ] || exit $status"; do :; done
    done"#;
    let mut run = Command::new("unshare");
    run.args(["--pid", "--fork", "--mount-proc"]).arg(trace_path());
    finish(run.args(["run", "--mode", "exact", "-o"]).arg(&file).args(["--", "sh", "-c", script]))
        .success();
    let report = finish(trace().args(["report", "--json"]).arg(&file)).success().stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let all = report["processes"].as_array().unwrap();
    for status in ["1", "2"] {
        let ended =
            |it: &&Value| it["pid"] == 501 && it["state"].as_str().unwrap().ends_with(status);
        assert_eq!(all.iter().filter(ended).count(), 1, "{all:?}");
    }
}
