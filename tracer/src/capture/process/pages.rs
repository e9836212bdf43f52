//! Pages mode: charging each sampled page to the stack that brought it in, for as long as it stays.
//!
//! A fault says who; the page map then says whether anything came of it, and later whether it is
//! still there. So memory stops counting however it is given back.
//!
//! The first to touch a page is often not the one that keeps it: in a training loop, the tensor that
//! leaks takes the place of one that was freed. So in auto mode an aligned block takes over the
//! pages that it covers. That needs no probe on `free`, and still counts only what is resident.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Header, Heap, NO_STACK};
use tracer_common::pages::{HUGE, STRIDE, covered, fault, sampled_in_region, sampled_near};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::{Function, SiteKey, Sizes};
use crate::capture::heap::{Held, Pool};
use crate::model::{Amount, Kind, KindClass, Nanos, PAGE_FAULT, SECOND};
use crate::sys::pagemap::{Page, PageMap};
use crate::sys::usage::paced;

/// What one sampled page stands for.
const SAMPLE: Amount = Amount { count: STRIDE, bytes: STRIDE * PAGE_BYTES };
/// A fault is reported as it begins. By this time it has ended, unless it waits for a disk.
const SETTLED: Nanos = 2_000_000;
/// Putting a huge page together can take seconds too.
const ABANDONED: Nanos = 10 * SECOND;
const PLAIN_ABANDONED: Nanos = SECOND / 5;
/// How long a block waits for the first touch of its pages.
const COVER_LASTS: Nanos = SECOND;
/// Looking for pages that have gone takes at most one part in this many of a CPU.
const SWEEP_RESTRAINT: u64 = 100;

/// The most sampled pages that one block takes over: 16 GiB. The rest go to their first toucher.
const MOST_COVERED: usize = 1 << 16;
/// In place of the allocator function of a site.
const BY_FAULT: u16 = u16::MAX;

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
    /// The fault was on this very page, rather than near it.
    direct: bool,
    time: Nanos,
    /// When its page is next looked at.
    due: Nanos,
}

impl Claim {
    /// Whether it can only have made a new anonymous page.
    fn is_plain(&self) -> bool {
        self.direct && self.flags & (fault::FILE | fault::PRESENT) == 0
    }
}

/// The latest aligned block on a page.
#[derive(Clone, Copy)]
struct Cover {
    key: SiteKey,
    time: Nanos,
}

#[derive(Default)]
pub struct Pages {
    map: Option<PageMap>,
    /// By page number. `None` is the page of zeros, which costs nothing until it is written to.
    owners: FxHashMap<u64, Option<Held>>,
    claims: FxHashMap<u64, Claim>,
    /// Those whose pages have not been looked at yet.
    covers: FxHashMap<u64, Cover>,
    /// Those whose pages were absent. A fault that comes soon is theirs, whichever thread takes it.
    untouched: FxHashMap<u64, Cover>,
    /// The owned pages that were in swap at the last sweep.
    swapped: FxHashSet<u64>,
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
        let via = shared.catalog.function(key.function).map_or(PAGE_FAULT, |known| &known.name);
        let function = shared.catalog.add_function(Function {
            name: via.into(),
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

    fn settle_all(&mut self, shared: &mut Shared, map: &PageMap, now: Nanos) {
        let due: Vec<(u64, Claim)> = self.claims.extract_if(|_, claim| now >= claim.due).collect();
        for (number, claim) in due {
            match map.page(number) {
                Some(page) if page.exists() => self.settle(shared, number, claim, page),
                // The fault may still be waiting for a disk, or for a huge page to be put together.
                Some(_) if !claim.is_plain() && now >= claim.time + ABANDONED => {}
                Some(_) if claim.is_plain() && now >= claim.time + PLAIN_ABANDONED => {
                    self.pass_through(shared, number, claim)
                }
                _ => {
                    _ = self.claims.insert(
                        number,
                        Claim { due: now + now.saturating_sub(claim.time) / 2, ..claim },
                    )
                }
            }
        }
    }

    /// Hands each page that is there to the block that has covered it.
    fn hand_over(&mut self, shared: &mut Shared, map: &PageMap) {
        for (number, cover) in std::mem::take(&mut self.covers) {
            match map.page(number) {
                Some(page) if page.is_exclusive() && !page.is_file() => {
                    self.claims.remove(&number);
                    self.charge(shared, number, cover.key, KindClass::AnonymousPages);
                }
                _ => _ = self.untouched.insert(number, cover),
            }
        }
    }

    /// Counts a page that came and went before anyone looked.
    fn pass_through(&mut self, shared: &mut Shared, number: u64, claim: Claim) {
        self.charge(shared, number, claim.key, KindClass::AnonymousPages);
        self.release(shared, number);
    }

    fn sweep(&mut self, shared: &mut Shared, map: &PageMap) {
        let mut gone = Vec::new();
        self.swapped.clear();
        for &number in self.owners.keys() {
            match map.page(number) {
                Some(page) if page.is_swapped() => _ = self.swapped.insert(number),
                Some(page) if !page.exists() => gone.push(number),
                _ => {}
            }
        }
        gone.into_iter().for_each(|number| self.release(shared, number));
        self.untouched.retain(|_, cover| shared.catalog.now < cover.time + COVER_LASTS);
    }

    /// The process is gone, so its last faults have to be taken at their word.
    pub fn settle_unseen(&mut self, shared: &mut Shared) {
        for (number, claim) in std::mem::take(&mut self.claims)
            .into_iter()
            .filter(|(_, claim)| claim.direct && claim.flags & fault::FILE == 0)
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
        let (faulted, flags) = (event.address / PAGE_BYTES, event.size);
        let key = SiteKey { function: BY_FAULT, ..self.site_key(shared, header, event.stack) };
        let time = shared.catalog.now;
        for index in
            (0..HUGE / STRIDE).filter(|index| flags >> fault::SAMPLES_SHIFT >> index & 1 != 0)
        {
            let number = sampled_in_region(faulted, index);
            self.claim(
                shared,
                number,
                Claim { key, flags, direct: number == faulted, time, due: time + SETTLED },
            );
        }
    }

    pub fn on_covering(&mut self, shared: &mut Shared, header: &Header, event: &Heap) {
        let time = shared.catalog.now;
        if let Some(budget) = &mut shared.budget {
            let stepped = shared.catalog.function(header.detail).is_some_and(|it| it.stepped);
            let frames = match event.stack {
                NO_STACK => 0,
                id => self.stacks.depth(&shared.catalog, id),
            };
            budget.spend(time, Some(frames), stepped);
        }
        if event.stack == NO_STACK {
            return;
        }
        let cover = Cover { key: self.site_key(shared, header, event.stack), time };
        for run in covered(event.address, event.size).take(MOST_COVERED) {
            let number = sampled_near(run * STRIDE);
            self.pages.untouched.remove(&number);
            self.pages.covers.insert(number, cover);
        }
    }

    fn claim(&mut self, shared: &mut Shared, number: u64, mut claim: Claim) {
        let pages = &mut self.pages;
        // Whoever brings a page back from swap has not made it.
        if pages.swapped.remove(&number) {
            return;
        }
        let cover = pages.covers.remove(&number).or_else(|| pages.untouched.remove(&number));
        claim.key = cover.map_or(claim.key, |cover| cover.key);
        let earlier = pages.claims.get(&number).copied();
        if claim.flags & fault::PRESENT == 0 {
            pages.release(shared, number);
            if let Some(earlier) = earlier.filter(Claim::is_plain) {
                pages.pass_through(shared, number, earlier);
            }
        } else if claim.flags & fault::SHARED != 0 {
            return;
        } else if claim.flags & fault::FILE == 0 {
            match pages.owners.get(&number) {
                Some(None) => claim.flags &= !fault::PRESENT,
                None if earlier.is_none() && self.is_fork => {}
                // A process that forks has its own pages write-protected, and takes them back.
                _ => return pages.covers.extend(cover.map(|cover| (number, cover))),
            }
        }
        pages.claims.insert(number, claim);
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
        if thorough {
            self.pages.claims.values_mut().for_each(|claim| claim.due = 0);
        }
        let mut due = if thorough { 0 } else { self.pages.sweep_due };
        paced(&mut due, SWEEP_RESTRAINT, || self.pages.sweep(shared, &map));
        self.pages.hand_over(shared, &map);
        self.pages.settle_all(shared, &map, shared.clock.now());
        (self.pages.map, self.pages.sweep_due) = (Some(map), due);
    }
}
