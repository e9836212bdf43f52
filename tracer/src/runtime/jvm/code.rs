//! What is at an address of the code cache, and how to leave its frame.

use std::ops::Range;

use tracer_common::jvm::FREE_SEGMENT;
use tracer_common::unwind::Rule;

use super::instance::Locator;
use super::methods::{pointer, short};
use super::tables::c_string;
use super::{Jvm, prologue};
use crate::model::{Frame, Language, Memory};

/// A blob's segments lead back to its start in a few hops; a map that does not is corrupt.
const MAX_HOPS: usize = 4096;
const MAX_FRAME_WORDS: u32 = 1 << 20;
const MAX_PROLOGUE_BYTES: u64 = 512;
/// Where the call stub keeps its caller's `bx`, in words from its frame's top.
const CALL_STUB_BX: i8 = -9;

/// Stubs with no frame, by the start of their name.
const FRAMELESS: [&str; 3] = ["vtable chunks", "native signature handlers", "InlineCacheBuffer"];
/// Stubs that move the stack pointer in ways of their own, by a part of their name.
const IRREGULAR: [&str; 3] = ["adapters", "continuation", "Continuation"];

pub enum Site {
    Interpreter(Rule),
    /// Code that the JVM generates for itself, and never frees.
    Stub(Rule, Frame),
    /// `frames` are innermost first. They and `rule` hold while `guard` gives the same word.
    Compiled {
        guard: Rule,
        rule: Rule,
        frames: Vec<Frame>,
    },
}

impl Locator {
    pub(super) fn find(self, memory: &dyn Memory, blob: u64) -> Option<u64> {
        match self {
            Self::Pointer(offset) => pointer(memory, blob, offset),
            Self::Start(region) => Some(region.locate(blob, |at| memory.u64(at).unwrap_or(0))[0]),
        }
    }
}

impl Jvm {
    /// `pc` is where a thread was `interrupted`, or else the last byte of a call.
    pub fn site(&self, memory: &dyn Memory, pc: u64, interrupted: bool) -> Option<Site> {
        let blob = self.blob_at(memory, pc)?;
        if blob.contains(&self.interpreter) {
            return Some(Site::Interpreter(Rule::interpreted(interrupted)));
        }
        let (fields, start) = (&self.fields, blob.start);
        let code = fields.code.find(memory, start).filter(|&code| code <= pc)?;
        let words = pointer(memory, start, fields.frame_words)? as u32;
        let mut rule = match words {
            2..MAX_FRAME_WORDS => Rule::pushed(words as i32 * 8),
            _ => {
                let length = (pc - code).min(MAX_PROLOGUE_BYTES);
                prologue::in_stub(&memory.bytes(pc - length, length).unwrap_or_default())
            }
        };
        if interrupted {
            let complete = short(memory, start, fields.frame_complete)? as i16;
            let unfinished = pc - code < u64::try_from(complete).unwrap_or(0);
            let before = memory.bytes(code, (pc - code).min(MAX_PROLOGUE_BYTES));
            let after = memory.bytes(pc, (blob.end - pc).min(32));
            rule = match before.filter(|_| unfinished) {
                Some(before) => prologue::entering(&before),
                None => after.and_then(|after| prologue::leaving(&after)).unwrap_or(rule),
            };
        }
        let header = short(memory, start, self.layout.blob_header_size)?;
        if u32::from(header) != self.layout.nmethod_bytes {
            return Some(self.stub(memory, start, pc, rule));
        }
        let number = start.wrapping_add(fields.compile_id.into()) & !7;
        let distance = start.wrapping_add(fields.alive.into()).wrapping_sub(number) as i64 / 8;
        let back = i32::try_from(number.wrapping_sub(pc) as i64).ok()?;
        Some(Site::Compiled {
            guard: Rule::guard(back, distance.try_into().ok()?),
            rule,
            frames: self.compiled_frames(memory, start, pc + 1 - code, interrupted),
        })
    }

    fn stub(&self, memory: &dyn Memory, blob: u64, pc: u64, rule: Rule) -> Site {
        let name = pointer(memory, blob, self.fields.blob_name);
        let mut name = name.and_then(|name| c_string(memory, name)).unwrap_or("stub".into());
        let rule = if pc + 1 == self.call_stub {
            name = "call stub".into();
            Rule::FRAME_POINTER.saving_bx(CALL_STUB_BX)
        } else if FRAMELESS.iter().any(|start| name.starts_with(start)) {
            Rule::ENTRY
        } else if IRREGULAR.iter().any(|part| name.contains(part)) {
            Rule::UNKNOWN
        } else {
            rule
        };
        let function = Some(format!("[JVM: {name}]"));
        Site::Stub(rule, Frame { language: Language::Interpreter, function, ..Frame::default() })
    }

    fn blob_at(&self, memory: &dyn Memory, pc: u64) -> Option<Range<u64>> {
        let layout = &self.layout;
        let heap = layout.heaps.iter().find(|heap| (heap.start..heap.end).contains(&pc))?;
        let mut segment = (pc - heap.start) >> layout.segment_shift;
        for _ in 0..MAX_HOPS {
            match memory.bytes(heap.segments.wrapping_add(segment), 1)?[0] {
                FREE_SEGMENT => return None,
                0 => break,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        let block = heap.start + (segment << layout.segment_shift);
        short(memory, block, self.fields.block_used).filter(|used| used & 0xff != 0)?;
        let start = block.checked_add(layout.block_bytes.into())?;
        let size = pointer(memory, start, layout.blob_size)? as u32;
        Some(start..start.checked_add(size.into())?).filter(|blob| blob.contains(&pc))
    }
}
