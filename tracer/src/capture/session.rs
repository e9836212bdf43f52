//! Starting and ending a capture, and talking to it meanwhile.

use std::process::Child;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

use super::collector::{Collector, Finding, Progress};
use super::{Options, Sink, namer, preflight};
use crate::model::Launch;
use crate::sys::host;
use crate::sys::launch::Held;
use crate::sys::process::Proc;

/// The collector goes ahead of the job: behind it, events would be lost.
const COLLECTOR_NICENESS: i32 = -10;

pub enum Request {
    /// Dump every process.
    Dump,
    /// Mark this moment, with a label.
    Snapshot(String),
    Stop,
}

/// The programs are loaded, and nothing is traced yet.
pub struct Capture(Collector);

impl Capture {
    pub fn new(options: Options) -> Result<Self> {
        preflight::host()?;
        Collector::new(options).map(Self)
    }

    /// Traces running processes and their descendants. When it returns, the probes are live.
    pub fn attach(mut self, processes: &[Proc], sink: impl Sink + 'static) -> Result<Session> {
        host::raise_file_limit();
        self.0.begin(Launch::Attach, processes)?;
        Session::start(self.0, sink)
    }

    /// Traces a job from its first allocation, and lets it run.
    pub fn launch(mut self, job: Held, sink: impl Sink + 'static) -> Result<(Session, Child)> {
        host::raise_file_limit();
        let process = preflight::process(job.pid())?;
        preflight::architecture(&process)?;
        let loaded = !process.has_loader() || job.load_libraries()?;
        if loaded {
            self.0.preload_gate(&job, &process)?;
        }
        self.0.begin(Launch::Run, loaded.then_some(process).as_slice())?;
        Ok((Session::start(self.0, sink)?, job.release()))
    }

    /// What tracing this process would see. Nothing is put in it.
    pub fn survey(mut self, process: Proc) -> Result<Vec<Finding>> {
        self.0.survey(process)
    }
}

/// Reaches a running capture from any thread.
#[derive(Clone)]
pub struct Remote {
    requests: Sender<Request>,
    progress: Arc<Mutex<Progress>>,
}

impl Remote {
    /// Does nothing once the capture is over.
    pub fn request(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A capture that runs until it is stopped or the job ends.
pub struct Session {
    pub remote: Remote,
    collector: JoinHandle<()>,
    namer: JoinHandle<Result<()>>,
}

impl Session {
    fn start(collector: Collector, mut sink: impl Sink + 'static) -> Result<Self> {
        let (requests, requested) = mpsc::channel();
        let (messages, received) = mpsc::channel();
        let progress = Arc::new(Mutex::new(collector.progress()));
        let remote = Remote { requests, progress: progress.clone() };
        let namer = thread::Builder::new()
            .name("namer".into())
            .spawn(move || namer::run(&received, &mut sink))?;
        let collector = thread::Builder::new().name("collector".into()).spawn(move || {
            host::set_thread_niceness(COLLECTOR_NICENESS);
            collector.run(&requested, &messages, &progress);
        })?;
        Ok(Self { remote, collector, namer })
    }

    pub fn is_over(&self) -> bool {
        self.collector.is_finished()
    }

    /// Stops it after the requests made so far, and waits until the sink has every record.
    pub fn finish(self) -> Result<()> {
        self.remote.request(Request::Stop);
        let failed = |_| {
            anyhow!(
                "trace failed, which is a bug. The job is unharmed, and the recording opens up to here."
            )
        };
        let collected = self.collector.join().map_err(failed);
        self.namer.join().map_err(failed)?.and(collected)
    }
}
