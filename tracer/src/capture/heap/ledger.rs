//! The totals of every site, and what each tick adds to them.

use rustc_hash::FxHashMap;

use super::Held;
use crate::model::{
    Amount, Freed, High, KindId, Nanos, Peak, ProcessId, SiteAmount, SiteId, Tick, TickId,
};

/// Ages below this many ticks are recorded exactly.
const EXACT_AGES: u32 = 32;

#[derive(Default)]
struct Account {
    live: Amount,
    allocated: Amount,
    /// Freed in the tick that they were allocated in, as most blocks are.
    freed_young: Amount,
    freed_by: Amount,
    touched: bool,
    /// What it held at the peak numbered `peak`. If there has been a later one, it holds the same
    /// now as it did then. So a new peak costs nothing, however many sites there are.
    at_peak: Amount,
    peak: u64,
    /// The gauges that it moves.
    gauges: Vec<u32>,
}

type Part = (Option<ProcessId>, Option<KindId>);
const WHOLE_JOB: Part = (None, None);

struct Gauge {
    part: Part,
    now: Amount,
    high: Amount,
    rose: bool,
}

type ByAge = FxHashMap<(SiteId, u32, u32), Amount>;

pub struct Ledger {
    tick: TickId,
    accounts: Vec<Account>,
    touched: Vec<SiteId>,
    freed: ByAge,
    dropped: ByAge,
    /// The first is the whole job's.
    gauges: Vec<Gauge>,
    parts: FxHashMap<Part, u32>,
    /// Of the gauges that are over all processes.
    kinds: Vec<Option<KindId>>,
    risen: Vec<u32>,
    peaks: u64,
    peak_time: Option<Nanos>,
    pub older_frees: u64,
    pub unseen_frees: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        let mut ledger = Self {
            tick: TickId(0),
            accounts: Vec::new(),
            touched: Vec::new(),
            freed: ByAge::default(),
            dropped: ByAge::default(),
            gauges: Vec::new(),
            parts: FxHashMap::default(),
            kinds: Vec::new(),
            risen: Vec::new(),
            peaks: 0,
            peak_time: None,
            older_frees: 0,
            unseen_frees: 0,
        };
        ledger.gauge(WHOLE_JOB);
        ledger
    }
}

impl Ledger {
    fn gauge(&mut self, part: Part) -> u32 {
        *self.parts.entry(part).or_insert_with(|| {
            self.kinds.extend(part.0.is_none().then_some(part.1));
            self.gauges.push(Gauge { part, now: Amount::ZERO, high: Amount::ZERO, rose: false });
            self.gauges.len() as u32 - 1
        })
    }

    /// Opens the account of the next site. `kind` says whether it is part of the total.
    pub fn add_site(&mut self, process: ProcessId, kind: Option<(KindId, bool)>) -> SiteId {
        let mut parts = Vec::new();
        if let Some((kind, in_total)) = kind {
            parts.extend([(None, Some(kind)), (Some(process), Some(kind))]);
            parts.extend([WHOLE_JOB, (Some(process), None)].into_iter().filter(|_| in_total));
        }
        let gauges = parts.into_iter().map(|part| self.gauge(part)).collect();
        self.accounts.push(Account { gauges, ..Account::default() });
        SiteId::from_index(self.accounts.len() - 1)
    }

    /// What the running processes hold.
    pub fn live(&self) -> Amount {
        self.gauges[0].now
    }

    fn touch(&mut self, site: SiteId) -> &mut Account {
        let account = &mut self.accounts[site.index()];
        if !std::mem::replace(&mut account.touched, true) {
            self.touched.push(site);
        }
        if account.peak != self.peaks {
            (account.peak, account.at_peak) = (self.peaks, account.live);
        }
        account
    }

    pub fn allocate(&mut self, site: SiteId, amount: Amount, time: Nanos) -> Held {
        let account = self.touch(site);
        account.live += amount;
        account.allocated += amount;
        let peak_before = self.gauges[0].high.bytes;
        for &index in &self.accounts[site.index()].gauges {
            let gauge = &mut self.gauges[index as usize];
            gauge.now += amount;
            let high = gauge.high.max(gauge.now);
            if std::mem::replace(&mut gauge.high, high) != high
                && !std::mem::replace(&mut gauge.rose, true)
            {
                self.risen.push(index);
            }
        }
        if self.gauges[0].high.bytes > peak_before {
            self.peaks += 1;
            self.peak_time = Some(time);
        }
        Held { size: amount.bytes, site, born: self.tick }
    }

    fn lower(&mut self, site: SiteId, amount: Amount) {
        self.touch(site).live -= amount;
        for &index in &self.accounts[site.index()].gauges {
            self.gauges[index as usize].now -= amount;
        }
    }

    pub fn free(&mut self, block: Held, amount: Amount, by: Option<SiteId>) {
        self.lower(block.site, amount);
        if block.born == self.tick {
            self.accounts[block.site.index()].freed_young += amount;
        } else {
            *self.freed.entry(self.age_key(block)).or_default() += amount;
        }
        if let Some(site) = by {
            self.touch(site).freed_by += amount;
        }
    }

    /// Stops counting a block that was not freed.
    pub fn drop_block(&mut self, block: Held, amount: Amount) {
        self.lower(block.site, amount);
        *self.dropped.entry(self.age_key(block)).or_default() += amount;
    }

    fn age_key(&self, block: Held) -> (SiteId, u32, u32) {
        let age = self.tick.0 - block.born.0;
        let spread = if age < EXACT_AGES { 0 } else { (1 << (age.ilog2() - 4)) - 1 };
        (block.site, age & !spread, age | spread)
    }

    /// What a process holds at its end stays on its sites, but is no longer the job's.
    pub fn end_process(&mut self, process: ProcessId) {
        for &kind in &self.kinds {
            if let Some(own) = self.parts.remove(&(Some(process), kind)) {
                let held = self.gauges[own as usize].now;
                self.gauges[self.parts[&(None, kind)] as usize].now -= held;
            }
        }
    }

    pub fn close_tick(&mut self, end: Nanos) -> Tick {
        let mut tick =
            Tick { end, older_frees: std::mem::take(&mut self.older_frees), ..Tick::default() };
        tick.losses.unseen_frees = std::mem::take(&mut self.unseen_frees);
        tick.peak = self.peak_time.take().map(|time| Peak { time, sites: Vec::new() });
        self.touched.sort_unstable();
        for site in self.touched.drain(..) {
            let account = &mut self.accounts[site.index()];
            account.touched = false;
            let take = |amount: &mut Amount| {
                Some(std::mem::take(amount)).filter(|amount| !amount.is_zero())
            };
            tick.allocated
                .extend(take(&mut account.allocated).map(|amount| SiteAmount { site, amount }));
            tick.freed_by
                .extend(take(&mut account.freed_by).map(|amount| SiteAmount { site, amount }));
            self.freed.extend(take(&mut account.freed_young).map(|amount| ((site, 0, 0), amount)));
            if let Some(peak) = &mut tick.peak
                && account.peak == self.peaks
                && account.at_peak != account.live
            {
                peak.sites.push(SiteAmount { site, amount: account.at_peak });
            }
        }
        (tick.freed, tick.dropped) = (rows(&mut self.freed), rows(&mut self.dropped));
        for index in self.risen.drain(..) {
            let gauge = &mut self.gauges[index as usize];
            gauge.rose = false;
            tick.highs.push(High { process: gauge.part.0, kind: gauge.part.1, amount: gauge.high });
        }
        self.tick.0 += 1;
        tick
    }
}

fn rows(totals: &mut ByAge) -> Vec<Freed> {
    let row = |((site, min_age, max_age), amount)| Freed { site, min_age, max_age, amount };
    let mut rows: Vec<Freed> = std::mem::take(totals).into_iter().map(row).collect();
    rows.sort_unstable_by_key(|row| (row.site, row.min_age));
    rows
}
