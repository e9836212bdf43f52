//! Looking after a capture while it runs: signals, timers and the status line.

use std::io::{self, IsTerminal, Write};
use std::process::Child;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::{self, Pid};
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{self, SignalKind};

use super::recorder::Output;
use super::recording_flags::RecordingFlags;
use super::{CLEAR_LINE, say};
use crate::capture::{Progress, Request, Session};
use crate::model::{Bytes, Mode};
use crate::report::units;
use crate::sys::host;

/// How long it sleeps at most. Timers and signals wake it sooner.
const HEARTBEAT: Duration = Duration::from_millis(100);
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

/// Those that are taken over. The marked ones are left alone if they are ignored, as under `nohup`.
const SIGNALS: [(Signal, bool); 7] = [
    (Signal::SIGUSR1, false),
    (Signal::SIGINT, false),
    (Signal::SIGTERM, false),
    (Signal::SIGHUP, true),
    (Signal::SIGQUIT, true),
    (Signal::SIGUSR2, true),
    (Signal::SIGCHLD, true),
];

pub struct Supervisor {
    runtime: Runtime,
    signals: Vec<(Signal, unix::Signal)>,
}

/// A time that comes once, or again and again.
struct Timer {
    next: Option<Instant>,
    period: Option<Duration>,
}

impl Timer {
    fn once(after: Option<Duration>) -> Self {
        Self { next: after.and_then(|after| Instant::now().checked_add(after)), period: None }
    }

    fn every(period: Option<Duration>) -> Self {
        Self { period, ..Self::once(period) }
    }

    fn fires(&mut self) -> bool {
        let Some(due) = self.next.take_if(|next| *next <= Instant::now()) else { return false };
        self.next = self.period.map(|period| (due + period).max(Instant::now()));
        true
    }
}

impl Supervisor {
    /// Takes over the signals. A job must be started first, or it would not inherit which are ignored.
    pub fn new() -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let _context = runtime.enter();
        let wanted = SIGNALS
            .into_iter()
            .filter(|&(signal, may_ignore)| !(may_ignore && host::ignores(signal)));
        let signals = wanted
            .map(|(signal, _)| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?)));
        Ok(Self { signals: signals.collect::<io::Result<_>>()?, runtime })
    }

    /// Waits for a signal, for the job to end, or for so long.
    fn next_signal(&mut self, longest: Duration) -> Option<Signal> {
        let first = std::future::poll_fn(|context| {
            let mut signals = self.signals.iter_mut();
            let came = signals.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            came.map_or(Poll::Pending, Poll::Ready)
        });
        let signal = self.runtime.block_on(async { tokio::time::timeout(longest, first).await });
        signal.ok().filter(|&signal| signal != Signal::SIGCHLD)
    }

    /// Records until the job or the time ends, then prints the summary. Without a `job` of our
    /// own, a signal ends it too.
    pub fn record(
        &mut self,
        session: Session,
        output: &Output,
        flags: &RecordingFlags,
        mut job: Option<&mut Child>,
    ) -> Result<()> {
        let started = Instant::now();
        let (mut end, mut dump) = (Timer::once(flags.duration), Timer::once(flags.dump_after));
        let mut snapshot = Timer::every(flags.snapshot_interval);
        // A job that shares the terminal would write into the status line.
        let shows_status =
            io::stderr().is_terminal() && job.is_none() && super::held_messages().is_none();
        let mut status = Timer::every(shows_status.then_some(STATUS_INTERVAL));
        while !session.is_over()
            && !end.fires()
            && job.as_mut().is_none_or(|job| matches!(job.try_wait(), Ok(None)))
        {
            let due = [&end, &dump, &snapshot].into_iter().filter_map(|timer| timer.next);
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            match (self.next_signal(left.fold(HEARTBEAT, Duration::min)), &job) {
                (Some(Signal::SIGUSR1), _) => {
                    session.remote.request(Request::Snapshot("SIGUSR1".into()));
                    session.remote.request(Request::Dump);
                }
                (Some(signal), Some(job)) => pass_on(signal, job),
                (Some(_), None) => break,
                (None, _) => {}
            }
            if dump.fires() {
                session.remote.request(Request::Dump);
            }
            if snapshot.fires() {
                session.remote.request(Request::Snapshot("interval".into()));
            }
            if status.fires() {
                let line = status_line(started.elapsed(), session.remote.progress());
                let _ = write!(io::stderr(), "{CLEAR_LINE}{line}");
            }
        }
        session.finish()?;
        output.summarise()
    }

    /// Waits for our own job to end.
    pub fn outlast(&mut self, job: &mut Child) -> io::Result<std::process::ExitStatus> {
        let mut told = false;
        loop {
            if let Some(status) = job.try_wait()? {
                return Ok(status);
            }
            match self.next_signal(HEARTBEAT) {
                Some(Signal::SIGUSR1) => {}
                Some(signal) => pass_on(signal, job),
                None if !std::mem::replace(&mut told, true) && job.try_wait()?.is_none() => {
                    say("trace: the job goes on, untraced")
                }
                None => {}
            }
        }
    }
}

/// A signal for `trace run` is meant for the job, unless the terminal has sent it to both.
fn pass_on(signal: Signal, job: &Child) {
    let terminal = std::fs::File::open("/dev/tty");
    let in_foreground =
        terminal.is_ok_and(|terminal| unistd::tcgetpgrp(terminal) == Ok(unistd::getpgrp()));
    if !matches!(signal, Signal::SIGINT | Signal::SIGQUIT) || !in_foreground {
        // The job is not waited for yet, so its PID is still its own.
        let _ = nix::sys::signal::kill(Pid::from_raw(job.id() as i32), signal);
    }
}

fn status_line(elapsed: Duration, progress: Progress) -> String {
    let mut parts = vec![format!("{} s", elapsed.as_secs())];
    match progress.mode {
        Mode::Exact => {
            parts.push(format!("{} live", Bytes(progress.live.bytes)));
            parts.push(units::plural(progress.allocations, "allocation"));
        }
        Mode::Sampled | Mode::Pages => {
            parts.push(format!("about {} live", Bytes(progress.live.bytes)))
        }
        Mode::Off => parts.push("watching".into()),
    }
    parts.extend((progress.processes > 1).then(|| format!("{} processes", progress.processes)));
    parts.extend(
        (progress.lost_events > 0)
            .then(|| format!("{} events LOST", units::count(progress.lost_events))),
    );
    parts.join(", ")
}
