#![no_main]

use libfuzzer_sys::Corpus;

// Recordings that end early would crowd out those that have something to report.
libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    if tracer_fuzz::drivers::recordings::records(input) { Corpus::Keep } else { Corpus::Reject }
});

libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    tracer_fuzz::mutate::records(input, size, most, seed)
});
