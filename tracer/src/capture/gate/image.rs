//! The built gate: where its parts are, and what its reports mean.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_common::arch::{PAGE_BYTES, reg};
use tracer_common::event::Tag;
use tracer_common::probe::{Cookie, Place, Role};

use super::abi::{EVENT_SHIFT, HOOK_COUNT, SIZE_BITS, event};
use crate::capture::bpf::Uprobe;
use crate::capture::catalog::Catalog;
use crate::capture::probes::{Inspector, Plan};
use crate::sys::files;
use crate::sys::process::Mapping;
use crate::sys::stub::Errand;

pub const BYTES: &[u8] = include_bytes!("../../../gate/gate.elf");
/// In the file's name, so that a gate left by another version is not taken for this one.
const VERSION: &str = include_str!("../../../gate/gate.elf.hash").split_at(16).0;
const NAME: &str = "trace-gate-";

/// The `function` of the gate's probes. Each report names its own.
pub const FUNCTION: u16 = u16::MAX;

pub fn is_gate(mapping: &Mapping) -> bool {
    let name = mapping.path.to_str().and_then(|path| path.strip_prefix("/memfd:"));
    mapping.is_executable() && name.and_then(|name| name.strip_prefix(NAME)) == Some(VERSION)
}

/// Addresses are from the start of the gate.
pub struct Image {
    /// Of the tracer's own copy, which stands for that of every process.
    pub plan: Arc<Plan>,
    pub control: u64,
    pub entries: Vec<u64>,
    pub probes: [Uprobe; 2],
    /// The code from which the probed functions are called.
    pub reporting: Range<u64>,
}

impl Image {
    pub fn open(inspector: &mut Inspector, catalog: &mut Catalog) -> Result<Self> {
        let file = files::in_memory("gate", BYTES).context("cannot make a file for the gate")?;
        let plan = inspector.inspect(file, Path::new("[trace gate]"), None, catalog);
        plan.and_then(Self::read).context("the embedded gate is damaged")
    }

    fn read(plan: Arc<Plan>) -> Option<Self> {
        let symbols = plan.binary.symbols(32, |name| name.starts_with(b"trace_gate_"));
        let table = symbols.get("trace_gate_table")?.address;
        let distances = plan.binary.bytes_at(table)?.as_chunks().0.get(..=HOOK_COUNT)?;
        let mut places = distances
            .iter()
            .map(|&distance| table.wrapping_add_signed(i32::from_le_bytes(distance).into()));
        let probe = |name, role: Role| {
            let place = Place::new([reg::DI, reg::SI, Place::ABSENT, Place::ABSENT], 0, false);
            let cookie =
                Cookie { role: role as u8, generation: 0, function: FUNCTION, operand: place.0 };
            Some(Uprobe { offset: symbols.get(name)?.address, cookie, hooks_return: false })
        };
        Some(Self {
            control: places.next()?,
            entries: places.collect(),
            probes: [
                probe("trace_gate_release", Role::Release)?,
                probe("trace_gate_acquire", Role::Acquire)?,
            ],
            reporting: symbols.get("trace_gate_report")?.range(),
            plan: plan.clone(),
        })
    }

    /// What has a process map room for the gate, given where the stub is.
    pub fn errand(&self, stub: u64) -> Errand {
        let binary = &self.plan.binary;
        Errand {
            stub,
            name: format!("{NAME}{VERSION}"),
            code_bytes: binary.section(".bss").map_or(0, |(address, _)| address),
            total_bytes: binary.extent().end.next_multiple_of(PAGE_BYTES),
        }
    }
}

/// What the gate says in the size of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Sampled {
        size: u64,
    },
    Freed,
    /// It was freed past the gate, at some time before now.
    Vanished,
    /// As exact mode's probe on the same function would have said.
    Mapping {
        tag: Tag,
        size: u64,
    },
}

impl Report {
    /// With the place of its hook.
    pub fn decode(word: u64) -> Option<(usize, Self)> {
        let size = word & ((1 << SIZE_BITS) - 1);
        let mapping = |tag| Self::Mapping { tag, size };
        let report = match word >> EVENT_SHIFT {
            event::SAMPLED => Self::Sampled { size },
            event::FREED => Self::Freed,
            event::VANISHED => Self::Vanished,
            event::MAPPED => mapping(Tag::Allocated),
            event::UNMAPPED => mapping(Tag::Freed),
            event::OVERMAPPED => mapping(Tag::Overmapped),
            event::MOVING => mapping(Tag::Moving),
            event::MOVE_FAILED => mapping(Tag::MoveFailed),
            _ => return None,
        };
        Some((usize::from((word >> SIZE_BITS) as u8), report))
    }
}
