//! Builds a recording from a made-up job's calls, and runs `trace` on it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tracer::analysis::suppressions::Suppressions;
use tracer::analysis::{Findings, Scope};
use tracer::model::*;
use tracer::recording::Writer;
use tracer::report::{Detail, json};
use tracer_tests::{Finished, finish};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const TICK: Nanos = 50_000_000;

#[derive(Clone, Copy)]
pub struct Held(SiteId, u32, u64);

#[derive(Default)]
pub struct Job {
    pub records: Vec<Record>,
    pub recording: Recording,
    /// The tick being filled.
    pub tick: Tick,
    /// In place of [`TICK`].
    pub tick_length: Option<Nanos>,
    /// The thread and the kind of the next sites.
    pub thread: ThreadId,
    pub kind: KindId,
    /// Read at the end of each tick, if it has anything resident.
    pub usage: Usage,
    frames: HashMap<String, FrameId>,
    stacks: HashMap<Node, StackId>,
    allocated: BTreeMap<SiteId, Amount>,
    freed: BTreeMap<(SiteId, u32), Amount>,
}

impl Job {
    /// One process with one thread and `malloc`.
    pub fn new() -> Self {
        Self::with(Header { host: "node1".into(), ..Header::default() })
    }

    pub fn with(header: Header) -> Self {
        let mut job = Self::default();
        job.add(Record::Header(header));
        job.add_kind("malloc", KindClass::Heap, None);
        job.add_process(100, None);
        job.add(Record::Tick(Box::default()));
        job
    }

    pub fn add(&mut self, record: Record) {
        self.recording.apply(record.clone()).unwrap();
        self.records.push(record);
    }

    pub fn add_kind(&mut self, name: &str, class: KindClass, sample_bytes: Option<u64>) {
        self.kind = KindId::from_index(self.recording.kinds.len());
        self.add(Record::Kind(Kind { name: name.into(), class, sample_bytes }));
    }

    pub fn add_process(&mut self, pid: u32, rank: Option<u32>) -> ProcessId {
        let id = ProcessId::from_index(self.recording.processes.len());
        let parent = (id.0 > 0).then_some(ProcessId(0));
        self.add(Record::Process(Process {
            id,
            pid,
            parent,
            rank,
            name: "job".into(),
            ..<_>::default()
        }));
        self.thread = ThreadId::from_index(self.recording.threads.len());
        self.add(Record::Thread(Thread {
            id: self.thread,
            process: id,
            tid: pid,
            name: format!("t{pid}"),
        }));
        id
    }

    pub fn exit(&mut self, process: ProcessId) {
        let ended = Some((self.recording.duration(), Ending::Exited(0)));
        self.add(Record::Process(Process { ended, ..self.recording.process(process).clone() }));
    }

    /// Root first. `f@file.py:3` is Python, `~f` the interpreter's, `f@lib.so` native, `?` a cut.
    pub fn stack(&mut self, frames: &[&str]) -> StackId {
        frames.iter().fold(StackId::EMPTY, |caller, &text| {
            if !self.frames.contains_key(text) {
                self.frames.insert(text.into(), FrameId::from_index(self.frames.len()));
                self.add(Record::Frame(frame(text)));
            }
            let node = Node { caller, frame: self.frames[text] };
            if !self.stacks.contains_key(&node) {
                self.stacks.insert(node, StackId::from_index(self.recording.nodes.len() + 1));
                self.add(Record::Node(node));
            }
            self.stacks[&node]
        })
    }

    pub fn site(&mut self, frames: &[&str]) -> SiteId {
        self.site_with(
            frames,
            Site { kind: Some(self.kind), via: Some("malloc".into()), ..<_>::default() },
        )
    }

    pub fn site_with(&mut self, frames: &[&str], rest: Site) -> SiteId {
        let site = Site { thread: self.thread, stack: self.stack(frames), ..rest };
        self.add(Record::Site(site));
        SiteId::from_index(self.recording.sites.len() - 1)
    }

    pub fn malloc(&mut self, site: SiteId, bytes: u64) -> Held {
        *self.allocated.entry(site).or_default() += Amount::block(bytes);
        Held(site, self.recording.ticks.len() as u32, bytes)
    }

    pub fn free(&mut self, Held(site, born, bytes): Held) {
        let age = self.recording.ticks.len() as u32 - born;
        *self.freed.entry((site, age)).or_default() += Amount::block(bytes);
    }

    pub fn churn(&mut self, site: SiteId, blocks: u64) {
        for _ in 0..blocks {
            let block = self.malloc(site, 4 * KIB);
            self.free(block);
        }
    }

    pub fn end_tick(&mut self) {
        let mut tick = std::mem::take(&mut self.tick);
        tick.end = self.recording.duration() + self.tick_length.unwrap_or(TICK);
        let allocated = std::mem::take(&mut self.allocated).into_iter();
        tick.allocated = allocated.map(|(site, amount)| SiteAmount { site, amount }).collect();
        // Old ages are as vague as the format allows.
        let row = |((site, age), amount)| {
            let vague = if age >= 64 { 3 } else { 0 };
            Freed { site, min_age: age & !vague, max_age: age | vague, amount }
        };
        tick.freed = std::mem::take(&mut self.freed).into_iter().map(row).collect();
        tick.usage.extend((self.usage.resident() > 0).then(|| self.usage.clone()));
        self.add(Record::Tick(Box::new(tick)));
    }

    /// Runs `step` once in each of so many ticks.
    pub fn run(&mut self, ticks: u64, mut step: impl FnMut(&mut Self, u64)) {
        for index in 0..ticks {
            step(self, index);
            self.end_tick();
        }
    }

    pub fn json(&self) -> Value {
        let scope = Scope::whole(&self.recording);
        json::report(&Findings::new(&scope, &Suppressions::default()), Detail::default())
    }

    pub fn save(&self) -> Saved {
        let folder = tempfile::tempdir().unwrap();
        let mut writer =
            Writer::new(std::fs::File::create(folder.path().join("job.trace")).unwrap()).unwrap();
        writer.write(&self.records).unwrap();
        writer.write(&[Record::End]).unwrap();
        Saved(folder)
    }
}

fn frame(text: &str) -> Frame {
    let (name, place) = text.split_once('@').unwrap_or((text, "job"));
    let native = Frame {
        function: Some(name.trim_start_matches('~').into()),
        module: Some(place.into()),
        ..<_>::default()
    };
    match place.split_once(':') {
        _ if text == "?" => Frame::cut(),
        _ if text.starts_with('~') => Frame { language: Language::Interpreter, ..native },
        Some((file, line)) => Frame {
            language: Language::Python,
            module: None,
            file: Some(file.into()),
            line: line.parse().ok(),
            ..native
        },
        None => native,
    }
}

/// A folder that holds `job.trace`.
pub struct Saved(TempDir);

impl Saved {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a program in the folder, with arguments that are separated by spaces.
    pub fn run(&self, mut program: Command, arguments: &str) -> Finished {
        finish(program.args(arguments.split(' ')).current_dir(self.0.path()))
    }

    pub fn trace(&self, arguments: &str) -> Finished {
        self.run(Command::new(env!("CARGO_BIN_EXE_trace")), arguments)
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        self.trace(arguments).success().stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(arguments)).unwrap()
    }
}

/// A job that works for so many ticks of 50 ms, using one site as `step` says.
pub fn working(
    ticks: u64,
    mut step: impl FnMut(&mut Job, SiteId, u64, &mut VecDeque<Held>),
) -> Job {
    let mut job = Job::new();
    let (site, noise) = (job.site(&["main", "subject"]), job.site(&["main", "noise"]));
    let mut held = VecDeque::new();
    job.run(ticks, |job, tick| {
        job.churn(noise, 20);
        step(job, site, tick, &mut held);
    });
    job
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}
