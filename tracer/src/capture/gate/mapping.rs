//! Getting the gate's code into a process.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tracer_common::arch::PAGE_BYTES;

use super::image::{BYTES, is_gate};
use super::{Gates, Image};
use crate::binary::Binary;
use crate::model::Memory;
use crate::sys::launch::Held;
use crate::sys::patch::{self, Patcher};
use crate::sys::process::{Mapping, Proc};
use crate::sys::stub::{self, Errand};
use crate::sys::{detour, files};

/// The thread needs microseconds, once it is given a CPU.
const ERRAND_WAIT: Duration = Duration::from_secs(5);
/// So much of the code before the stub's place must be as in the file.
const LANDMARK_BYTES: usize = 32;
const NOT_MAPPED: &str =
    "it could not map the gate, for a limit on its memory or files, or a security policy";

pub const STATIC: &str = "it is linked statically, so its calls of malloc cannot be redirected";

fn find(process: &Proc) -> Option<Mapping> {
    process.mappings().ok()?.into_iter().find(is_gate)
}

/// Has a job that is held in its loader map the gate, before any of its own code runs.
pub fn map_in_held(job: &Held, process: &Proc, image: &Image) -> Result<()> {
    job.run_errand(&prepare(process, &Patcher::open(process)?, image)?)?;
    find(process).map(drop).context(NOT_MAPPED)
}

/// The gate's address and its file, which is ours alone for this process while it is open.
/// A gate that is there already, from a parent or an earlier recording, is used again.
pub fn map(process: &Proc, memory: &Patcher, gates: &Gates) -> Result<(u64, File)> {
    let mapping = match find(process) {
        Some(mapping) => mapping,
        None => {
            let errand = prepare(process, memory, &gates.image)?;
            detour::send(process, &errand, gates.known_filters)?;
            await_mapping(process, memory, &errand)?
        }
    };
    let opened = process.open_mapped(&mapping).context("its gate cannot be opened")?;
    let file = OpenOptions::new().read(true).write(true).open(files::path_of(&opened))?;
    // The job chose what is mapped under that name. Only a file in memory can have seals.
    let in_memory = nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_GET_SEALS).is_ok();
    let mut present = vec![0; file.metadata()?.len().min(BYTES.len() as u64 + 1) as usize];
    file.read_exact_at(&mut present, 0)?;
    ensure!(in_memory && BYTES.starts_with(&present), "its gate has been changed");
    ensure!(patch::claim(&file, process.pid), "another trace is recording it in sampled mode");
    file.write_all_at(&BYTES[present.len()..], present.len() as u64)?;
    Ok((mapping.range.start, file))
}

fn await_mapping(process: &Proc, memory: &Patcher, errand: &Errand) -> Result<Mapping> {
    let start = Instant::now();
    while start.elapsed() < ERRAND_WAIT && memory.u64(errand.stub).is_some() {
        if let Some(mapping) = find(process) {
            return Ok(mapping);
        }
        std::thread::sleep(Duration::from_micros(100).max(start.elapsed() / 4));
    }
    bail!(NOT_MAPPED)
}

/// Puts the stub in the unused end of a page of code that is never unloaded.
fn prepare(process: &Proc, memory: &Patcher, image: &Image) -> Result<Errand> {
    let program = std::fs::read_link(process.path("exe")).unwrap_or_default();
    let stays = |mapping: &&Mapping| {
        let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        let system = ["ld-", "libc.so", "libc-"].iter().any(|start| name.starts_with(start));
        mapping.permissions == *b"r-xp" && (system || mapping.path == program)
    };
    let room = |mapping: &Mapping| {
        let binary = Binary::open(process.open_mapped(mapping).ok()?, mapping.path.clone(), None)?;
        let bias = binary.bias(&mapping.range, mapping.offset)?;
        let last_page = (mapping.range.end - PAGE_BYTES).wrapping_sub(bias);
        let used = binary.bytes_at(last_page)?.len() as u64;
        let free = PAGE_BYTES.checked_sub(used.next_multiple_of(16))?;
        let start = (free >= stub::code().len() as u64).then_some(mapping.range.end - free)?;
        // After a `vfork` and an exec, `memory` is the parent's while the mappings are the child's.
        let mut in_file = vec![0; LANDMARK_BYTES + stub::code().len()];
        let from = start - LANDMARK_BYTES as u64;
        let offset = mapping.offset.checked_add(from.checked_sub(mapping.range.start)?)?;
        binary.file.read_at(&mut in_file, offset).ok()?;
        let now = memory.bytes(from, in_file.len() as u64)?;
        (now == in_file || now.ends_with(stub::code())).then_some(start)
    };
    let stub = process.mappings()?.iter().rev().filter(stays).find_map(room);
    let stub = stub.context("its code has no spare bytes to map the gate from")?;
    memory.write(stub, stub::code()).context("this kernel does not let its code be written")?;
    Ok(image.errand(stub))
}
