//! Saying what a crash's address is: a block, a stack's guard, a mapping or nothing.

use tracer_common::arch::reg;
use tracer_common::event::Area;

use super::death::Culprit;
use super::{signals, text};
use crate::capture::Shared;
use crate::capture::heap::{Freer, Gone, Held};
use crate::capture::process::Tracee;
use crate::model::{Block, BlockState, Incident, Mode};

/// The kernel keeps this much unmapped, so that null plus a field's offset faults.
const NEAR_NULL: u64 = 64 << 10;
/// A fault this close to the stack pointer is the stack's.
const NEAR_STACK: u64 = 64 << 10;
/// A block further than this from an address does not explain it. An overrun can cross the free
/// top of glibc's heap, 128 KiB by default, before it faults.
const NEAR_BLOCK: u64 = 256 << 10;
/// Words that only the messages of glibc's heap checks have.
const HEAP_CHECKS: [&str; 7] =
    ["free(", "double free", "malloc", "realloc(", "corrupted", "munmap_chunk", "invalid fastbin"];

const VM_READ: u64 = 1;
const VM_WRITE: u64 = 2;
const VM_EXEC: u64 = 4;

/// A block, live or freed.
#[derive(Clone, Copy)]
struct Found {
    address: u64,
    held: Held,
    freed_by: Option<Freer>,
}

impl Found {
    fn live((address, held): (u64, Held)) -> Self {
        Self { address, held, freed_by: None }
    }

    fn freed(gone: &Gone) -> Self {
        Self { address: gone.address, held: gone.held, freed_by: Some(gone.by) }
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.held.size)
    }

    fn contains(&self, address: u64) -> bool {
        (self.address..self.end()).contains(&address)
    }
}

impl Tracee {
    pub(super) fn explain_address(
        &self,
        shared: &mut Shared,
        culprit: &Culprit,
        incident: &mut Incident,
    ) {
        let (ip, sp) = (culprit.registers.get(reg::IP), culprit.registers.get(reg::SP));
        let area = Some(&culprit.death.area).filter(|_| {
            culprit.death.area_known != 0 && culprit.death.area_of == culprit.info.address
        });
        let sentence = match (culprit.info.signal, incident.fault_address) {
            (libc::SIGABRT, _) => return self.explain_abort(shared, culprit, incident),
            (libc::SIGFPE, _) if culprit.info.code == 1 => "An integer was divided by zero, or the smallest one by -1.".into(),
            (libc::SIGILL, Some(_)) => "The CPU does not know this instruction: a trap that the compiler put there, or code built for a newer CPU.".into(),
            (libc::SIGSEGV, None) if culprit.info.code == signals::SI_KERNEL => {
                "The CPU gave no address: the pointer is not a possible one, as when it is garbage, or a vector access was misaligned.".into()
            }
            (libc::SIGSEGV, Some(address)) if address == ip => {
                format!("The thread jumped to {address:#x}, which is not code: a bad function pointer or return address.")
            }
            (libc::SIGSEGV, Some(address)) if address < NEAR_NULL => format!("The address is near null: a null pointer, plus {address} bytes."),
            (libc::SIGSEGV, Some(address)) if address.abs_diff(sp) < NEAR_STACK && area.is_none_or(is_guard) => {
                "Stack overflow: the address is in the guard below the thread's stack.".into()
            }
            (libc::SIGSEGV | libc::SIGBUS, Some(address)) => {
                self.explain_block(shared, address, area, incident);
                let Some(area) = area else { return };
                describe_area(area, address, culprit.info.signal)
            }
            _ => return,
        };
        incident.explanation.push(sentence);
    }

    fn explain_block(
        &self,
        shared: &mut Shared,
        address: u64,
        area: Option<&Area>,
        incident: &mut Incident,
    ) {
        let live = || self.heap.live().map(Found::live);
        let inside =
            live().filter(|block| block.contains(address)).min_by_key(|block| block.held.size);
        // Memory that is mapped with access now is no longer the freed block's.
        let vacant = area.is_none_or(is_guard);
        let freed = || {
            self.heap
                .recently_freed()
                .map(Found::freed)
                .find(|block| vacant && block.contains(address))
        };
        let distance = |block: &Found| {
            if block.address > address {
                (block.address - address).saturating_mul(16)
            } else {
                address - block.end()
            }
        };
        let near =
            || live().filter(|block| vacant && distance(block) < NEAR_BLOCK).min_by_key(distance);
        let Some(block) = inside.or_else(freed).or_else(near) else { return };
        let size = block.held.size;
        incident.explanation.push(match block.freed_by {
            Some(_) => format!(
                "Use after free: the address is {} bytes inside a freed block of {size} bytes.",
                address - block.address
            ),
            None if block.contains(address) => format!(
                "The address is {} bytes inside a live block of {size} bytes.",
                address - block.address
            ),
            None if address < block.address => format!(
                "The address is {} bytes before the nearest live block, of {size} bytes.",
                block.address - address
            ),
            None => format!(
                "The address is {} bytes past the end of the nearest live block, of {size} bytes.",
                address - block.end()
            ),
        });
        incident.block = Some(self.block(shared, block, address));
    }

    fn explain_abort(&self, shared: &mut Shared, culprit: &Culprit, incident: &mut Incident) {
        let message = text(&culprit.death.message);
        let message = message.trim();
        if message.is_empty() {
            return incident.explanation.push("The job called abort().".into());
        }
        incident.explanation.push(format!("The C library aborted: {message}"));
        let is_assertion = message.contains("Assertion") && !message.contains("malloc");
        if is_assertion || !HEAP_CHECKS.iter().any(|word| message.contains(word)) {
            return;
        }
        let address = culprit.death.last_freed;
        let last = culprit.last_free.filter(|&(freed, _)| freed == address);
        let Some((_, was_live)) = last else {
            let hint = if shared.mode == Mode::Exact {
                ""
            } else {
                " With --mode exact, the report names the blocks."
            };
            return incident.explanation.push(format!(
                "The heap was damaged earlier, most often by a write past the end of a block.{hint}"
            ));
        };
        // A `free` is applied as it begins; a `realloc` keeps its block live until it returns.
        let live = self.heap.live().map(Found::live).find(|block| block.address == address);
        let freed =
            self.heap.recently_freed().map(Found::freed).find(|block| block.address == address);
        let block = live
            .or(freed)
            .map(|block| Found { freed_by: block.freed_by.filter(|_| !was_live), ..block });
        incident.explanation.push(match block {
            Some(Found { held, freed_by: Some(_), .. }) => format!("Double free: the block of {} bytes at {address:#x} was freed before.", held.size),
            Some(Found { held, .. }) => format!(
                "The block of {} bytes at {address:#x} was being freed, for the first time. What the allocator keeps beside it was \
                 overwritten earlier: look for a write beyond the ends of this block or of a neighbour.",
                held.size
            ),
            None => format!("{address:#x} was being freed. It is not the start of any block that was allocated since the recording began."),
        });
        let containing = || self.heap.live().map(Found::live).find(|block| block.contains(address));
        incident.block = block.or_else(containing).map(|block| self.block(shared, block, address));
        incident.neighbours =
            self.neighbours(address).map(|block| self.block(shared, block, address)).collect();
    }

    /// The nearest block on each side of the one at `address`. Of equals, a live or a later one.
    fn neighbours(&self, address: u64) -> impl Iterator<Item = Found> {
        let all = || {
            self.heap.live().map(Found::live).chain(self.heap.recently_freed().map(Found::freed))
        };
        let before = all()
            .filter(|block| block.address < address && block.end() <= address)
            .min_by_key(|block| address - block.end());
        let own = all()
            .find(|block| block.address == address)
            .map_or(address, |block| block.end())
            .max(address + 1);
        let after = all().filter(|block| block.address >= own).min_by_key(|block| block.address);
        let before = before.filter(|block| address - block.end() < NEAR_BLOCK);
        before.into_iter().chain(after.filter(|block| block.address - own < NEAR_BLOCK))
    }

    fn block(&self, shared: &mut Shared, found: Found, address: u64) -> Block {
        let freed_at = found.freed_by.and_then(|by| match by {
            Freer::Site(site) => Some(shared.catalog.stack_of(site)),
            Freer::Caller(0) => None,
            Freer::Caller(pc) => {
                let caller = self.native_location(shared, pc);
                Some(shared.catalog.stack(&[caller], false))
            }
        });
        Block {
            state: if found.freed_by.is_some() { BlockState::Freed } else { BlockState::Live },
            address: found.address,
            size: found.held.size,
            offset: address.wrapping_sub(found.address) as i64,
            allocated_at: shared.catalog.stack_of(found.held.site),
            freed_at,
        }
    }
}

/// Unmapped, or mapped without any access.
fn is_guard(area: &Area) -> bool {
    area.end == 0 || area.flags & (VM_READ | VM_WRITE | VM_EXEC) == 0
}

fn describe_area(area: &Area, address: u64, signal: i32) -> String {
    if area.end == 0 {
        return "Nothing is mapped at the address.".into();
    }
    let access: String = [(VM_READ, 'r'), (VM_WRITE, 'w'), (VM_EXEC, 'x')]
        .map(|(bit, letter)| if area.flags & bit == 0 { '-' } else { letter })
        .into_iter()
        .collect();
    let file = text(&area.file);
    let what = if file.is_empty() {
        "an anonymous mapping".into()
    } else {
        format!("a mapping of {file}")
    };
    let cause = if signal == libc::SIGBUS && !file.is_empty() {
        " The file ends before it, or its file system is full or failed."
    } else {
        ""
    };
    let Area { start, end, .. } = area;
    format!(
        "The address is {} bytes into {what}, at {start:#x}-{end:#x} with access {access}.{cause}",
        address.wrapping_sub(*start)
    )
}
