//! Each driver does with any bytes all that `trace` does with one kind of input, and panics if
//! that goes wrong. The crate in `fuzz` compiles this folder too.

pub mod binaries;
pub mod recordings;
pub mod runtimes;
pub mod values;

/// Takes a driver's choices off the front of its input. They are zero once that has run out.
fn take<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    std::array::from_fn(|_| input.split_off_first().copied().unwrap_or(0))
}

fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}
