//! The two reasons for which a test may end early.

use std::fs::OpenOptions;
use std::io::Write;
use std::{env, thread};

/// Ends the test as skipped. Only for hardware that is missing: software comes from
/// `cargo xtask setup`, and its absence is a failure.
#[macro_export]
macro_rules! skip_for_missing_hardware {
    ($what:expr) => {{
        $crate::note_missing_hardware($what);
        return;
    }};
}

/// Ends the test unless it runs under `cargo xtask vm`. Mark such a test `#[ignore]` and build its
/// fixtures above this line: the guest has no compiler, so xtask runs that part on the host first.
#[macro_export]
macro_rules! only_in_guest {
    () => {
        if !$crate::in_guest() {
            return;
        }
    };
}

pub fn in_guest() -> bool {
    env::var_os("TRACE_TEST_GUEST").is_some()
}

/// Adds the running test to the list that `cargo xtask test` prints.
pub fn note_missing_hardware(what: &str) {
    let line = format!("{}: needs {what}\n", thread::current().name().unwrap_or("a test"));
    eprint!("skipped {line}");
    if let Some(path) = env::var_os("TRACE_TEST_SKIPS") {
        let list = OpenOptions::new().create(true).append(true).open(path);
        list.and_then(|mut list| list.write_all(line.as_bytes())).expect("the skip is listed");
    }
}
