//! The programs of `bench/jobs`. Each takes its size, and prints `seconds N` for its loop alone.

use anyhow::Result;

use super::Bench;
use crate::cache::environment_dir;
use crate::process::{Run, command, root};

pub struct Job {
    pub file: &'static str,
    /// The Python environment; none for C.
    pub python: Option<&'static str>,
    /// What its size counts.
    pub unit: &'static str,
    /// It measures our markers, which no other tool reads.
    pub marked: bool,
}

pub const TRAIN: Job = Job { file: "train.py", python: Some("torch"), unit: "step", marked: false };

pub const JOBS: &[Job] = &[
    Job { file: "churn.c", python: None, unit: "pair", marked: false },
    Job { file: "etl.py", python: Some("3.11"), unit: "batch", marked: false },
    TRAIN,
    Job { file: "marked.c", python: None, unit: "op", marked: true },
    Job { file: "marked.py", python: Some("3.11"), unit: "op", marked: true },
];

pub fn names() -> Vec<&'static str> {
    JOBS.iter().map(|job| job.file).collect()
}

impl Job {
    /// Builds what it needs, and returns its command less the size.
    pub fn prepare(&self, bench: &Bench) -> Result<Vec<String>> {
        match self.python {
            None => self.compile(bench, &[&self.source()]),
            Some(environment) => Ok(vec![self.interpreter(bench, environment)?, self.source()]),
        }
    }

    /// The same for running it in turns: the command less the CPU.
    pub fn prepare_turns(&self, bench: &Bench) -> Result<Vec<String>> {
        let Some(environment) = self.python else {
            return self.compile(bench, &[&format!("-DJOB={:?}", self.source()), "bench/turns.c"]);
        };
        Ok(vec![self.interpreter(bench, environment)?, "bench/turns.py".into(), self.source()])
    }

    fn source(&self) -> String {
        root().join("bench/jobs").join(self.file).display().to_string()
    }

    fn compile(&self, bench: &Bench, arguments: &[&str]) -> Result<Vec<String>> {
        let program = bench.path(self.file.trim_end_matches(".c"));
        command("cc").args(["-O2", "-pthread", "-o", &program]).args(arguments).run()?;
        Ok(vec![program])
    }

    fn interpreter(&self, bench: &Bench, environment: &str) -> Result<String> {
        if self.marked {
            // pip builds inside the folder that it is given.
            let copy = bench.path("markers");
            command("cp").args(["-rLT", "markers/python", &copy]).run()?;
            command(environment_dir("tools").join("bin/python"))
                .args(["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"])
                .args(["--root-user-action=ignore", "--target", &bench.path("site"), &copy])
                .run()?;
        }
        Ok(environment_dir(environment).join("bin/python").display().to_string())
    }
}
