//! Running end-to-end tests on old kernels, in an emulated machine with no network and no disk.

mod image;
mod kernel;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cache::cache_dir;
use crate::process::{Run, cargo, command, is_root};
use crate::setup::{self, Part};
use crate::test::{Profile, Tally, build_trace, sudo_runner};

/// Parts of the names of the tests that run in the guest. They may use C and C++ fixtures,
/// Debian's Python and busybox. Emulation is tens of times slower, so they must be small.
const GUEST_TESTS: &[&str] = &[
    "guest::",
    "crashes::a_handler_that_ends_the_job",
    "crashes::a_use_after_free",
    "dumps::a_dump_says_what_each_thread_waits_on",
    "modes::a_huge_page_counts_in_full",
    "modes::only_pages_that_stay",
    "heap::a_few_thousand_allocations_match",
    "heap::a_realloc_is_one_free_and_one_allocation",
    "heap::attaches_after_the_main_thread_has_exited",
    "mappings::anonymous_mappings_are_followed_page_by_page",
    "markers::scopes_nest_unwind_and_stay_on_their_thread",
    "python::debian::a_reused_code_object_gets_its_new_name",
    "sampled::a_realloc_moves_fails_or_frees_and_errno_is_the_allocator_s",
    "spans::a_span_counts_its_own_thread_s_faults_and_switches",
    "time::samples_that_cut_into_exact_mode_s_probes",
    "stacks::six_hundred_frames_are_all_there",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run the tests whose names contain one of these [default: a set that covers each program]
    filters: Vec<String>,
    /// Only this kernel
    #[arg(long, value_parser = kernel::versions())]
    kernel: Option<String>,
    /// Seconds that each guest may take
    #[arg(long, default_value_t = 600)]
    timeout: u32,
}

pub fn run(options: &Options) -> Result<()> {
    setup::install(&[Part::Apt])?;
    let given: Vec<&str> = options.filters.iter().map(String::as_str).collect();
    let filters = if given.is_empty() { GUEST_TESTS } else { &given };
    let trace = build_trace(Profile::Dev)?;
    let tests = build_tests()?;
    let names = command(&tests).arg("--list").read()?;
    for filter in filters {
        ensure!(names.contains(filter), "no test has `{filter}` in its name");
    }

    eprintln!("on this kernel first, which builds the fixtures");
    let mut on_host = e2e_tests();
    on_host.args(["--", "--include-ignored"]).args(filters);
    on_host.env("TRACE_BIN", &trace).env("TRACE_DEV_CACHE", cache_dir()).run()?;

    let image = image::build(&trace, &tests, filters)?;
    let mut failed = Vec::new();
    for version in kernel::versions() {
        if options.kernel.as_ref().is_none_or(|only| only == version) {
            eprintln!("on Linux {version}");
            if let Err(error) = boot(&kernel::fetch(version)?, &image, options.timeout) {
                failed.push(format!("Linux {version}: {error:#}"));
            }
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

/// For the whole workspace, so that the build is the one `cargo xtask test` makes.
fn e2e_tests() -> Command {
    let mut test = cargo();
    if !is_root() {
        test.arg("--config").arg(sudo_runner());
    }
    test.args(["test", "--workspace", "--test", "e2e"]);
    test
}

fn build_tests() -> Result<PathBuf> {
    let messages =
        e2e_tests().args(["--no-run", "--message-format=json-render-diagnostics"]).read()?;
    let mut messages = messages.lines().filter_map(|line| line.parse::<serde_json::Value>().ok());
    let built = messages.find(|it| it["target"]["name"] == "e2e" && it["executable"].is_string());
    Ok(built.context("cargo built no e2e binary")?["executable"]
        .as_str()
        .unwrap_or_default()
        .into())
}

fn boot(kernel: &Path, image: &Path, timeout: u32) -> Result<()> {
    let mut qemu = command("timeout")
        .args(["--foreground", "--kill-after=10", &timeout.to_string(), "qemu-system-x86_64"])
        // With a thread for each CPU, QEMU has run a stale `int3` of the kernel patching itself.
        .args([
            "-accel",
            "tcg,thread=single",
            "-smp",
            "2",
            "-m",
            "3G",
            "-nodefaults",
            "-nic",
            "none",
        ])
        .args(["-display", "none", "-serial", "stdio", "-no-reboot"])
        .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"])
        .args([Path::new("-kernel"), kernel, Path::new("-initrd"), image])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let (mut tally, mut status) = (Tally::default(), None);
    for line in BufReader::new(qemu.stdout.take().expect("piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        tally.read(&line);
        status = status.or(line.strip_prefix(image::STATUS_LINE).map(str::to_owned));
    }
    let timed_out = matches!(qemu.wait()?.code(), Some(124 | 137));
    ensure!(!timed_out, "no end within {timeout} s\nA slow host may need a longer --timeout.");
    let status = status.context("the guest stopped before the tests ended")?;
    ensure!(
        status == "0" && tally.passed > 0,
        "{} tests failed, with status {status}",
        tally.failed
    );
    Ok(())
}
