//! Development tasks: `cargo xtask --help`.

mod ebpf;
#[path = "../../tracer/embedded.rs"]
mod embedded;
mod process;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks")]
enum Task {
    /// Rebuild the kernel object that `trace` embeds
    Ebpf(ebpf::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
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
