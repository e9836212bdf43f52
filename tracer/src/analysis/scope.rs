//! A recording together with the part of it that the user asked about.

use super::names::{label, process_label, thread_label};
use super::ops::Ops;
use super::paths::{FrameFilter, PathId, Paths};
use super::pattern::Pattern;
use crate::model::{Frame, Kind, Nanos, Process, ProcessId, Recording, Site, Thread};

/// An empty list selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub frames: FrameFilter,
    /// Functions that count as ops.
    pub op_patterns: Vec<String>,
    pub ops: Vec<String>,
    pub kinds: Vec<String>,
    /// Names or TIDs.
    pub threads: Vec<String>,
    pub pids: Vec<u32>,
    pub ranks: Vec<u32>,
}

#[derive(Debug, thiserror::Error)]
#[error("the recording has no {what} `{asked}`\n{}", offer(.known))]
pub struct NoMatch {
    what: &'static str,
    asked: String,
    known: Vec<String>,
}

fn offer(known: &[String]) -> String {
    match known.len() {
        0 => "It has none at all: leave the flag out.".into(),
        1..=20 => format!("It has: {}.", known.join(", ")),
        all => format!("It has: {} and {} more.", known[..20].join(", "), all - 20),
    }
}

pub struct Scope<'a> {
    pub recording: &'a Recording,
    pub selection: Selection,
    pub paths: Paths,
    pub ops: Ops,
    /// For each site: it passes the selection.
    pub selected: Vec<bool>,
    /// For each site: it is selected memory that adds to the total.
    pub counted: Vec<bool>,
}

impl<'a> Scope<'a> {
    pub fn whole(recording: &'a Recording) -> Self {
        Self::lenient(recording, Selection::default())
    }

    /// Fails if the selection names something that the recording lacks.
    pub fn new(recording: &'a Recording, selection: Selection) -> Result<Self, NoMatch> {
        let scope = Self::lenient(recording, selection);
        let Selection { ops, kinds, threads, pids, ranks, .. } = &scope.selection;
        let used: Vec<&str> = (0..recording.sites.len())
            .map(|site| scope.ops.name(scope.ops.of_site(site)))
            .collect();
        check("op", ops, &used, |asked, op| names(asked, op), |op| Some((*op).into()))?;
        let kind_name = |kind: &Kind| Some(kind.name.clone());
        check("kind", kinds, &recording.kinds, |asked, kind| names(asked, &kind.name), kind_name)?;
        let is_asked = |asked: &String, thread: &Thread| is_thread(asked, thread);
        check("thread", threads, &recording.threads, is_asked, |t| Some(thread_label(t)))?;
        let processes = &recording.processes;
        check("process", pids, processes, |&pid, p| p.pid == pid, |p| Some(process_label(p)))?;
        let rank_name = |process: &Process| process.rank.map(|rank| rank.to_string());
        check("rank", ranks, processes, |&rank, p| p.rank == Some(rank), rank_name)?;
        Ok(scope)
    }

    /// As [`Self::new`], for a recording that may yet gain what the selection names.
    pub fn lenient(recording: &'a Recording, selection: Selection) -> Self {
        let ops = Ops::new(recording, &selection.op_patterns);
        let op_ok: Vec<bool> =
            ops.ids().map(|op| any(&selection.ops, |asked| names(asked, ops.name(op)))).collect();
        let kinds = recording.kinds.iter();
        let kind_ok: Vec<bool> =
            kinds.map(|kind| any(&selection.kinds, |asked| names(asked, &kind.name))).collect();
        let thread_ok = |thread: &Thread| {
            any(&selection.threads, |asked| is_thread(asked, thread))
                && selection.has(recording.process(thread.process))
        };
        let thread_ok: Vec<bool> = recording.threads.iter().map(thread_ok).collect();
        let passes = |(at, site): (usize, &Site)| {
            op_ok[ops.of_site(at).index()]
                && thread_ok[site.thread.index()]
                && site.kind.is_none_or(|kind| kind_ok[kind.index()])
        };
        let selected: Vec<bool> = recording.sites.iter().enumerate().map(passes).collect();

        // A kind outside the total is summed only when nothing inside it was asked for.
        let mut asked = recording.kinds.iter().zip(&kind_ok).filter(|(_, ok)| **ok);
        let outside = !selection.kinds.is_empty() && !asked.any(|(kind, _)| kind.class.in_total());
        let adds =
            |site: &Site| site.kind.is_some_and(|k| outside || recording.kind(k).class.in_total());
        let counted = recording.sites.iter().zip(&selected).map(|(s, &ok)| ok && adds(s)).collect();
        let paths = Paths::new(recording, selection.frames);
        Self { recording, selection, paths, ops, selected, counted }
    }

    /// When the first tick began.
    pub fn start(&self) -> Nanos {
        self.recording.ticks.first().map_or(0, |tick| tick.end)
    }

    pub fn process_of(&self, site: usize) -> ProcessId {
        self.recording.thread(self.recording.sites[site].thread).process
    }

    pub fn kind_of(&self, site: usize) -> Option<&'a Kind> {
        self.recording.sites[site].kind.map(|kind| self.recording.kind(kind))
    }

    /// The selected ones, less those that `--to` ends before.
    pub fn processes(&self) -> impl Iterator<Item = &'a Process> {
        let recording = self.recording;
        let began =
            |process: &&Process| !recording.complete || process.started <= recording.duration();
        recording.processes.iter().filter(began).filter(|process| self.selection.has(process))
    }

    /// Innermost first.
    pub fn frames(&self, path: PathId) -> impl Iterator<Item = &'a Frame> {
        self.paths.frames(path).map(|frame| &self.recording.frames[frame.index()])
    }

    /// Root first.
    pub fn labels(&self, path: PathId) -> Vec<String> {
        let mut labels: Vec<String> = self.frames(path).map(label).collect();
        labels.reverse();
        labels
    }
}

impl Selection {
    pub fn has(&self, process: &Process) -> bool {
        any(&self.pids, |&pid| pid == process.pid)
            && any(&self.ranks, |&rank| Some(rank) == process.rank)
    }

    pub fn has_thread(&self, thread: &Thread) -> bool {
        any(&self.threads, |asked| is_thread(asked, thread))
    }

    /// Whether it takes all of each process that it takes any of, kinds aside.
    pub fn keeps_threads_and_ops(&self) -> bool {
        self.ops.is_empty() && self.threads.is_empty()
    }
}

fn any<T>(asked: &[T], test: impl Fn(&T) -> bool) -> bool {
    asked.is_empty() || asked.iter().any(test)
}

fn names(asked: &str, name: &str) -> bool {
    asked == name || asked.contains('*') && Pattern::whole(asked).matches(name)
}

fn is_thread(asked: &str, thread: &Thread) -> bool {
    asked.parse() == Ok(thread.tid) || names(asked, &thread.name)
}

fn check<A: ToString, T>(
    what: &'static str,
    asked: &[A],
    known: &[T],
    fits: impl Fn(&A, &T) -> bool,
    name: impl Fn(&T) -> Option<String>,
) -> Result<(), NoMatch> {
    let Some(asked) = asked.iter().find(|asked| !known.iter().any(|one| fits(asked, one))) else {
        return Ok(());
    };
    let mut known: Vec<String> = known.iter().filter_map(name).collect();
    known.sort();
    known.dedup();
    Err(NoMatch { what, asked: asked.to_string(), known })
}
