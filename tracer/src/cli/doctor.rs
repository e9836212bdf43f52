//! `trace doctor`.

use std::process::ExitCode;

use super::reading::write_to;
use crate::capture::{Capture, Finding, Options, Secrets, preflight};
use crate::model::{Severity, printable};
use crate::sys::host;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo trace doctor\n  sudo trace doctor 4242")]
pub struct Args {
    /// A process to check too. Nothing is put in it
    pid: Option<u32>,
}

#[derive(Default)]
struct Checks(Vec<Finding>);

impl Checks {
    /// Adds `passed`, or the error.
    fn check<T>(&mut self, result: anyhow::Result<T>, passed: &str) -> Option<T> {
        self.0.push(match &result {
            Ok(_) => Finding { severity: Severity::Info, text: passed.into() },
            Err(error) => Finding { severity: Severity::Blind, text: format!("{error:#}") },
        });
        result.ok()
    }

    fn host(&mut self) -> Option<()> {
        let release = host::kernel_release();
        let passed = [
            self.check(preflight::kernel_version(&release), &format!("Linux {release}")),
            self.check(preflight::kernel_features(), "the kernel has BTF and uprobes"),
            self.check(preflight::privileges(), "privileges suffice"),
        ];
        passed.into_iter().collect::<Option<()>>()?;
        let loads = Capture::new(Options { probes: true, ..Options::passive(Secrets::Masked) });
        self.check(loads, "the eBPF programs load").map(drop)
    }

    fn process(&mut self, pid: u32, host_works: bool) -> Option<()> {
        let process = preflight::process(pid)
            .and_then(|process| preflight::architecture(&process).map(|()| process));
        let name = process.as_ref().map(|process| process.name()).unwrap_or_default();
        let process =
            self.check(process, &format!("process {pid} is {name}")).filter(|_| host_works)?;
        let findings = Capture::new(Options::passive(Secrets::Masked))
            .and_then(|capture| capture.survey(process));
        let findings = self.check(findings, "its binaries can be read")?;
        self.0.extend(findings);
        Some(())
    }
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let mut checks = Checks::default();
    let host_works = checks.host().is_some();
    args.pid.and_then(|pid| checks.process(pid, host_works));
    write_to(None, |out| {
        for Finding { severity, text } in &checks.0 {
            let mut lead = match severity {
                Severity::Info => "ok",
                Severity::Warning => "note",
                Severity::Blind => "FAIL",
            };
            text.lines().try_for_each(|line| {
                writeln!(out, "{:6}{}", std::mem::take(&mut lead), printable(line))
            })?;
        }
        Ok(())
    })?;
    let failed = checks.0.iter().any(|finding| finding.severity == Severity::Blind);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
