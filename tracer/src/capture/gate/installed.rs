//! A gate in one process: turning the job's calls to it, and back.
//!
//! Changing the allocator's symbol table makes the loader itself bind every later call to the
//! gate: lazy ones, and those of libraries yet to be loaded. Calls that are bound already are
//! turned in the GOT. A word only ever goes from a function to its wrapper or back.

use std::fs::File;
use std::mem::offset_of;

use anyhow::{Context as _, Result, ensure};

use super::abi::{Control, FIRST_SMALL, HOOKS, Shape};
use super::links::{Target, Targets};
use super::{Gates, Linkages, mapping};
use crate::capture::catalog::{Catalog, Function, Sizes};
use crate::capture::heap::Pool;
use crate::capture::probes::TableEntry;
use crate::model::{Kind, KindClass, Memory};
use crate::sys::host;
use crate::sys::patch::Patcher;
use crate::sys::process::Proc;
use crate::unwind::{AddressSpace, Module};

type Words = Control<u64>;

/// The process to put a gate in.
pub struct Context<'a> {
    pub process: &'a Proc,
    pub memory: Patcher,
    pub space: &'a AddressSpace,
}

/// Which words to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The allocator's own, which the loader may have bound to the gate.
    Allocator,
    /// Every GOT. A program that is starting may be setting its variables at this moment.
    Tables,
    /// Also variables that still hold the function that they were initialised with.
    Variables,
}

pub struct Installed {
    pub base: u64,
    pub file: File,
    memory: Patcher,
    control: u64,
    targets: Targets,
    /// By hook: its wrapper's address, and the catalog's number for it.
    entries: Vec<u64>,
    functions: Vec<u16>,
    /// How many times it has been looked over since.
    pub rounds: u32,
    pub is_open: bool,
}

impl Installed {
    /// Maps the gate and tells it what to wrap. `None` if it is too early.
    pub fn new(context: Context, gates: &mut Gates) -> Result<Option<Self>> {
        let Context { process, memory, space } = context;
        ensure!(process.has_loader(), mapping::STATIC);
        let Some(program) = process.auxiliary(libc::AT_ENTRY).and_then(|at| space.find(at)) else {
            return Ok(None);
        };
        let is_go = |module: &Module| module.binary.section(".go.buildinfo").is_some();
        ensure!(!space.modules().any(is_go), "it has Go code, whose threads cannot be borrowed");
        let Some(targets) = Targets::find(program, space, &memory, &mut gates.linkages)? else {
            return Ok(None);
        };
        let (base, file) = mapping::map(process, &memory, gates)?;
        let installed = Self {
            base,
            file,
            memory,
            control: base + gates.image.control,
            targets,
            entries: gates.image.entries.iter().map(|entry| base + entry).collect(),
            functions: Vec::new(),
            rounds: 0,
            is_open: false,
        };
        installed.configure()?;
        Ok(Some(installed))
    }

    fn set(&self, offset: usize, word: u64) -> Result<()> {
        self.memory.set(self.control + offset as u64, word).context("its gate cannot be written")
    }

    fn hooks(&self) -> impl DoubleEndedIterator<Item = (usize, Target)> {
        self.targets.all.iter().enumerate().filter_map(|(hook, &target)| Some((hook, target?)))
    }

    fn configure(&self) -> Result<()> {
        for (hook, Target { real, twin, field, bias }) in self.hooks() {
            let now = self.memory.u64(field).map(|value| value.wrapping_add(bias));
            ensure!(
                now == Some(real) || now == Some(self.entries[hook]),
                "another tool, or another version of trace, has redirected its {}",
                HOOKS[hook].name
            );
            self.set(offset_of!(Words, real) + 8 * hook, real)?;
            self.set(offset_of!(Words, twin) + 8 * hook, twin)?;
        }
        self.set(offset_of!(Words, allocator_start), self.allocator().range.start)?;
        self.set(offset_of!(Words, allocator_end), self.allocator().range.end)?;
        // Forked workers would otherwise all sample the same blocks.
        self.set(offset_of!(Words, seed), tracer_common::mix(host::now(), self.base))
    }

    pub fn allocator(&self) -> &Module {
        &self.targets.allocator
    }

    /// Starts sampling. `kind` is the allocator's name.
    pub fn open(&mut self, kind: &str, sample_bytes: u64, catalog: &mut Catalog) -> Result<()> {
        let blocks =
            Kind { name: kind.into(), class: KindClass::Heap, sample_bytes: Some(sample_bytes) };
        let pages = Kind { name: "mmap".into(), class: KindClass::Mapping, sample_bytes: None };
        let objects = Kind { name: "pymalloc".into(), class: KindClass::Carved, ..blocks.clone() };
        let describe = |hook: &super::abi::Hook| {
            let (kind, pool, sizes) = match hook.shape {
                Shape::Map | Shape::Unmap | Shape::Remap => (&pages, Pool::Mappings, Sizes::Pages),
                Shape::SmallMalloc
                | Shape::SmallCalloc
                | Shape::SmallRealloc
                | Shape::SmallFree => (&objects, Pool::Blocks(0), Sizes::AsAsked),
                _ => (&blocks, Pool::Blocks(0), Sizes::AsAsked),
            };
            catalog.add_function(Function {
                name: hook.name.into(),
                kind: kind.clone(),
                pool,
                sizes,
                stepped: false,
            })
        };
        self.functions = HOOKS.iter().map(describe).collect();
        self.set(offset_of!(Words, dropped), 0)?;
        self.set(offset_of!(Words, sample_bytes), sample_bytes)?;
        self.is_open = true;
        for (hook, Target { real, field, bias, .. }) in self.hooks() {
            self.memory.swap(field, real.wrapping_sub(bias), self.entries[hook].wrapping_sub(bias));
        }
        Ok(())
    }

    /// Turns the calls that are bound to the allocator to the gate.
    pub fn redirect(&self, space: &AddressSpace, linkages: &mut Linkages, reach: Reach) {
        let mut words = Vec::new();
        for module in space.modules() {
            let imports = linkages.of(&module.binary).imports.iter();
            let imports = imports.filter(|(_, it)| !it.variable || reach == Reach::Variables);
            let imports =
                imports.map(|(hook, it)| (*hook, module.bias.wrapping_add(it.address), it));
            if module.is_same(self.allocator()) && !self.targets.is_c_library {
                imports.for_each(|(hook, at, it)| self.keep_inside(hook, at, it.variable));
            } else if reach != Reach::Allocator {
                words.extend(imports.map(|(hook, address, _)| (hook, address)));
            }
        }
        // Every free is turned before any allocation, so that none is seen to be only taken.
        words.sort_unstable();
        words.into_iter().for_each(|(hook, address)| self.turn(hook, address, true));
    }

    /// Turns the entries of CPython's tables to the gate, or back. Returns whether all lead to it.
    pub fn wrap_pymalloc(&self, entries: &[TableEntry], bias: u64, to_gate: bool) -> bool {
        let turn = |entry: &TableEntry| {
            let hook = FIRST_SMALL + entry.index;
            let (slot, wrapper) = (entry.slot.wrapping_add(bias), self.entries[hook]);
            let real = entry.function.wrapping_add(bias);
            if !to_gate {
                self.memory.swap(slot, wrapper, real);
            } else if self.memory.u64(slot) == Some(real)
                && self.set(offset_of!(Words, real) + 8 * hook, real).is_ok()
            {
                self.memory.swap(slot, real, wrapper);
            }
            !to_gate || self.memory.u64(slot) == Some(wrapper)
        };
        // No allocation is turned unless every free is.
        entries.iter().all(turn) && to_gate
    }

    /// An allocator that called itself through the gate would have its blocks counted twice.
    fn keep_inside(&self, hook: usize, address: u64, variable: bool) {
        self.turn(hook, address, false);
        // A call that is yet to be bound leads into the allocator's own PLT.
        if let (Some(Target { real, .. }), Some(now)) =
            (self.targets.all[hook], self.memory.u64(address))
            && !variable
            && now != real
            && self.allocator().range.contains(&now)
        {
            self.memory.swap(address, now, real);
        }
    }

    fn turn(&self, hook: usize, address: u64, to_gate: bool) {
        if let Some(Target { real, .. }) = self.targets.all[hook] {
            let entry = self.entries[hook];
            let (old, new) = if to_gate { (real, entry) } else { (entry, real) };
            self.memory.swap(address, old, new);
        }
    }

    /// Stops sampling, and gives the job its own calls back.
    pub fn close(&mut self, space: &AddressSpace, linkages: &mut Linkages) {
        self.is_open = false;
        // It fails only if the program is gone.
        let _ = self.set(offset_of!(Words, sample_bytes), 0);
        for (hook, Target { real, field, bias, .. }) in self.hooks().rev() {
            self.memory.swap(field, self.entries[hook].wrapping_sub(bias), real.wrapping_sub(bias));
        }
        for module in space.modules() {
            for &(hook, import) in linkages.of(&module.binary).imports.iter().rev() {
                self.turn(hook, module.bias.wrapping_add(import.address), false);
            }
        }
    }

    pub fn function(&self, hook: usize) -> Option<u16> {
        self.functions.get(hook).copied()
    }

    /// Whether it has had no room for some samples.
    pub fn has_overflowed(&self) -> bool {
        let dropped = self.memory.u64(self.control + offset_of!(Words, dropped) as u64);
        dropped.is_some_and(|dropped| dropped > 0)
    }
}
