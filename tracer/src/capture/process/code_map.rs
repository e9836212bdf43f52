//! Keeping track of a process's binaries, from `/proc` and from what its loader reports.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::elf::PT_DYNAMIC;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::arch::PAGE_BYTES;

use crate::binary::Binary;
use crate::capture::Shared;
use crate::capture::gate;
use crate::capture::probes::Plan;
use crate::model::{Memory, Severity};
use crate::runtime::jvm::Exports;
use crate::runtime::python::Interpreter;
use crate::sys::files::{self, Root};
use crate::sys::memory::LiveMemory;
use crate::sys::process::{Mapping, Proc};
use crate::unwind::{AddressSpace, Module};

#[derive(Clone)]
pub struct CodeMap {
    pub space: AddressSpace,
    /// Executable memory that is no binary's: a JIT compiler's.
    pub generated: Vec<Range<u64>>,
    pub python: Option<Interpreter>,
    /// A JVM's library, and its bias.
    pub jvm: Option<(Exports, u64)>,
    /// Modules have come or gone since the probes were last looked at.
    pub changed: bool,
    /// The loader has reported its list.
    pub has_listed: bool,
    plans: FxHashMap<usize, Arc<Plan>>,
    root: Option<Arc<Root>>,
    folder: PathBuf,
    /// The executable mappings at the last scan.
    scanned: Vec<Mapping>,
    /// After an unload: the start of each module that the loader has not listed again.
    unconfirmed: FxHashSet<u64>,
}

/// What a scan may do to a module that it does not find as it was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scan {
    /// Leave it: `/proc` is ahead of the events, and the loader's report is on its way.
    Add,
    Replace,
}

fn key(binary: &Arc<Binary>) -> usize {
    Arc::as_ptr(binary).addr()
}

impl CodeMap {
    pub fn new(proc: &Proc) -> Self {
        Self {
            space: AddressSpace::default(),
            generated: Vec::new(),
            python: None,
            jvm: None,
            changed: true,
            has_listed: false,
            plans: FxHashMap::default(),
            root: Root::of(proc).ok().map(Arc::new),
            folder: fs::read_link(proc.path("cwd")).unwrap_or_default(),
            scanned: Vec::new(),
            unconfirmed: FxHashSet::default(),
        }
    }

    pub fn plan(&self, module: &Module) -> &Arc<Plan> {
        &self.plans[&key(&module.binary)]
    }

    /// Each module, with what was found in its binary.
    pub fn loaded(&self) -> impl Iterator<Item = (&Module, &Arc<Plan>)> {
        self.space.modules().map(|module| (module, self.plan(module)))
    }

    pub fn root(&self) -> Option<&Root> {
        self.root.as_deref()
    }

    pub fn is_generated(&self, address: u64) -> bool {
        self.generated.iter().any(|range| range.contains(&address))
    }

    /// Returns whether it displaced another.
    fn add(&mut self, plan: Arc<Plan>, bias: u64) -> bool {
        let module = Module::new(plan.binary.clone(), bias);
        self.unconfirmed.remove(&module.range.start);
        if self.space.find(module.range.start).is_some_and(|known| known.is_same(&module)) {
            return false;
        }
        if let Some(Ok(build)) = &plan.python {
            self.python.get_or_insert_with(|| Interpreter { build: build.clone(), bias });
        }
        self.jvm = self.jvm.or(plan.jvm.map(|exports| (exports, bias)));
        self.plans.insert(key(&plan.binary), plan);
        self.changed = true;
        self.space.insert(module)
    }

    /// Takes in a process's `mappings`. Returns whether any address has changed its meaning.
    pub fn scan(
        &mut self,
        shared: &mut Shared,
        proc: &Proc,
        mut mappings: Vec<Mapping>,
        scan: Scan,
    ) -> bool {
        mappings.retain(Mapping::is_executable);
        let mut stale = false;
        self.generated.clear();
        for mapping in &mappings {
            let known = self
                .space
                .find(mapping.range.start)
                .or(self.space.find(mapping.range.end - 1))
                .is_some();
            let seen =
                self.scanned.binary_search_by_key(&mapping.range.start, |old| old.range.start);
            if known
                && (scan == Scan::Add || seen.is_ok_and(|index| self.scanned[index] == *mapping))
            {
                continue;
            }
            let plan = self.open(shared, proc, mapping);
            match plan
                .and_then(|plan| Some((plan.binary.bias(&mapping.range, mapping.offset)?, plan)))
            {
                Some((bias, plan)) => stale |= self.add(plan, bias),
                None if known || mapping.path == Path::new("[uprobes]") => {}
                None => self.generated.push(mapping.range.clone()),
            }
        }
        if scan == Scan::Replace {
            let overlaps = |module: &Module, range: &Range<u64>| {
                range.start < module.range.end && module.range.start < range.end
            };
            stale |= self
                .space
                .retain(|module| mappings.iter().any(|mapping| overlaps(module, &mapping.range)));
        }
        self.scanned = mappings;
        stale
    }

    fn open(&self, shared: &mut Shared, proc: &Proc, mapping: &Mapping) -> Option<Arc<Plan>> {
        let Shared { inspector, catalog, vdso, gates, .. } = shared;
        if let Some(gates) = gates.as_ref().filter(|_| gate::is_gate(mapping)) {
            return Some(gates.image.plan.clone());
        }
        if mapping.path == Path::new("[vdso]") {
            // The kernel gives every process the same one.
            if vdso.is_none() {
                let Range { start, end } = mapping.range;
                let image = LiveMemory::open(proc).ok()?.bytes(start, end - start)?;
                *vdso = inspector.inspect(
                    files::in_memory("vdso", &image).ok()?,
                    &mapping.path,
                    None,
                    catalog,
                );
            }
            return vdso.clone();
        }
        if mapping.inode == 0 {
            return None;
        }
        match proc.open_mapped(mapping) {
            Ok(file) => inspector.inspect(file, &mapping.path, self.root.clone(), catalog),
            Err(error) => {
                let mend = match error.raw_os_error() {
                    Some(libc::EACCES | libc::EPERM) => Some("Run trace as root"),
                    Some(libc::EMFILE | libc::ENFILE) => Some("Raise `ulimit -Hn`"),
                    _ => None,
                };
                if let Some(mend) = mend {
                    let text = format!(
                        "{} cannot be read ({error}), so it is not probed and its frames have no names. {mend}.",
                        mapping.path.display()
                    );
                    catalog.note(Severity::Warning, text);
                }
                None
            }
        }
    }

    /// The loader is about to unload something, and will then list what is left.
    pub fn begin_unload(&mut self) {
        self.unconfirmed = self.space.modules().map(|module| module.range.start).collect();
        // The loader does not know of it.
        for gate in self.scanned.iter().filter(|mapping| gate::is_gate(mapping)) {
            self.unconfirmed.remove(&gate.range.start);
        }
    }

    /// An entry of the loader's list. Returns false if its file could not be found by name.
    pub fn listed(
        &mut self,
        shared: &mut Shared,
        proc: &Proc,
        path: &Path,
        bias: u64,
        dynamic: u64,
    ) -> bool {
        let is_here = |binary: &Binary| {
            binary.segment_address(PT_DYNAMIC) == Some(dynamic.wrapping_sub(bias))
        };
        if let Some(module) =
            self.space.find(dynamic).filter(|module| module.bias == bias && is_here(&module.binary))
        {
            self.unconfirmed.remove(&module.range.start);
            return true;
        }
        let plan = self.open_named(shared, proc, path).filter(|plan| is_here(&plan.binary));
        plan.map(|plan| self.add(plan, bias)).is_some()
    }

    /// The kernel has started the program at `path`, from the address `entry`.
    pub fn started(&mut self, shared: &mut Shared, proc: &Proc, path: &Path, entry: u64) {
        if self.space.find(entry).is_none()
            && let Some(plan) = self.open_named(shared, proc, path)
        {
            let bias = entry.wrapping_sub(plan.binary.entry());
            if bias.is_multiple_of(PAGE_BYTES) {
                self.add(plan, bias);
            }
        }
    }

    fn open_named(&mut self, shared: &mut Shared, proc: &Proc, path: &Path) -> Option<Arc<Plan>> {
        if path.is_relative() {
            self.folder = fs::read_link(proc.path("cwd")).unwrap_or(self.folder.clone());
        }
        let path: PathBuf = self.folder.join(path).components().collect();
        let file = self.root.as_ref()?.open(&path).ok()?;
        shared.inspector.inspect(file, &path, self.root.clone(), &mut shared.catalog)
    }

    /// For a program that is already gone: takes its files to be where its predecessor's were.
    pub fn inherit_place(&mut self, predecessor: &Self) {
        if self.root.is_none() {
            (self.root, self.folder) = (predecessor.root.clone(), predecessor.folder.clone());
        }
    }

    pub fn end_listing(&mut self) {
        self.has_listed = true;
        let gone = std::mem::take(&mut self.unconfirmed);
        self.changed |= self.space.retain(|module| !gone.contains(&module.range.start));
    }
}
