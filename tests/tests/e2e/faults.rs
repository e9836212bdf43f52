//! Things that go wrong around a recording. In each, the job is unharmed and the user is told.
//! A killed or stopped tracer and a full ring are in `commands`; a replaced library in `stacks`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tracer_tests::*;

fn leak() -> Fixture {
    Fixture::new("heap/leak.c")
}

fn scale(what: &str, size: u32) -> Command {
    let mut job = Fixture::new(repository().join("bench/jobs/scale.c")).command();
    job.args([what, &size.to_string()]);
    job
}

fn attach_to(pid: u32, output: &Path) -> Command {
    let mut attach = trace();
    attach.args(["attach", &pid.to_string(), "--mode", "exact", "-o"]).arg(output);
    attach
}

#[test]
fn a_full_disk_ends_the_recording_and_what_was_written_opens() {
    let (mut job, folder) = (Job::start(scale("stacks", 20_000)), scratch());
    let script = r#"mount -t tmpfs -o size=16k none "$1" && "$2" attach "$3" --mode exact -o "$1/job.trace"
        echo "status $?"; "$2" report "$1/job.trace""#;
    let mut private = Command::new("unshare");
    private.args(["--mount", "sh", "-c", script, "sh"]).arg(folder.path()).arg(trace_path());
    let tracer = Process::spawn(private.arg(job.pid().to_string()).env_remove("SUDO_UID"));
    tracer.expect_stderr("attached");
    job.go();
    let ended = tracer.finish().success();
    assert!(
        ended.stderr.contains("No space left") && ended.stderr.contains("Make room"),
        "{ended}"
    );
    assert!(ended.stdout.contains("status 1") && ended.stdout.contains("ends early"), "{ended}");
    job.finish().success();
}

#[test]
fn a_job_may_fork_and_exec_during_any_part_of_the_attach() {
    let job = Job::start(scenario("heap/restless.c", "restless"));
    for mode in ["exact", "pages", "auto", "exact"] {
        let recording =
            Tracer::attach(job.pid(), &["--mode", mode, "--duration", "300ms"]).wait().success();
        assert!(
            recording.json()["processes"].as_array().unwrap().len() > 1,
            "{}",
            recording.text()
        );
        assert_eq!(recording.json()["incidents"], serde_json::json!([]));
    }
    assert!(job.finish().success().stdout.ends_with("done\n"));
}

#[test]
fn a_job_may_exit_during_any_part_of_the_attach() {
    let folder = scratch();
    for (round, seconds) in ["0", "0.05", "0.1", "0.2", "0.3", "0.5"].into_iter().enumerate() {
        let job = Process::spawn(Command::new("sleep").arg(seconds));
        let output = folder.path().join(round.to_string());
        let tracer = finish(&mut attach_to(job.pid(), &output));
        job.finish().success();
        if tracer.status.success() {
            finish(trace().arg("report").arg(&output)).success();
        } else {
            tracer.refused(&["process"]);
        }
    }
}

#[test]
fn two_tracers_on_one_job_both_get_exact_totals() {
    let mut job = Job::start(leak().command());
    let [leaves_early, first, second] = [(); 3].map(|()| Tracer::attach(job.pid(), &[]));
    leaves_early.stop();
    job.go();
    for tracer in [first, second] {
        tracer.stop().folded("live").assert_under(&["_start", "main", "lose_blocks"], 100_000);
    }
    job.finish().success();
}

#[test]
fn a_job_under_gdb_is_traced_and_dumped_and_gdb_goes_on() {
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-ex", "break lose_blocks", "-ex", "run", "-ex", "continue"]);
    let mut debugger = Job::start(gdb.arg(leak().build()));
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", debugger.pid())).unwrap();
    let pid: u32 = children.trim().parse().unwrap();
    let tracer = Tracer::attach(pid, &[]);
    assert!(
        finish(trace().args(["dump", &pid.to_string()])).success().stdout.contains("read on fd 0")
    );
    debugger.go();
    tracer.stop().folded("live").assert_under(&["main", "lose_blocks"], 100_000);
    let session = debugger.finish().success();
    assert!(
        session.stdout.contains("Breakpoint 1, ") && session.stdout.contains("exited normally"),
        "{session}"
    );
}

#[test]
fn a_32_bit_program_is_refused() {
    let program =
        Fixture::new("heap/narrow.c").flags(&["-m32", "-static", "-nostdlib", "-fno-pic"]);
    let (job, folder) = (Job::start(program.command()), scratch());
    finish(&mut attach_to(job.pid(), &folder.path().join("job.trace")))
        .refused(&["32-bit", "64-bit"]);
    job.finish().success();
}

#[test]
fn go_is_seen_by_its_pages_and_exact_mode_says_that_it_is_blind() {
    let folder = scratch();
    let program = folder.path().join("hoard");
    let mut build = Command::new("go");
    build.env("GOCACHE", folder.path().join("cache")).args(["build", "-o"]).arg(&program);
    finish(build.arg(fixture("heap/hoard.go"))).success();
    let exact = Recording::by_attach(Command::new(&program), &[]);
    assert!(
        exact.text().contains("Go's allocator") && exact.json()["quality"]["blind"] == true,
        "{}",
        exact.text()
    );
    let live = Recording::by_attach(Command::new(&program), &["--mode", "auto"]).folded("live");
    assert!(live.under(&["main.hoard"]) > 28 << 20, "{live}");
}

#[test]
fn three_capabilities_suffice_without_root() {
    let (mut job, folder) = (Job::start(leak().command()), scratch());
    let (copy, output) = (folder.path().join("trace"), folder.path().join("job.trace"));
    fs::copy(trace_path(), &copy).unwrap();
    std::os::unix::fs::chown(folder.path(), Some(65534), None).unwrap();
    let capabilities = "+sys_admin,+sys_ptrace,+dac_read_search";
    let mut limited = Command::new("setpriv");
    limited.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--inh-caps",
        capabilities,
        "--ambient-caps",
        capabilities,
    ]);
    let tracer = Process::spawn(limited.arg(copy).args(attach_to(job.pid(), &output).get_args()));
    tracer.expect_stderr("attached");
    job.go();
    job.finish().success();
    tracer.finish().success();
    let export = finish(trace().args(["export", "--format", "folded"]).arg(output)).success();
    Folded::parse(&export.stdout).assert_under(&["_start", "main", "lose_blocks"], 100_000);
}

#[test]
fn a_recording_at_its_size_limit_keeps_every_total() {
    let mut running = Job::start(scale("seconds", 3));
    let [bounded, whole] =
        [&["--max-size", "64K"][..], &[]].map(|flags| Tracer::attach(running.pid(), flags));
    running.go();
    running.finish().success();
    let (bounded, whole) = (bounded.wait().success(), whole.wait().success());
    assert!(bounded.text().contains("--max-size"), "{}", bounded.text());
    assert!(
        fs::metadata(bounded.path()).unwrap().len() < fs::metadata(whole.path()).unwrap().len()
    );
    assert_eq!(bounded.json()["heap"], whole.json()["heap"]);
    for view in ["live", "peak", "freed"] {
        let sorted =
            |recording: &Recording| std::collections::BTreeSet::from_iter(recording.folded(view).0);
        assert!(sorted(&bounded) == sorted(&whole), "{view} differs");
    }
}

#[test]
fn a_tracer_at_its_memory_cap_steps_down_and_says_so() {
    let mut job = Job::start(scale("blocks", 1000));
    let tracer = Tracer::attach(job.pid(), &["--max-memory", "1K"]);
    assert!(tracer.expect_stderr("pages mode").contains("--max-memory"));
    job.go();
    assert_eq!(tracer.stop().json()["quality"]["mode"], "pages");
    job.finish().success();
}

#[test]
fn with_the_map_of_rules_full_stacks_are_still_whole() {
    let recording = Recording::by_attach(leak().command(), &["--map-entries", "1"]);
    recording.folded("live").assert_under(&["_start", "main", "lose_blocks"], 100_000);
    assert_eq!(recording.number("/quality/incomplete_stacks"), 0);
}

#[test]
fn with_the_map_of_processes_full_a_child_runs_untraced_and_that_is_said() {
    let mut job = Job::start(scenario("processes/family.c", "forks"));
    let tracer = Tracer::attach(job.pid(), &["--map-entries", "1"]);
    job.release();
    job.expect_stdout("child");
    tracer.expect_stderr("too many processes");
    job.go();
    let recording = tracer.stop();
    recording.folded("live").assert_under(&["in_parent"], 2 << 20);
    assert!(recording.text().contains("is not followed"), "{}", recording.text());
    job.finish().success();
}

#[test]
fn a_child_whose_fork_was_lost_is_found() {
    let mut job = Job::start(scenario("processes/family.c", "floods_and_forks"));
    let tracer = Tracer::attach(job.pid(), &["--buffer", "64K"]);
    tracer.signal(Signal::STOP);
    job.release();
    let child = job.expect_stdout("child").rsplit(' ').next().unwrap().parse().unwrap();
    tracer.signal(Signal::CONT);
    tracer.expect_stderr("was lost");
    tracer.await_process(child, "family");
    job.go();
    tracer.stop().folded("live").assert_under(&["_start", "main", "after_exec"], 5000);
    job.finish().success();
}

/// Whether the job met a return probe on what the tracer takes for Linux 6.13.1, where one trips
/// seccomp, and what the tracer said.
fn where_return_probes_are_filtered(name: &str, mode: &str) -> (bool, String) {
    let folder = scratch();
    fs::write(folder.path().join("release"), "6.13.1\n").unwrap();
    let mut job = Job::start(scenario("processes/family.c", name));
    let script = r#"mount --bind release /proc/sys/kernel/osrelease && exec "$@""#;
    let mut private = Command::new("unshare");
    private.args(["--mount", "sh", "-c", script, "sh"]).arg(trace_path()).current_dir(&folder);
    let tracer = Process::spawn(private.args(["attach", &job.pid().to_string(), "--mode", mode]));
    tracer.expect_stderr("attached");
    job.go();
    let maps = fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
    job.finish().success();
    (maps.contains("[uprobes]"), tracer.finish().success().stderr)
}

#[test]
fn where_return_probes_trip_seccomp_a_job_with_any_filtered_thread_gets_none() {
    for name in ["filtered", "has_a_filtered_thread"] {
        let (probed, said) = where_return_probes_are_filtered(name, "exact");
        assert!(!probed && said.contains("is not probed: on Linux 6.13.1"), "{name}: {said}");
    }
}

#[test]
fn where_return_probes_trip_seccomp_auto_uses_none_since_a_filter_may_follow() {
    let (probed, said) = where_return_probes_are_filtered("filtered_later", "auto");
    assert!(!probed && said.contains("pages mode: on Linux 6.13.1"), "{said}");
}

#[test]
fn where_return_probes_trip_seccomp_exact_mode_warns_of_a_later_filter() {
    let (probed, said) = where_return_probes_are_filtered("filtered_later", "exact");
    assert!(probed && said.contains("warning: Exact mode is unsafe"), "{said}");
}
