//! The programs of `bench/jobs`. Each takes its size, and prints `seconds N` for its loop alone.

use anyhow::Result;

use super::Bench;
use crate::cache::environment_dir;
use crate::process::{Run, command, root};

pub struct Job {
    pub file: &'static str,
    /// The Python environment; none for C.
    pub python: Option<&'static str>,
    pub size: u64,
    /// What `size` counts.
    pub unit: &'static str,
    /// It measures our markers, which no other tool reads.
    pub marked: bool,
}

pub const TRAIN: Job =
    Job { file: "train.py", python: Some("torch"), size: 30, unit: "step", marked: false };

pub const JOBS: &[Job] = &[
    Job { file: "churn.c", python: None, size: 2_000_000, unit: "pair", marked: false },
    Job { file: "etl.py", python: Some("3.11"), size: 500, unit: "batch", marked: false },
    TRAIN,
    Job { file: "marked.c", python: None, size: 1_000_000, unit: "op", marked: true },
    Job { file: "marked.py", python: Some("3.11"), size: 1_000_000, unit: "op", marked: true },
];

pub fn names() -> Vec<&'static str> {
    JOBS.iter().map(|job| job.file).collect()
}

impl Job {
    /// Builds what it needs, and returns its command less the size.
    pub fn prepare(&self, bench: &Bench) -> Result<Vec<String>> {
        let source = root().join("bench/jobs").join(self.file).display().to_string();
        let Some(environment) = self.python else {
            let program = bench.path(self.file.trim_end_matches(".c"));
            command("cc").args(["-O2", "-pthread", &source, "-o", &program]).run()?;
            return Ok(vec![program]);
        };
        if self.marked {
            // pip builds inside the folder that it is given.
            let copy = bench.path("markers");
            command("cp").args(["-rLT", "markers/python", &copy]).run()?;
            command(environment_dir("tools").join("bin/python"))
                .args(["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"])
                .args(["--root-user-action=ignore", "--target", &bench.path("site"), &copy])
                .run()?;
        }
        Ok(vec![environment_dir(environment).join("bin/python").display().to_string(), source])
    }
}
