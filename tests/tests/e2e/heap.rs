//! Exact counts and bytes, under every way of calling the allocator.

use std::fs;
use std::process::Command;

use tracer_tests::*;

fn totals(rounds: u64) -> Command {
    let mut job = Fixture::new("heap/totals.c").command();
    job.arg(rounds.to_string());
    job
}

/// `rounds` is a multiple of 100.
fn assert_totals_by_site(recording: &Recording, rounds: u64) {
    assert_eq!(recording.number("/quality/lost_events"), 0);
    assert_eq!(recording.number("/quality/incomplete_stacks"), 0);
    assert_eq!(recording.json()["quality"]["mode"], "exact");
    let calls = 4 * rounds;
    let (bytes, counts) = (recording.folded("allocated"), recording.folded_counts("allocated"));
    for (site, expected) in [
        ("by_malloc", calls * 131 / 2),
        ("by_calloc", calls * 120),
        ("by_realloc", calls * 600),
        ("by_memalign", calls * 72),
        ("leak_some", calls * 50),
    ] {
        bytes.assert_under(&["worker", site], expected);
        counts.assert_under(&["worker", site], calls);
    }
    let live = recording.folded("live");
    live.assert_under(&["worker", "leak_some"], calls / 100 * 50);
    live.assert_under(&["worker"], calls / 100 * 50);
}

#[test]
fn a_million_allocations_match_by_attach() {
    let recording = Recording::by_attach(totals(50_000), &[]);
    assert_totals_by_site(&recording, 50_000);
    assert_eq!(recording.number("/heap/total_allocations"), 1_000_000);
    assert_eq!(recording.number("/heap/total_deallocations"), 998_000);
    assert_eq!(recording.number("/heap/total_bytes_allocated"), 181_500_000);
    assert_eq!(recording.number("/heap/total_bytes_deallocated"), 181_400_000);
    assert_eq!(recording.number("/heap/current_live"), 2000);
    assert_eq!(recording.number("/heap/current_live_bytes"), 100_000);
    let size = fs::metadata(recording.path()).unwrap().len();
    assert!(size < 100_000, "the recording has {size} bytes for five stacks");
}

#[test]
fn a_million_allocations_match_by_run() {
    assert_totals_by_site(&Recording::by_run(totals(50_000), &[]), 50_000);
}

#[test]
fn a_few_thousand_allocations_match() {
    assert_totals_by_site(&Recording::by_attach(totals(200), &[]), 200);
    assert_totals_by_site(&Recording::by_run(totals(200), &[]), 200);
}

#[test]
fn every_function_of_the_family_counts_once() {
    let recording = Recording::by_attach(scenario("heap/calls.c", "family"), &[]);
    let live = recording.folded("live");
    let sites = [
        ("call_malloc", 101),
        ("call_calloc", 102),
        ("call_realloc", 103),
        ("call_reallocarray", 104),
        ("call_posix_memalign", 105),
        ("call_posix_memalign_small", 106),
        ("call_aligned_alloc", 128),
        ("call_memalign", 107),
        ("call_valloc", 108),
        ("call_pvalloc", 4096),
        ("call_strdup", 10),
        ("call_malloc_zero", 0),
    ];
    for (site, bytes) in sites {
        live.assert_under(&["main", "family", site], bytes);
    }
    assert_eq!(recording.number("/heap/total_allocations"), sites.len() as u64);
    assert_eq!(recording.number("/heap/total_deallocations"), 0);
}

#[test]
fn a_realloc_is_one_free_and_one_allocation() {
    let recording = Recording::by_attach(scenario("heap/calls.c", "reallocs"), &[]);
    let allocated = recording.folded("allocated");
    for (site, bytes) in [
        ("first", 100),
        ("moved", 5000),
        ("shrunk", 4000),
        ("mapped", 1 << 20),
        ("remapped", 8 << 20),
        ("to_nothing", 77),
    ] {
        allocated.assert_under(&["reallocs", site], bytes);
    }
    assert_eq!(recording.folded("live").total(), (8 << 20) + 24);
    assert_eq!(recording.number("/heap/total_allocations"), 7);
    assert_eq!(recording.number("/heap/total_deallocations"), 5);
}

#[test]
fn a_failed_call_counts_nothing_and_frees_nothing() {
    let recording = Recording::by_attach(scenario("heap/calls.c", "failures"), &[]);
    recording.folded("live").assert_under(&["survivor"], 300);
    assert_eq!(recording.number("/heap/total_bytes_allocated"), 300);
    assert_eq!(recording.number("/heap/total_allocations"), 1);
    assert_eq!(recording.number("/heap/total_deallocations"), 0);
}

#[test]
fn frees_of_older_blocks_are_counted_apart() {
    let recording = Recording::by_attach(scenario("heap/calls.c", "older"), &[]);
    assert_eq!(recording.number("/heap/total_deallocations"), 0);
    assert_eq!(recording.number("/heap/current_live_bytes"), 900);
    assert_eq!(recording.number("/quality/older_frees"), 100);
}

#[test]
fn each_view_shows_its_own_moment() {
    let recording = Recording::by_attach(scenario("heap/calls.c", "views"), &["--free-stacks"]);
    let sites = ["before_spike", "spike", "after_spike", "release"];
    for (view, expected) in [
        ("live", [1000, 0, 2000, 0]),
        ("peak", [1000, 50_000, 0, 0]),
        ("allocated", [1000, 50_000, 2000, 0]),
        ("freed", [0, 0, 0, 50_000]),
    ] {
        let folded = recording.folded(view);
        assert_eq!(sites.map(|site| folded.under(&[site])), expected, "{view}:\n{folded}");
    }
    assert_eq!(recording.number("/heap/peak_live_bytes"), 51_000);
    assert_eq!(recording.number("/heap/peak_live"), 2);
}

/// With nothing in the threads' caches, a freed address goes straight to another thread.
fn race(name: &str) -> Command {
    let mut job = scenario("heap/threads.c", name);
    job.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    job
}

/// glibc takes each of the four threads' caches by a private route, and gives it back by `free`.
fn assert_no_free_unmatched(recording: &Recording) {
    assert!(recording.number("/quality/older_frees") <= 4);
    assert_eq!(recording.number("/quality/unseen_frees"), 0);
}

#[test]
fn blocks_freed_by_other_threads_are_matched() {
    let recording = Recording::by_attach(race("swapped"), &[]);
    assert_eq!(recording.number("/quality/lost_events"), 0);
    recording.folded("allocated").assert_under(&["swap_blocks", "produce"], 80_000 * 2000);
    recording.folded("live").assert_under(&["swap_blocks"], 2000);
    assert_no_free_unmatched(&recording);
}

#[test]
fn an_address_reused_during_a_realloc_is_not_confused() {
    let recording = Recording::by_attach(race("moving"), &[]);
    assert_eq!(recording.number("/quality/lost_events"), 0);
    recording.folded("allocated").assert_under(&["move_blocks"], 80_000 * 6500);
    recording.folded("live").assert_under(&["move_blocks"], 0);
    assert_no_free_unmatched(&recording);
}

#[test]
fn tracing_outlives_the_main_thread() {
    // A libc of its own, so that no other test's detach falls between the exit and the new probes.
    let folder = scratch();
    fs::copy("/lib/x86_64-linux-gnu/libc.so.6", folder.path().join("libc.so.6")).unwrap();
    let job = || {
        let mut job = scenario("heap/threads.c", "main_exits_after_attach");
        job.env("LD_LIBRARY_PATH", folder.path());
        job
    };
    for recording in [Recording::by_attach(job(), &[]), Recording::by_run(job(), &[])] {
        recording.folded("live").assert_under(&["orphan", "orphan_leak"], 12_300);
    }
}

#[test]
fn attaches_after_the_main_thread_has_exited() {
    let recording =
        Recording::by_attach(scenario("heap/threads.c", "main_exits_before_attach"), &[]);
    recording.folded("live").assert_under(&["orphan", "orphan_leak"], 12_300);
}

#[test]
fn probes_the_mapped_libc_after_it_is_replaced_on_disk() {
    let folder = scratch();
    let (libc, program) = (folder.path().join("libc.so.6"), folder.path().join("leak"));
    fs::copy("/lib/x86_64-linux-gnu/libc.so.6", &libc).unwrap();
    fs::copy(Fixture::new("heap/leak.c").build(), &program).unwrap();
    let mut job = Job::start(Command::new(&program).env("LD_LIBRARY_PATH", folder.path()));
    fs::remove_file(&program).unwrap();
    fs::remove_file(&libc).unwrap();
    fs::copy("/lib/x86_64-linux-gnu/libm.so.6", &libc).unwrap();

    let tracer = Tracer::attach(job.pid(), &[]);
    job.go();
    let live = tracer.stop().folded("live");
    live.assert_under(&["_start", "main", "lose_blocks"], 100_000);
    job.finish().success();
}

#[test]
fn cpp_new_counts_once_and_exceptions_survive() {
    let recording = Recording::by_attach(Fixture::new("heap/objects.cpp").command(), &[]);
    let live = recording.folded("live");
    live.assert_under(&["main", "shop::one"], 8);
    live.assert_under(&["main", "shop::aligned"], 256);
    live.assert_under(&["main", "shop::quiet"], 33);
    live.assert_under(&["main", "shop::Basket<int>::fill"], 100);
    assert_eq!(live.total(), 397, "{live}");
    recording.folded("allocated").assert_under(&["shop::balanced"], 5000);
}

#[test]
fn rust_allocations_count_once() {
    let live = Recording::by_attach(Fixture::new("heap/boxes.rs").command(), &[]).folded("live");
    for (site, bytes) in [("boxed", 700), ("zeroed", 900), ("aligned", 512), ("grown", 3000)] {
        live.assert_under(&[&format!("boxes::store::{site}")], bytes);
    }
}

#[test]
fn agrees_with_valgrind_on_sqlite() {
    const SQL: &str = "create table t(a, b);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)
        insert into t select i, printf('%.*c', i % 300, 'x') from n;
        create index by_b on t(b); select count(distinct b), length(group_concat(a)) from t;";
    let arguments = ["-init", "/dev/null", "-batch", ":memory:", SQL];
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--run-libc-freeres=no", "--undef-value-errors=no", "sqlite3"]).args(arguments);
    let valgrind = finish(&mut valgrind).success();
    let numbers_after = |label: &str| -> Vec<u64> {
        let line = valgrind.stderr.split_once(label).unwrap().1.lines().next().unwrap();
        line.replace(',', "").split(' ').filter_map(|word| word.parse().ok()).collect()
    };

    let recording = Recording::by_run(Command::new("sqlite3").args(arguments), &[]);
    assert_eq!(recording.job_stdout, valgrind.stdout);
    let heap = |key: &str| recording.number(&format!("/heap/{key}"));
    let totals = ["total_allocations", "total_deallocations", "total_bytes_allocated"];
    assert_eq!(totals.map(heap).to_vec(), numbers_after("total heap usage:"));
    assert_eq!(
        ["current_live_bytes", "current_live"].map(heap).to_vec(),
        numbers_after("in use at exit:")
    );
}
