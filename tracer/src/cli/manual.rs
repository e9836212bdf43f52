//! `trace completions` and `trace man`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::command;
use super::reading::write_to;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trace completions bash > ~/.local/share/bash-completion/completions/trace"
)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  trace man ~/.local/share/man/man1")]
pub struct Man {
    /// Where to write `trace.1`, and a page for each command
    folder: PathBuf,
}

pub fn completions(args: Completions) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command(), "trace", &mut script);
    write_to(None, |out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(Man { folder }: Man) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command(), &folder))
        .with_context(|| format!("cannot write manual pages to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
