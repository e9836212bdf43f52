//! A job's binary may be anything, and must never stop the collector.

use crate::drivers::binaries::{name, symbols};
use crate::seeds;

#[test]
fn the_undamaged_program_is_read() {
    assert!(symbols(&seeds::program()).contains(&"lose_blocks".to_owned()));
    assert_eq!(name(b"_ZN5model4stepEv"), "model::step");
}
