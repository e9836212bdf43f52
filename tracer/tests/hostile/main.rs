//! Whatever comes from a job, a recording or a user may be anything. It must never cause a panic,
//! a hang, or memory without bound. `cargo xtask fuzz` runs the same drivers from the same seeds.

mod binaries;
mod drivers;
#[path = "../reports/job.rs"]
#[expect(dead_code, reason = "the tests of reports use the rest")]
mod job;
mod recordings;
#[path = "../reports/samples.rs"]
mod samples;
mod seeds;
mod values;

use std::fs;
use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::seeds::Seeds;

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, cases, ..ProptestConfig::default() }
}

/// Fails if `work` panics, or still runs long after it should have ended.
#[track_caller]
fn ends(work: impl FnOnce() + Send + 'static) {
    let (done, wait) = channel();
    std::thread::spawn(move || {
        work();
        done.send(())
    });
    wait.recv_timeout(Duration::from_secs(120)).expect("the work ends");
}

/// Drives each seed as it is, and then with a few bytes changed.
fn damage(seeds: &Seeds, drive: impl Fn(&[u8])) {
    seeds.iter().for_each(|seed| drive(seed));
    let changes = prop::collection::vec(any::<(Index, u8)>(), 1..12);
    let damaged = |(seed, changes): (Index, Vec<(Index, u8)>)| {
        let mut bytes = seed.get(seeds).clone();
        // Most of a binary is padding.
        let is_used = |at: &usize| bytes[at.saturating_sub(4)..=*at] != [0; 5];
        let used: Vec<usize> = (0..bytes.len()).filter(is_used).collect();
        changes.into_iter().for_each(|(at, byte)| bytes[*at.get(&used)] = byte);
        drive(&bytes);
        Ok(())
    };
    TestRunner::new(seeded(256)).run(&(any::<Index>(), changes), damaged).unwrap();
}

/// A row for each target in `fuzz`: its driver, and its function in [`seeds`].
macro_rules! targets {
    ($($module:ident::$target:ident from $seeds:ident,)*) => {
        const TARGETS: &[(&str, fn() -> Seeds)] = &[$((stringify!($target), seeds::$seeds)),*];

        mod survives_damage {$(
            #[test]
            fn $target() {
                crate::damage(&crate::seeds::$seeds(), |input| {
                    crate::drivers::$module::$target(input);
                });
            }
        )*}
    };
}

targets! {
    recordings::framing from framing,
    recordings::records from records,
    binaries::elf from elf,
    binaries::code from code,
    binaries::symbols from elf,
    binaries::name from name,
    runtimes::stack from stack,
    runtimes::python from python,
    runtimes::hotspot from hotspot,
    runtimes::perf_map from perf_map,
    values::flags from flags,
    values::suppressions from suppressions,
    values::allocators from allocators,
}

/// `cargo xtask fuzz` sets `TRACE_FUZZ_CORPUS`, and has the seeds written there.
#[test]
fn every_fuzz_target_has_seeds() {
    let corpus = std::env::var_os("TRACE_FUZZ_CORPUS");
    for entry in fs::read_dir(tracer_tests::repository().join("fuzz/targets")).unwrap() {
        let file = entry.unwrap().path();
        let (name, seeds) =
            TARGETS.iter().find(|(name, _)| file.file_stem().unwrap() == *name).unwrap();
        let Some(folder) = corpus.as_ref().map(|corpus| Path::new(corpus).join(name)) else {
            continue;
        };
        fs::create_dir_all(&folder).unwrap();
        for (number, seed) in seeds().iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

/// A driver that gives up early would pass every other test.
#[test]
fn the_seeds_are_read_through() {
    let frames = |file: &Vec<u8>| tracer::recording::read(file.as_slice()).unwrap().frames.len();
    assert!(seeds::framing().iter().all(|file| frames(file) > 0));
    assert!(seeds::records().iter().all(|seed| drivers::recordings::records(seed)));
    let name = |frame: tracer::model::Frame| frame.name().into_owned();
    let python = seeds::python().into_iter().filter_map(|seed| drivers::runtimes::python(&seed));
    assert_eq!(python.map(name).collect::<Vec<_>>(), ["leak"; 6]);
    let java = seeds::hotspot().into_iter().flat_map(|seed| drivers::runtimes::hotspot(&seed));
    assert_eq!(java.map(name).collect::<Vec<_>>(), ["A.A"; 6]);
}
