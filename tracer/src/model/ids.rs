//! Indices into a recording's tables, each its own type.

use serde::{Deserialize, Serialize};

/// Nanoseconds: a duration, or a time counted from the start of the recording.
pub type Nanos = u64;

pub const SECOND: Nanos = 1_000_000_000;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl $name {
            pub fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// Names a [`Frame`](super::Frame).
    FrameId,
    /// Names a stack by its innermost [`Node`](super::Node). Zero is the empty stack.
    StackId,
    /// Names a [`Site`](super::Site).
    SiteId,
    /// Names a [`Kind`](super::Kind).
    KindId,
    /// Names a [`Process`](super::Process). Not a PID, which the kernel reuses.
    ProcessId,
    /// Names a [`Thread`](super::Thread). Not a TID.
    ThreadId,
    /// Names a [`Tick`](super::Tick).
    TickId,
}

impl StackId {
    pub const EMPTY: Self = Self(0);
}
