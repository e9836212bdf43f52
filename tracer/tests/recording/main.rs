//! The file format: its samples, and what becomes of files that are cut or damaged.

use proptest::prelude::*;
use tracer::model::{Amount, Cause, Record, Recording};
use tracer::recording::{self, Damage, Writer};

/// A job that leaks 100,000 bytes in each of 20 spans, is dumped, and crashes. It is never
/// written anew.
const VERSION_1: &[u8] = include_bytes!("version-1.trace");

fn allocated(recording: &Recording) -> Amount {
    recording
        .ticks
        .iter()
        .flat_map(|tick| &tick.allocated)
        .fold(Amount::ZERO, |sum, row| sum + row.amount)
}

#[test]
fn version_1_opens_whole() {
    let recording = recording::read(VERSION_1).unwrap();
    assert!(
        recording.complete && recording.notes.iter().all(|note| !note.text.contains("ends early"))
    );
    let under_leak =
        |site| recording.stack(recording.site(site).stack).any(|frame| frame.name() == "leak");
    let rows =
        recording.ticks.iter().flat_map(|tick| &tick.allocated).filter(|row| under_leak(row.site));
    assert_eq!(rows.map(|row| row.amount.bytes).sum::<u64>(), 20 * 100_000);
    assert_eq!(
        recording.incidents.iter().map(|incident| incident.cause).collect::<Vec<_>>(),
        [Cause::Dump, Cause::Crash]
    );
    assert_eq!((recording.snapshots.len(), recording.spans.len()), (1, 20));
}

#[test]
fn a_file_cut_at_any_byte_opens_up_to_the_cut_or_is_refused() {
    let whole = recording::read(VERSION_1).unwrap();
    let mut known = Amount::ZERO;
    for length in 0..VERSION_1.len() {
        match recording::read(&VERSION_1[..length]) {
            Err(damage) => {
                assert!(matches!(damage, Damage::Empty) && known.is_zero(), "{length}: {damage}")
            }
            Ok(part) => {
                assert!(!part.complete && part.notes.last().unwrap().text.contains("ends early"));
                assert!(
                    whole.ticks.starts_with(&part.ticks) && allocated(&part).bytes >= known.bytes
                );
                known = allocated(&part);
            }
        }
    }
    assert!(!known.is_zero());
}

#[test]
fn a_later_version_and_a_foreign_file_are_refused_by_name() {
    let later = [&VERSION_1[..8], &(recording::VERSION + 1).to_le_bytes()].concat();
    assert!(matches!(recording::read(later.as_slice()), Err(Damage::Newer(_))));
    assert!(matches!(recording::read(b"\x7fELF".as_slice()), Err(Damage::Foreign)));
}

#[test]
fn a_record_that_refers_to_nothing_ends_the_recording_there() {
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer
        .write(&[Record::Header(Default::default()), Record::Site(Default::default()), Record::End])
        .unwrap();
    let recording = recording::read(writer.into_inner().as_slice()).unwrap();
    assert!(recording.sites.is_empty() && recording.notes[0].text.contains("damaged"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_changed_byte_never_changes_a_figure(at in 12..VERSION_1.len(), flip in 1u8..) {
        let mut file = VERSION_1.to_vec();
        file[at] ^= flip;
        if let Ok(part) = recording::read(file.as_slice()) {
            prop_assert!(recording::read(VERSION_1).unwrap().ticks.starts_with(&part.ticks));
        }
    }
}
