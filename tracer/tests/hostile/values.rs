//! Whatever a user types for a flag or in a file is taken or refused, and never panics.

use proptest::prelude::*;
use tracer::capture::{DeclaredAllocator, OpMarker};
use tracer::cli::values::{parse_duration, parse_size};

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_refusal_says_what_to_give(text in "([0-9]{1,22}|[-.e :,=*]|[a-zA-Zµ€]{1,2}|inf|arg|alloc=|size=|free=|::){0,7}") {
        let errors = [parse_size(&text).err(), parse_duration(&text).err(), text.parse::<OpMarker>().err(), text.parse::<DeclaredAllocator>().err()];
        for error in errors.into_iter().flatten() {
            prop_assert!(["give", "as in", "example"].iter().any(|mend| error.contains(mend)), "{error}");
        }
    }

    #[test]
    fn sizes_and_times_mean_what_they_say(number in 1u64..1_000_000) {
        prop_assert_eq!(parse_size(&format!("{number}KiB")), Ok(number << 10));
        prop_assert_eq!(parse_duration(&format!("{number}ms")).unwrap().as_millis(), number.into());
    }

    #[test]
    fn suppressions_are_taken_or_refused_with_a_reason(text in "(leak:|[#*^$:\r\n\u{feff} ]|\\PC{1,3}){0,12}", bytes: Vec<u8>) {
        crate::drivers::values::suppressions(text.as_bytes());
        crate::drivers::values::suppressions(&bytes);
    }
}
