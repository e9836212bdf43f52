//! What sampled mode sees. With one sample a byte it takes every block, so figures are exact.

use std::fs;
use std::process::Command;

use tracer_tests::*;

const LEAKS: &str = "sampled/leaks.c";
const SAMPLED: &[&str] = &["--mode", "sampled"];
pub const EVERY_BLOCK: &[&str] = &["--mode", "sampled", "--sample-bytes", "1"];
const ALLOCATORS: [&str; 3] = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];

/// The start of the gate's code in a process.
pub fn gate_of(pid: u32) -> Option<u64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
    let line = maps.lines().find(|line| line.contains("trace-gate"))?;
    u64::from_str_radix(line.split('-').next()?, 16).ok()
}

/// One estimate of 200 MB has a standard error of 5%, and is off by 15% once in 300 runs.
fn assert_within_15_percent(name: &str, exact: u64) {
    let mut estimates = [0, 1, 2].map(|_| {
        let recording = Recording::by_attach(scenario(LEAKS, name), SAMPLED);
        assert_eq!(recording.json()["quality"]["mode"], "sampled");
        assert_eq!(recording.json()["quality"]["sample_bytes"], 512 << 10);
        let live = recording.folded("live");
        assert_eq!(live.under(&["main", name, "leak"]), live.total(), "{live}");
        live.total()
    });
    estimates.sort_unstable();
    assert!(estimates[1].abs_diff(exact) < exact * 15 / 100, "{estimates:?} for {exact}");
}

#[test]
fn a_leak_of_tiny_blocks_is_within_15_percent() {
    assert_within_15_percent("tiny", 200_000_000);
}

#[test]
fn a_leak_of_large_blocks_is_within_15_percent() {
    assert_within_15_percent("large", 200_000_000);
}

#[test]
fn a_leak_of_mixed_blocks_is_within_15_percent_of_exact_mode() {
    let exact = Recording::by_attach(scenario(LEAKS, "mixed"), &["--buffer", "256MiB"]);
    assert_within_15_percent("mixed", exact.number("/heap/current_live_bytes"));
}

#[test]
fn estimates_of_bytes_and_counts_have_no_bias() {
    // 50,000 samples: a standard error of under 0.5%.
    let flags = ["--mode", "sampled", "--sample-bytes", "4000"];
    let recording = Recording::by_run(scenario(LEAKS, "tiny"), &flags);
    for site in ["leak", "churn"] {
        let bytes = recording.folded("allocated").under(&[site]);
        let count = recording.folded_counts("allocated").under(&[site]);
        assert!(bytes.abs_diff(200_000_000) < 6_000_000, "{site}: {bytes}");
        assert!(count.abs_diff(5_000_000) < 150_000, "{site}: {count}");
    }
    assert!(recording.text().contains("estimate"));
}

fn live_under_main(recording: &Recording) -> String {
    recording.folded("live").through(&["main"]).to_string()
}

#[test]
fn every_function_has_exact_mode_s_stack_however_it_is_bound() {
    let linkings: [&[&str]; 4] = [
        &["-Wl,-z,lazy"],
        &["-Wl,-z,now,-z,relro"],
        &["-fno-plt"],
        &["-fno-pie", "-no-pie", "-Wl,-z,noseparate-code"],
    ];
    for flags in linkings {
        let job = || {
            let mut job = Fixture::new("heap/calls.c").flags(flags).command();
            job.arg("family");
            job
        };
        let exact = live_under_main(&Recording::by_attach(job(), &[]));
        assert_eq!(live_under_main(&Recording::by_attach(job(), EVERY_BLOCK)), exact, "{flags:?}");
        assert_eq!(live_under_main(&Recording::by_run(job(), EVERY_BLOCK)), exact, "{flags:?}");
    }
}

#[test]
fn more_samples_than_the_gate_holds_are_owned_up_to() {
    let flags = ["--mode", "sampled", "--sample-bytes", "1", "--buffer", "256MiB"];
    let recording = Recording::by_attach(scenario(LEAKS, "crowd"), &flags);
    assert!((450_000..600_000).contains(&recording.number("/heap/current_live")));
    assert!(recording.text().contains("--sample-bytes"), "{}", recording.text());
}

#[test]
fn a_realloc_moves_fails_or_frees_and_errno_is_the_allocator_s() {
    let recording = Recording::by_attach(scenario(LEAKS, "reallocs"), EVERY_BLOCK);
    let live = recording.folded("live");
    live.assert_under(&["grow"], 5_000_000);
    live.assert_under(&["first"], 1000);
    assert_eq!(recording.number("/heap/total_allocations"), 5);
    assert_eq!(recording.number("/heap/total_deallocations"), 3);
}

#[test]
fn new_and_delete_count_once_and_throw_with_any_allocator() {
    for allocator in [""].into_iter().chain(ALLOCATORS) {
        let mut job = Fixture::new("sampled/objects.cpp").command();
        // Debian's mimalloc is built as C, and aborts where the others throw.
        job.env("LD_PRELOAD", allocator).args((!allocator.contains("mimalloc")).then_some("throw"));
        let recording = Recording::by_attach(job, EVERY_BLOCK);
        let live = recording.folded("live");
        for (site, bytes) in [("one", 100), ("aligned", 256), ("quiet", 33), ("balanced", 0)] {
            assert_eq!(live.under(&[site]), bytes, "{site} with {allocator}:\n{live}");
        }
        assert_eq!(recording.folded("allocated").under(&["balanced"]), 5256, "{allocator}");
    }
}

#[test]
fn the_job_s_own_mappings_are_exact_and_its_allocator_s_are_not_counted() {
    let live = |name, preload| {
        let mut job = scenario("heap/mappings.c", name);
        job.env("LD_PRELOAD", preload);
        Recording::by_attach(job, EVERY_BLOCK).folded("live").total()
    };
    assert_eq!(live("maps", ""), 41 * 4096);
    assert_eq!(live("remaps", ""), 310 * 4096);
    for allocator in ["", ALLOCATORS[0]] {
        assert_eq!(live("through_malloc", allocator), (4 << 20) + 6_000_000, "{allocator}");
    }
}

#[test]
fn a_library_loaded_later_is_seen_from_its_constructor_on() {
    let mut job = scenario(LEAKS, "loads");
    job.env("PLUGIN", Fixture::new("sampled/plugin.c").library("libplugin.so").build());
    let live = Recording::by_attach(job, EVERY_BLOCK).folded("live");
    live.assert_under(&["main", "loads", "plugin_start"], 1400);
    live.assert_under(&["main", "loads", "plugin_swap"], 900);
    live.assert_under(&["first"], 0);
}

#[test]
fn a_library_without_code_does_not_hide_the_allocator_behind_it() {
    let data = Fixture::new("sampled/data.c").flags(&["-nostdlib"]).library("libdata.so").build();
    let mut job = scenario(LEAKS, "small");
    job.env("LD_PRELOAD", data);
    assert_eq!(Recording::by_attach(job, EVERY_BLOCK).folded("live").total(), 1000);
}

#[test]
fn a_free_through_a_saved_pointer_is_no_leak() {
    let recording = Recording::by_attach(scenario(LEAKS, "pointers"), EVERY_BLOCK);
    // Only the last block's address has not been used again.
    assert_eq!(recording.folded("live").total(), 500);
    assert!(recording.text().contains("past the gate"), "{}", recording.text());
}

/// Returns once the collector is done with what it has begun, such as taking in a process.
fn settle(tracer: &Tracer) {
    tracer.signal(Signal::USR1);
    tracer.expect_stderr("this report is in");
}

#[test]
fn a_forked_child_has_only_its_own_blocks() {
    let mut job = Job::start(scenario(LEAKS, "forks"));
    let tracer = Tracer::attach(job.pid(), EVERY_BLOCK);
    job.go();
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
    assert!(gate_of(children.trim().parse().unwrap()).is_some());
    settle(&tracer);
    job.release();
    job.expect_stdout("leaked");
    let live = tracer.stop().folded("live");
    live.assert_under(&["forks", "first"], 1000);
    live.assert_under(&["forks", "leak"], 3000);
    job.finish().success();
}

#[test]
fn a_new_program_gets_a_new_gate() {
    let mut tracer = Tracer::run(scenario(LEAKS, "execs"), EVERY_BLOCK);
    tracer.expect_stdout("ready");
    tracer.send_line("");
    tracer.expect_stdout("ready");
    settle(&tracer);
    let live = tracer.wait().success().folded("live");
    live.assert_under(&["small", "leak"], 3000);
    live.assert_under(&["first"], 0);
}

#[test]
fn a_second_recording_reuses_the_gate_and_two_at_once_are_refused() {
    let mut job = Job::start(scenario(LEAKS, "small"));
    let first = Tracer::attach(job.pid(), EVERY_BLOCK);
    attach(job.pid()).refused(&["another trace"]);
    job.go();
    assert_eq!(first.stop().folded("live").total(), 1000);
    let gate = gate_of(job.pid());

    let second = Tracer::attach(job.pid(), EVERY_BLOCK);
    job.go();
    assert_eq!(second.stop().folded("live").total(), 2000);
    assert_eq!(gate_of(job.pid()), gate);
    job.finish().success();
}

#[test]
fn python_frames_and_arenas_are_there() {
    let mut job = python("3.12");
    job.env("PYTHONPATH", fixture("python")).arg(fixture("sampled/hoard.py"));
    let live = Recording::by_attach(job, SAMPLED).folded("live");
    let (blocks, arenas) = (live.under(&["hoard_bytes"]), live.under(&["hoard_floats"]));
    assert!(blocks.abs_diff(100_000_000) < 100_000, "{live}");
    // A million floats take 32 MB, and their list 8.
    assert!((36_000_000..48_000_000).contains(&arenas), "{live}");
}

fn attach(pid: u32) -> Finished {
    let folder = scratch();
    let mut attach = trace();
    attach.args(["attach", "--duration", "1s", &pid.to_string()]).args(SAMPLED);
    finish(attach.current_dir(folder.path()))
}

fn run(job: &Command) -> Finished {
    let folder = scratch();
    let mut run = trace();
    run.arg("run").args(SAMPLED).arg("--").arg(job.get_program()).args(job.get_args());
    finish(run.current_dir(folder.path()))
}

#[test]
fn what_cannot_have_a_gate_is_refused_with_the_mode_to_use() {
    let linked_statically = Fixture::new("heap/leak.c").flags(&["-static"]).command();
    let own_allocator = Fixture::new("sampled/own_malloc.c").command();
    assert_eq!(run(&linked_statically).refused(&["statically", "--mode pages"]).stdout, "");
    assert_eq!(run(&own_allocator).refused(&["into the program", "--mode pages"]).stdout, "");
    for (job, cause) in [
        (linked_statically, "statically"),
        (own_allocator, "into the program"),
        (scenario(LEAKS, "filtered"), "seccomp"),
    ] {
        let job = Job::start(job);
        attach(job.pid()).refused(&[cause, "--mode pages"]);
        assert_eq!(gate_of(job.pid()), None);
        job.finish().success();
    }
    for (flags, named) in
        [(["--sample-bytes", "0"], "1GiB"), (["--allocator", "alloc=a,size=arg0,free=b"], "exact")]
    {
        finish(trace().arg("run").args(SAMPLED).args(flags).arg("true")).refused(&[named]);
    }
}

#[test]
fn with_pymalloc_the_line_that_keeps_small_objects_is_named() {
    const SOURCE: &str = "python/service.py";
    let flags = ["--mode", "sampled", "--pymalloc", "--sample-bytes", "32KiB"];
    let recording = Recording::by_attach(python("system").arg(fixture(SOURCE)), &flags);
    let (keeps, worst) = (tagged_line(SOURCE, "keeps"), &recording.json()["suspects"][0]);
    assert!(passes_through(&stack(&worst["stack"]), &[&keeps]), "{}", recording.text());
    let kept = recording.folded_with("live", &["--kind", "pymalloc"]).under(&[&keeps]) as f64;
    assert!((0.8..1.2).contains(&(kept / (150_000.0 * 87.0))), "{}", recording.text());
}

#[test]
fn every_python_s_small_objects_are_counted_once_through_the_gate() {
    // `bytes` is a calloc, a product a malloc, and a `bytearray` grows by realloc, past 512 bytes too.
    let script = "import sys\nkept = [None] * 200\n\
        def small():\n for i in range(200): kept[i] = bytes(300); b'x' * (i + 200); bytes(600)\n\
        def grown():\n for i in range(50):\n  b = bytearray()\n  for _ in range(99): b += b'0123456789'\n\
        print('ready', flush=True); input(); small(); grown(); print('done', flush=True); sys.stdin.readline()";
    for version in PYTHON_VERSIONS {
        let flags = [EVERY_BLOCK, &["--pymalloc"]].concat();
        let recording = Recording::by_attach(python(version).args(["-c", script]), &flags);
        let (objects, blocks) =
            (recording.folded_with("live", &["--kind", "pymalloc"]), recording.folded("live"));
        // The interpreter keeps a few objects for reuse.
        assert!(
            (200 * 333..200 * 333 + 1000).contains(&objects.under(&["small"])),
            "{version}: {objects}"
        );
        assert!(
            objects.under(&["grown"]) + blocks.under(&["grown"]) < 1000,
            "{version}: {objects}{blocks}"
        );
        assert!(!recording.text().contains("Warning"), "{version}: {}", recording.text());
    }
}
