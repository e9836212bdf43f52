//! A finished recording, read as a user reads it: through `trace`'s own commands.

use std::borrow::{Borrow, BorrowMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::tracer::FILE_NAME;
use crate::{Finished, Folded, Job, Tracer, finish, trace};

pub struct Recording {
    folder: TempDir,
    json: OnceLock<Value>,
    /// How `trace` ended and what it printed. After `run`, that includes the job's output.
    pub tracer: Finished,
    /// The job's stdout, after `by_attach` or `by_run`.
    pub job_stdout: String,
}

impl Recording {
    pub(crate) fn new(folder: TempDir, tracer: Finished) -> Self {
        Self { folder, json: OnceLock::new(), job_stdout: tracer.stdout.clone(), tracer }
    }

    /// Records a [`Job`] from `ready` to `done`, and asserts that it then ends well.
    #[track_caller]
    pub fn by_attach(job: impl BorrowMut<Command>, flags: &[&str]) -> Self {
        let mut job = Job::start(job);
        let tracer = Tracer::attach(job.pid(), flags);
        job.go();
        let recording = tracer.stop();
        Self { job_stdout: job.finish().success().stdout, ..recording }
    }

    /// Records a whole job, with stdin closed, and asserts that it ends well.
    #[track_caller]
    pub fn by_run(job: impl Borrow<Command>, flags: &[&str]) -> Self {
        Tracer::run(job, flags).wait().success()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.tracer.status.success(), "{}", self.tracer);
        self
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join(FILE_NAME)
    }

    /// Holds the recording and what `trace` wrote beside it. Tests may write here too.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The stdout of a successful `trace SUBCOMMAND FILE FLAGS`.
    #[track_caller]
    pub fn read_with(&self, subcommand: &str, flags: &[&str]) -> String {
        finish(trace().arg(subcommand).arg(self.path()).args(flags)).success().stdout
    }

    #[track_caller]
    pub fn text(&self) -> String {
        self.read_with("report", &[])
    }

    /// `trace report --json`.
    pub fn json(&self) -> &Value {
        self.json.get_or_init(|| self.json_with(&[]))
    }

    #[track_caller]
    pub fn json_with(&self, flags: &[&str]) -> Value {
        let text = self.read_with("report", &[&["--json"], flags].concat());
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("bad JSON: {error}\n{text}"))
    }

    /// The whole number at a JSON pointer, such as `/heap/current_live`.
    #[track_caller]
    pub fn number(&self, pointer: &str) -> u64 {
        let value = self.json().pointer(pointer);
        value.and_then(Value::as_u64).unwrap_or_else(|| panic!("{pointer} is {value:?}"))
    }

    /// The live blocks and bytes of an op; zeros if it is not listed.
    pub fn op(&self, name: &str) -> (u64, u64) {
        let ops = self.json()["ops"].as_array().expect("`ops` is a list");
        let number = |op: &Value, key: &str| op[key].as_u64().expect("a whole number");
        let op = ops.iter().find(|op| op["name"] == name);
        op.map_or((0, 0), |op| (number(op, "current_live"), number(op, "current_live_bytes")))
    }

    #[track_caller]
    pub fn folded(&self, view: &str) -> Folded {
        self.folded_with(view, &[])
    }

    /// In blocks rather than bytes.
    #[track_caller]
    pub fn folded_counts(&self, view: &str) -> Folded {
        self.folded_with(view, &["--counts"])
    }

    /// Asserts that over 99% of allocations have a stack that reaches its thread's first frame.
    #[track_caller]
    pub fn assert_stacks_whole(&self) {
        let all = self.folded_counts("allocated");
        let cut = all.through(&["[incomplete stack]"]);
        assert!(cut.total() * 100 < all.total(), "of {} allocations, cut:\n{cut}", all.total());
    }

    #[track_caller]
    pub fn folded_with(&self, view: &str, flags: &[&str]) -> Folded {
        let flags = [&["--format", "folded", "--view", view], flags].concat();
        Folded::parse(&self.read_with("export", &flags))
    }
}

/// The frames of a stack in the JSON report, root first.
#[track_caller]
pub fn stack(value: &Value) -> Vec<String> {
    let frames = value.as_array().unwrap_or_else(|| panic!("not a stack: {value}"));
    frames.iter().map(|frame| frame.as_str().expect("a frame is a string").to_owned()).collect()
}
