//! Finding where one running JVM keeps its code and its methods.

use tracer_common::jvm::{CodeHeap, Layout, Region};

use super::stream::Encoding;
use super::tables::{Exports, Tables, c_string};
use crate::model::Memory;

/// The name of the performance counter of unloaded classes.
const UNLOADED: &str = "java.cls.unloadedClasses";
const MAX_COUNTERS: u32 = 4096;

pub enum Unready {
    /// The library is loaded, and no JVM has been created from it so far.
    NotStarted,
    /// It does not describe this structure or field as expected.
    Lacks(&'static str),
}

impl From<&'static str> for Unready {
    fn from(name: &'static str) -> Self {
        Self::Lacks(name)
    }
}

/// How a field of a blob's header gives an address.
#[derive(Clone, Copy)]
pub(super) enum Locator {
    Pointer(u32),
    /// As the start of this region.
    Start(Region),
}

/// The offsets that only the collector needs.
pub(super) struct Fields {
    pub block_used: u32,
    pub blob_name: u32,
    pub frame_words: u32,
    pub frame_complete: u32,
    pub code: Locator,
    pub compile_id: u32,
    /// A pointer that changes when a compiled method is freed.
    pub alive: u32,
    pub places: Region,
    pub place_bytes: u32,
    pub place_offset: u32,
    pub place_scope: u32,
    pub scopes: Locator,
    pub constant_bytes: u32,
    pub constant_flags: u32,
    pub constant_code_size: u32,
    pub symbol_body: u32,
}

pub struct Jvm {
    pub layout: Layout,
    pub major: u32,
    pub(super) fields: Fields,
    pub(super) encoding: Encoding,
    /// An address in the interpreter.
    pub(super) interpreter: u64,
    /// Where Java code returns to when native code has called it.
    pub(super) call_stub: u64,
}

impl Jvm {
    pub fn find(memory: &dyn Memory, exports: Exports, bias: u64) -> Result<Self, Unready> {
        let tables = Tables::read(memory, exports, bias).ok_or(Unready::NotStarted)?;
        let pointer = |name| {
            let value = tables.get(name).and_then(|address| memory.u64(address));
            value.filter(|&value| value != 0).ok_or(Unready::NotStarted)
        };
        let call_stub = pointer("StubRoutines::_call_stub_return_address")?;
        let (queue, heap) =
            (pointer("AbstractInterpreter::_code")?, pointer("Universe::_collectedHeap")?);
        let interpreter = field(memory, queue, tables.small("StubQueue::_stub_buffer")?)?;
        let major = tables.get("Abstract_VM_Version::_vm_major_version");
        let major = major.and_then(|address| memory.u32(address)).ok_or("its version")?;

        let (mut layout, fields) = offsets(&tables)?;
        (layout.code_start, layout.code_end) =
            (pointer("CodeCache::_low_bound")?, pointer("CodeCache::_high_bound")?);
        code_heaps(memory, &tables, pointer("CodeCache::_heaps")?, &mut layout)?;
        // Only a collection unloads classes, so without counters the number of those will do.
        let collections = tables.small("CollectedHeap::_total_collections")?;
        layout.epoch =
            counter(memory, &tables, UNLOADED).unwrap_or(heap.wrapping_add(collections.into()));
        Ok(Self { layout, major, fields, encoding: Encoding::of(major), interpreter, call_stub })
    }

    pub fn name(&self) -> String {
        format!("HotSpot {}", self.major)
    }

    pub fn has_code_at(&self, pc: u64) -> bool {
        (self.layout.code_start..self.layout.code_end).contains(&pc)
    }

    /// As the kernel puts it in a stack's record.
    pub fn epoch(&self, memory: &dyn Memory) -> Option<u64> {
        memory.u32(self.layout.epoch).map(|count| 1 << 32 | u64::from(count))
    }
}

fn field(memory: &dyn Memory, address: u64, offset: u32) -> Result<u64, Unready> {
    memory.u64(address.wrapping_add(offset.into())).ok_or(Unready::NotStarted)
}

fn offsets(tables: &Tables) -> Result<(Layout, Fields), &'static str> {
    let of = |name| tables.small(name);
    let nmethod_method = of("nmethod::_method").or(of("CompiledMethod::_method"))?;
    let (pcs, size) = (of("nmethod::_scopes_pcs_offset")?, of("CodeBlob::_size")?);
    let from = |base, start| Locator::Start(Region { base, start, end: start });
    // Later releases keep a compiled method's tables outside the code cache.
    let (metadata, debug_info, places, scopes, alive) = match of("nmethod::_immutable_data") {
        Ok(base) => {
            let (mutable, scopes) =
                (of("CodeBlob::_mutable_data")?, of("nmethod::_scopes_data_offset")?);
            let (start, end) =
                (of("CodeBlob::_relocation_size")?, of("CodeBlob::_mutable_data_size")?);
            (
                Region { base: mutable, start, end },
                Region { base, start: pcs, end: of("nmethod::_immutable_data_size")? },
                Region { base, start: pcs, end: scopes },
                from(base, scopes),
                mutable,
            )
        }
        Err(_) => {
            let start = of("nmethod::_metadata_offset")?;
            (
                Region { base: 0, start, end: pcs },
                Region { base: 0, start, end: size },
                Region { base: 0, start: pcs, end: of("nmethod::_dependencies_offset")? },
                Locator::Pointer(of("CompiledMethod::_scopes_data_begin")?),
                nmethod_method,
            )
        }
    };
    let layout = Layout {
        block_bytes: of("HeapBlock")?,
        blob_size: size,
        blob_header_size: of("CodeBlob::_header_size")?,
        nmethod_bytes: of("nmethod")?,
        nmethod_method,
        metadata,
        debug_info,
        method_constant: of("Method::_constMethod")?,
        method_entry: of("Method::_i2i_entry")?,
        constant_pool: of("ConstMethod::_constants")?,
        constant_words: of("ConstMethod::_constMethod_size")?,
        constant_name: of("ConstMethod::_name_index")?,
        pool_holder: of("ConstantPool::_pool_holder")?,
        pool_source: of("ConstantPool::_source_file_name_index")?,
        pool_bytes: of("ConstantPool")?,
        class_name: of("Klass::_name")?,
        symbol_length: of("Symbol::_length")?,
        ..Layout::default()
    };
    let code = of("CodeBlob::_code_begin").map(Locator::Pointer);
    let fields = Fields {
        block_used: of("HeapBlock::Header::_used")?,
        blob_name: of("CodeBlob::_name")?,
        frame_words: of("CodeBlob::_frame_size")?,
        frame_complete: of("CodeBlob::_frame_complete_offset")?,
        code: code.or(of("CodeBlob::_code_offset").map(|start| from(0, start)))?,
        compile_id: of("nmethod::_compile_id")?,
        alive,
        places,
        place_bytes: of("PcDesc")?,
        place_offset: of("PcDesc::_pc_offset")?,
        place_scope: of("PcDesc::_scope_decode_offset")?,
        scopes,
        constant_bytes: of("ConstMethod")?,
        constant_flags: of("ConstMethod::_flags._flags").or(of("ConstMethod::_flags"))?,
        constant_code_size: of("ConstMethod::_code_size")?,
        symbol_body: of("Symbol::_body")?,
    };
    Ok((layout, fields))
}

fn code_heaps(
    memory: &dyn Memory,
    tables: &Tables,
    list: u64,
    layout: &mut Layout,
) -> Result<(), Unready> {
    let of = |name| tables.small(name);
    let count = field(memory, list, of("GrowableArrayBase::_len")?)? as u32;
    let items = field(memory, list, of("GrowableArray<int>::_data")?)?;
    let (low, high) = (of("VirtualSpace::_low_boundary")?, of("VirtualSpace::_high_boundary")?);
    let (code, map) = (of("CodeHeap::_memory")?, of("CodeHeap::_segmap")?);
    for (index, slot) in (0..count).zip(&mut layout.heaps) {
        let heap = field(memory, items, index * 8)?;
        *slot = CodeHeap {
            start: field(memory, heap, code + low)?,
            end: field(memory, heap, code + high)?,
            segments: field(memory, heap, map + low)?,
        };
        layout.segment_shift =
            field(memory, heap, of("CodeHeap::_log2_segment_size")?)? as u32 & 31;
    }
    Ok(())
}

/// The address of one of the counters that `jstat` shows.
fn counter(memory: &dyn Memory, tables: &Tables, name: &str) -> Option<u64> {
    let number = |at: u64, field| memory.u32(at.wrapping_add(tables.get(field)?));
    let follow = |at: u64, field| Some(at.wrapping_add(number(at, field)?.into()));
    let start = memory.u64(tables.get("PerfMemory::_prologue")?)?;
    let mut entry = follow(start, "PerfDataPrologue::entry_offset")?;
    for _ in 0..number(start, "PerfDataPrologue::num_entries")?.min(MAX_COUNTERS) {
        if c_string(memory, follow(entry, "PerfDataEntry::name_offset")?)? == name {
            return follow(entry, "PerfDataEntry::data_offset");
        }
        entry = follow(entry, "PerfDataEntry::entry_length")?;
    }
    None
}
