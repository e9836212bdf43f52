//! Development tasks: `cargo xtask --help`.

#[path = "../../tests/src/cache.rs"]
mod cache;
mod ebpf;
#[path = "../../tracer/embedded.rs"]
mod embedded;
mod process;
mod setup;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks")]
enum Task {
    /// Install what building the kernel object, the tests and the benchmark need
    Setup(setup::Options),
    /// Set up, then run the tests
    Test(test::Options),
    /// Rebuild the kernel object that `trace` embeds
    Ebpf(ebpf::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup(options) => setup::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Ebpf(options) => ebpf::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
