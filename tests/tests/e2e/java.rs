//! Java frames under each JVM: interpreted, and compiled by either compiler.

use std::process::Command;

use serde_json::Value;
use tracer_tests::*;

/// The JVM's flags, and the calls that it takes to get there.
type Tier = (&'static [&'static str], u32);
const INTERPRETED: Tier = (&["-Xint"], 0);
const C1: Tier = (&["-Xbatch", "-XX:TieredStopAtLevel=1"], 5000);
const C2: Tier = (&["-Xbatch", "-XX:-TieredCompilation"], 30_000);

fn frames(jdk: u32, (flags, warmup): Tier, scenario: &str) -> Command {
    let mut job = java(jdk);
    job.args(flags).args(["Frames", scenario, &warmup.to_string()]);
    job
}

fn at(method: &str, tag: &str) -> String {
    format!("Frames.{method} ({})", tagged_line("java/Frames.java", tag))
}

/// Asserts that `stack` is whole, and has just these frames from `Frames.main` on.
#[track_caller]
fn assert_ends_with(stack: &[String], main: &str, native: &str) {
    let start = stack.iter().position(|frame| names(frame, "Frames.main"));
    let java = &stack[start.unwrap_or_else(|| panic!("no main in {stack:?}"))..];
    let expected = [
        at("main", main),
        at("outer", "outer"),
        at("middle", "middle"),
        at("inner", native),
        format!("Frames.{native} (Frames.java)"),
    ];
    assert!(java.starts_with(&expected), "{stack:?}");
    assert!(names(&java[5], &format!("Java_Frames_{native}")), "{stack:?}");
    assert!(passes_through(stack, &["start_thread", "Frames.main"]), "{stack:?}");
}

fn thread_stack(incident: &Value, name: &str) -> Vec<String> {
    let threads = incident["threads"].as_array().unwrap();
    stack(&threads.iter().find(|thread| thread["name"] == name).expect(name)["stack"])
}

#[track_caller]
fn assert_bystanders(incident: &Value) {
    let napper = thread_stack(incident, "napper");
    let parked = ["start_thread", "java.lang.Thread.run", "Frames.nap", "LockSupport.park"];
    assert!(passes_through(&napper, &parked), "{napper:?}");
    let spinner = thread_stack(incident, "spinner");
    assert!(passes_through(&spinner, &["start_thread", "Frames.spin"]), "{spinner:?}");
}

#[test]
fn deflater_leak_is_named_before_and_after_compilation() {
    let compile = ["-Xbatch", "-XX:CompileThresholdScaling=0.02"];
    for (jdk, flags) in JDKS.into_iter().flat_map(|jdk| [(jdk, &[][..]), (jdk, &compile[..])]) {
        let mut job = java(jdk);
        let folder = scratch();
        let log = folder.path().join("compiled");
        job.args(flags).arg(format!("-Xlog:jit+compilation=debug:file={}", log.display()));
        let recording = Recording::by_attach(job.args(["-Xmn1g", "DeflaterLeak", "600"]), &[]);
        let path = ["DeflaterLeak.main", "DeflaterLeak.step", "Deflater.init", "deflateInit2_"];
        let live = recording.folded("live");
        // Releases of zlib differ in the size of their state.
        let leaked = live.under(&path);
        assert!(leaked >= 600 * 262_144 && leaked.is_multiple_of(600), "JDK {jdk}:\n{live}");
        live.assert_under(&["deflateInit2_"], leaked);
        assert!(jdk != 17 || leaked == 600 * 268_096, "{live}");
        live.assert_under(&["[incomplete stack]", "deflateInit2_"], 0);
        let compiled = std::fs::read_to_string(log).unwrap();
        assert!(flags.is_empty() || compiled.contains("DeflaterLeak::step"), "{compiled}");
        let report = recording.json();
        assert_eq!(report["processes"][0]["runtimes"][0], format!("HotSpot {jdk}"));
        assert!(report["ops"][0]["bytes_by_caller"]["java"].as_u64() >= Some(leaked), "{report}");
    }
}

/// Returns once the recording so far has `blocks` allocations under `path`.
fn await_blocks(tracer: &Tracer, path: &[&str], blocks: u64) {
    wait_until(&format!("{path:?} is recorded"), || {
        tracer.so_far(&["--view", "allocated", "--counts"]).under(path) >= blocks
    });
}

#[test]
fn allocations_have_every_frame_and_line_and_are_walked_in_the_kernel() {
    for (jdk, tier) in JDKS.into_iter().flat_map(|jdk| [INTERPRETED, C1, C2].map(|it| (jdk, it))) {
        let mut job = Job::start(frames(jdk, tier, "allocate"));
        let tracer = Tracer::attach(job.pid(), &["--buffer", "4MiB"]);
        job.release();
        job.expect_stdout("ran");
        await_blocks(&tracer, &["Java_Frames_take"], 20);
        // Copies of 2000 stacks would not fit in the ring.
        tracer.signal(Signal::STOP);
        job.release();
        job.expect_stdout("ran");
        tracer.signal(Signal::CONT);
        job.go();
        let live = tracer.stop().folded("live");
        let taken = live.through(&["Frames.inner", "Java_Frames_take"]);
        assert!(taken.total() == 2020 * 100, "JDK {jdk} {tier:?}:\n{live}");
        taken.0.iter().for_each(|(stack, _)| assert_ends_with(stack, "allocate", "take"));
        let called = at("called", "called");
        live.assert_under(&["start_thread", "Frames.main", "Java_Frames_callBack", &called], 777);
    }
}

#[test]
fn a_jni_crash_shows_its_java_caller_though_the_jvm_is_gone() {
    for (jdk, tier) in JDKS.into_iter().flat_map(|jdk| [INTERPRETED, C2].map(|it| (jdk, it))) {
        let mut job = Job::start(frames(jdk, tier, "crash"));
        let tracer = Tracer::attach(job.pid(), &["--mode", "off"]);
        tracer.signal(Signal::STOP);
        job.release();
        assert_eq!(job.finish().code(), 128 + 6);
        tracer.signal(Signal::CONT);
        let recording = tracer.wait().success();
        let incident = &recording.json()["incidents"][0];
        assert_eq!(incident["signal"], "SIGSEGV", "{incident}");
        assert_eq!(incident["threads"][0]["crashed"], true);
        assert_ends_with(&stack(&incident["threads"][0]["stack"]), "crash", "poke");
        assert_bystanders(incident);
    }
}

#[test]
fn a_jvm_that_trace_starts_is_found() {
    for jdk in JDKS {
        let mut tracer = Tracer::run(frames(jdk, C1, "crash"), &["--mode", "off"]);
        tracer.expect_stdout("ready");
        wait_until("the JVM is found", || tracer.report_so_far().to_string().contains("HotSpot"));
        tracer.send_line("");
        let recording = tracer.wait();
        let crashed = stack(&recording.json()["incidents"][0]["threads"][0]["stack"]);
        assert_ends_with(&crashed, "crash", "poke");
    }
}

#[test]
fn a_dump_shows_sleeping_and_running_java_threads() {
    for (jdk, tier) in JDKS.into_iter().flat_map(|jdk| [INTERPRETED, C2].map(|it| (jdk, it))) {
        let job = Job::start(frames(jdk, tier, "threads"));
        let dump = finish(trace().args(["dump", "--json", &job.pid().to_string()])).success();
        let dump: Value = serde_json::from_str(&dump.stdout).unwrap();
        assert_bystanders(&dump);
    }
}

#[test]
fn code_and_classes_that_are_freed_never_lend_their_names() {
    const SWEPT: Tier = (&["-Xbatch", "-XX:TieredStopAtLevel=1", "-XX:SweeperThreshold=0"], C1.1);
    const UNCOUNTED: Tier = (&["-Xint", "-XX:-UsePerfData"], 0);
    for (jdk, tier) in [(17, INTERPRETED), (17, SWEPT), (25, UNCOUNTED), (25, C1)] {
        let mut job = Job::start(frames(jdk, tier, "reload"));
        let tracer = Tracer::attach(job.pid(), &[]);
        for round in 1..=6 {
            job.release();
            job.expect_stdout("ran");
            await_blocks(&tracer, &["Java_Frames_take"], round * 10);
        }
        job.go();
        let live = tracer.stop().folded("live");
        for number in 10..16 {
            let path = [&format!("Plugin.work{number}"), "Java_Frames_take"];
            live.assert_under(&path, 10 * (1000 + number));
        }
    }
}
