//! HotSpot's compressed numbers (UNSIGNED5), and the line tables that are made of them.

#[derive(Clone, Copy)]
pub struct Encoding {
    /// How many byte values, from zero, never occur.
    excluded: u8,
}

impl Encoding {
    pub fn of(major: u32) -> Self {
        Self { excluded: (major >= 20).into() }
    }

    /// Takes a number off the front of `bytes`.
    pub fn unsigned(self, bytes: &mut &[u8]) -> Option<u32> {
        const FIRST_CONTINUING: u8 = 192;
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = *bytes.split_off_first()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * position));
            if byte < FIRST_CONTINUING {
                break;
            }
        }
        Some(sum)
    }

    fn signed(self, bytes: &mut &[u8]) -> Option<i32> {
        self.unsigned(bytes).map(|folded| (folded >> 1) as i32 ^ -((folded & 1) as i32))
    }

    /// The bytecode index at which each line starts, and that line.
    pub fn lines(self, mut table: &[u8]) -> Vec<(u32, u32)> {
        let mut last = (0u32, 0u32);
        let next = || {
            let (bytecodes, lines) = match *table.split_off_first()? {
                0 => return None,
                0xff => (self.signed(&mut table)?, self.signed(&mut table)?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            last = (last.0.wrapping_add_signed(bytecodes), last.1.wrapping_add_signed(lines));
            Some(last)
        };
        std::iter::from_fn(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_releases_leave_out_the_zero_byte() {
        let read = |major, mut bytes: &[u8]| Encoding::of(major).unsigned(&mut bytes);
        assert_eq!((read(17, &[191]), read(17, &[192, 2])), (Some(191), Some(320)));
        assert_eq!((read(25, &[191]), read(25, &[192, 2])), (Some(190), Some(255)));
        assert_eq!((read(25, &[0]), read(17, &[200])), (None, None));
    }

    #[test]
    fn a_line_table_has_short_steps_and_long_ones_in_either_direction() {
        let table = [0xff, 0, 80, 4 << 3 | 1, 0xff, 100, 3, 0, 9];
        assert_eq!(Encoding::of(17).lines(&table), [(0, 40), (4, 41), (54, 39)]);
    }
}
