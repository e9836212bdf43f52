//! The allocators that are found without flags.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tracer_tests::*;

const LIBRARIES: [(&str, &str); 3] = [
    ("jemalloc", "libjemalloc.so.2"),
    ("tcmalloc", "libtcmalloc_minimal.so.4"),
    ("mimalloc", "libmimalloc.so.2"),
];

/// The row of the report's `kinds`.
#[track_caller]
pub fn kind<'a>(recording: &'a Recording, name: &str) -> &'a Value {
    let kinds = &recording.json()["kinds"];
    let found = kinds.as_array().unwrap().iter().find(|kind| kind["name"] == name);
    found.unwrap_or_else(|| panic!("no kind {name} in {kinds}"))
}

fn linked(source: &str, library: &str) -> Command {
    Fixture::new(source).flags(&["-Wl,--no-as-needed", &format!("-l:{library}")]).command()
}

fn assert_totals(name: &str, mut job: Command) {
    let recording = Recording::by_attach(job.arg("200"), &[]);
    let (bytes, counts) = (recording.folded("allocated"), recording.folded_counts("allocated"));
    for (site, expected) in [
        ("by_malloc", 52_400),
        ("by_calloc", 96_000),
        ("by_realloc", 480_000),
        ("by_memalign", 57_600),
        ("leak_some", 40_000),
    ] {
        assert_eq!(bytes.under(&[site]), expected, "{name}, {site}:\n{bytes}");
        assert_eq!(counts.under(&[site]), 800, "{name}, {site}:\n{counts}");
    }
    assert_eq!(recording.number("/heap/total_allocations"), 4000, "{name}:\n{counts}");
    assert_eq!(recording.number("/heap/current_live_bytes"), 400, "{name}");
    assert_eq!(kind(&recording, name)["total_deallocations"], 3992, "{name}");
    recording.folded_with("live", &["--kind", name]).assert_under(&["worker", "leak_some"], 400);
}

#[test]
fn one_program_has_the_same_totals_under_every_shared_allocator() {
    assert_totals("malloc", Fixture::new("heap/totals.c").command());
    for (name, library) in LIBRARIES {
        assert_totals(name, linked("heap/totals.c", library));
    }
}

#[test]
fn it_has_them_under_musl_and_when_linked_statically() {
    assert_totals("musl", Fixture::new("heap/totals.c").musl().command());
    assert_totals("musl", Fixture::new("heap/totals.c").musl().flags(&["-static"]).command());
    assert_totals("malloc", Fixture::new("heap/totals.c").flags(&["-static"]).command());
}

#[test]
fn their_own_new_and_delete_are_counted_and_bad_alloc_is_still_caught() {
    let source = "allocators/operators.cpp";
    let jobs = LIBRARIES.map(|(name, library)| (name, linked(source, library)));
    for (name, mut job) in jobs.into_iter().chain([("malloc", Fixture::new(source).command())]) {
        // Debian builds mimalloc as C, which aborts where it should throw.
        job.args((name != "mimalloc").then_some("throw"));
        let recording = Recording::by_attach(job, &[]);
        let (all, live) = (recording.folded("allocated"), recording.folded("live"));
        for (site, bytes) in
            [("by_new", 40), ("by_array", 300), ("by_aligned", 256), ("by_nothrow", 40)]
        {
            assert_eq!(all.under(&["main", site]), 100 * bytes, "{name}, {site}:\n{all}");
        }
        assert_eq!(live.under(&["main", "leak_large"]), 100 << 20, "{name}:\n{live}");
        assert_eq!(live.total(), 100 << 20, "{name}:\n{live}");
    }
}

#[test]
fn an_allocator_that_is_loaded_later_is_found() {
    let mut command = Fixture::new("allocators/late.c").command();
    command.args(["libjemalloc.so.2", "mallocx", "dallocx"]);
    command.env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384");
    let mut job = Job::start(command);
    let tracer = Tracer::attach(job.pid(), &[]);
    let counted = |tracer: &Tracer| tracer.so_far(&["--kind", "jemalloc"]).under(&["use_library"]);
    wait_until("its blocks show", || {
        job.go();
        counted(&tracer) >= 5000
    });
    let recording = tracer.stop();
    let jemalloc = kind(&recording, "jemalloc");
    let number = |key: &str| jemalloc[key].as_u64().unwrap();
    assert_eq!(number("current_live_bytes"), number("current_live") * 500);
    assert!(number("current_live").abs_diff(number("total_deallocations")) <= 1, "{jemalloc}");
}

#[test]
fn redis_grows_as_it_says_itself() {
    let folder = scratch();
    let socket = folder.path().join("socket");
    let mut server = Command::new("redis-server");
    server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).current_dir(&folder);
    let server = Process::spawn(&mut server);
    let used_memory = || {
        let info =
            finish(Command::new("redis-cli").arg("-s").arg(&socket).args(["info", "memory"]));
        info.stdout.lines().find_map(|line| line.strip_prefix("used_memory:")?.parse::<u64>().ok())
    };
    wait_until("redis answers", || used_memory().is_some());
    let tracer = Tracer::attach(server.pid(), &[]);
    let before = used_memory().unwrap();
    let mut fill = Command::new("redis-benchmark");
    fill.arg("-s")
        .arg(&socket)
        .args("-q -t set -n 20000 -r 100000000 -d 1000 -P 50 -c 2".split(' '));
    finish(&mut fill).success();
    let grown = used_memory().unwrap() - before;
    let recording = tracer.stop();
    let seen = kind(&recording, "jemalloc")["current_live_bytes"].as_u64().unwrap();
    assert!(grown > 20_000_000 && seen.abs_diff(grown) < grown / 10, "{seen} of {grown}");
    assert_eq!(recording.number("/quality/lost_events"), 0);
}

#[test]
fn polars_storage_leaks_in_its_own_jemalloc() {
    let recording = Recording::by_attach(case("polars_storage", 300), &[]);
    let live = recording.folded_with("live", &["--kind", "jemalloc"]);
    let blamed = live.under(&["step", "extend"]);
    assert!(blamed.abs_diff(300 * 4800) < 300 * 48, "{blamed} bytes in\n{live}");
    assert!(blamed * 10 > recording.number("/heap/current_live_bytes") * 9, "{live}");
    let control = Recording::by_attach(case("polars_storage-fixed", 300), &[]);
    assert!(control.folded("live").under(&["step"]) < blamed / 10, "{}", control.text());
}

#[test]
fn multidict_istr_leaks_in_pymalloc() {
    let small = |environment| {
        // Debian's build is stripped, and has pymalloc inlined.
        let (packages, mut job) = (python_path(environment), python("system"));
        job.env("PYTHONPATH", packages.with_file_name("../lib/python3.11/site-packages"));
        job.args(case(environment, 3000).get_args());
        let recording = Recording::by_attach(job, &["--pymalloc"]);
        assert_eq!(kind(&recording, "pymalloc")["in_total"], false);
        recording.folded_with("live", &["--kind", "pymalloc", "--frames", "all"])
    };
    let live = small("multidict_istr");
    let blamed = live.under(&["step", "_ci_key_to_ident"]);
    assert!((3000 * 56..3000 * 62).contains(&blamed), "{blamed} bytes in\n{live}");
    assert!(blamed * 10 > live.total() * 9, "{live}");
    assert!(small("multidict_istr-fixed").under(&["step"]) < blamed / 20);
}

#[test]
fn pymalloc_is_counted_exactly_or_said_to_be_unseen() {
    let script = "import sys\nkept = [None] * 200\n\
        def leak():\n for i in range(200): kept[i] = bytes(300); bytes(400)\n\
        print('ready', flush=True); input(); leak(); print('done', flush=True); sys.stdin.readline()";
    let mut counted = Vec::new();
    for version in PYTHON_VERSIONS {
        let recording = Recording::by_attach(python(version).args(["-c", script]), &["--pymalloc"]);
        let mut live = recording.folded("live").under(&["leak"]);
        if recording.text().contains("PYTHONMALLOC=malloc") {
            assert!(!recording.json()["kinds"].to_string().contains("pymalloc"), "{version}");
            let mut job = python(version);
            job.env("PYTHONMALLOC", "malloc").args(["-c", script]);
            live = Recording::by_attach(job, &[]).folded("live").under(&["leak"]);
        } else {
            live += recording.folded_with("live", &["--kind", "pymalloc"]).under(&["leak"]);
            counted.push(version);
        }
        // The interpreter keeps a few objects for reuse.
        assert!((200 * 333..200 * 333 + 1000).contains(&live), "{version}: {live}");
    }
    assert!(counted.contains(&"system") && counted.len() > 3, "{counted:?}");
}

#[test]
fn python_has_its_own_table_of_allocators_back_afterwards() {
    let script = "import ctypes as c\ntable = (c.c_void_p * 5)()\n\
        def show(word): c.pythonapi.PyMem_GetAllocator(2, table); print(word, list(table), flush=True); input()\n\
        show('ready')\nwhile True: show('done')";
    let mut job = Process::spawn(python("system").args(["-c", script]));
    let before = job.expect_stdout("ready").replace("ready", "done");
    for mode in ["exact", "sampled"] {
        let tracer = Tracer::attach(job.pid(), &["--pymalloc", "--mode", mode]);
        job.send_line("");
        assert_ne!(job.expect_stdout("done"), before);
        tracer.stop();
        job.send_line("");
        assert_eq!(job.expect_stdout("done"), before);
    }
}

#[test]
fn device_memory_is_counted_beside_the_hosts() {
    let library = Fixture::new("allocators/cuda.c").library("libcuda.so").build();
    let job = Fixture::new("allocators/device.c").flags(&[library.to_str().unwrap()]).command();
    let recording = Recording::by_attach(job, &[]);
    for (name, site, bytes) in [
        ("cuda", "plain", 1 << 20),
        ("cuda", "driver", 2 << 20),
        ("cuda", "on_stream", 3 << 20),
        ("cuda-managed", "managed", 4 << 20),
        ("cuda-pinned", "pinned", 5000),
    ] {
        recording.folded_with("allocated", &["--kind", name]).assert_under(&[site], 10 * bytes);
        recording.folded_with("live", &["--kind", name]).assert_under(&[site], 5 * bytes);
    }
    assert_eq!(kind(&recording, "cuda")["total_allocations"], 30);
    assert_eq!(recording.number("/heap/current_live_bytes"), 5 * 5000);
}

fn libcudart() -> PathBuf {
    python_path("cudart")
        .with_file_name("../lib/python3.11/site-packages/nvidia/cuda_runtime/lib/libcudart.so.12")
}

#[test]
fn nvidias_runtime_has_the_functions_that_are_probed_and_works_under_them() {
    let symbols = finish(Command::new("nm").args(["-D", "--defined-only"]).arg(libcudart()));
    let symbols = symbols.success().stdout;
    let defined: Vec<&str> =
        symbols.lines().filter_map(|line| line.rsplit(' ').next()?.split('@').next()).collect();
    let table = repository().join("tracer/src/capture/probes/allocators.rs");
    let table = std::fs::read_to_string(table).unwrap();
    let is_function = |word: &&str| word.starts_with("cuda") && word.contains(char::is_uppercase);
    let probed: Vec<&str> = table.split('"').skip(1).step_by(2).filter(is_function).collect();
    assert!(probed.len() >= 12, "{probed:?}");
    probed.iter().for_each(|name| assert!(defined.contains(name), "libcudart has no {name}"));

    // No size this large can be had, with a GPU or without.
    let script = "import ctypes as c, sys\nruntime, out = c.CDLL(sys.argv[1]), c.c_void_p(8)\n\
        print('ready', flush=True); input()\n\
        assert runtime.cudaMalloc(c.byref(out), c.c_size_t(1 << 60)) != 0\n\
        print('done', flush=True); sys.stdin.readline()";
    let recording =
        Recording::by_attach(python("cudart").args(["-c", script]).arg(libcudart()), &[]);
    assert_eq!(recording.json()["quality"]["notes"], serde_json::json!([]));
    assert!(!recording.json()["kinds"].to_string().contains("cuda"));
    assert!(recording.folded("allocated").under(&["cudaMalloc"]) > 0);
}
