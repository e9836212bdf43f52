//! One number for each site, and the call tree that those add up to.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::names::{label, process_label, short_label, thread_label};
use super::paths::{FrameFilter, PathId};
use super::scope::Scope;
use crate::model::{Amount, Frame, FrameId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// Memory still held at the end
    #[default]
    Live,
    /// Memory held when the total was highest
    Peak,
    /// All memory that was allocated
    Allocated,
    /// Memory that was freed: by who freed it with --free-stacks, else by who allocated it
    Freed,
    /// Time on the CPU
    Cpu,
    /// Time on and off the CPU
    Wall,
}

#[derive(Debug, thiserror::Error)]
#[error("the recording has no {0} profile\nRecord again with `--{0}`.")]
pub struct NotRecorded(&'static str);

/// A site's share of a view: blocks and bytes, or samples and nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub count: u64,
    pub size: u64,
}

impl View {
    pub const ALL: [Self; 6] =
        [Self::Live, Self::Peak, Self::Allocated, Self::Freed, Self::Cpu, Self::Wall];

    pub fn name(self) -> &'static str {
        ["live", "peak", "allocated", "freed", "cpu", "wall"][self as usize]
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }

    pub fn check(self, scope: &Scope) -> Result<(), NotRecorded> {
        let header = &scope.recording.header;
        match self {
            Self::Cpu if !header.cpu && !header.wall => Err(NotRecorded("cpu")),
            Self::Wall if !header.wall => Err(NotRecorded("wall")),
            _ => Ok(()),
        }
    }

    /// Indexed by site; zero for those outside the selection.
    pub fn weights(self, scope: &Scope, heap: &Heap) -> Vec<Weight> {
        let recording = scope.recording;
        let mut amounts = vec![Amount::ZERO; recording.sites.len()];
        let of_sites =
            |part: fn(&super::heap::Totals) -> Amount| heap.sites.iter().map(part).collect();
        match self {
            Self::Live => amounts = of_sites(|site| site.live),
            Self::Peak => amounts = of_sites(|site| site.peak),
            Self::Allocated => amounts = of_sites(|site| site.allocated),
            Self::Freed if !recording.header.free_stacks => amounts = of_sites(|site| site.freed),
            Self::Freed => {
                for row in recording.ticks.iter().flat_map(|tick| &tick.freed_by) {
                    amounts[row.site.index()] += row.amount;
                }
            }
            Self::Cpu | Self::Wall => {
                for tick in &recording.ticks {
                    let waits = tick.off_cpu.iter().filter(|_| self == Self::Wall);
                    for row in tick.on_cpu.iter().chain(waits) {
                        amounts[row.site.index()] +=
                            Amount { count: row.samples, bytes: row.nanos };
                    }
                }
            }
        }
        let included = if self.is_time() { &scope.selected } else { &scope.counted };
        let weight = |(amount, &included): (Amount, &bool)| match included {
            true => Weight { count: amount.count, size: amount.bytes },
            false => Weight::default(),
        };
        amounts.into_iter().zip(included).map(weight).collect()
    }
}

/// A level that is put above the stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Op,
    Thread,
    Process,
    Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    Frame(FrameId),
    /// A group, or what a thread waited on.
    Text(Box<str>),
}

impl Entry {
    pub fn frame<'a>(&self, scope: &Scope<'a>) -> Option<&'a Frame> {
        match self {
            Self::Frame(frame) => Some(&scope.recording.frames[frame.index()]),
            Self::Text(_) => None,
        }
    }

    pub fn label(&self, scope: &Scope) -> String {
        self.write(scope, label)
    }

    pub fn short_label(&self, scope: &Scope) -> String {
        self.write(scope, short_label)
    }

    fn write(&self, scope: &Scope, write: fn(&Frame) -> String) -> String {
        match self {
            Self::Frame(frame) => write(&scope.recording.frames[frame.index()]),
            Self::Text(text) => text.to_string(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub parent: usize,
    /// An index into [`Tree::entries`].
    pub entry: usize,
    pub own: u64,
    pub total: u64,
}

/// Branch zero is the root, which stands for nothing. A parent comes before its children.
pub struct Tree {
    pub entries: Vec<Entry>,
    pub branches: Vec<Branch>,
    /// For each site, its branch; zero if it had no value.
    pub of_site: Vec<usize>,
}

impl Tree {
    /// The tree of the sites that have a value.
    pub fn new(scope: &Scope, values: &[u64], groups: &[Grouping]) -> Self {
        let mut builder = Builder::new();
        let mut of_site = vec![0; values.len()];
        for (site, &value) in values.iter().enumerate().filter(|(_, value)| **value > 0) {
            let at = builder.place(scope, site, groups);
            builder.branches[at].own = builder.branches[at].own.saturating_add(value);
            of_site[site] = at;
        }
        let Builder { entries, mut branches, .. } = builder;
        for at in (0..branches.len()).rev() {
            let Branch { parent, own, total, .. } = branches[at];
            branches[at].total = total.saturating_add(own);
            if at > 0 {
                branches[parent].total = branches[parent].total.saturating_add(branches[at].total);
            }
        }
        Self { entries, branches, of_site }
    }

    pub fn total(&self) -> u64 {
        self.branches[0].total
    }

    /// The entries on the way to a branch, root first.
    pub fn stack(&self, mut at: usize) -> Vec<usize> {
        let mut entries = Vec::new();
        while at != 0 {
            entries.push(self.branches[at].entry);
            at = self.branches[at].parent;
        }
        entries.reverse();
        entries
    }

    /// The branches at which a stack ends, with their own value.
    pub fn ends(&self) -> impl Iterator<Item = (usize, u64)> {
        self.branches.iter().map(|branch| branch.own).enumerate().filter(|(_, own)| *own > 0)
    }

    /// For each branch, its children, largest first.
    pub fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.branches.len()];
        for (at, branch) in self.branches.iter().enumerate().skip(1) {
            children[branch.parent].push(at);
        }
        for list in &mut children {
            list.sort_by_key(|&at| Reverse(self.branches[at].total));
        }
        children
    }
}

struct Builder {
    entries: Vec<Entry>,
    entry_ids: FxHashMap<Entry, usize>,
    branches: Vec<Branch>,
    /// The branch of a path under a group's branch.
    of_path: FxHashMap<(u32, PathId), u32>,
    of_text: FxHashMap<(usize, usize), usize>,
}

impl Builder {
    fn new() -> Self {
        Self {
            entries: vec![Entry::Text("all".into())],
            entry_ids: FxHashMap::default(),
            branches: vec![Branch { parent: 0, entry: 0, own: 0, total: 0 }],
            of_path: FxHashMap::default(),
            of_text: FxHashMap::default(),
        }
    }

    fn place(&mut self, scope: &Scope, site: usize, groups: &[Grouping]) -> usize {
        let recording = scope.recording;
        let facts = &recording.sites[site];
        let mut top = 0;
        for group in groups {
            let name = match group {
                Grouping::Op => scope.ops.name(scope.ops.of_site(site)).to_owned(),
                Grouping::Thread => thread_label(recording.thread(facts.thread)),
                Grouping::Process => process_label(recording.process(scope.process_of(site))),
                Grouping::Kind => scope.kind_of(site).map_or("time", |kind| &kind.name).to_owned(),
            };
            top = self.text(top, &name);
        }
        let mut at = match scope.paths.of_site(site) {
            PathId::EMPTY if scope.selection.frames == FrameFilter::Python => {
                self.text(top, "[no Python frames]")
            }
            PathId::EMPTY => self.text(top, "[no frames]"),
            path => self.path(scope, top, path),
        };
        if let (None, Some(wait)) = (facts.kind, &facts.via) {
            at = self.text(at, &format!("[waiting: {wait}]"));
        }
        at
    }

    fn path(&mut self, scope: &Scope, top: usize, mut path: PathId) -> usize {
        let mut missing = Vec::new();
        let mut at = top;
        while let Some((caller, frame)) = scope.paths.split(path) {
            if let Some(&known) = self.of_path.get(&(top as u32, path)) {
                at = known as usize;
                break;
            }
            missing.push((path, frame));
            path = caller;
        }
        for (path, frame) in missing.into_iter().rev() {
            let entry = self.entry(Entry::Frame(frame));
            at = self.grow(at, entry);
            self.of_path.insert((top as u32, path), at as u32);
        }
        at
    }

    fn text(&mut self, parent: usize, text: &str) -> usize {
        let entry = self.entry(Entry::Text(text.into()));
        if let Some(&known) = self.of_text.get(&(parent, entry)) {
            return known;
        }
        let at = self.grow(parent, entry);
        self.of_text.insert((parent, entry), at);
        at
    }

    fn entry(&mut self, entry: Entry) -> usize {
        *self.entry_ids.entry(entry).or_insert_with_key(|entry| {
            self.entries.push(entry.clone());
            self.entries.len() - 1
        })
    }

    fn grow(&mut self, parent: usize, entry: usize) -> usize {
        self.branches.push(Branch { parent, entry, own: 0, total: 0 });
        self.branches.len() - 1
    }
}
