//! The `/tmp/perf-PID.map` in which a JIT compiler names its code: lines of `START SIZE NAME`, in
//! hexadecimal. The job writes it, so it may hold anything.

use std::collections::BTreeMap;
use std::ops::Range;

/// Longer lines are passed over.
const MAX_LINE_BYTES: usize = 4096;
/// Beyond either of these the lowest addresses lose their names.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct PerfMap {
    /// By start: the end and the name. No two overlap.
    entries: BTreeMap<u64, (u64, Box<str>)>,
    /// Of all the names.
    name_bytes: usize,
    /// The start of a line that has not ended yet.
    partial: Vec<u8>,
}

impl PerfMap {
    /// Takes in the next bytes of the file. A line replaces all that it overlaps, since their code
    /// has been freed. `named` is told each range whose names have changed.
    pub fn extend(&mut self, bytes: &[u8], mut named: impl FnMut(Range<u64>)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = (MAX_LINE_BYTES + 1).saturating_sub(self.partial.len());
            self.partial.extend(&piece[..piece.len().min(room)]);
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut self.partial);
            let Some((range, name)) = parse(&line) else { continue };
            while let Some((&start, &(end, _))) = self.entries.range(..range.end).next_back()
                && end > range.start
            {
                self.remove(start);
                named(start..end);
            }
            self.name_bytes += name.len();
            self.entries.insert(range.start, (range.end, name));
            named(range);
            while (self.entries.len() > MAX_ENTRIES || self.name_bytes > MAX_NAME_BYTES)
                && let Some(&lowest) = self.entries.keys().next()
            {
                self.remove(lowest);
            }
        }
    }

    fn remove(&mut self, start: u64) {
        self.name_bytes -= self.entries.remove(&start).map_or(0, |(_, name)| name.len());
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.entries.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

fn parse(line: &[u8]) -> Option<(Range<u64>, Box<str>)> {
    let line = String::from_utf8_lossy(Some(line).filter(|line| line.len() <= MAX_LINE_BYTES)?);
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let range = hex(start)?..hex(start)?.checked_add(hex(size)?)?;
    (!range.is_empty()).then(|| (range, name.trim_start().into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_what_node_dotnet_and_the_jvm_write() {
        let mut map = PerfMap::default();
        let text = b"1000 20 JS:*leak /app.js:3\n0x00002000 0x10  void A.b(int)\r\n3000 10 unfini";
        map.extend(text, drop);
        assert_eq!(map.name(0x101f), Some("JS:*leak /app.js:3"));
        assert_eq!(map.name(0x2000), Some("void A.b(int)"));
        assert_eq!((map.name(0x1020), map.name(0x3000)), (None, None));
    }

    #[test]
    fn long_names_do_not_add_up_without_end() {
        let (mut map, name) = (PerfMap::default(), "f".repeat(4000));
        for start in 0..40_000 {
            map.extend(format!("{start:x} 1 {name}\n").as_bytes(), drop);
        }
        assert_eq!(map.entries.len(), MAX_NAME_BYTES / name.len());
        assert!(map.name(0).is_none() && map.name(39_999).is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_address_has_the_last_name_given_unless_that_code_was_overwritten(
            lines in prop::collection::vec((0..200u64, 0..30u64, "[g-z\\x00\\x1b\\xff]{0,5000}"), 0..20),
            piece in 1..6000usize,
        ) {
            let mut text = String::new();
            let mut live: Vec<(Range<u64>, String)> = Vec::new();
            for (index, (start, size, junk)) in lines.into_iter().enumerate() {
                text += &format!("{start:x} {size:x} f{index}\n{junk}\nffffffffffffffff 2 wraps\n");
                if size > 0 {
                    live.retain(|(old, _)| old.end <= start || start + size <= old.start);
                    live.push((start..start + size, format!("f{index}")));
                }
            }
            let mut map = PerfMap::default();
            text.as_bytes().chunks(piece).for_each(|bytes| map.extend(bytes, drop));
            for address in (0..240).chain([u64::MAX]) {
                let expected = live.iter().find(|(range, _)| range.contains(&address));
                prop_assert_eq!(map.name(address), expected.map(|(_, name)| name.as_str()));
            }
        }

        #[test]
        fn no_bytes_make_it_hold_more_than_a_line(bytes in prop::collection::vec(any::<u8>(), 0..9000)) {
            let mut map = PerfMap::default();
            map.extend(&bytes, drop);
            map.extend(&[b'1'; 5000], drop);
            prop_assert!(map.partial.len() <= MAX_LINE_BYTES + 1);
        }
    }
}
