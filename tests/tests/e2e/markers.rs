//! Ops that the job marks: with our header, our Python package, or a library's own calls.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use tracer_tests::*;

#[test]
fn the_header_s_registry_is_right_however_it_is_linked() {
    let stripped = ["-s", "-flto", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"];
    let second_file = fixture("markers/plugin.c");
    for flags in [&["-O0"][..], &stripped, &["-no-pie", "-masm=intel"]] {
        let program = Fixture::new("markers/registry.c").flags(&[second_file.to_str().unwrap()]);
        finish(&mut program.flags(flags).command()).success();
    }
}

#[test]
fn the_header_compiles_cleanly_under_strict_flags() {
    let strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"];
    for language in [["-xc", "-std=c99"], ["-xc++", "-std=c++11"], ["-xc", "-DTRACE_OP_DISABLE"]] {
        let mut gcc = Command::new("gcc");
        gcc.args(strict).args(language).arg(repository().join("markers/trace_op.h"));
        finish(&mut gcc).success();
    }
}

#[test]
fn scopes_nest_unwind_and_stay_on_their_thread() {
    let job = || Fixture::new("markers/scopes.cpp").flags(&["-s"]).command();
    for recording in [Recording::by_attach(job(), &[]), Recording::by_run(job(), &[])] {
        for (op, expected) in [
            ("opened before attach", (1, 100)),
            ("outer", (2, 3000)),
            ("inner", (1, 200)),
            ("throws", (1, 300)),
            ("nested", (0, 0)),
            ("name 1", (1, 11)),
            ("name 2", (1, 22)),
            ("other thread", (1, 400)),
            ("waiting", (0, 0)),
        ] {
            assert_eq!(recording.op(op), expected, "{op} in {:#}", recording.json()["ops"]);
        }
        assert!(recording.op("(none)").1 >= 110_000);
        assert!(recording.json().to_string().contains("after the threads"), "no snapshot");
    }
}

#[test]
fn markers_work_in_a_library_loaded_later() {
    let library = Fixture::new("markers/plugin.c").library("libmarked.so").build();
    let mut job = Fixture::new("stacks/host.c").command();
    let recording = Recording::by_attach(job.args([&library, &library]), &[]);
    assert_eq!(recording.op("in plugin"), (2, 3000), "{}", recording.tracer);
}

#[test]
fn nd4j_s_context_calls_need_no_flag() {
    let recording = Recording::by_attach(Fixture::new("markers/contexts.c").command(), &[]);
    let held = ["matmul", "conv2d", "softmax", "(none)"].map(|op| recording.op(op).1);
    assert_eq!(held, [100, 200, 300, 14_500]);
}

#[test]
fn flags_name_other_context_calls_and_functions() {
    let flags = ["--op-marker", "begin_stage:end_stage", "--op", "kernel_*"];
    let recording = Recording::by_attach(Fixture::new("markers/contexts.c").command(), &flags);
    let held = ["parse", "kernel_gemm", "matmul", "(none)"].map(|op| recording.op(op).1);
    assert_eq!(held, [500, 4000, 100, 10_000]);
}

/// The package as pip installs it, built once and then used by every version of Python.
fn installed_package() -> &'static Path {
    static SITE: OnceLock<std::path::PathBuf> = OnceLock::new();
    SITE.get_or_init(|| {
        let (source, site) = (scratch(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("trace_op"));
        let mut copy = Command::new("cp");
        finish(copy.arg("-rLT").arg(repository().join("markers/python")).arg(source.path()))
            .success();
        let mut pip = python("tools");
        pip.args(["-m", "pip", "install", "--no-index", "--no-build-isolation", "--upgrade"]);
        finish(pip.arg("--target").arg(&site).arg(source.path())).success();
        site
    })
}

fn python_job(version: &str) -> Command {
    let library = Fixture::new("python/native.c").library("libnative.so").build();
    let mut job = python(version);
    job.env("PYTHONPATH", installed_package()).arg(fixture("python/markers.py")).arg(library);
    job
}

#[test]
fn one_build_of_the_python_package_works_untraced_on_every_version() {
    for version in PYTHON_VERSIONS {
        let ended = finish(&mut python_job(version)).success();
        assert_eq!(ended.stderr, "", "{version}");
    }
}

#[test]
fn python_ops_follow_blocks_functions_generators_and_coroutines() {
    let recording = Recording::by_attach(python_job("3.12"), &[]);
    for (op, megabytes) in [
        ("before attach", 11),
        ("inner é", 2),
        ("raises", 0),
        ("decorated", 3),
        ("generator", 4),
        ("coroutine", 6),
        ("async generator", 7),
        ("left early", 0),
        ("stays open", 8),
    ] {
        assert_eq!(
            recording.op(op).1 / 1_000_000,
            megabytes,
            "{op} in {:#}",
            recording.json()["ops"]
        );
    }
    assert!(recording.json().to_string().contains("the end"), "no snapshot");
}

#[test]
fn stacks_are_grouped_and_filtered_by_op_and_by_thread() {
    let mut job = Job::start(Fixture::new("markers/scopes.cpp").command());
    let (main_thread, tracer) = (job.pid().to_string(), Tracer::attach(job.pid(), &[]));
    job.go();
    let recording = tracer.stop();
    let live = |flags: &[&str]| recording.folded_with("live", flags);
    assert_eq!(live(&["--only-op", "outer"]).total(), 3000);
    live(&["--group", "op"]).assert_under(&["outer", "main", "allocate"], 3000);
    live(&["--thread", &main_thread]).assert_under(&["allocate"], 53_633);
    live(&["--group", "thread"]).assert_under(&[&main_thread, "allocate"], 53_633);
}
