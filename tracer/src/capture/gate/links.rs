//! Which function each hook stands for in a process, and the words that lead to it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::abi::{HOOKS, Shape};
use crate::binary::{Binary, Export, Import};
use crate::model::Memory;
use crate::unwind::{AddressSpace, Module};

const MAX_LIBRARIES: usize = 8192;
/// These never call a `new` handler, whose exception a mimalloc built as C could not catch.
const MIMALLOC_TWINS: [&str; 2] = ["mi_malloc", "mi_malloc_aligned"];

/// What one binary has of the hooks' functions, each with its hook's place.
pub struct Linkage {
    exports: Vec<(usize, Export)>,
    pub imports: Vec<(usize, Import)>,
    is_c_library: bool,
}

/// Read once for each binary. Binaries are never dropped, so their addresses identify them.
#[derive(Default)]
pub struct Linkages(FxHashMap<usize, Linkage>);

fn place(symbol: &[u8]) -> Option<usize> {
    HOOKS.iter().position(|hook| hook.symbol.as_bytes() == symbol)
}

impl Linkages {
    pub fn of(&mut self, binary: &Arc<Binary>) -> &Linkage {
        self.0.entry(Arc::as_ptr(binary).addr()).or_insert_with(|| {
            let mut imports = binary.imports(place);
            imports.sort_by_key(|&(hook, _)| hook);
            let start = binary.exports(|name| (name == b"__libc_start_main").then_some(()));
            Linkage { exports: binary.exports(place), imports, is_c_library: !start.is_empty() }
        })
    }
}

/// A function that is to be wrapped. Addresses are the process's.
#[derive(Clone, Copy)]
pub struct Target {
    pub real: u64,
    pub twin: u64,
    /// The word of the symbol table from which the loader takes `real`, less `bias`.
    pub field: u64,
    pub bias: u64,
}

pub struct Targets {
    /// By hook.
    pub all: Vec<Option<Target>>,
    /// Where `malloc` is.
    pub allocator: Module,
    pub is_c_library: bool,
}

/// The modules with code, in the order in which the loader looks for a symbol.
fn search_order<'a>(
    program: &Module,
    space: &'a AddressSpace,
    memory: &dyn Memory,
) -> Option<Vec<&'a Module>> {
    let debug = memory.u64(program.bias.wrapping_add(program.binary.debug_field()?))?;
    let (mut entry, mut order) = (memory.u64(debug.checked_add(8)?)?, Vec::new());
    for _ in 0..MAX_LIBRARIES {
        if entry == 0 {
            break;
        }
        // The third and fourth words of a `link_map`: its dynamic section, and the next.
        order.extend(space.find(memory.u64(entry.checked_add(16)?)?));
        entry = memory.u64(entry.checked_add(24)?)?;
    }
    Some(order)
}

impl Targets {
    /// `None` until the C library is loaded, before which the first `malloc` may be yet to come.
    pub fn find(
        program: &Module,
        space: &AddressSpace,
        memory: &dyn Memory,
        linkages: &mut Linkages,
    ) -> Result<Option<Self>> {
        ensure!(program.binary.debug_field().is_some(), "its libraries cannot be listed");
        let mut first: Vec<Option<(&Module, Export)>> = vec![None; HOOKS.len()];
        let mut c_library = None;
        for module in search_order(program, space, memory).unwrap_or_default() {
            let linkage = linkages.of(&module.binary);
            for &(hook, export) in &linkage.exports {
                first[hook].get_or_insert((module, export));
            }
            // What follows it can add no `malloc`, and may be unloaded.
            if linkage.is_c_library {
                c_library = Some(module);
                break;
            }
        }
        let definition = |symbol: &str| first[place(symbol.as_bytes())?];
        let (Some(c_library), Some((allocator, _))) = (c_library, definition("malloc")) else {
            return Ok(None);
        };
        for (module, export) in ["malloc", "free", "realloc"].into_iter().filter_map(definition) {
            if module.is_same(program) {
                bail!("its allocator is linked into the program, whose calls cannot be redirected");
            }
            ensure!(!export.indirect, "its allocator's functions are chosen as it loads");
        }

        let is_c_library = allocator.is_same(c_library);
        let own = |symbol: &str| {
            let (module, export) = definition(symbol)?;
            let is_own = module.is_same(allocator) && !is_c_library && !export.indirect;
            is_own.then_some(module.bias.wrapping_add(export.address))
        };
        let target = |index: usize| {
            let (hook, (module, export)) = (&HOOKS[index], first[index]?);
            if export.indirect || module.is_same(program) {
                return None;
            }
            let bias = module.bias;
            let real =
                if hook.if_own { own(hook.symbol)? } else { bias.wrapping_add(export.address) };
            let twin = match hook.shape {
                Shape::New { twin, aligned } => {
                    own(MIMALLOC_TWINS[usize::from(aligned)]).or_else(|| own(twin))?
                }
                _ => 0,
            };
            Some(Target { real, twin, field: bias.wrapping_add(export.field), bias })
        };
        let all = (0..HOOKS.len()).map(target).collect();
        Ok(Some(Self { all, allocator: allocator.clone(), is_c_library }))
    }
}
