//! Whole native stacks with no frame pointers, and their names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tracer_tests::*;

const CUT: &str = "[incomplete stack]";

fn shape(name: &str) -> Recording {
    Recording::by_attach(scenario("stacks/shapes.c", name), &[])
}

fn plugin(private: &str, pad: u32, flags: &[&str]) -> PathBuf {
    let defines =
        [&format!("-DPRIVATE={private}"), &format!("-DPAD={pad}"), "-fno-toplevel-reorder"];
    Fixture::new("stacks/plugin.c").library("libplugin.so").flags(&defines).flags(flags).build()
}

fn host(libraries: &[&Path]) -> Recording {
    Recording::by_attach(Fixture::new("stacks/host.c").command().args(libraries), &[])
}

#[test]
fn six_hundred_frames_are_all_there() {
    let recording = shape("deep");
    let live = recording.folded("live");
    live.assert_under(&[&["_start", "main"][..], &["descend"; 600], &["leaf"]].concat(), 1000);
    live.assert_under(&["descend"; 601], 0);
    assert_eq!(recording.number("/quality/incomplete_stacks"), 0);
}

#[test]
fn a_stack_too_deep_to_follow_is_marked() {
    let recording = shape("bottomless");
    let innermost = [&[CUT][..], &["descend"; 511], &["leaf"]].concat();
    recording.folded("live").assert_under(&innermost, 1000);
    assert!(recording.number("/quality/incomplete_stacks") > 0);
}

#[test]
fn code_without_unwind_tables_is_followed_by_its_instructions() {
    shape("untabled").folded("live").assert_under(&["_start", "untabled", "opaque", "leaf"], 1000);
}

#[test]
fn code_with_neither_a_table_nor_a_symbol_cuts_the_stack_and_says_so() {
    let folder = scratch();
    let program = folder.path().join("shapes");
    let built = Fixture::new("stacks/shapes.c").build();
    finish(Command::new("objcopy").arg("--strip-symbol=opaque").arg(built).arg(&program)).success();
    let recording = Recording::by_attach(Command::new(program).arg("untabled"), &[]);
    recording.folded("live").assert_under(&[CUT, "shapes", "leaf"], 1000);
    assert!(recording.number("/quality/incomplete_stacks") > 0);
    assert!(recording.text().contains("incomplete"), "{}", recording.text());
}

#[test]
fn unusual_frames_are_walked_through() {
    let live = shape("frames").folded("live").through(&["_start", "main", "frames"]);
    live.assert_under(&["big_frame", "leaf"], 1000);
    live.assert_under(&["variable_frame", "leaf"], 2000);
    live.assert_under(&["realigned_frame", "leaf"], 1000);
    live.assert_under(&["interrupted", "in_handler", "leaf"], 1000);
    live.assert_under(&["ends_in_a_call", "never_returns", "leaf"], 1000);
}

#[test]
fn inlined_calls_have_their_own_frames_and_lines() {
    let mut job = Fixture::new("stacks/shapes.c").flags(&["-g"]).command();
    let recording = Recording::by_attach(job.arg("inlined"), &[]);
    recording
        .folded("live")
        .assert_under(&["main", "inlined", "outer_inline", "inner_inline"], 555);
    let report = recording.text();
    for tag in ["outer call", "inner call", "allocation"] {
        let place = tagged_line("stacks/shapes.c", tag);
        assert!(names(&report, &place), "no {place} in\n{report}");
    }
}

#[test]
fn a_library_loaded_after_the_attach_is_walked_and_named() {
    let live = host(&[&plugin("apple", 200, &[])]).folded("live");
    live.assert_under(&["_start", "main", "call_plugin", "plugin_entry", "apple"], 10_000);
}

#[test]
fn a_library_at_an_unloaded_one_s_address_gets_its_own_names_and_rules() {
    let recording = host(&[&plugin("apple", 200, &[]), &plugin("mango", 400, &[])]);
    let places: Vec<&str> =
        recording.job_stdout.lines().filter(|it| it.starts_with("at ")).collect();
    assert_eq!(places[0], places[1], "the fixture did not reuse the address");
    let live = recording.folded("live").through(&["_start", "main", "call_plugin", "plugin_entry"]);
    live.assert_under(&["apple"], 10_000);
    live.assert_under(&["mango"], 20_000);
}

#[test]
fn a_stripped_frame_is_an_offset_and_not_its_neighbour() {
    let live = host(&[&plugin("apple", 200, &["-s"])]).folded("live");
    let stack = live.heaviest(&["main", "plugin_entry"]);
    let entry = stack.iter().position(|frame| names(frame, "plugin_entry")).unwrap();
    assert!(stack[entry + 1].starts_with("libplugin.so+0x"), "{stack:?}");
    live.assert_under(&["plugin_entry", "plugin_entry"], 0);
}

/// Strips a copy of `library`, and links it to a file beside it with the symbols of `symbols`.
fn split_debug(library: &Path, symbols: &Path, folder: &Path) -> PathBuf {
    let (stripped, debug) = (folder.join("libplugin.so"), folder.join("libplugin.debug"));
    let keep_debug =
        |from: &Path| finish(Command::new("objcopy").arg("--only-keep-debug").args([from, &debug]));
    keep_debug(library).success();
    let link = format!("--add-gnu-debuglink={}", debug.display());
    finish(Command::new("objcopy").args(["--strip-all", &link]).args([library, &stripped]))
        .success();
    keep_debug(symbols).success();
    stripped
}

#[test]
fn names_come_from_a_debuglink() {
    let (folder, library) = (scratch(), plugin("apple", 200, &["-g"]));
    let recording = host(&[&split_debug(&library, &library, folder.path())]);
    recording.folded("live").assert_under(&["plugin_entry", "apple"], 10_000);
}

#[test]
fn the_debug_file_of_another_build_is_not_believed() {
    let (library, other) = (plugin("apple", 200, &["-g"]), plugin("mango", 200, &["-g"]));
    let folder = scratch();
    let live = host(&[&split_debug(&library, &other, folder.path())]).folded("live");
    live.assert_under(&["mango"], 0);
    live.assert_under(&["plugin_entry"], 10_000);
}

/// libc's private functions are named only in libc6-dbg's files.
#[test]
fn names_come_from_a_debug_file_by_build_id() {
    let live = Recording::by_attach(Fixture::new("heap/leak.c").command(), &[]).folded("live");
    live.assert_under(&["__libc_start_call_main", "main", "lose_blocks"], 100_000);
}

#[test]
fn a_recording_needs_none_of_the_job_s_files() {
    let folder = scratch();
    let program = folder.path().join("leak");
    fs::copy(Fixture::new("heap/leak.c").flags(&["-no-pie"]).build(), &program).unwrap();
    let recording = Recording::by_run(Command::new(&program), &[]);
    drop(folder);
    recording.folded("live").assert_under(&["main", "lose_blocks"], 100_000);
}
