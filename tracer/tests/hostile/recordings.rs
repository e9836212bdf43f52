//! Recordings that are valid, and costly out of proportion to their size.

use tracer::model::{Frame, Header, Record, TimeSpent};
use tracer::recording::{self, Damage, Writer};

use crate::drivers::recordings::{CHOICES, OUTPUTS, file_of, records};
use crate::job::{Job, MIB};
use crate::{ends, seeds};

/// A job whose stacks each leak `bytes` a tick, and run for as many nanoseconds.
fn through_every_output(stacks: &[&[&str]], bytes: u64) {
    let mut job = Job::with(Header { cpu: true, wall: true, ..Header::default() });
    let sites: Vec<_> = stacks.iter().map(|frames| job.site(frames)).collect();
    job.run(8, |job, _| {
        for &site in &sites {
            job.malloc(site, bytes);
            job.tick.on_cpu.push(TimeSpent { site, samples: bytes, nanos: bytes });
        }
    });
    let plain = seeds::plain(&job.records);
    for output in 0..OUTPUTS {
        records(&[&[output][..], &[0; CHOICES - 1], &plain].concat());
    }
}

#[test]
fn a_stack_may_be_of_any_depth() {
    ends(|| through_every_output(&[&vec!["again"; 30_000]], MIB));
}

#[test]
fn a_name_may_be_of_any_length() {
    ends(|| through_every_output(&[&[&format!("f(){}", "a b".repeat(100_000))]], MIB));
}

#[test]
fn stacks_may_hold_more_together_than_a_number_does() {
    for bytes in [u64::MAX, u64::MAX / 9, u64::MAX / 17, u64::MAX / 40] {
        through_every_output(&[&["a@job.py:1"], &["b@job.py:2"], &["b@job.py:2", "c"]], bytes);
    }
}

#[test]
fn a_small_file_does_not_unpack_to_any_size() {
    let header = seeds::plain(&[Record::Header(Header::default())]);
    let frames = |count| file_of(&b"\x81\xa5frame\x80".repeat(count));
    assert!(matches!(recording::read(frames(4 << 20).as_slice()), Err(Damage::Empty)));
    let many_chunks = [file_of(&header), frames(1 << 16)[12..].repeat(100)].concat();
    let recording = recording::read(many_chunks.as_slice()).unwrap();
    assert!(
        recording.frames.len() < 2 << 20 && recording.notes[0].text.contains("impossible size")
    );
}

#[test]
fn whatever_is_written_is_read_however_well_it_packs() {
    let frame = Frame { function: Some("f".repeat(5 << 20)), ..Frame::default() };
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.write(&vec![Record::Frame(frame); 8]).unwrap();
    assert_eq!(recording::read(writer.into_inner().as_slice()).unwrap().frames.len(), 8);
}
