//! Sampled mode changes the job's code and tables. The job must never be able to tell.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use tracer_tests::*;

use crate::sampled::{EVERY_BLOCK, gate_of};

const FLAGS: &[&str] = &["--mode", "sampled", "--sample-bytes", "64KiB", "--buffer", "4MiB"];

/// At the lowest priority, so that its four threads leave the other tests some CPU.
fn busy_job() -> Command {
    let mut job = Command::new("nice");
    job.arg("-19").arg(Fixture::new("sampled/busy.c").build());
    job.arg(Fixture::new("sampled/plugin.c").library("libplugin.so").build());
    job
}

fn random_below(limit: Duration) -> Duration {
    limit.mul_f64((RandomState::new().hash_one(0) % 1000) as f64 / 1000.0)
}

/// Kills a tracer a random time after `begun`. The pause is the test's input, not a wait.
fn kill_a_tracer(job: &Job, begun: impl Fn(&Process) -> bool, within: Duration) {
    let folder = scratch();
    let mut command = trace();
    command.arg("attach").args(FLAGS).arg(job.pid().to_string()).current_dir(folder.path());
    let tracer = Process::spawn(&mut command);
    let start = Instant::now();
    while !begun(&tracer) && !tracer.stderr().contains("attached") {
        assert!(!tracer.has_ended() && start.elapsed().as_secs() < 120, "{tracer}");
        std::thread::sleep(Duration::from_micros(100));
    }
    std::thread::sleep(random_below(within));
    tracer.signal(Signal::KILL);
    tracer.finish();
}

/// It opens the job's memory just before it changes any.
fn is_installing(tracer: &Process, job: &Job) -> bool {
    let memory = format!("/proc/{}/mem", job.pid());
    let descriptors = fs::read_dir(format!("/proc/{}/fd", tracer.pid())).into_iter().flatten();
    descriptors
        .flatten()
        .any(|it| fs::read_link(it.path()).is_ok_and(|to| to.as_os_str() == &*memory))
}

#[test]
fn two_hundred_cycles_with_kills_leave_a_busy_job_s_output_alone() {
    let expected = finish(&mut busy_job()).success().stdout;
    // Only the first attach to a process maps the gate, so that step gets many processes.
    for cycles in [140].into_iter().chain([3; 20]) {
        let job = Job::start(busy_job());
        for cycle in 0..cycles {
            match cycle % 4 {
                0 => kill_a_tracer(&job, |it| is_installing(it, &job), Duration::from_millis(10)),
                2 => kill_a_tracer(&job, |_| false, Duration::from_millis(20)),
                _ => drop(Tracer::attach(job.pid(), FLAGS).stop()),
            }
            assert!(!job.has_ended(), "in cycle {cycle}: {}", *job);
        }
        assert_eq!(job.finish().success().stdout, expected);
    }
}

#[test]
fn a_blocked_system_call_ends_as_it_would_have() {
    for (name, call) in [("in_epoll", 232), ("in_poll", 7), ("in_sigwait", 128), ("in_write", 1)] {
        let mut job = Job::start(scenario("sampled/waits.c", name));
        wait_until("the job to block", || {
            let now = fs::read_to_string(format!("/proc/{}/syscall", job.pid())).unwrap();
            now.starts_with(&format!("{call} "))
        });
        let tracer = Tracer::attach(job.pid(), EVERY_BLOCK);
        job.go();
        tracer.stop().folded("live").assert_under(&["main", name], 1000);
        job.finish().success();
    }
}

/// The contents of the read-only mappings of files: symbol tables, and the GOTs under RELRO.
fn tables(pid: u32) -> Vec<Vec<u8>> {
    let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let read = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        bytes
    };
    maps.lines().filter(|line| line.contains(" r--p ") && line.contains('/')).map(read).collect()
}

#[test]
fn detaching_restores_every_table_even_after_a_killed_tracer() {
    let job = Job::start(Fixture::new("heap/leak.c").flags(&["-Wl,-z,now,-z,relro"]).command());
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", job.pid())).unwrap().count();
    let (before, open) = (tables(job.pid()), descriptors());
    kill_a_tracer(&job, |_| false, Duration::ZERO);
    assert!(gate_of(job.pid()).is_some() && tables(job.pid()) != before);
    Tracer::attach(job.pid(), FLAGS).stop();
    assert!(tables(job.pid()) == before);
    assert_eq!(descriptors(), open);
    job.finish().success();
}
