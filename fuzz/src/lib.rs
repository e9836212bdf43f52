//! Coverage-guided fuzzing of the drivers that the tests share: `cargo xtask fuzz`.

#[path = "../../tracer/tests/hostile/drivers/mod.rs"]
pub mod drivers;
pub mod mutate;

/// Makes a program of a driver.
#[macro_export]
macro_rules! target {
    ($module:ident::$driver:ident) => {
        libfuzzer_sys::fuzz_target!(
            // libFuzzer's hook would abort even at a panic that `trace` catches, as of blazesym.
            init: drop(std::panic::take_hook()),
            |input: &[u8]| {
                $crate::drivers::$module::$driver(input);
            }
        );
    };
}
