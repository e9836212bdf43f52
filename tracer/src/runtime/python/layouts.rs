//! Where each version of CPython keeps its fields, on x86-64: `offsetof` over its own headers.

use tracer_common::python::{Layout, style};

use crate::model::Memory;

/// Where the GIL is.
#[derive(Clone, Copy, Debug)]
pub enum GilPlace {
    /// At this offset in `_PyRuntime`.
    Runtime(u16),
    /// Behind the pointer at this offset in an interpreter.
    Interpreter(u16),
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub minor: u8,
    /// Until the runtime's address is known, `interpreters` is an offset in `_PyRuntime`.
    pub layout: Layout,
    /// Where a code object's instructions start; zero where they are apart from it.
    pub code_instructions: u16,
    /// Where a `str` that is not ASCII keeps its characters.
    pub wide_data: u16,
    pub gil: GilPlace,
}

const V3_9: Version = Version {
    minor: 9,
    layout: Layout {
        interpreters: 32,
        style: style::FRAME_OBJECTS,
        interpreter_next: 0,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        cframe_frame: Layout::DIRECT,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        frame_entry: 0,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        code_first_line: 40,
        ascii_data: 48,
    },
    code_instructions: 0,
    wide_data: 72,
    gil: GilPlace::Runtime(352),
};

const V3_10: Version =
    Version { minor: 10, layout: Layout { frame_instruction: 96, ..V3_9.layout }, ..V3_9 };

const V3_11: Version = Version {
    minor: 11,
    layout: Layout {
        interpreters: 40,
        style: style::ENTRY_FLAG,
        interpreter_threads: 16,
        thread_id: 152,
        thread_frame: 56,
        cframe_frame: 8,
        frame_previous: 48,
        frame_instruction: 56,
        frame_entry: 68,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        code_first_line: 72,
        ..V3_10.layout
    },
    code_instructions: 184,
    gil: GilPlace::Runtime(360),
    ..V3_10
};

const V3_12: Version = Version {
    minor: 12,
    layout: Layout {
        style: style::ENTRY_FRAME,
        interpreter_threads: 72,
        thread_id: 136,
        cframe_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_entry: 70,
        code_first_line: 68,
        ascii_data: 40,
        ..V3_11.layout
    },
    code_instructions: 192,
    wide_data: 56,
    gil: GilPlace::Interpreter(384),
};

/// From 3.13 `_PyRuntime` starts with `_Py_DebugOffsets`, which describes the very build. These
/// are the positions in it of the offsets that `described` reads, in the order that it does.
const DEBUG_OFFSETS: [(u8, [u64; 16]); 2] = [
    (13, [40, 64, 72, 112, 168, 184, 192, 232, 240, 248, 264, 280, 296, 304, 312, 344]),
    (14, [40, 64, 72, 120, 192, 208, 216, 256, 264, 272, 288, 320, 336, 344, 352, 384]),
];
const DEBUG_COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
const DEBUG_FREE_THREADED: u64 = 16;

/// The layout of 3.`minor`, whose `_PyRuntime` is at `runtime` in `file`.
pub fn version(minor: u8, file: &dyn Memory, runtime: u64) -> Option<Version> {
    let fixed = [V3_9, V3_10, V3_11, V3_12].into_iter().find(|version| version.minor == minor);
    fixed.or_else(|| described(minor, file, runtime))
}

fn described(minor: u8, file: &dyn Memory, runtime: u64) -> Option<Version> {
    let (_, positions) = DEBUG_OFFSETS.iter().find(|(known, _)| *known == minor)?;
    let read = |position: u64| file.u64(runtime.wrapping_add(position));
    // A free-threaded build has larger objects, and instructions apart for each thread.
    if read(0)? != DEBUG_COOKIE || read(DEBUG_FREE_THREADED)? != 0 {
        return None;
    }
    let mut offsets = positions.iter().map(|&position| u16::try_from(read(position)?).ok());
    let mut next = || offsets.next().flatten();
    let mut version = Version { minor, ..V3_12 };
    let layout = &mut version.layout;
    layout.cframe_frame = Layout::DIRECT;
    layout.interpreters = next()?.into();
    layout.interpreter_next = next()?;
    layout.interpreter_threads = next()?;
    version.gil = GilPlace::Interpreter(next()?);
    for field in [
        &mut layout.thread_next,
        &mut layout.thread_frame,
        &mut layout.thread_id,
        &mut layout.frame_previous,
        &mut layout.frame_code,
        &mut layout.frame_instruction,
        &mut layout.frame_entry,
        &mut layout.code_file,
        &mut layout.code_name,
        &mut layout.code_lines,
        &mut layout.code_first_line,
        &mut version.code_instructions,
    ] {
        *field = next()?;
    }
    Some(version)
}
