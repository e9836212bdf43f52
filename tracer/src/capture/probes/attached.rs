//! The uprobes that one process has.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashSet;
use tracer_common::probe::Cookie;

use super::{Plan, spans};
use crate::capture::bpf::{Kernel, Uprobe};
use crate::model::Mode;
use crate::sys::process::Proc;

/// Each costs a descriptor, and a wait at the detach.
const MAX_RETURN_SITES: usize = 256;

/// Probes belong to a file rather than a mapping, so they carry over an exec and a reload.
pub struct Attached {
    /// The thread that they hang on.
    pub anchor: Proc,
    pub generation: u8,
    pub mode: Mode,
    /// In pages mode: aligned blocks are probed, to take over the pages that they cover.
    covering: bool,
    links: Vec<(Arc<Plan>, Vec<OwnedFd>)>,
    /// Apart from the others, which a refused one must not take down with it.
    span_links: Vec<OwnedFd>,
    /// Each binary and address that those were tried for; without an address, the planned ones.
    timed: FxHashSet<(usize, Option<u64>)>,
    /// On the gate of sampled mode, with its inode: each process may have a file of its own.
    gate: (u64, Vec<OwnedFd>),
}

impl Attached {
    pub fn new(anchor: Proc, generation: u8, mode: Mode, covering: bool) -> Self {
        Self {
            anchor,
            generation,
            mode,
            covering,
            links: Vec::new(),
            span_links: Vec::new(),
            timed: FxHashSet::default(),
            gate: (0, Vec::new()),
        }
    }

    /// Whether stacks are taken so often that Python's code objects are probed too.
    pub fn watches_code(&self) -> bool {
        self.covering || matches!(self.mode, Mode::Exact | Mode::Sampled)
    }

    fn wanted(&self, plan: &Plan) -> Vec<Uprobe> {
        let heap = plan.heap_probes.iter().filter(|_| self.mode == Mode::Exact);
        let heap = heap.chain(plan.cover_probes.iter().filter(|_| self.covering));
        let code = plan.code_probe.iter().filter(|_| self.watches_code());
        // Pages mode leaves the job's code alone, but for markers that were put there to be probed.
        let loader = plan.loader_probe.iter().filter(|_| self.mode != Mode::Pages);
        code.chain(heap)
            .chain(loader)
            .chain(&plan.marker_probes)
            .map(|probe| self.stamp(probe))
            .collect()
    }

    /// Probes this gate, in place of any that the process had before an exec.
    pub fn add_gate(&mut self, kernel: &mut Kernel, file: &File, probes: &[Uprobe]) -> Result<()> {
        let inode = file.metadata()?.ino();
        if self.gate.0 != inode {
            let probes: Vec<Uprobe> = probes.iter().map(|probe| self.stamp(probe)).collect();
            let links = kernel.uprobes.attach(file, &self.anchor, &probes)?;
            kernel.detach(std::mem::replace(&mut self.gate, (inode, links)).1);
        }
        Ok(())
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

    /// A binary is tried only once.
    pub fn add_spans(&mut self, kernel: &mut Kernel, plan: &Arc<Plan>) -> Result<()> {
        if !plan.span_probes.is_empty() && self.timed.insert((Arc::as_ptr(plan).addr(), None)) {
            self.time(kernel, plan, &plan.span_probes)?;
        }
        Ok(())
    }

    /// If it cannot be probed, the calls that return there are reported as unseen.
    pub fn add_return_site(&mut self, kernel: &mut Kernel, plan: &Arc<Plan>, address: u64) {
        if self.timed.len() < MAX_RETURN_SITES
            && self.timed.insert((Arc::as_ptr(plan).addr(), Some(address)))
            && let Some(probe) = spans::return_site(plan, address)
        {
            let _ = self.time(kernel, plan, &[probe]);
        }
    }

    fn time(&mut self, kernel: &mut Kernel, plan: &Plan, probes: &[Uprobe]) -> Result<()> {
        let probes: Vec<Uprobe> = probes.iter().map(|probe| self.stamp(probe)).collect();
        self.span_links.extend(kernel.uprobes.attach(&plan.binary.file, &self.anchor, &probes)?);
        Ok(())
    }

    fn stamp(&self, probe: &Uprobe) -> Uprobe {
        Uprobe { cookie: Cookie { generation: self.generation, ..probe.cookie }, ..*probe }
    }

    /// Whether this binary's probes are live.
    pub fn covers(&self, plan: &Arc<Plan>) -> bool {
        self.links.iter().any(|(known, links)| Arc::ptr_eq(known, plan) && !links.is_empty())
    }

    pub fn detach(self, kernel: &Kernel) {
        kernel.detach(
            self.links
                .into_iter()
                .flat_map(|(_, links)| links)
                .chain(self.span_links)
                .chain(self.gate.1)
                .collect(),
        );
    }
}
