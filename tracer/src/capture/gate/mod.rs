//! Sampled mode: putting the gate of `tracer-gate` between a job and its allocator.
//!
//! Each step leaves a job that is correct without the next, so the tracer may die at any point:
//! an empty file is mapped (`mapping`), filled, and told what to wrap (`installed`), and then the
//! job's calls are turned to it one word at a time (`links`). It is never unmapped.

#[allow(dead_code, reason = "parts are for the gate alone")]
mod abi;
mod image;
mod installed;
mod links;
mod mapping;
mod samples;

use anyhow::{Result, anyhow};

pub use self::image::{FUNCTION, Image, Report, is_gate};
pub use self::installed::{Context, Installed, Reach};
pub use self::links::Linkages;
pub use self::mapping::{STATIC, map_in_held};
pub use self::samples::Samples;
use super::catalog::Catalog;
use super::probes::Inspector;
use crate::sys::process::Proc;

/// What the gates of one job have in common.
pub struct Gates {
    pub image: Image,
    pub linkages: Linkages,
    /// How many seccomp filters of a process are known to let the gate in.
    pub known_filters: u64,
}

impl Gates {
    pub fn new(inspector: &mut Inspector, catalog: &mut Catalog) -> Result<Self> {
        let image = Image::open(inspector, catalog)?;
        Ok(Self { image, linkages: Linkages::default(), known_filters: 0 })
    }

    /// A job that we start inherits our filters, under which we have made the same calls.
    pub fn trust_own_filters(&mut self) {
        let own = Proc { pid: std::process::id(), thread: std::process::id() };
        let status = own.status().unwrap_or_default();
        self.known_filters = crate::sys::host::number(&status, "Seccomp_filters").unwrap_or(0);
    }
}

/// Where a process stands.
#[derive(Default)]
pub enum Gate {
    /// Its loader has yet to map its allocator.
    #[default]
    Pending,
    Installed(Box<Installed>),
    /// With the cause.
    Refused(String),
}

/// The cause, and on the next line the mend.
pub fn refusal(label: &str, cause: &str) -> anyhow::Error {
    anyhow!(
        "sampled mode cannot be used on {label}: {cause}.\n\
         Use --mode pages, which changes nothing in the job, or --mode exact."
    )
}
