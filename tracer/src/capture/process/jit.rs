//! Naming the code of other JIT compilers from the process's perf map file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::Tracee;
use crate::capture::Shared;
use crate::model::{Frame, Language};
use crate::runtime::perf_map::PerfMap;
use crate::sys::host;
use crate::sys::process::Proc;

/// The most that is read at a time, so that the ring is not kept waiting.
const MAX_READ_BYTES: u64 = 64 << 20;
/// A process's start is known only to a clock tick, and a file's time no better.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Jit {
    /// Known from the process's first moment, since the file may be wanted after its last.
    expected: Option<Expected>,
    file: Option<File>,
    map: PerfMap,
    /// The addresses that stacks have been made of.
    shown: BTreeSet<u64>,
    /// One of those has changed its name.
    stale: bool,
}

/// What tells the process's own file from another user's, or from an older process's of its PID.
struct Expected {
    path: PathBuf,
    started: SystemTime,
    owner: u32,
}

impl Jit {
    pub fn new(proc: &Proc) -> Self {
        Self { expected: Expected::of(proc), ..Self::default() }
    }

    /// The frame of an address that is in no binary.
    pub fn frame(&self, pc: u64) -> Frame {
        match self.map.name(pc) {
            Some(name) => {
                Frame { language: Language::Jit, function: Some(name.into()), ..Frame::default() }
            }
            None => Frame { offset: pc, ..Frame::default() },
        }
    }
}

impl Expected {
    fn of(proc: &Proc) -> Option<Self> {
        const START_FIELD: usize = 19;
        let ticks: u64 = proc.stat()?.get(START_FIELD)?.parse().ok()?;
        let uptime = nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?;
        let start = Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        Some(Self {
            path: format!("/tmp/perf-{}.map", proc.inner_tid(proc.pid)?).into(),
            started: SystemTime::now() - Duration::from(uptime).saturating_sub(start) - CLOCK_SLACK,
            owner: owner(proc)?,
        })
    }
}

fn owner(proc: &Proc) -> Option<u32> {
    fs::metadata(proc.path("")).ok().map(|about| about.uid())
}

impl Tracee {
    fn open_perf_map(&self) -> Option<File> {
        let expected = self.stacks.jit.expected.as_ref()?;
        let file = self.code.root()?.open(&expected.path).ok()?;
        let about = file.metadata().ok()?;
        let owners = [Some(0), Some(expected.owner), owner(&self.proc)];
        (owners.contains(&Some(about.uid())) && about.modified().ok()? >= expected.started)
            .then_some(file)
    }

    fn read_perf_map(&mut self) {
        if self.stacks.jit.file.is_none() {
            self.stacks.jit.file = self.open_perf_map();
        }
        let Jit { file: Some(file), map, shown, stale, .. } = &mut self.stacks.jit else { return };
        let length = file.metadata().map_or(0, |about| about.len());
        if file.stream_position().is_ok_and(|read| read > length) && file.rewind().is_ok() {
            (*map, *stale) = (PerfMap::default(), true);
        }
        let mut bytes = Vec::new();
        // What an error leaves unread is read the next time.
        let _ = file.take(MAX_READ_BYTES).read_to_end(&mut bytes);
        map.extend(&bytes, |range| *stale |= shown.range(range).next().is_some());
    }

    pub(super) fn is_jit_code(&mut self, pc: u64) -> bool {
        self.read_perf_map();
        self.stacks.jit.map.name(pc).is_some()
    }

    /// A stack is about to be made of `pc`.
    pub(super) fn note_shown(&mut self, pc: u64) {
        if self.code.space.find(pc).is_none() {
            self.read_perf_map();
            self.stacks.jit.shown.insert(pc);
        }
    }

    /// Has the kernel send its stacks anew if code in them has been replaced.
    pub fn poll_perf_map(&mut self, shared: &mut Shared) {
        if !self.stacks.jit.shown.is_empty() {
            self.read_perf_map();
        }
        if std::mem::take(&mut self.stacks.jit.stale) {
            self.stacks.jit.shown.clear();
            self.change_space(shared, tracer_common::mix(self.identity.space, host::now()));
            shared.kernel.renew(self.record.pid, self.identity);
        }
    }
}
