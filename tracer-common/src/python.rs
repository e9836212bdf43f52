//! Walking CPython's frames, given where its structures keep their fields.

use bytemuck::{Pod, Zeroable};

use crate::Words;

/// A stack is cut after this many Python frames.
pub const MAX_PYTHON_FRAMES: u32 = 2048;

/// Where both `str` and `bytes` keep their length.
pub const LENGTH: u64 = 16;
/// Where `bytes` keeps its contents.
pub const BYTES_DATA: u64 = 32;
/// The longest name or path that is read, in characters.
pub const MAX_TEXT: u64 = 1024;
/// The longest line table that is read, in bytes.
pub const MAX_LINE_TABLE: u64 = 1 << 20;

/// How frames map to calls of the evaluation loop.
pub mod style {
    /// Up to 3.10: one frame a call, with an index for its instruction.
    pub const FRAME_OBJECTS: u16 = 1;
    /// 3.11: a flag on the first frame of each call.
    pub const ENTRY_FLAG: u16 = 2;
    /// From 3.12: a frame without code under those of each call.
    pub const ENTRY_FRAME: u16 = 3;
}

/// Byte offsets in one build of CPython. All zero where a process has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    pub style: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    pub thread_frame: u16,
    /// If not [`Self::DIRECT`], `thread_frame` points to a structure with the frame at this offset.
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_instruction: u16,
    /// The byte that tells an entry frame.
    pub frame_entry: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_lines: u16,
    pub code_first_line: u16,
    /// Where an ASCII `str` keeps its characters.
    pub ascii_data: u16,
}

/// A frame as the interpreter keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    /// Zero for a frame that only marks an entry.
    pub code: u64,
    pub position: Position,
    pub previous: u64,
}

/// A frame's instruction, and whether it is the outermost of its call of the evaluation loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// `f_lasti` up to 3.10; later, bytes from the start of the code object.
    pub const fn instruction(self) -> i32 {
        self.0 as i32
    }

    pub const fn is_entry(self) -> bool {
        self.0 >> 32 != 0
    }
}

/// The word at `object + offset`.
#[inline(always)]
pub fn field(memory: &mut impl Words, object: u64, offset: u16) -> Option<u64> {
    memory.word(object.wrapping_add(offset.into()))
}

/// The field at `object + offset`, of less than a word, in the low bits.
#[inline(always)]
pub fn small_field(memory: &mut impl Words, object: u64, offset: u16) -> Option<u64> {
    Some(field(memory, object, offset & !7)? >> ((offset & 7) * 8))
}

impl Layout {
    pub const DIRECT: u16 = u16::MAX;

    /// The innermost frame of thread state `state`, if it is running one for the thread whose
    /// `pthread_t` is `thread`.
    #[inline(always)]
    pub fn current_frame(&self, memory: &mut impl Words, state: u64, thread: u64) -> Option<u64> {
        if state == 0 || field(memory, state, self.thread_id)? != thread {
            return None;
        }
        let mut frame = field(memory, state, self.thread_frame)?;
        if self.cframe_frame != Self::DIRECT {
            frame = field(memory, frame, self.cframe_frame)?;
        }
        (frame != 0).then_some(frame)
    }

    #[inline(always)]
    pub fn read_frame(&self, memory: &mut impl Words, frame: u64) -> Option<RawFrame> {
        // From 3.14 the low bits of a reference say whether it is counted.
        let mut code = field(memory, frame, self.frame_code)? & !3;
        let previous = field(memory, frame, self.frame_previous)?;
        let mut instruction = field(memory, frame, self.frame_instruction)?;
        let mut entry = true;
        if self.style != style::FRAME_OBJECTS {
            instruction = instruction.wrapping_sub(code);
            let mark = small_field(memory, frame, self.frame_entry)? as u8;
            if self.style == style::ENTRY_FLAG {
                entry = mark != 0;
            } else if mark >= 3 {
                // Owned by the C stack or the interpreter, not by a thread, generator or object.
                (code, instruction) = (0, 0);
            } else {
                entry = false;
            }
        }
        let position = Position(u64::from(instruction as u32) | (u64::from(entry) << 32));
        Some(RawFrame { code, position, previous })
    }
}
