//! The three formats of a code object's line table, as `Objects/lnotab_notes.txt` and
//! `InternalDocs/code_objects.md` of CPython describe them.

/// The line of each run of instructions.
#[derive(Debug, PartialEq, Eq)]
pub struct Lines {
    /// The byte offset at which each run ends, in order, and its line.
    runs: Vec<(u32, Option<u32>)>,
}

impl Lines {
    pub fn parse(minor: u8, table: &[u8], first_line: u32) -> Self {
        let mut lines = Self { runs: Vec::new() };
        match minor {
            ..=9 => lines.read_lnotab(table, first_line),
            10 => lines.read_linetable(table, first_line),
            _ => lines.read_locations(table, first_line),
        }
        lines
    }

    /// The line of the instruction at a byte offset. The compiler's own instructions have none.
    pub fn at(&self, offset: u32) -> Option<u32> {
        self.runs.get(self.runs.partition_point(|&(end, _)| end <= offset))?.1
    }

    fn push(&mut self, bytes: u32, line: Option<u32>) {
        let end = self.runs.last().map_or(0, |&(end, _)| end).saturating_add(bytes);
        match self.runs.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ => self.runs.push((end, line)),
        }
    }

    /// Pairs of how far to go, and how the line changes there.
    fn read_lnotab(&mut self, table: &[u8], mut line: u32) {
        for &[bytes, change] in table.as_chunks().0 {
            self.push(bytes.into(), Some(line));
            line = line.wrapping_add_signed((change as i8).into());
        }
        self.push(u32::MAX, Some(line));
    }

    /// Pairs of a run's length, and how the line changes at its start.
    fn read_linetable(&mut self, table: &[u8], mut line: u32) {
        for &[bytes, change] in table.as_chunks().0 {
            let change = Some(change as i8).filter(|&change| change != i8::MIN);
            line = line.wrapping_add_signed(change.unwrap_or(0).into());
            self.push(bytes.into(), change.map(|_| line));
        }
    }

    /// Entries of varying length. Only the first byte of each has its top bit set.
    fn read_locations(&mut self, table: &[u8], mut line: u32) {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (form, units) = (entry[0] >> 3 & 15, u32::from(entry[0] & 7) + 1);
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form - 10),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            self.push(units * 2, (form != 15).then_some(line));
        }
    }
}

/// Six bits a byte, least significant first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1) as i32;
    if value & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lines_at<const N: usize>(minor: u8, table: &[u8], offsets: [u32; N]) -> [Option<u32>; N] {
        let lines = Lines::parse(minor, table, 10);
        offsets.map(|offset| lines.at(offset))
    }

    #[test]
    fn lnotab_steps_back_and_splits_long_jumps() {
        let table = [0, 1, 6, 127, 0, 73, 4, 0xff];
        assert_eq!(lines_at(9, &table, [0, 4, 6, 10, 900]), [11, 11, 211, 210, 210].map(Some));
    }

    #[test]
    fn linetable_has_runs_without_a_line() {
        let table = [4, 1, 2, 0x80, 6, 2];
        assert_eq!(lines_at(10, &table, [2, 4, 6, 12]), [Some(11), None, Some(13), None]);
    }

    #[test]
    fn locations_come_in_every_form() {
        // Short; one line on; no location; no columns, 100 on; long, 3 back.
        let table = [0x80, 0, 0xd9, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 7, 0, 1, 1];
        let expected = [Some(10), Some(11), Some(11), None, Some(111), Some(108)];
        assert_eq!(lines_at(11, &table, [0, 2, 4, 6, 8, 10]), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_give_runs_in_order(minor in 9u8..15, table: Vec<u8>, first_line: u32) {
            let lines = Lines::parse(minor, &table, first_line);
            prop_assert!(lines.runs.is_sorted_by_key(|&(end, _)| end));
            prop_assert!(lines.runs.len() <= table.len() + 1);
        }
    }
}
