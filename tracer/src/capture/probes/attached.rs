//! The uprobes that one process has.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use tracer_common::probe::Cookie;

use super::Plan;
use crate::capture::bpf::{Kernel, Uprobe};
use crate::model::Mode;
use crate::sys::process::Proc;

/// Probes belong to a file rather than a mapping, so they carry over an exec and a reload.
pub struct Attached {
    /// The thread that they hang on.
    pub anchor: Proc,
    pub generation: u8,
    pub mode: Mode,
    links: Vec<(Arc<Plan>, Vec<OwnedFd>)>,
}

impl Attached {
    pub fn new(anchor: Proc, generation: u8, mode: Mode) -> Self {
        Self { anchor, generation, mode, links: Vec::new() }
    }

    fn wanted(&self, plan: &Plan) -> Vec<Uprobe> {
        let heap = plan.heap_probes.iter().filter(|_| self.mode == Mode::Exact);
        // Pages mode leaves the job's code alone, but for markers that were put there to be probed.
        let loader = plan.loader_probe.iter().filter(|_| self.mode != Mode::Pages);
        let stamp = |probe: &Uprobe| Uprobe {
            cookie: Cookie { generation: self.generation, ..probe.cookie },
            ..*probe
        };
        heap.chain(loader).chain(&plan.marker_probes).map(stamp).collect()
    }

    /// Returns whether that added any probes. A binary is tried only once.
    pub fn add(&mut self, kernel: &mut Kernel, plan: &Arc<Plan>) -> Result<bool> {
        let probes = self.wanted(plan);
        if probes.is_empty() || self.links.iter().any(|(known, _)| Arc::ptr_eq(known, plan)) {
            return Ok(false);
        }
        let links = kernel.uprobes.attach(&plan.binary.file, &self.anchor, &probes);
        let (links, result) =
            links.map_or_else(|error| (Vec::new(), Err(error)), |links| (links, Ok(true)));
        self.links.push((plan.clone(), links));
        result
    }

    /// Whether this binary's probes are live.
    pub fn covers(&self, plan: &Arc<Plan>) -> bool {
        self.links.iter().any(|(known, links)| Arc::ptr_eq(known, plan) && !links.is_empty())
    }

    pub fn detach(self, kernel: &Kernel) {
        kernel.detach(self.links.into_iter().flat_map(|(_, links)| links).collect());
    }
}
