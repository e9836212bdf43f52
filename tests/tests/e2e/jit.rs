//! Generated code that a perf map file names.

use std::process::Command;

use tracer_tests::*;

#[test]
fn a_perf_map_in_the_jobs_own_tmp_names_its_code_as_it_changes() {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount", "sh", "-c"]);
    // The program is opened first, in case that it is under /tmp.
    command.arg("exec 3<\"$0\" && mount -t tmpfs none /tmp && exec /dev/fd/3");
    let mut job = Job::start(command.arg(Fixture::new("stacks/jit.c").build()));
    let tracer = Tracer::attach(job.pid(), &[]);
    job.go();
    wait_until("the first name shows", || tracer.so_far(&[]).under(&["JS:first"]) > 0);
    wait_until("the second name shows", || {
        job.go();
        tracer.so_far(&[]).under(&["main", "JS:second", "take"]) > 0
    });
    let recording = tracer.stop();
    // The file is read every few milliseconds, so one call may precede the news of its name.
    let first = recording.folded("live").under(&["main", "JS:first", "take"]);
    assert_eq!(first % 1000, 110);
    assert!(!recording.text().contains('\x1b'));
}
