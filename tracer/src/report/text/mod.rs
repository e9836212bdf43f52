//! Reports for a terminal.

pub mod incident;
pub(super) mod memory;
pub mod page;
pub mod time;
mod verdict;

use std::path::Path;

use self::page::Page;
use super::Detail;
use super::units::{duration, plural};
use crate::analysis::names::process_label;
use crate::analysis::suppressions::Suppressions;
use crate::analysis::{Findings, Scope};
use crate::model::{Incident, Recording};

/// The most incidents that a report spells out.
const INCIDENTS: usize = 3;

/// Such as `python3 (pid 7) and 2 more processes on host, 12.0 s, exact mode`.
pub fn subject(scope: &Scope) -> String {
    let recording = scope.recording;
    // A launcher that went on to `exec` the job is not the job.
    let lasted = |p: &&crate::model::Process| !p.was_replaced();
    let root = scope.processes().next().map(|process| process.pid);
    let first = scope.processes().filter(lasted).min_by_key(|process| Some(process.pid) != root);
    let first = first.map_or_else(|| "no process".into(), process_label);
    let others = match scope.processes().filter(lasted).count() {
        0 | 1 => String::new(),
        all => format!(" and {}", plural(all as u64 - 1, "more process")),
    };
    let length = duration(recording.duration() - scope.start());
    format!("{first}{others} on {}, {length}, {} mode", recording.header.host, recording.mode())
}

/// The whole report.
pub fn report(findings: &Findings, detail: Detail) -> String {
    let Detail { top, windows } = detail;
    let (scope, recording) = (findings.scope, findings.scope.recording);
    let mut page = Page::default();
    page.line(0, subject(scope));
    let incidents = super::gravest_incidents(scope);
    announce(&mut page, recording, &incidents, top);
    let is_about_time = !findings.memory_was_recorded()
        && (recording.header.cpu || !recording.span_totals.is_empty());
    if is_about_time {
        warn(&mut page, findings);
        time::tables(&mut page, findings, 2 * top);
    } else {
        verdict::verdict(&mut page, findings);
    }
    verdict::suspects(&mut page, findings, top, 8);
    verdict::suppressed(&mut page, findings);
    verdict::resident(&mut page, findings);
    verdict::cleared(&mut page, findings, top);
    memory::totals(&mut page, findings);
    memory::kinds(&mut page, findings);
    memory::ops(&mut page, findings, 2 * top);
    memory::processes(&mut page, findings, 4 * top);
    memory::largest(&mut page, findings, top, 8);
    windows.into_iter().for_each(|windows| memory::temporal(&mut page, scope, windows));
    memory::snapshots(&mut page, scope, 2 * top);
    if !is_about_time {
        time::tables(&mut page, findings, 2 * top);
    }
    verdict::notes(&mut page, findings);
    let spelled_out = INCIDENTS.max(top.saturating_sub(2));
    incidents.iter().take(spelled_out).for_each(|one| incident::incident(&mut page, scope, one));
    if incidents.len() > spelled_out {
        page.heading(format!(
            "{} more incidents: raise `--top` to see them.",
            incidents.len() - spelled_out
        ));
    }
    page.finish()
}

fn warn(page: &mut Page, findings: &Findings) {
    findings.quality.warnings().for_each(|text| page.paragraph(0, format!("Warning: {text}")));
}

fn announce(page: &mut Page, recording: &Recording, incidents: &[&Incident], top: usize) {
    page.gap();
    for one in incidents.iter().take(top) {
        page.line(
            0,
            format!("Incident at {}: {}.", duration(one.time), incident::title(recording, one)),
        );
    }
    memory::more(page, incidents.len(), top);
}

/// What is printed as a recording ends: the verdict, the top stacks and the next command.
pub fn summary(recording: &Recording, path: &Path) -> String {
    let scope = Scope::whole(recording);
    let findings = Findings::new(&scope, &Suppressions::default());
    let mut page = Page::default();
    page.line(0, format!("Recorded {}.", subject(&scope)));
    if findings.memory_was_recorded() {
        verdict::verdict(&mut page, &findings);
    } else {
        warn(&mut page, &findings);
    }
    memory::totals(&mut page, &findings);
    verdict::suspects(&mut page, &findings, 2, 6);
    if findings.growth.suspects.is_empty() {
        memory::largest(&mut page, &findings, 3, 4);
    }
    time::summary(&mut page, &findings);
    let path = path.to_string_lossy();
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-+=:,@".contains(c));
    let path =
        if is_plain { path.into_owned() } else { format!("'{}'", path.replace('\'', "'\\''")) };
    page.heading(format!("Next: trace report {path}"));
    page.line(6, format!("trace report {path} --html report.html"));
    page.finish()
}

/// The report of one crash, kill, hang or dump.
pub fn incident_text(recording: &Recording, one: &Incident) -> String {
    let mut page = Page::default();
    incident::incident(&mut page, &Scope::whole(recording), one);
    page.finish()
}
