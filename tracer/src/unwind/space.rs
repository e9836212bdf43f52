//! Which binary is where in a process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::binary::Binary;

/// A binary, loaded.
#[derive(Clone)]
pub struct Module {
    pub binary: Arc<Binary>,
    /// What was added to its ELF addresses.
    pub bias: u64,
    pub range: Range<u64>,
}

impl Module {
    pub fn new(binary: Arc<Binary>, bias: u64) -> Self {
        let extent = binary.extent();
        Self { binary, bias, range: extent.start.wrapping_add(bias)..extent.end.wrapping_add(bias) }
    }

    pub fn elf_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.bias == other.bias && Arc::ptr_eq(&self.binary, &other.binary)
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    modules: BTreeMap<u64, Module>,
}

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Module> {
        let (_, module) = self.modules.range(..=address).next_back()?;
        module.range.contains(&address).then_some(module)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.values()
    }

    /// Adds a module in place of any that it overlaps. Returns whether there were such.
    pub fn insert(&mut self, module: Module) -> bool {
        let Range { start, end } = module.range;
        let replaced = self.retain(|other| other.range.end <= start || end <= other.range.start);
        self.modules.insert(start, module);
        replaced
    }

    /// Returns whether any module was removed.
    pub fn retain(&mut self, mut keep: impl FnMut(&Module) -> bool) -> bool {
        let before = self.modules.len();
        self.modules.retain(|_, module| keep(module));
        self.modules.len() < before
    }
}
