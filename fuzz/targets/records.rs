#![no_main]

tracer_fuzz::target!(recordings::records);

libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    tracer_fuzz::mutate::records(input, size, most, seed)
});
