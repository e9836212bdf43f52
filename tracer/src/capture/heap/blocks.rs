//! The live blocks of one allocator, by address. This is most of the collector's memory.

use rustc_hash::FxHashMap;

use crate::model::{Amount, SiteId, TickId};

/// A table that doubles holds its old and new halves at once. With many, one at a time does.
const SHARDS: usize = 64;

/// What is known of a live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub size: u64,
    pub site: SiteId,
    pub born: TickId,
}

impl Held {
    pub fn amount(self) -> Amount {
        Amount::block(self.size)
    }
}

/// In halves, so that with its value an entry takes 20 bytes rather than 24.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key([u32; 2]);

impl Key {
    fn new(address: u64) -> Self {
        Self([address as u32, (address >> 32) as u32])
    }

    fn address(self) -> u64 {
        u64::from(self.0[0]) | u64::from(self.0[1]) << 32
    }
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.address());
    }
}

#[derive(Clone, Copy)]
struct Small {
    size: u32,
    site: SiteId,
    born: TickId,
}

impl From<Small> for Held {
    fn from(Small { size, site, born }: Small) -> Self {
        Self { size: size.into(), site, born }
    }
}

pub struct Blocks {
    small: [FxHashMap<Key, Small>; SHARDS],
    /// Those of 4 GiB and more.
    huge: FxHashMap<u64, Held>,
}

impl Default for Blocks {
    fn default() -> Self {
        Self { small: std::array::from_fn(|_| FxHashMap::default()), huge: FxHashMap::default() }
    }
}

impl Blocks {
    fn shard_of(address: u64) -> usize {
        tracer_common::mix(0, address >> 12) as usize % SHARDS
    }

    fn shard(&mut self, address: u64) -> &mut FxHashMap<Key, Small> {
        &mut self.small[Self::shard_of(address)]
    }

    /// Returns the block that was thought to be there.
    pub fn insert(&mut self, address: u64, block: Held) -> Option<Held> {
        let Ok(size) = block.size.try_into() else {
            let displaced = self.remove(address);
            self.huge.insert(address, block);
            return displaced;
        };
        let small = Small { size, site: block.site, born: block.born };
        self.shard(address)
            .insert(Key::new(address), small)
            .map(Held::from)
            .or_else(|| self.huge.remove(&address))
    }

    pub fn get(&self, address: u64) -> Option<Held> {
        let small = self.small[Self::shard_of(address)].get(&Key::new(address));
        small.map(|&block| block.into()).or_else(|| self.huge.get(&address).copied())
    }

    pub fn remove(&mut self, address: u64) -> Option<Held> {
        self.shard(address)
            .remove(&Key::new(address))
            .map(Held::from)
            .or_else(|| self.huge.remove(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Held)> {
        let small = self.small.iter().flatten().map(|(key, &block)| (key.address(), block.into()));
        small.chain(self.huge.iter().map(|(&address, &block)| (address, block)))
    }
}
