//! Everything that a report says, worked out once for all its forms.

use std::collections::BTreeMap;

use super::growth::activity::Activities;
use super::growth::trend::Trend;
use super::growth::{Finding, Growth};
use super::heap::{Heap, OpRow, Totals};
use super::outlier::{self, Outlier};
use super::quality::Quality;
use super::resident::{Account, Resident, ResourceGrowth, residents};
use super::scope::Scope;
use super::suppressions::Suppressions;
use crate::model::{Amount, KindId, Mode, Nanos, ProcessId, SECOND};

/// Resident growth below this is not worth explaining.
const NOTABLE: i64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leak,
    /// Frees fall ever further behind.
    Backlog,
    /// Resident memory grew by free memory that the allocator keeps.
    Fragmentation,
    /// Resident memory keeps growing, and not through anything that was observed.
    Unexplained,
    NoLeak,
    /// Memory was not observed, or not all of it.
    Unknown,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["leak", "backlog", "fragmentation", "unexplained", "no_leak", "unknown"][self as usize]
    }
}

/// When memory runs out if growth goes on.
#[derive(Clone, Copy, Debug)]
pub struct TimeLeft {
    pub process: ProcessId,
    pub seconds: f64,
    pub headroom: u64,
    /// Absent if the limit is the host's memory.
    pub cgroup_limit: Option<u64>,
}

pub struct Findings<'a> {
    pub scope: &'a Scope<'a>,
    pub heap: Heap,
    pub quality: Quality,
    pub ops: Vec<OpRow>,
    pub kinds: Vec<(KindId, Totals)>,
    /// Indexed by process.
    pub processes: Vec<Totals>,
    pub growth: Growth,
    pub residents: Vec<Resident>,
    pub outlier: Option<Outlier>,
    /// Each suppression, with the live memory that it matched.
    pub suppressed: Vec<(String, Amount)>,
}

impl<'a> Findings<'a> {
    pub fn new(scope: &'a Scope<'a>, suppressions: &Suppressions) -> Self {
        let heap = Heap::new(scope);
        let patterns = suppressions.patterns.iter();
        let mut suppressed: Vec<_> =
            patterns.map(|p| (p.as_str().to_owned(), Amount::ZERO)).collect();
        let mut open = scope.selected.clone();
        for (site, rule) in suppressions.of_sites(scope).into_iter().enumerate() {
            if let Some(rule) = rule.filter(|_| open[site]) {
                open[site] = false;
                suppressed[rule].1 += heap.sites[site].live;
            }
        }
        let (mut growth, mut residents_found) = (Growth::default(), Vec::new());
        if !scope.recording.ticks.is_empty() {
            let activities = Activities::new(scope);
            growth = Growth::new(scope, &activities, &open, &|site| heap.sites[site].live.bytes);
            residents_found = residents(scope, &activities);
        }
        let processes = heap.processes(scope);
        Self {
            scope,
            quality: Quality::new(scope),
            ops: heap.ops(scope),
            kinds: heap.kinds(scope),
            outlier: outlier::find(scope, &processes, &residents_found),
            processes,
            heap,
            growth,
            residents: residents_found,
            suppressed,
        }
    }

    pub fn verdict(&self) -> Verdict {
        // The growth that no stack explains, if that is most of a process's.
        let unblamed =
            self.residents.iter().filter(|r| r.trend.is_some()).map(|r| &r.account).filter(
                |account| {
                    account.allocator_free + self.unseen(account)
                        >= NOTABLE.max((account.growth() - account.file) / 2)
                },
            );
        if !self.growth.suspects.is_empty() {
            Verdict::Leak
        } else if self.quality.blind || !self.memory_was_recorded() {
            Verdict::Unknown
        } else if self.growth.backlogs().next().is_some() {
            Verdict::Backlog
        } else if let Some(account) = unblamed.max_by_key(|account| account.growth()) {
            match account.allocator_free >= self.unseen(account) {
                true => Verdict::Fragmentation,
                false => Verdict::Unexplained,
            }
        } else if self.residents.iter().any(|r| self.is_fragmented(r)) {
            Verdict::Fragmentation
        } else {
            Verdict::NoLeak
        }
    }

    /// The growth of which nothing was seen. Only pages mode sees who fills shared memory.
    pub fn unseen(&self, account: &Account) -> i64 {
        account.unexplained + if self.quality.mode == Mode::Pages { 0 } else { account.shared }
    }

    /// The allocator keeps much more than is in use.
    pub fn is_fragmented(&self, resident: &Resident) -> bool {
        let account = &resident.account;
        account.allocator_free
            >= NOTABLE.max(account.live_allocations).max(account.after as i64 / 3)
    }

    pub fn memory_was_recorded(&self) -> bool {
        let recording = self.scope.recording;
        let watched = recording.header.mode != Mode::Off || !recording.kinds.is_empty();
        watched && recording.ticks.len() > 1
    }

    /// The bytes that the suspects gained, and their bytes a second. A kind that is carved out of
    /// another is not added to it.
    pub fn leaked(&self) -> (u64, f64) {
        self.sum(self.growth.suspects.iter())
    }

    /// The bytes a second that grow beside the suspects, and may be freed heap.
    pub fn reused_per_second(&self) -> f64 {
        self.sum(self.growth.reused()).1
    }

    fn sum<'f>(&self, findings: impl Iterator<Item = &'f Finding>) -> (u64, f64) {
        let in_total = |found: &&Finding| self.scope.recording.kind(found.kind).class.in_total();
        let (inside, apart): (Vec<_>, Vec<_>) = findings.partition(in_total);
        let [inside, apart] = [inside, apart].map(|all| Trend::sum(all.iter().map(|f| &f.trend)));
        let most = if apart.gained > inside.gained { apart } else { inside };
        (most.gained, most.per_second)
    }

    /// For the limit that is reached first.
    pub fn time_left(&self) -> Option<TimeLeft> {
        let recording = self.scope.recording;
        let runs = |id: ProcessId| recording.process(id).ended.is_none();
        let on_host =
            |f: &&Finding| recording.kind(f.kind).class != crate::model::KindClass::Device;
        let growing = self.growth.suspects.iter().chain(self.growth.backlogs()).filter(on_host);
        let growing: Vec<&Finding> =
            growing.filter(|f| f.processes.iter().any(|p| runs(p.0))).collect();
        let blames = |f: &Finding, r: &Resident| f.processes.iter().any(|p| p.0 == r.process);
        let grows = |r: &&Resident| {
            runs(r.process) && (r.trend.is_some() || growing.iter().any(|f| blames(f, r)))
        };
        // Processes of one host and limit draw on the same headroom.
        let mut limits: BTreeMap<_, Vec<&Resident>> = BTreeMap::new();
        for resident in self.residents.iter().filter(grows) {
            let host = &recording.process(resident.process).host;
            limits.entry((host, resident.usage.cgroup_limit)).or_default().push(resident);
        }
        let time_left = |sharers: &Vec<&Resident>| {
            let tightest = sharers.iter().min_by_key(|r| r.usage.headroom.unwrap_or(u64::MAX))?;
            let headroom = tightest.usage.headroom?;
            let measured = sharers.iter().filter_map(|r| Some(r.trend?.per_second));
            let theirs = growing.iter().copied().filter(|f| sharers.iter().any(|r| blames(f, r)));
            let rate = measured.reduce(|a, b| a + b).unwrap_or_else(|| self.sum(theirs).1);
            (rate > 0.0).then(|| TimeLeft {
                process: tightest.process,
                seconds: headroom as f64 / rate,
                headroom,
                cgroup_limit: tightest.usage.cgroup_limit,
            })
        };
        let soonest =
            limits.values().filter_map(time_left).min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        soonest.filter(|_| self.verdict() != Verdict::NoLeak)
    }

    /// Of all selected processes. Pages that they share count in each.
    pub fn account(&self) -> Option<Account> {
        let recording = self.scope.recording;
        let end = |r: &Resident| recording.process(r.process).ended.map_or(Nanos::MAX, |end| end.0);
        // Workers that came and went are no part of what the job holds in the end.
        let last = self.residents.iter().map(end).max()?.min(recording.duration());
        let lasted = |r: &&Resident| {
            end(r) >= last - (last / 10).min(2 * SECOND)
                && !recording.process(r.process).was_replaced()
        };
        Account::sum(self.residents.iter().filter(lasted).map(|resident| resident.account))
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceGrowth> {
        self.residents.iter().flat_map(|resident| &resident.resources)
    }

    pub fn resident(&self, process: ProcessId) -> Option<&Resident> {
        let at = self.residents.binary_search_by_key(&process, |resident| resident.process);
        Some(&self.residents[at.ok()?])
    }

    pub fn suppressed_total(&self) -> Amount {
        self.suppressed.iter().fold(Amount::ZERO, |sum, (_, amount)| sum + *amount)
    }
}
