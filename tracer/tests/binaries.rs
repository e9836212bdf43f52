//! A job's binary may be anything. Seeded damage to a real one must never stop the collector.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use tracer::binary::{Binary, Needs, Symbolizer};
use tracer::sys::files;
use tracer_tests::Fixture;

static PROGRAM: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(Fixture::new("heap/leak.c").flags(&["-g"]).build()).unwrap());

/// Does all that capture does with a binary, and returns the names of its functions.
fn read_through(bytes: &[u8]) -> Vec<String> {
    let file = files::in_memory("program", bytes).unwrap();
    let Some(binary) = Binary::open(file, "program".into(), None).map(Arc::new) else {
        return Vec::new();
    };
    let _ = (
        binary.extent(),
        binary.is_program(),
        binary.has_names(),
        binary.bias(&(0x1000..0x2000), 0x1000),
    );
    let (mut symbolizer, mut names) = (Symbolizer::default(), Vec::new());
    for symbol in binary.symbols(64, |_| true).into_values() {
        let _ = (
            binary.rule(symbol.address.wrapping_add(1)),
            binary.relocated(symbol.address),
            binary.parts(symbol),
        );
        let sites = binary
            .probe_site(symbol, Needs::default())
            .map(|site| site.address)
            .into_iter()
            .chain(binary.exits(symbol));
        for site in sites {
            assert!(binary.code(&(site..site + 1)).is_some(), "a probe outside the code");
        }
        names.extend(
            symbolizer
                .frames(&binary, symbol.address)
                .into_iter()
                .filter_map(|frame| frame.function),
        );
    }
    names
}

#[test]
fn the_undamaged_program_is_read() {
    assert!(read_through(&PROGRAM).contains(&"lose_blocks".to_owned()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_damage_panics_or_puts_a_probe_outside_the_code(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..60)) {
        let mut bytes = PROGRAM.clone();
        // Most of the file is padding.
        let used: Vec<usize> = (4..bytes.len()).filter(|&at| bytes[at - 4..=at] != [0; 5]).collect();
        changes.into_iter().for_each(|(at, byte)| bytes[*at.get(&used)] = byte);
        read_through(&bytes);
    }
}
