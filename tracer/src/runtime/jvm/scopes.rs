//! The methods, inlined ones included, that a place in compiled code belongs to.

use super::methods::pointer;
use super::{Jvm, Method};
use crate::model::{Frame, Memory};

const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_INLINING: usize = 256;
/// A scope starts with three numbers of at most five bytes.
const SCOPE_BYTES: u64 = 15;

impl Jvm {
    /// Innermost first. `offset` is one past the place, in the code of the method at `blob`.
    pub(super) fn compiled_frames(
        &self,
        memory: &dyn Memory,
        blob: u64,
        offset: u64,
        interrupted: bool,
    ) -> Vec<Frame> {
        let scope = self.scope_at(memory, blob, offset, interrupted);
        scope.and_then(|scope| self.scope_frames(memory, blob, scope)).unwrap_or_else(|| {
            // A native method's wrapper has no scopes, nor has a call that cannot stop for a collection.
            let method = pointer(memory, blob, self.layout.nmethod_method);
            let method = method.and_then(|address| self.method(memory, address));
            vec![method.map_or_else(Method::unknown, |method| method.frame(None))]
        })
    }

    /// The JVM describes only calls and safepoints. An interrupted thread gets the next of those.
    fn scope_at(
        &self,
        memory: &dyn Memory,
        blob: u64,
        offset: u64,
        interrupted: bool,
    ) -> Option<u32> {
        let fields = &self.fields;
        let [start, end] = fields.places.locate(blob, |at| memory.u64(at).unwrap_or(0));
        let table = memory.bytes(start, end.checked_sub(start)?.min(MAX_TABLE_BYTES))?;
        let number = |place: &[u8], at: u32| {
            Some(i32::from_le_bytes(*place.get(at as usize..)?.first_chunk()?))
        };
        let mut places =
            table.chunks_exact(fields.place_bytes.max(1) as usize).filter_map(|place| {
                Some((number(place, fields.place_offset)?, number(place, fields.place_scope)?))
            });
        let (at, scope) = places.find(|&(at, _)| i64::from(at) >= offset as i64)?;
        u32::try_from(scope)
            .ok()
            .filter(|&scope| scope != 0 && (interrupted || at as u64 == offset))
    }

    fn scope_frames(&self, memory: &dyn Memory, blob: u64, mut scope: u32) -> Option<Vec<Frame>> {
        let scopes = self.fields.scopes.find(memory, blob)?;
        let [metadata, _] = self.layout.metadata.locate(blob, |at| memory.u64(at).unwrap_or(0));
        let mut frames = Vec::new();
        while scope != 0 && frames.len() < MAX_INLINING {
            let address = scopes.wrapping_add(scope.into());
            // The table may end sooner, and the readable memory with it.
            let bytes = (1..=SCOPE_BYTES).rev().find_map(|length| memory.bytes(address, length))?;
            let mut rest = bytes.as_slice();
            let mut next = || self.encoding.unsigned(&mut rest);
            // The method and the bytecode count from one.
            let (caller, method, bytecode) = (next()?, next()?, next()?);
            let method = pointer(memory, metadata, method.checked_sub(1)?.checked_mul(8)?)?;
            let frame = self.method(memory, method).map(|it| it.frame(Some(bytecode.max(1) - 1)));
            frames.push(Frame { inlined: caller != 0, ..frame.unwrap_or_else(Method::unknown) });
            scope = caller;
        }
        Some(frames)
    }
}
