//! `attach` and `run` as a user meets them: endings, ownership, output and refusals.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tracer_tests::*;

const NOBODY: u32 = 65534;

fn leak() -> Command {
    Fixture::new("heap/leak.c").command()
}

fn assert_has_the_leak(recording: &Recording) {
    recording.folded("live").assert_under(&["main", "lose_blocks"], 100_000);
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]);
    shell
}

fn attach_briefly(pid: u32, output: &Path) -> Command {
    let mut attach = trace();
    attach.args(["attach", &pid.to_string(), "--mode", "exact", "--duration", "100ms", "-o"]);
    attach.arg(output);
    attach
}

/// `trace` as a user with no privileges, from a folder that the user can reach.
fn unprivileged(folder: &Path) -> Command {
    let copy = folder.join("trace");
    if !copy.exists() {
        fs::copy(trace_path(), &copy).unwrap();
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut command = Command::new(copy);
    command.uid(NOBODY).gid(NOBODY).current_dir(folder);
    command
}

/// The job's view of libc's code, where a probe shows as a changed byte.
fn libc_code(pid: u32) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.contains("libc.so")).unwrap();
    let mut range = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let (start, end) = (range.next().unwrap(), range.next().unwrap());
    let mut code = vec![0; (end - start) as usize];
    fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, start).unwrap();
    code
}

#[test]
fn ctrl_c_prints_the_top_stack_and_the_next_command() {
    let recording = Recording::by_attach(leak(), &[]);
    let summary = format!("{}{}", recording.tracer.stdout, recording.tracer.stderr);
    assert!(summary.contains("lose_blocks"), "{summary}");
    assert!(summary.contains("trace report") || summary.contains("trace flamegraph"), "{summary}");

    let picture = recording.folder().join("leak.svg");
    recording.read_with("flamegraph", &["-o", picture.to_str().unwrap()]);
    assert!(fs::read_to_string(picture).unwrap().contains("lose_blocks"));
}

#[test]
fn sigterm_finishes_the_recording() {
    let mut job = Job::start(leak());
    let tracer = Tracer::attach(job.pid(), &[]);
    job.go();
    tracer.signal(Signal::TERM);
    assert_has_the_leak(&tracer.wait().success());
    job.finish().success();
}

#[test]
fn the_job_s_end_finishes_the_recording_with_status_0() {
    let job = Job::start(leak().arg("7"));
    let tracer = Tracer::attach(job.pid(), &[]);
    assert_eq!(job.finish().code(), 7);
    assert_has_the_leak(&tracer.wait().success());
}

#[test]
fn the_duration_finishes_the_recording_and_leaves_the_job_as_it_was() {
    let job = Job::start(leak());
    let before = libc_code(job.pid());
    let recording = Tracer::attach(job.pid(), &["--duration", "200ms"]).wait().success();
    assert_eq!(recording.number("/heap/total_allocations"), 0);
    wait_until("the probes are gone", || libc_code(job.pid()) == before);
    job.finish().success();
}

#[test]
fn a_killed_tracer_leaves_no_probe_and_a_recording_that_opens() {
    let mut job = Job::start(leak());
    let before = libc_code(job.pid());
    let tracer = Tracer::attach(job.pid(), &[]);
    assert!(libc_code(job.pid()) != before, "no probe shows in the job");
    job.go();
    wait_until("the leak is on disk", || {
        let export = finish(trace().args(["export", "--format", "folded"]).arg(tracer.path()));
        Folded::parse(&export.stdout).under(&["lose_blocks"]) == 100_000
    });
    tracer.signal(Signal::KILL);
    assert_has_the_leak(&tracer.wait());
    wait_until("the probes are gone", || libc_code(job.pid()) == before);
    job.finish().success();
}

#[test]
fn a_job_started_by_run_outlives_a_killed_tracer() {
    let mut tracer = Tracer::run(leak(), &[]);
    tracer.expect_stdout("ready");
    tracer.signal(Signal::KILL);
    wait_until("the tracer is dead", || tracer.has_ended());
    tracer.send_line("");
    tracer.expect_stdout("done");
}

#[test]
fn lost_events_are_counted_and_shown() {
    let mut job = Job::start(Fixture::new("heap/totals.c").command().arg("2000"));
    let tracer = Tracer::attach(job.pid(), &["--buffer", "256K"]);
    tracer.signal(Signal::STOP);
    job.go();
    tracer.signal(Signal::CONT);
    let recording = tracer.stop();
    assert!(recording.number("/quality/lost_events") > 0);
    let picture = recording.folder().join("lost.svg");
    recording.read_with("flamegraph", &["-o", picture.to_str().unwrap()]);
    let export = finish(trace().args(["export", "--format", "folded"]).arg(recording.path()));
    let picture = fs::read_to_string(picture).unwrap();
    for shown in [&recording.tracer.stderr, &recording.text(), &picture, &export.stderr] {
        assert!(names(&shown.to_lowercase(), "lost"), "{shown}");
    }
    job.finish().success();
}

#[test]
fn run_passes_on_stdin_stdout_and_the_status() {
    let mut tracer = Tracer::run(shell("read word; echo \"$word $word\"; exit 42"), &[]);
    tracer.send_line("echo");
    let ended = tracer.wait().tracer;
    assert_eq!((ended.status.code(), ended.stdout.as_str()), (Some(42), "echo echo\n"), "{ended}");
    let killed = Tracer::run(shell("kill -TERM $$"), &[]).wait().tracer;
    assert_eq!(killed.status.code(), Some(143), "{killed}");
}

#[test]
fn run_passes_on_the_signals_that_are_meant_for_the_job() {
    let script = "trap 'echo quit' QUIT; trap 'exit 9' USR2; echo ready; while :; do read x; done";
    // A shell starts its background jobs, which these tests may be, with SIGQUIT ignored.
    let mut run = Command::new("env");
    run.args(["--default-signal=QUIT", "-u", "SUDO_UID"]).arg(trace_path());
    let tracer = Process::spawn(run.args(["run", "-o", "/dev/null", "--", "sh", "-c", script]));
    tracer.expect_stdout("ready");
    tracer.signal(Signal::QUIT);
    tracer.expect_stdout("quit");
    tracer.signal(Signal::USR2);
    assert_eq!(tracer.finish().code(), 9);
}

#[test]
fn a_crash_is_told_even_if_the_recording_is_thrown_away() {
    let run = finish(trace().args(["run", "-o", "/dev/null", "--", "sh", "-c", "kill -ABRT $$"]));
    assert!(
        run.stderr.contains("crashed with SIGABRT") && !run.stderr.contains("this report is in"),
        "{run}"
    );
}

#[test]
fn a_report_replaces_no_recording_and_follows_no_link() {
    let recording = Recording::by_attach(leak(), &[]);
    let [other, text, link] =
        ["other.trace", "text", "link"].map(|name| recording.folder().join(name));
    fs::copy(recording.path(), &other).unwrap();
    fs::write(&text, "precious").unwrap();
    symlink(&text, &link).unwrap();
    let report = |output: &Path| {
        finish(trace().args(["report", "--html"]).arg(output).arg(recording.path()))
    };
    report(&other).refused(&["other.trace is a recording"]);
    report(&link).refused(&["symbolic link"]);
    assert_eq!(fs::read(other).unwrap(), fs::read(recording.path()).unwrap());
    assert_eq!(fs::read(text).unwrap(), b"precious");
    assert!(report(Path::new("/dev/stdout")).success().stdout.contains("<html"));
}

#[test]
fn run_gives_the_job_the_descriptors_and_signals_it_would_have_had() {
    // The masks' first nine digits hold glibc's private signals, which vary with how it spawned.
    let script = "ls /proc/self/fd; ulimit -n; ulimit -l
        sed -nE 's/^(SigBlk|SigIgn):.{10}/\\1 /p' /proc/self/status";
    let untraced = finish(&mut shell(script)).stdout;
    assert_eq!(Tracer::run(shell(script), &[]).wait().job_stdout, untraced);
}

#[test]
fn under_sudo_the_job_and_the_recording_are_the_user_s() {
    let folder = scratch();
    let output = folder.path().join("job.trace");
    chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut run = trace();
    run.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    run.args(["run", "-o"]).arg(&output).args(["--", "sh", "-c", "id -u; id -ru; id -G"]);
    assert_eq!(finish(run.current_dir(folder.path())).success().stdout, "65534\n".repeat(3));
    let file = fs::metadata(&output).unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (NOBODY, NOBODY, 0o600));

    finish(unprivileged(folder.path()).args(["report", "job.trace"])).success();
    finish(unprivileged(folder.path()).args([
        "flamegraph",
        "job.trace",
        "-o",
        "a.svg",
        "--view",
        "allocated",
    ]))
    .success();
}

#[test]
fn without_privileges_it_says_to_use_sudo() {
    let (job, folder) = (
        Job::start(
            Command::new("sh").args(["-c", "echo ready; read x"]).uid(NOBODY).current_dir("/"),
        ),
        scratch(),
    );
    let pid = job.pid().to_string();
    finish(unprivileged(folder.path()).args(["attach", &pid, "-o", "a.trace"])).refused(&["sudo"]);
    assert!(!folder.path().join("a.trace").exists());
    let doctor = finish(unprivileged(folder.path()).arg("doctor"));
    assert!(format!("{}{}", doctor.stdout, doctor.stderr).contains("sudo"), "{doctor}");
}

#[test]
fn doctor_passes_this_host_and_finds_the_job_s_allocator() {
    let job = Job::start(leak());
    let doctor = finish(trace().args(["doctor", &job.pid().to_string()])).success();
    assert!(doctor.stdout.contains("libc"), "{doctor}");
}

#[test]
fn a_missing_process_or_program_is_named() {
    let folder = scratch();
    let output = folder.path().join("job.trace");
    // Above the kernel's greatest PID.
    finish(&mut attach_briefly(4_194_305, &output)).refused(&["4194305"]);
    finish(trace().args(["run", "-o"]).arg(&output).args(["--", "no-such-program"]))
        .refused(&["no-such-program"]);
    assert!(!output.exists(), "a failed start left a file that blocks the next");
}

#[test]
fn an_unwritable_output_is_named_before_the_job_starts() {
    let folder = scratch();
    let output = folder.path().join("missing/job.trace");
    let run = finish(trace().args(["run", "-o"]).arg(&output).args(["--", "echo", "started"]));
    assert_eq!(run.refused(&["missing/job.trace"]).stdout, "");
}

#[test]
fn an_existing_file_is_overwritten_only_by_force_and_never_through_a_link() {
    let (job, folder) = (Job::start(leak()), scratch());
    let (file, link) = (folder.path().join("old.trace"), folder.path().join("link.trace"));
    fs::write(&file, "precious").unwrap();
    symlink(&file, &link).unwrap();
    finish(&mut attach_briefly(job.pid(), &file)).refused(&["old.trace", "--force"]);
    finish(attach_briefly(job.pid(), &link).arg("--force"));
    assert_eq!(fs::read(&file).unwrap(), b"precious");

    finish(attach_briefly(job.pid(), &file).arg("--force")).success();
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    finish(trace().arg("report").arg(&file)).success();
}

#[test]
fn a_job_with_no_allocator_to_probe_is_not_called_empty() {
    let job = Job::start(Fixture::new("heap/no_allocator.c").flags(&["-static", "-s"]).command());
    let folder = scratch();
    let output = folder.path().join("job.trace");
    let attach = finish(&mut attach_briefly(job.pid(), &output));
    assert!(
        attach.stderr.contains("allocator") && attach.stderr.contains("--mode pages"),
        "{attach}"
    );
    if attach.status.success() {
        let report = finish(trace().arg("report").arg(&output)).success();
        assert!(report.stdout.contains("allocator"), "{report}");
    }
}

#[test]
fn a_foreign_or_cut_file_is_explained() {
    let recording = Recording::by_attach(leak(), &[]);
    let (whole, other) = (fs::read(recording.path()).unwrap(), recording.folder().join("other"));
    let report = |contents: &[u8]| {
        fs::write(&other, contents).unwrap();
        finish(trace().arg("report").arg(&other))
    };
    report(b"a text file, and no recording at all\n").refused(&["other"]);
    report(&whole[..5]).refused(&["other"]);
    let cut = report(&whole[..whole.len() - 3]).success();
    assert!(names(&format!("{}{}", cut.stdout, cut.stderr), "cut"), "{cut}");
}
