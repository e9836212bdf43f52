//! What happened in one interval of time, as totals per site.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use super::{KindId, Nanos, ProcessId, SiteId, TickId};

/// Stores a row as an array, since a tick has thousands.
macro_rules! row {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field),*).serialize(to)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let ($($field),*) = <($($type),*)>::deserialize(from)?;
                Ok(Self { $($field),* })
            }
        }
    };
}

/// So many blocks, of so many bytes in all. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
}
row!(Amount { count: u64, bytes: u64 });

impl Amount {
    pub const ZERO: Self = Self { count: 0, bytes: 0 };

    pub fn block(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }

    pub fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// The greater count and the greater size, each on its own.
    pub fn max(self, other: Self) -> Self {
        Self { count: self.count.max(other.count), bytes: self.bytes.max(other.bytes) }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteAmount {
    pub site: SiteId,
    pub amount: Amount,
}
row!(SiteAmount { site: SiteId, amount: Amount });

/// Blocks of `site` that went away. They were allocated between `min_age` and `max_age` ticks
/// before this one, both included. The two are equal below an age of 32 ticks, and beyond it
/// differ by at most a sixteenth, which bounds the rows of a tick. Coarsening can widen them.
///
/// Unmapping part of a mapping frees bytes and no count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freed {
    pub site: SiteId,
    pub min_age: u32,
    pub max_age: u32,
    pub amount: Amount,
}
row!(Freed { site: SiteId, min_age: u32, max_age: u32, amount: Amount });

impl Freed {
    /// The first and last tick in which the blocks may have been allocated.
    pub fn born(&self, freed_in: TickId) -> (TickId, TickId) {
        let before = |age| TickId(freed_in.0.saturating_sub(age));
        (before(self.max_age), before(self.min_age))
    }
}

/// The moment at which the job's total was higher than ever before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peak {
    pub time: Nanos,
    /// What each site held then, where that differs from what it holds at the tick's end.
    pub sites: Vec<SiteAmount>,
}

/// The most that a part of the job has held so far, count and bytes each at its own moment.
///
/// Without a process it is over all running ones; without a kind, over those that are
/// [`in_total`](super::KindClass::in_total).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct High {
    pub process: Option<ProcessId>,
    pub kind: Option<KindId>,
    pub amount: Amount,
}
row!(High { process: Option<ProcessId>, kind: Option<KindId>, amount: Amount });

/// Time that a site's thread spent with that stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSpent {
    pub site: SiteId,
    pub samples: u64,
    pub nanos: Nanos,
}
row!(TimeSpent { site: SiteId, samples: u64, nanos: Nanos });

/// What the kernel says of a process. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub process: ProcessId,
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
    pub swapped: u64,
    /// The resident part of the `[heap]` mapping and of glibc's other arenas; read less often.
    pub allocator_resident: Option<u64>,
    pub cpu: Nanos,
    pub threads: u32,
    /// All descriptors, sockets included.
    pub open_files: u32,
    pub sockets: u32,
    /// The tightest of its cgroups' memory limits, if any is below the host's memory.
    pub cgroup_limit: Option<u64>,
    /// How much more it can take before that limit, or else the host's memory, runs out.
    pub headroom: Option<u64>,
}

impl Usage {
    pub fn resident(&self) -> u64 {
        self.anonymous.saturating_add(self.file).saturating_add(self.shared)
    }
}

/// What the collector knows that it missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// Events that did not reach the collector. A lost free looks like a leak.
    pub events: u64,
    /// Blocks whose address was handed out again with no free seen. They count as freed then.
    pub unseen_frees: u64,
}

/// The interval from the previous tick's end to `end`. Ticks differ in length. The first has
/// none: it holds each process's usage as the recording began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tick {
    pub end: Nanos,
    pub allocated: Vec<SiteAmount>,
    pub freed: Vec<Freed>,
    /// Blocks that stop counting as live without being freed: their process called `exec`, or
    /// their frees can no longer be seen.
    pub dropped: Vec<Freed>,
    /// With `--free-stacks`: `freed` again, charged to the sites that freed.
    pub freed_by: Vec<SiteAmount>,
    /// Frees of blocks allocated before the probes were live. Their sizes are unknown.
    pub older_frees: u64,
    /// Set if the job's total reached a new height in this tick.
    pub peak: Option<Peak>,
    /// Those that rose in this tick.
    pub highs: Vec<High>,
    pub on_cpu: Vec<TimeSpent>,
    pub off_cpu: Vec<TimeSpent>,
    /// Read at about `end`, for the processes that were still running. A tick may have none.
    pub usage: Vec<Usage>,
    pub losses: Losses,
}
