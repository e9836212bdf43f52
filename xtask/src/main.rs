//! Development tasks: `cargo xtask --help`.

mod bench;
#[path = "../../tests/src/cache.rs"]
mod cache;
mod demo;
mod dist;
mod ebpf;
#[path = "../../tracer/embedded.rs"]
mod embedded;
mod fuzz;
mod gate;
mod layout;
mod lint;
mod process;
mod setup;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks")]
enum Task {
    /// Install what building the kernel object, the tests and the benchmark need
    Setup(setup::Options),
    /// Set up, then run the tests
    Test(test::Options),
    /// Check formatting, lints, types and the direction of imports
    Lint(lint::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Trace a small leaking program, and leave its report and flamegraph
    Demo,
    /// Measure what tracing costs, beside other tools
    Bench(bench::Options),
    /// Build the release archive and the .deb, and try them outside the checkout
    Dist(dist::Options),
    /// Run tests on Debian's older kernels, under QEMU
    Vm(vm::Options),
    /// Rebuild the kernel object that `trace` embeds
    Ebpf(ebpf::Options),
    /// Rebuild the gate of sampled mode that `trace` embeds
    Gate,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup(options) => setup::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Lint(options) => lint::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Demo => demo::run(),
        Task::Bench(options) => bench::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Gate => gate::run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
