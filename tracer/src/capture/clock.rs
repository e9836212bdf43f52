//! The recording's time, and the length of its ticks.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::{Nanos, SECOND};
use crate::sys::host;

const MILLISECOND: Nanos = 1_000_000;

/// Until each time, ticks are so long: a short recording still shows how memory moved, and a long
/// one stays small.
const TICKS: [(Nanos, Nanos); 3] = [
    (3 * SECOND, 20 * MILLISECOND),
    (15 * SECOND, 100 * MILLISECOND),
    (45 * SECOND, 250 * MILLISECOND),
];

pub struct Clock {
    origin: Nanos,
    /// The origin, since the Unix epoch.
    pub started: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        let started = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |since| since.as_nanos() as Nanos);
        Self { origin: host::now(), started }
    }

    /// The recording's time at one of the kernel's.
    pub fn at(&self, monotonic: Nanos) -> Nanos {
        monotonic.saturating_sub(self.origin)
    }

    pub fn now(&self) -> Nanos {
        self.at(host::now())
    }
}

/// When the tick that `time` is in ends.
pub fn tick_end(time: Nanos) -> Nanos {
    let length =
        TICKS.iter().find(|(until, _)| time < *until).map_or(SECOND, |&(_, length)| length);
    (time / length + 1) * length
}
