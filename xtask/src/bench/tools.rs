//! What the jobs run under. A new mode or peer is a row.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::Bench;
use super::jobs::Job;
use crate::cache::environment_dir;
use crate::process::{Run, command, root};

pub enum Runner {
    Nothing,
    /// `trace run` with these flags.
    Trace(&'static [&'static str]),
    /// The same, where they matter only to Python.
    TraceOnPython(&'static [&'static str]),
    Bpftrace,
    Heaptrack,
    Memray,
    PySpy,
    Perf,
}

pub struct Tool {
    pub name: &'static str,
    pub runner: Runner,
}

/// Empty probes where exact mode has its own: the least that it could cost.
pub const FLOOR: &str = "floor";

/// No tool at all: how far its row is from 1× is the error of the method.
pub const CONTROL: Tool = Tool { name: "control", runner: Runner::Nothing };

/// The peers sample as often as `--cpu` does.
const FREQUENCY: &str = "99";

pub const TOOLS: &[Tool] = &[
    CONTROL,
    Tool { name: FLOOR, runner: Runner::Trace(&["--mode", "exact", "--empty-probes"]) },
    Tool { name: "exact", runner: Runner::Trace(&["--mode", "exact"]) },
    Tool {
        name: "exact-native",
        runner: Runner::TraceOnPython(&["--mode", "exact", "--no-python"]),
    },
    Tool { name: "pages", runner: Runner::Trace(&["--mode", "pages"]) },
    Tool { name: "auto", runner: Runner::Trace(&["--mode", "auto"]) },
    Tool { name: "sampled", runner: Runner::Trace(&["--mode", "sampled"]) },
    Tool {
        name: "sampled-pymalloc",
        runner: Runner::TraceOnPython(&["--mode", "sampled", "--pymalloc"]),
    },
    Tool { name: "off", runner: Runner::Trace(&["--mode", "off"]) },
    Tool { name: "cpu", runner: Runner::Trace(&["--mode", "off", "--cpu"]) },
    Tool { name: "wall", runner: Runner::Trace(&["--mode", "off", "--wall"]) },
    Tool { name: "bpftrace", runner: Runner::Bpftrace },
    Tool { name: "heaptrack", runner: Runner::Heaptrack },
    Tool { name: "memray", runner: Runner::Memray },
    Tool { name: "py-spy", runner: Runner::PySpy },
    Tool { name: "perf", runner: Runner::Perf },
];

pub fn names() -> Vec<&'static str> {
    TOOLS.iter().map(|tool| tool.name).collect()
}

impl Tool {
    pub fn suits(&self, job: &Job) -> bool {
        match self.runner {
            _ if job.marked => self.name == "exact",
            Runner::TraceOnPython(_) | Runner::Memray | Runner::PySpy => job.python.is_some(),
            _ => true,
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.runner, Runner::Trace(_) | Runner::TraceOnPython(_))
    }

    /// `job` under this tool, which writes into the folder `output`.
    pub fn wrap(&self, bench: &Bench, job: &[String], output: &str) -> Result<Command> {
        let file = format!("{output}/recording");
        let mut wrapped;
        match self.runner {
            Runner::Nothing => {
                wrapped = command(&job[0]);
                wrapped.args(&job[1..]);
            }
            Runner::Trace(flags) | Runner::TraceOnPython(flags) => {
                wrapped = command(&bench.trace);
                wrapped.args(["run", "-o", &file]).args(flags).arg("--").args(job);
            }
            Runner::Bpftrace => {
                wrapped = command("bpftrace");
                // Its probes are hit by every process that maps the file, so the job gets its own.
                let libc = format!("{output}/libc.so.6");
                fs::copy(command("cc").arg("-print-file-name=libc.so.6").read()?, &libc)?;
                let script = fs::read_to_string(root().join("bench/baseline.bt"))?;
                let job = format!("/usr/bin/env LD_LIBRARY_PATH={output} {}", job.join(" "));
                wrapped.args(["-c", &job, "-e", &script.replace(":libc:", &format!(":{libc}:"))]);
            }
            Runner::Heaptrack => {
                wrapped = command("heaptrack");
                wrapped.args(["-o", &file]).args(job);
            }
            Runner::Memray => {
                wrapped = command(&job[0]);
                let site = environment_dir("memray").join("lib/python3.11/site-packages");
                wrapped.args(["-m", "memray", "run", "--native", "-o", &file]).args(&job[1..]);
                wrapped.env("PYTHONPATH", site);
            }
            Runner::PySpy => {
                wrapped = command(environment_dir("py-spy").join("bin/py-spy"));
                wrapped
                    .args([
                        "record", "--native", "--rate", FREQUENCY, "--format", "raw", "-o", &file,
                        "--",
                    ])
                    .args(job);
            }
            Runner::Perf => {
                wrapped = command("perf");
                wrapped
                    .args([
                        "record",
                        "--call-graph",
                        "dwarf",
                        "--no-buildid-cache",
                        "-F",
                        FREQUENCY,
                        "-o",
                        &file,
                        "--",
                    ])
                    .args(job);
            }
        }
        Ok(wrapped)
    }
}
