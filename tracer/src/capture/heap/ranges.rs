//! The job's own mappings, which it may give back in any pieces.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Held;
use crate::model::Amount;

/// What is left of a mapping in one place.
#[derive(Clone, Copy)]
struct Piece {
    held: Held,
    mapping: u64,
}

/// A piece that was unmapped. It counts as a block if it was the last of its mapping.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub address: u64,
    pub held: Held,
    pub last: bool,
    mapping: u64,
}

impl Cut {
    /// A block that goes all at once.
    pub fn whole(address: u64, held: Held) -> Self {
        Self { address, held, last: true, mapping: 0 }
    }

    pub fn amount(self) -> Amount {
        Amount { count: self.last.into(), bytes: self.held.size }
    }
}

#[derive(Default)]
pub struct Ranges {
    pieces: BTreeMap<u64, Piece>,
    /// How many pieces each mapping is in.
    counts: FxHashMap<u64, u32>,
    mappings: u64,
}

impl Ranges {
    /// The caller has removed whatever was there.
    pub fn insert(&mut self, address: u64, held: Held) {
        self.mappings += 1;
        self.add(address, Piece { held, mapping: self.mappings });
    }

    /// Undoes the removal of a piece.
    pub fn restore(&mut self, cut: Cut) {
        self.add(cut.address, Piece { held: cut.held, mapping: cut.mapping });
    }

    fn add(&mut self, address: u64, piece: Piece) {
        self.pieces.insert(address, piece);
        *self.counts.entry(piece.mapping).or_default() += 1;
    }

    pub fn remove(&mut self, range: Range<u64>) -> Vec<Cut> {
        let mut cuts = Vec::new();
        while let Some((&start, &piece)) = self.pieces.range(..range.end).next_back() {
            let end = start.saturating_add(piece.held.size);
            let (from, to) = (start.max(range.start), end.min(range.end));
            if from >= to {
                break;
            }
            self.pieces.remove(&start);
            let sized = |size| Held { size, ..piece.held };
            for rest in [start..from, to..end].into_iter().filter(|rest| !rest.is_empty()) {
                self.add(rest.start, Piece { held: sized(rest.end - rest.start), ..piece });
            }
            let left = self.counts.remove(&piece.mapping).unwrap_or(1) - 1;
            if left > 0 {
                self.counts.insert(piece.mapping, left);
            }
            cuts.push(Cut {
                address: from,
                held: sized(to - from),
                last: left == 0,
                mapping: piece.mapping,
            });
        }
        cuts
    }

    /// The pieces that start in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Held> {
        self.pieces.range(range).map(|(_, piece)| piece.held)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Held)> {
        self.pieces.iter().map(|(&address, piece)| (address, piece.held))
    }
}
