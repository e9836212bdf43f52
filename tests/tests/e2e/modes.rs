//! Pages mode, and auto mode's choice.

use serde_json::json;
use tracer_tests::*;

const PAGES: &[&str] = &["--mode", "pages"];
const MIB: u64 = 1 << 20;

/// A run of pages is off by at most one sample of 256 KiB at each end.
#[track_caller]
fn assert_about(stacks: &Folded, path: &[&str], mebibytes: u64) {
    let found = stacks.under(path);
    assert!(
        found.abs_diff(mebibytes * MIB) <= MIB / 2,
        "{found} bytes under {path:?} in\n{stacks}"
    );
}

#[test]
fn only_pages_that_stay_are_charged_to_whoever_touched_them_first() {
    let recording = Recording::by_attach(scenario("modes/pages.c", "anonymous"), PAGES);
    let live = recording.folded("live");
    for (function, size) in [("kept", 16), ("second_owner", 4), ("by_the_kernel", 4)] {
        assert_about(&live, &["_start", "anonymous", function], size);
    }
    for function in ["unmapped", "advised", "zeros", "trimmed"] {
        assert!(live.under(&[function]) <= MIB / 4, "{function} in\n{live}");
    }
    assert_eq!(recording.json()["quality"]["mode"], "pages");
    assert!(recording.text().contains('±'), "{}", recording.text());
}

#[test]
fn a_huge_page_counts_in_full() {
    let recording = Recording::by_attach(scenario("modes/pages.c", "huge"), PAGES);
    assert_about(&recording.folded("live"), &["fill_huge"], 32);
}

#[test]
fn shared_file_and_copied_pages_are_told_apart() {
    let recording = Recording::by_attach(scenario("modes/pages.c", "kinds"), PAGES);
    let of_kind = |kind| recording.folded_with("live", &["--kind", kind]);
    assert_about(&of_kind("shared"), &["shares"], 8);
    assert_about(&of_kind("copy-on-write"), &["writes_copy"], 4);
    // The first fault in a file may map up to 2 MiB unnoticed.
    let read = of_kind("file").under(&["reads_file"]);
    assert!((13 * MIB..=17 * MIB).contains(&read), "{read}");
}

#[test]
fn a_forked_worker_s_reference_counts_are_named() {
    let recording = Recording::by_attach(python("3.11").arg(fixture("python/forked.py")), PAGES);
    let copied = recording.folded_with("live", &["--kind", "copy-on-write"]);
    let blamed = copied.under(&[&tagged_line("python/forked.py", "touch")]);
    assert!(blamed > 30 * MIB && blamed * 10 > copied.total() * 9, "{copied}");
}

#[track_caller]
fn assert_ranked_first(name: &str, steps: u64, path: &[&str]) -> Recording {
    let recording = Recording::by_attach(case(name, steps), PAGES);
    let live = recording.folded("live");
    assert!(passes_through(live.heaviest(&[]), path), "{live}");
    assert_eq!(recording.json()["verdict"]["result"], "leak", "{}", recording.text());
    assert!(
        passes_through(&stack(&recording.json()["suspects"][0]["stack"]), path),
        "{}",
        recording.text()
    );
    let control = Recording::by_attach(case(&format!("{name}-fixed"), steps), PAGES);
    assert!(control.folded("live").total() < live.total() / 10, "{}", control.text());
    assert_eq!(control.json()["suspects"], json!([]));
    recording
}

#[test]
fn pages_find_numpy_flatiter() {
    assert_ranked_first(
        "numpy_flatiter",
        20_000,
        &["step", "iter_ass_subscript", "PyArray_IterNew"],
    );
}

#[test]
fn pages_find_protobuf_bytesize() {
    assert_ranked_first("protobuf_bytesize", 600_000, &["step", "upb_util_HasUnsetRequired"]);
}

#[test]
fn pages_find_multidict_istr() {
    // Each new page is first touched by a short-lived iterator, whose slot the leaked string then
    // takes. So the line is right, and the native frames below it are the iterator's.
    let recording = assert_ranked_first("multidict_istr", 600_000, &["multidict_istr.py:9"]);
    assert!(recording.json()["verdict"]["advice"].to_string().contains("--pymalloc"));
}

#[test]
fn pages_find_polars_storage() {
    assert_ranked_first("polars_storage", 10_000, &["step", "extend"]);
}

#[test]
fn auto_stays_exact_for_a_job_that_allocates_little() {
    let recording =
        Recording::by_attach(Fixture::new("heap/leak.c").command(), &["--mode", "auto"]);
    recording.folded("live").assert_under(&["lose_blocks"], 100_000);
    assert_eq!(recording.json()["quality"]["mode"], "exact");
    assert!(recording.tracer.stderr.contains("chose exact"), "{}", recording.tracer);
}

#[test]
fn auto_steps_down_when_the_rate_rises_and_invents_no_leak() {
    let mut job = Job::start(scenario("modes/pages.c", "speeds_up"));
    let tracer = Tracer::attach(job.pid(), &["--mode", "auto"]);
    job.go();
    job.release();
    assert!(tracer.expect_stderr("pages mode").contains("allocations a second"));
    job.release();
    job.expect_stdout("leaked");
    let recording = tracer.stop();
    let live = recording.folded("live");
    live.assert_under(&["before_the_rush"], 0);
    assert_about(&live, &["kept"], 16);
    assert_eq!(recording.json()["quality"]["mode"], "pages");
    job.finish().success();
}

#[test]
fn after_a_step_down_aligned_blocks_take_over_their_pages_while_that_is_cheap() {
    let mut job = Job::start(scenario("modes/pages.c", "takes_over"));
    let tracer = Tracer::attach(job.pid(), &["--mode", "auto"]);
    job.release();
    tracer.expect_stderr("Pages mode blames");
    job.go();
    job.release();
    tracer.expect_stderr("aligned allocations a second");
    let live = tracer.stop().folded("live");
    assert_about(&live, &["successor"], 24);
    assert_about(&live, &["reserves"], 16);
    assert_about(&live, &["temporary"], 0);
    job.finish().success();
}

#[test]
fn auto_names_the_op_that_leaks_in_a_training_loop() {
    const STEPS: u64 = 60;
    let record = |leak: &[&str]| {
        let mut job = crate::ops::training();
        Recording::by_attach(job.arg(STEPS.to_string()).args(leak), &["--mode=auto"])
    };
    let leaking = record(&["leak"]);
    assert_eq!(leaking.json()["quality"]["mode"], "pages");
    assert_eq!(leaking.json()["suspects"][0]["op"], "aten::mm", "{}", leaking.text());
    let kept = leaking.folded("live").under(&["remember_similarity"]) / MIB;
    assert!((STEPS - 8..=STEPS + 3).contains(&kept), "{}", leaking.text());
    let healthy = record(&[]);
    assert_eq!(healthy.json()["suspects"], json!([]), "{}", healthy.text());
}

#[test]
fn auto_chooses_pages_where_no_allocator_can_be_probed() {
    let job = Fixture::new("modes/pages.c").flags(&["-static", "-s"]);
    let recording = Recording::by_attach(job.command().arg("huge"), &["--mode", "auto"]);
    assert!(recording.tracer.stderr.contains("cannot be probed"), "{}", recording.tracer);
    assert_about(&recording.folded("live"), &[], 32);
}
