//! The job's own `mmap`, `mremap` and `brk`.

use tracer_tests::*;

const PAGE: u64 = 4096;

fn assert_live_pages(name: &str, sites: &[(&str, u64)]) {
    let live = Recording::by_attach(scenario("heap/mappings.c", name), &[]).folded("live");
    for (site, pages) in sites {
        live.assert_under(&["main", name, site], pages * PAGE);
    }
    assert_eq!(live.total(), sites.iter().map(|(_, pages)| pages * PAGE).sum::<u64>(), "{live}");
}

#[test]
fn anonymous_mappings_are_followed_page_by_page() {
    assert_live_pages(
        "maps",
        &[
            ("kept", 3),
            ("unmapped", 0),
            ("holed", 11),
            ("trimmed", 17),
            ("failed", 0),
            ("of_a_file", 0),
            ("covered", 8),
            ("covering", 2),
        ],
    );
}

#[test]
fn a_mapping_given_back_without_libc_s_wrappers_is_no_leak() {
    let live = Recording::by_attach(scenario("heap/mappings.c", "raw_calls"), &[]).folded("live");
    live.assert_under(&["unmapped_by_system_call"], 0);
}

#[test]
fn a_remapping_replaces_the_old_range() {
    assert_live_pages("remaps", &[("grown", 300), ("shrunk", 4), ("refused", 6), ("gone", 0)]);
}

#[test]
fn the_break_moves_both_ways() {
    assert_live_pages("breaks", &[("move_break", 7)]);
}

#[test]
fn what_malloc_maps_is_not_counted_again() {
    let recording = Recording::by_attach(scenario("heap/mappings.c", "through_malloc"), &[]);
    assert_eq!(recording.folded("live").total(), (4 << 20) + 6_000_000);
    assert_eq!(recording.folded("allocated").total(), (6 << 20) + 6_000_000);
    assert_eq!(recording.number("/heap/total_allocations"), 102);
}
