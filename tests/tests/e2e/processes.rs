//! Jobs of several processes: fork, exec, workers and ranks.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tracer_tests::*;

const FAMILY: &str = "processes/family.c";

/// The PID in the job's next line that starts with `word`.
fn announced(job: &Process, word: &str) -> u32 {
    job.expect_stdout(word).rsplit(' ').next().unwrap().parse().unwrap()
}

/// The last program that ran under this PID.
#[track_caller]
fn process(report: &Value, pid: u32) -> &Value {
    let all = report["processes"].as_array().unwrap();
    all.iter().rfind(|it| it["pid"] == pid).unwrap_or_else(|| panic!("no {pid} in {all:?}"))
}

#[test]
fn a_forked_child_owns_only_what_it_allocates() {
    let mut job = Job::start(scenario(FAMILY, "forks"));
    let tracer = Tracer::attach(job.pid(), &[]);
    job.release();
    let child = announced(&job, "child");
    tracer.await_process(child, "family");
    job.go();
    let recording = tracer.stop();
    let report = recording.json();
    assert_eq!(process(report, job.pid())["current_live_bytes"], 2 << 20);
    assert_eq!(process(report, child)["current_live_bytes"], 3000);
    assert_eq!(process(report, child)["parent_pid"], job.pid());
    recording.folded("live").assert_under(&["main", "forks", "in_child"], 3000);
    assert_eq!(recording.number("/heap/current_live_bytes"), (2 << 20) + 3000);
}

#[test]
fn an_existing_child_is_followed_and_a_stranger_is_not() {
    let mut stranger = Job::start(scenario(FAMILY, "has_a_child"));
    let mut job = Job::start(scenario(FAMILY, "has_a_child"));
    let tracer = Tracer::attach(job.pid(), &[]);
    stranger.go();
    job.go();
    // The kernel maps this into a process the first time that it hits a probe.
    let is_probed = |parent: u32| {
        let child = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
        fs::read_to_string(format!("/proc/{}/maps", child.trim())).unwrap().contains("[uprobes]")
    };
    assert_eq!((is_probed(job.pid()), is_probed(stranger.pid())), (true, false));
    let recording = tracer.stop();
    recording.folded("live").assert_under(&["in_child"], 3000);
    assert_eq!(recording.json()["processes"].as_array().unwrap().len(), 2);
}

#[test]
fn shell_wrappers_are_followed_through_fork_and_exec() {
    for script in
        ["exec env SLURM_PROCID=3 \"$0\" worker", "RANK=3 sh -c '\"$0\" worker; :' \"$0\"; :"]
    {
        let mut job = Command::new("sh");
        let tracer = Tracer::run(job.args(["-c", script]).arg(Fixture::new(FAMILY).build()), &[]);
        let worker = announced(&tracer, "child");
        tracer.await_process(worker, "family");
        let recording = tracer.wait().success();
        recording.folded("allocated").assert_under(&["main", "worker", "after_exec"], 5000);
        assert_eq!(process(recording.json(), worker)["rank"], 3);
    }
}

#[test]
fn the_jobs_peak_is_not_the_sum_of_its_processes_peaks() {
    let recording = Recording::by_attach(scenario(FAMILY, "take_turns"), &[]);
    let all = recording.json()["processes"].as_array().unwrap();
    let peaks: Vec<&Value> = all.iter().map(|it| &it["peak_live_bytes"]).collect();
    assert_eq!(peaks, [64 << 20, 64 << 20]);
    assert_eq!(recording.number("/heap/peak_live_bytes"), 64 << 20);
}

#[test]
fn workers_of_multiprocessing_have_python_stacks() {
    for method in ["fork", "spawn"] {
        let mut job = Job::start(python("3.11").arg(fixture("processes/pool.py")).arg(method));
        let tracer = Tracer::attach(job.pid(), &[]);
        job.release();
        let worker = announced(&job, "child");
        tracer.await_process(worker, "python");
        job.go();
        let recording = tracer.stop();
        let live = recording.folded_with("live", &["--pid", &worker.to_string()]);
        let leaked = live.under(&["_bootstrap", "leak_in_worker", "ffi_call"]);
        assert_eq!(leaked, 7_000_000, "{method}:\n{live}");
    }
}

#[test]
fn recordings_of_several_hosts_name_the_rank_that_differs() {
    let record = |variable: &str, rank: u32, size: &str| {
        let mut job = python("3.11");
        let script = "print('ready', flush=True); input(); import sys; kept = bytes(int(sys.argv[1]))\n\
                      print('done', flush=True); sys.stdin.readline()";
        Recording::by_attach(job.args(["-c", script, size]).env(variable, rank.to_string()), &[])
    };
    let all = [
        record("RANK_ID", 0, "1000000"),
        record("PMI_RANK", 1, "50000000"),
        record("OMPI_COMM_WORLD_RANK", 2, "1000000"),
    ];
    let report = finish(trace().args(["report", "--json"]).args(all.iter().map(Recording::path)));
    let report: Value = serde_json::from_str(&report.success().stdout).unwrap();
    let ranks: Vec<&Value> =
        report["processes"].as_array().unwrap().iter().map(|it| &it["rank"]).collect();
    assert_eq!(ranks, [0, 1, 2]);
    assert_eq!(report["outlier"]["rank"], 1);
}

#[test]
fn the_one_leaking_dataloader_worker_of_torchrun_is_named() {
    let folder = scratch();
    let mut command = python("torch");
    command.args(["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]);
    // A store in a file, so that nothing listens on the network.
    command.args(["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint"]);
    command.arg(folder.path().join("store")).arg(fixture("processes/ranks.py")).arg(folder.path());
    let job = Job::start(
        command.env("OMP_NUM_THREADS", "1").env("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1"),
    );
    let allow = |name: &str| fs::write(folder.path().join(name), "").unwrap();
    job.expect_stdout("ready");
    let tracer = Tracer::attach(job.pid(), &[]);
    allow("go");
    let leaker = announced(&job, "leaker");
    tracer.await_process(leaker, "");
    allow("on");
    job.expect_stdout("done");
    job.expect_stdout("done");
    let recording = tracer.stop();
    allow("end");
    job.finish().success();

    let report = recording.json();
    assert_eq!(
        (&report["outlier"]["pid"], &report["outlier"]["rank"]),
        (&leaker.into(), &1.into())
    );
    for rank in [0, 1] {
        let all = report["processes"].as_array().unwrap();
        assert_eq!(all.iter().filter(|it| it["rank"] == rank).count(), 3, "{all:?}");
    }
    let live = recording.folded_with("live", &["--pid", &leaker.to_string()]);
    assert!(live.under(&["_worker_loop", "__getitem__"]) >= 190 << 18, "{live}");
    assert!(recording.text().contains(&format!("pid {leaker}, rank 1")), "{}", recording.text());
}
