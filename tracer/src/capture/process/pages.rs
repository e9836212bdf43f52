//! Pages mode: charging each sampled page to the stack that brought it in, for as long as it stays.
//!
//! A fault says who; the page map then says whether anything came of it, and later whether it is
//! still there. So memory stops counting however it is given back.

use rustc_hash::FxHashMap;
use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Header, Heap};
use tracer_common::pages::{HUGE, STRIDE, fault, sampled_near};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::{Function, SiteKey, Sizes};
use crate::capture::heap::{Held, Pool};
use crate::model::{Amount, Kind, KindClass, Nanos};
use crate::sys::pagemap::{Page, PageMap};
use crate::sys::usage::paced;

/// What one sampled page stands for.
const SAMPLE: Amount = Amount { count: STRIDE, bytes: STRIDE * PAGE_BYTES };
/// A fault is reported as it begins. By this time it has ended, unless it waits for a disk.
const SETTLED: Nanos = 2_000_000;
const ABANDONED: Nanos = 1_000_000_000;
/// Looking for pages that have gone takes at most one part in this many of a CPU.
const SWEEP_RESTRAINT: u64 = 100;

const KINDS: [(KindClass, &str); 4] = [
    (KindClass::AnonymousPages, "anonymous"),
    (KindClass::CopyOnWritePages, "copy-on-write"),
    (KindClass::SharedPages, "shared"),
    (KindClass::FilePages, "file"),
];

/// A fault whose outcome has not been looked at yet.
#[derive(Clone, Copy)]
struct Claim {
    key: SiteKey,
    flags: u64,
    time: Nanos,
}

#[derive(Default)]
pub struct Pages {
    map: Option<PageMap>,
    /// By page number. `None` is the page of zeros, which costs nothing until it is written to.
    owners: FxHashMap<u64, Option<Held>>,
    claims: FxHashMap<u64, Claim>,
    /// By the page that faulted.
    huge_claims: FxHashMap<u64, Claim>,
    sweep_due: Nanos,
}

impl Pages {
    fn release(&mut self, shared: &mut Shared, page: u64) {
        if let Some(Some(held)) = self.owners.remove(&page) {
            shared.ledger.free(held, SAMPLE, None);
        }
    }

    fn charge(&mut self, shared: &mut Shared, page: u64, key: SiteKey, class: KindClass) {
        self.release(shared, page);
        let name = KINDS.iter().find(|kind| kind.0 == class).map_or("", |kind| kind.1);
        let kind = Kind { name: name.into(), class, sample_bytes: Some(SAMPLE.bytes) };
        let function = shared.catalog.add_function(Function {
            name: "page fault".into(),
            kind,
            pool: Pool::Mappings,
            sizes: Sizes::Pages,
            stepped: false,
        });
        let site = shared.catalog.site(SiteKey { function, ..key }, &mut shared.ledger);
        self.owners.insert(page, Some(shared.ledger.allocate(site, SAMPLE, shared.catalog.now)));
    }

    /// Charges a page that exists to the fault that brought it in.
    fn settle(&mut self, shared: &mut Shared, number: u64, claim: Claim, page: Page) {
        let class = match (page.is_file(), claim.flags & fault::SHARED != 0) {
            (_, true) => KindClass::SharedPages,
            (true, false) => KindClass::FilePages,
            _ if !page.is_exclusive()
                && !page.is_swapped()
                && claim.flags & fault::PRESENT == 0 =>
            {
                self.release(shared, number);
                self.owners.insert(number, None);
                return;
            }
            _ if claim.flags & (fault::FILE | fault::PRESENT) != 0 => KindClass::CopyOnWritePages,
            _ => KindClass::AnonymousPages,
        };
        self.charge(shared, number, claim.key, class);
    }

    /// Without physical addresses, a region that is all there after one fault has to do.
    fn is_huge(map: &PageMap, faulted: u64) -> Option<Page> {
        let first = faulted / HUGE * HUGE;
        let start = map.page(first).filter(|page| page.exists())?;
        let aligned = start.frame().is_none_or(|frame| frame.is_multiple_of(HUGE));
        let follows = |number: u64| {
            map.page(number).is_some_and(|page| {
                page.exists() && page.frame() == start.frame().map(|frame| frame + number - first)
            })
        };
        (aligned && follows(faulted) && follows(first + HUGE - 1)).then_some(start)
    }

    fn settle_all(&mut self, shared: &mut Shared, map: &PageMap, now: Nanos) {
        let is_due = |claim: &Claim| now >= claim.time + SETTLED;
        for (number, claim) in self.claims.extract_if(|_, claim| is_due(claim)).collect::<Vec<_>>()
        {
            match map.page(number) {
                Some(page) if page.exists() => self.settle(shared, number, claim, page),
                _ if claim.flags & fault::FILE != 0 && now < claim.time + ABANDONED => {
                    _ = self.claims.insert(number, claim)
                }
                Some(_) if claim.flags & (fault::FILE | fault::PRESENT) == 0 => {
                    self.pass_through(shared, number, claim)
                }
                Some(_) => {}
                None => _ = self.claims.insert(number, claim),
            }
        }
        for (faulted, claim) in
            self.huge_claims.extract_if(|_, claim| is_due(claim)).collect::<Vec<_>>()
        {
            if let Some(page) = Self::is_huge(map, faulted) {
                let runs = (faulted / HUGE * HUGE..)
                    .step_by(STRIDE as usize)
                    .take((HUGE / STRIDE) as usize);
                let rest = runs.map(sampled_near).filter(|&number| number != faulted);
                rest.for_each(|number| self.settle(shared, number, claim, page));
            }
        }
    }

    /// Counts a page that came and went before anyone looked.
    fn pass_through(&mut self, shared: &mut Shared, number: u64, claim: Claim) {
        self.charge(shared, number, claim.key, KindClass::AnonymousPages);
        self.release(shared, number);
    }

    fn sweep(&mut self, shared: &mut Shared, map: &PageMap) {
        let gone: Vec<u64> = self
            .owners
            .keys()
            .copied()
            .filter(|&number| map.page(number).is_some_and(|page| !page.exists()))
            .collect();
        gone.into_iter().for_each(|number| self.release(shared, number));
    }

    /// The process is gone, so its last faults have to be taken at their word.
    pub fn settle_unseen(&mut self, shared: &mut Shared) {
        for (number, claim) in std::mem::take(&mut self.claims)
            .into_iter()
            .filter(|(_, claim)| claim.flags & fault::FILE == 0)
        {
            let copied = claim.flags & fault::PRESENT != 0;
            self.charge(
                shared,
                number,
                claim.key,
                if copied { KindClass::CopyOnWritePages } else { KindClass::AnonymousPages },
            );
        }
    }

    /// Stops counting every page, without counting any as freed.
    pub fn abandon(&mut self, shared: &mut Shared) {
        std::mem::take(self)
            .owners
            .into_values()
            .flatten()
            .for_each(|held| shared.ledger.drop_block(held, SAMPLE));
    }
}

impl Tracee {
    pub fn on_page_fault(&mut self, shared: &mut Shared, header: &Header, event: &Heap) {
        let (faulted, mut flags) = (event.address / PAGE_BYTES, event.size);
        let (number, key) = (sampled_near(faulted), self.site_key(shared, header, event.stack));
        let time = shared.catalog.now;
        if flags & fault::MAYBE_HUGE != 0 {
            self.pages.huge_claims.insert(faulted, Claim { key, flags, time });
        }
        if flags & fault::SAMPLED == 0 {
            return;
        }
        let anonymous = flags & fault::FILE == 0;
        let earlier = self.pages.claims.get(&number).copied();
        if flags & fault::PRESENT == 0 {
            self.pages.release(shared, number);
            earlier
                .filter(|claim| claim.flags & (fault::FILE | fault::PRESENT) == 0)
                .into_iter()
                .for_each(|claim| self.pages.pass_through(shared, number, claim));
        } else if anonymous && matches!(self.pages.owners.get(&number), Some(None)) {
            flags &= !fault::PRESENT;
        } else if flags & fault::SHARED != 0
            || (anonymous
                && (earlier.is_some() || self.pages.owners.contains_key(&number) || !self.is_fork))
        {
            // A process that forks has its own pages write-protected, and then takes them back.
            return;
        }
        self.pages.claims.insert(number, Claim { key, flags, time });
    }

    /// Looks at what has become of the recent faults, and if `thorough` or due, of all pages.
    pub fn check_pages(&mut self, shared: &mut Shared, thorough: bool) {
        let Some(map) = self
            .pages
            .map
            .take()
            .or_else(|| PageMap::open(&self.proc).ok().filter(|_| self.is_current(shared)))
        else {
            return;
        };
        let mut due = if thorough { 0 } else { self.pages.sweep_due };
        paced(&mut due, SWEEP_RESTRAINT, || self.pages.sweep(shared, &map));
        self.pages.settle_all(
            shared,
            &map,
            shared.clock.now() + if thorough { SETTLED } else { 0 },
        );
        (self.pages.map, self.pages.sweep_due) = (Some(map), due);
    }
}
