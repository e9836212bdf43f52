//! A running `trace attach` or `trace run`.

use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Folded, Process, Recording, Signal, finish, scratch, trace, wait_until};

pub(crate) const FILE_NAME: &str = "job.trace";

/// It records into a folder of its own, in exact mode unless `flags` name another.
pub struct Tracer {
    process: Process,
    folder: TempDir,
}

impl Tracer {
    /// Returns once the probes are live.
    #[track_caller]
    pub fn attach(pid: u32, flags: &[&str]) -> Self {
        let folder = scratch();
        let process = Process::spawn(command("attach", &folder, flags).arg(pid.to_string()));
        process.expect_stderr("attached");
        Self { process, folder }
    }

    /// Starts `job` with its arguments, environment and folder. Its stdin and stdout are this
    /// process's.
    #[track_caller]
    pub fn run(job: impl Borrow<Command>, flags: &[&str]) -> Self {
        let (job, folder) = (job.borrow(), scratch());
        let mut command = command("run", &folder, flags);
        command.arg("--").arg(job.get_program()).args(job.get_args());
        for (name, value) in job.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(dir) = job.get_current_dir() {
            command.current_dir(dir);
        }
        Self { process: Process::spawn(&mut command), folder }
    }

    /// The file that it is writing.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(FILE_NAME)
    }

    /// The folded stacks of what it has written so far.
    pub fn so_far(&self, flags: &[&str]) -> Folded {
        let mut export = trace();
        export.arg("export").arg(self.path()).args(["--format", "folded"]).args(flags);
        Folded::parse(&finish(&mut export).stdout)
    }

    /// `trace report --json` of what it has written so far, or null.
    pub fn report_so_far(&self) -> serde_json::Value {
        let report = finish(trace().args(["report", "--json"]).arg(self.path()));
        serde_json::from_str(&report.stdout).unwrap_or_default()
    }

    /// Returns once the probes are live in a process that runs a program whose name has this start.
    #[track_caller]
    pub fn await_process(&self, pid: u32, name: &str) {
        wait_until(&format!("process {pid} is traced"), || {
            let report = self.report_so_far();
            report["processes"].as_array().into_iter().flatten().any(|process| {
                process["pid"] == pid
                    && process["name"].as_str().is_some_and(|own| own.starts_with(name))
                    && process["unseen_seconds"].as_f64() > Some(0.0)
            })
        });
    }

    /// Presses Ctrl-C, and asserts that it ends well.
    #[track_caller]
    pub fn stop(self) -> Recording {
        self.signal(Signal::INT);
        self.wait().success()
    }

    /// Closes its stdin and waits for it to end by itself, with any status.
    #[track_caller]
    pub fn wait(self) -> Recording {
        Recording::new(self.folder, self.process.finish())
    }
}

fn command(subcommand: &str, folder: &TempDir, flags: &[&str]) -> Command {
    let mut command = trace();
    command.arg(subcommand).arg("-o").arg(folder.path().join(FILE_NAME)).args(flags);
    if !flags.iter().any(|flag| *flag == "--mode" || flag.starts_with("--mode=")) {
        command.args(["--mode", "exact"]);
    }
    command
}

impl Deref for Tracer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Tracer {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
