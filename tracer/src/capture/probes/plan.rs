//! Looking a binary over once: which probes it needs, and what else it holds.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::probe::{Cookie, Place, Role};

use super::allocators::{ALLOCATORS, FINGERPRINTS, HEAP_FAMILY, Shape};
use super::declared::{DeclaredAllocator, OpMarker};
use super::names::{Patterns, matching, spellings};
use super::pymalloc::{self, Pymalloc};
use super::spans;
use crate::binary::{Binary, Needs, ProbeSite, Symbol, Symbols};
use crate::capture::bpf::Uprobe;
use crate::capture::catalog::{Catalog, Function};
use crate::capture::heap::Pool;
use crate::model::{Kind, KindClass, Severity};
use crate::runtime::jvm;
use crate::runtime::python::{self, Build, Unsupported};
use crate::sys::files::Root;

const LOADER_SYMBOLS: [&str; 4] = ["_dl_debug_state", "_r_debug", "_rtld_global", "__abort_msg"];
/// The ELF note of `trace_op.h`.
const MARKER_NOTE: (&[u8], u32) = (b"trace", 1);
/// Larger read-only data is not searched for an allocator's fingerprint.
const MAX_SEARCHED_BYTES: usize = 48 << 20;

/// What the user asked to have probed, beyond what is found without flags.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub markers: Vec<OpMarker>,
    pub allocators: Vec<DeclaredAllocator>,
    pub pymalloc: bool,
    /// The functions to time.
    pub spans: Vec<String>,
    /// Leave Python's frames out.
    pub native_only: bool,
}

/// Addresses are the ELF file's.
pub struct Plan {
    pub binary: Arc<Binary>,
    /// For exact mode: on allocators.
    pub heap_probes: Vec<Uprobe>,
    /// For auto mode once it has stepped down: on the heap's aligned functions.
    pub cover_probes: Vec<Uprobe>,
    /// On the destructor of Python's code objects. With it, a frame's code need not be read again.
    pub code_probe: Option<Uprobe>,
    /// On the dynamic loader.
    pub loader_probe: Option<Uprobe>,
    pub marker_probes: Vec<Uprobe>,
    pub span_probes: Vec<Uprobe>,
    /// The kinds of the allocators that it has.
    pub kinds: BTreeSet<String>,
    /// Whether one of them is a general-purpose heap.
    pub has_heap: bool,
    /// An allocator that it has but that cannot be probed.
    pub hidden_allocator: Option<&'static str>,
    pub python: Option<Result<Arc<Build>, Unsupported>>,
    /// Only if it was asked for.
    pub pymalloc: Option<Pymalloc>,
    pub jvm: Option<jvm::Exports>,
    /// The heads of the lists in which `trace_op.h` keeps each thread's open ops.
    pub registries: BTreeSet<u64>,
    pub abort_message: Option<u64>,
}

/// Opens each file once, however many processes map it.
pub struct Inspector {
    wanted: Wanted,
    patterns: Patterns,
    /// By device, inode, size and time of change.
    plans: FxHashMap<[u64; 5], Option<Arc<Plan>>>,
    families: Vec<String>,
    /// The functions that the user named and that no binary has had so far.
    pub missing: BTreeSet<String>,
}

impl Inspector {
    pub fn new(mut wanted: Wanted) -> Self {
        let marked = wanted.markers.iter().flat_map(|marker| [&marker.set, &marker.clear]);
        let declared = wanted
            .allocators
            .iter()
            .flat_map(|allocator| &allocator.functions)
            .map(|(name, _)| name);
        let mut missing: BTreeSet<String> = marked.chain(declared).cloned().collect();
        wanted.markers.extend(
            OpMarker::built_in().into_iter().filter(|marker| !missing.contains(&marker.set)),
        );

        let mut patterns = Patterns::default();
        let marked = wanted.markers.iter().flat_map(|marker| [&marker.set, &marker.clear]);
        marked
            .chain(&missing)
            .flat_map(|name| spellings(name))
            .for_each(|pattern| patterns.add(&pattern));
        spans::patterns(&wanted.spans).iter().for_each(|pattern| patterns.add(pattern));
        missing.extend(wanted.spans.iter().cloned());
        python::SYMBOLS.iter().chain(&LOADER_SYMBOLS).for_each(|name| patterns.add(name));
        jvm::symbols().iter().chain(&pymalloc::READERS).for_each(|name| patterns.add(name));
        for allocator in ALLOCATORS {
            allocator.signs.iter().for_each(|sign| patterns.add(sign));
            allocator.functions().iter().for_each(|(_, symbol, _)| patterns.add(symbol));
        }
        Self {
            wanted,
            patterns,
            plans: FxHashMap::default(),
            families: vec![HEAP_FAMILY.into()],
            missing,
        }
    }

    /// `None` if the file is not ELF for this architecture.
    pub fn inspect(
        &mut self,
        file: File,
        path: &Path,
        root: Option<Arc<Root>>,
        catalog: &mut Catalog,
    ) -> Option<Arc<Plan>> {
        let about = file.metadata().ok()?;
        let key = [
            about.dev(),
            about.ino(),
            about.len(),
            about.mtime() as u64,
            about.mtime_nsec() as u64,
        ];
        if let Some(plan) = self.plans.get(&key) {
            return plan.clone();
        }
        let plan = Binary::open(file, path.to_owned(), root)
            .map(|binary| Arc::new(self.plan(Arc::new(binary), catalog)));
        self.plans.entry(key).or_insert(plan).clone()
    }

    fn plan(&mut self, binary: Arc<Binary>, catalog: &mut Catalog) -> Plan {
        let mut symbols = self.patterns.find_in(&binary);
        let pymalloc = self.wanted.pymalloc.then(|| pymalloc::find(&binary, &mut symbols));
        let mut plan = Plan {
            heap_probes: Vec::new(),
            cover_probes: Vec::new(),
            code_probe: None,
            loader_probe: loader_probe(&binary, &symbols),
            marker_probes: Vec::new(),
            span_probes: spans::plan(&binary, &symbols, &self.wanted.spans, &mut self.missing),
            kinds: BTreeSet::new(),
            has_heap: false,
            hidden_allocator: None,
            python: Build::detect(&binary, &symbols)
                .filter(|_| !self.wanted.native_only)
                .map(|build| build.map(Arc::new)),
            pymalloc: pymalloc.flatten(),
            jvm: jvm::Exports::detect(&symbols),
            registries: BTreeSet::new(),
            abort_message: symbols.get("__abort_msg").map(|symbol| symbol.address),
            binary,
        };
        if let Some(Ok(build)) = &plan.python {
            let shape = Shape::new(Role::CodeFreed, [Some(0), None, None, None]);
            let destructor = build.code_destructor(&plan.binary);
            plan.code_probe =
                destructor.and_then(|function| entry_probe(&plan.binary, function, shape, 0));
        }
        // glibc's loader has a toy `malloc` and its own `mmap`, for use until libc is there.
        if !symbols.contains_key("_rtld_global") {
            self.add_allocators(&mut plan, &symbols, catalog);
        }
        self.add_markers(&mut plan, &symbols);
        plan.hidden_allocator = hidden_allocator(&plan);
        plan
    }

    fn pool(&mut self, class: KindClass, family: &str) -> Pool {
        if class == KindClass::Mapping {
            return Pool::Mappings;
        }
        Pool::Blocks(self.families.iter().position(|known| known == family).unwrap_or_else(|| {
            self.families.push(family.into());
            self.families.len() - 1
        }) as u8)
    }

    fn find(&mut self, symbols: &Symbols, name: &str) -> Vec<Symbol> {
        let found: Vec<Symbol> =
            spellings(name).iter().flat_map(|pattern| matching(symbols, pattern)).collect();
        if !found.is_empty() {
            self.missing.remove(name);
        }
        found
    }

    fn add_allocators(&mut self, plan: &mut Plan, symbols: &Symbols, catalog: &mut Catalog) {
        let mut found: Vec<(Symbol, Shape, Function)> = Vec::new();
        for allocator in ALLOCATORS {
            let present = allocator.signs.iter().any(|sign| !matching(symbols, sign).is_empty());
            if !present || (allocator.on_request && !self.wanted.pymalloc) {
                continue;
            }
            let pool = self.pool(allocator.class, allocator.family);
            for (name, pattern, shape) in allocator.functions() {
                let function = describe(name, allocator.kind, allocator.class, pool, shape);
                found.extend(
                    matching(symbols, &pattern)
                        .into_iter()
                        .map(|symbol| (symbol, shape, function.clone())),
                );
            }
        }
        for allocator in self.wanted.allocators.clone() {
            // Those that share a function to free with share their blocks.
            let freer = format!("{}()", allocator.functions[0].0);
            let family = if allocator.class == KindClass::Heap { HEAP_FAMILY } else { &freer };
            let pool = self.pool(allocator.class, family);
            for (name, shape) in &allocator.functions {
                let function = describe(name, &allocator.name, allocator.class, pool, *shape);
                for symbol in self.find(symbols, name) {
                    let mut others = found.iter().filter(|(other, ..)| *other == symbol);
                    if let Some((.., other)) = others.find(|(.., other)| other.pool != pool) {
                        let text = format!(
                            "`{name}` is probed for {} already, so the figures of {} are wrong. \
                             Declare functions that only it uses.",
                            other.kind.name, allocator.name
                        );
                        catalog.note(Severity::Warning, text);
                    }
                    found.push((symbol, *shape, function.clone()));
                }
            }
        }

        // A linker may fold a function that throws into one that does not.
        let throwing: BTreeSet<u64> = found
            .iter()
            .filter(|(_, shape, _)| shape.throws)
            .map(|(symbol, ..)| symbol.address)
            .collect();
        let (mut entries, mut exits) = (BTreeSet::new(), BTreeSet::new());
        // What frees goes live first, so that no block is seen to be taken but not given back.
        found.sort_by_key(|(_, shape, _)| {
            shape.arguments[0].is_none() || shape.role == Role::Acquire
        });
        for (symbol, shape, function) in
            found.into_iter().filter(|(symbol, ..)| entries.insert(symbol.address))
        {
            let shape = Shape { throws: throwing.contains(&symbol.address), ..shape };
            let (kind, class) = (function.kind.name.clone(), function.kind.class);
            let outer = !class.in_total();
            let Some(site) = probe_site(&plan.binary, symbol, shape) else { continue };
            let function = Function { stepped: shape.throws || !site.emulated, ..function };
            let function = catalog.add_function(function);
            let Some(entry) = probe_at(&plan.binary, site, shape, function, outer) else {
                continue;
            };
            plan.kinds.insert(kind);
            plan.has_heap |= class == KindClass::Heap;
            plan.heap_probes.push(entry);
            if shape.aligned && entry.hooks_return {
                let cookie = Cookie { role: Role::Cover as u8, ..entry.cookie };
                plan.cover_probes.push(Uprobe { cookie, ..entry });
            }
            if shape.throws && shape.role.returns() {
                let cookie = Cookie { role: Role::Exit as u8, ..entry.cookie };
                let offsets = plan
                    .binary
                    .exits(symbol)
                    .into_iter()
                    .filter_map(|exit| plan.binary.file_offset(exit));
                let new = offsets.filter(|&offset| exits.insert((offset, outer)));
                plan.heap_probes.extend(new.map(|offset| Uprobe {
                    offset,
                    cookie,
                    hooks_return: false,
                }));
            }
        }
    }

    fn add_markers(&mut self, plan: &mut Plan, symbols: &Symbols) {
        let binary = &plan.binary;
        for (source, marker) in self.wanted.markers.clone().iter().enumerate() {
            for (name, text) in [(&marker.clear, None), (&marker.set, Some(0))] {
                let shape = Shape::new(Role::Context, [text, None, None, None]);
                let functions = self.find(symbols, name).into_iter();
                plan.marker_probes
                    .extend(functions.filter_map(|function| {
                        entry_probe(binary, function, shape, source as u16)
                    }));
            }
        }
        let mut sites = BTreeSet::new();
        for (address, note) in binary.notes(MARKER_NOTE.0, MARKER_NOTE.1) {
            if let [site, registry, ..] = note.as_chunks().0 {
                sites.insert(address.wrapping_add(u64::from_le_bytes(*site)));
                plan.registries
                    .insert(address.wrapping_add(8).wrapping_add(u64::from_le_bytes(*registry)));
            }
        }
        // A probe goes only where the header's own `nop; ret` is.
        let sites = sites
            .into_iter()
            .filter(|&site| binary.code(&(site..site.saturating_add(2))) == Some(&[0x90, 0xc3]));
        let cookie = Cookie { role: Role::Marker as u8, ..Cookie::default() };
        let offsets = sites.filter_map(|site| binary.file_offset(site));
        plan.marker_probes.extend(offsets.map(|offset| Uprobe {
            offset,
            cookie,
            hooks_return: false,
        }));
    }
}

fn describe(name: &str, kind: &str, class: KindClass, pool: Pool, shape: Shape) -> Function {
    Function {
        name: name.into(),
        kind: Kind { name: kind.into(), class, sample_bytes: None },
        pool,
        sizes: shape.sizes,
        stepped: false,
    }
}

fn probe_site(binary: &Binary, symbol: Symbol, shape: Shape) -> Option<ProbeSite> {
    let skips_null = shape.role == Role::Release && shape.arguments[0] == Some(0);
    binary.probe_site(
        symbol,
        Needs { arguments: shape.arguments, returns: shape.hooks_return(), skips_null },
    )
}

/// For a function that is no allocator.
fn entry_probe(binary: &Binary, symbol: Symbol, shape: Shape, function: u16) -> Option<Uprobe> {
    probe_at(binary, probe_site(binary, symbol, shape)?, shape, function, false)
}

fn probe_at(
    binary: &Binary,
    site: ProbeSite,
    shape: Shape,
    function: u16,
    outer: bool,
) -> Option<Uprobe> {
    let place = Place::new(
        site.registers.map(|register| register.unwrap_or(Place::ABSENT)),
        site.stack_words,
        outer,
    );
    let cookie = Cookie { role: shape.role as u8, generation: 0, function, operand: place.0 };
    Some(Uprobe {
        offset: binary.file_offset(site.address)?,
        cookie,
        hooks_return: shape.hooks_return(),
    })
}

fn loader_probe(binary: &Binary, symbols: &Symbols) -> Option<Uprobe> {
    let site = symbols.get("_dl_debug_state")?.address;
    let distance =
        i32::try_from(symbols.get("_r_debug")?.address.wrapping_sub(site) as i64).ok()?;
    let cookie = Cookie { role: Role::Loader as u8, operand: distance as u32, ..Cookie::default() };
    Some(Uprobe { offset: binary.file_offset(site)?, cookie, hooks_return: false })
}

fn hidden_allocator(plan: &Plan) -> Option<&'static str> {
    if plan.binary.section(".go.buildinfo").is_some() {
        return Some("Go's allocator");
    }
    // CPython carries mimalloc, and uses it only in free-threaded builds.
    let (_, data) = plan
        .binary
        .section(".rodata")
        .filter(|(_, data)| data.len() <= MAX_SEARCHED_BYTES && plan.python.is_none())?;
    let mut unprobed = FINGERPRINTS.iter().filter(|(name, _)| !plan.kinds.contains(*name));
    unprobed.find(|(_, text)| memchr::memmem::find(data, text).is_some()).map(|&(name, _)| name)
}
