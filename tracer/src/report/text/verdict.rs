//! The first screen: the verdict, the suspects, and the account of resident memory.

use super::page::Page;
use crate::analysis::Findings;
use crate::analysis::growth::Finding;
use crate::analysis::names::process_label;
use crate::model::Severity;
use crate::report::units::{bytes, count, plural, rate, signed_bytes, sparkline};
use crate::report::wording::{advice, alerts, evidence, headline, place};

/// A `--top` that was raised to this lists even the suspects that a larger one stands for.
const ALL_FROM: usize = 10;

pub fn verdict(page: &mut Page, findings: &Findings) {
    page.heading(format!("Verdict: {}", headline(findings)));
    for sentence in alerts(findings).iter().chain(&advice(findings)) {
        page.paragraph(2, sentence);
    }
    for warning in findings.quality.warnings() {
        page.paragraph(2, format!("Warning: {warning}"));
    }
    if let Some(note) = findings.quality.estimate_note(findings.heap.total.live.bytes) {
        page.paragraph(2, note);
    }
}

pub fn suspects(page: &mut Page, findings: &Findings, top: usize, depth: usize) {
    let suspects = &findings.growth.suspects;
    if !suspects.is_empty() {
        page.heading("Suspects (stacks read from the innermost call)");
    }
    // A tensor that leaks takes its small bookkeeping blocks along, which say nothing more.
    let place = |found: &Finding| place(findings.scope, found.path, found.op);
    let mut shown: Vec<&Finding> = Vec::new();
    for found in suspects {
        let dwarfs = |large: &&Finding| {
            large.trend.gained / 100 > found.trend.gained && place(large) == place(found)
        };
        if shown.len() < top && (top >= ALL_FROM.max(suspects.len()) || !shown.iter().any(dwarfs)) {
            shown.push(found);
        }
    }
    for (at, found) in shown.iter().enumerate() {
        if at > 0 {
            page.gap();
        }
        suspect(page, findings, found, at + 1, depth);
    }
    if let more @ 1.. = suspects.len() - shown.len() {
        page.line(
            2,
            format!("… and {more} more; `--top {}` shows all.", ALL_FROM.max(suspects.len())),
        );
    }
}

fn suspect(page: &mut Page, findings: &Findings, found: &Finding, number: usize, depth: usize) {
    let (scope, recording) = (findings.scope, findings.scope.recording);
    let (kind, gained) = (recording.kind(found.kind), found.trend.gained);
    let error = kind.sample_bytes.and(findings.quality.error_of(gained));
    let error = error.map_or_else(String::new, |error| format!(" ±{}", bytes(error)));
    page.line(
        2,
        format!(
            "{number}. {}  +{}{error} of {}  {}  {}",
            rate(found.trend.per_second),
            bytes(gained),
            kind.name,
            sparkline(&found.outline),
            place(scope, found.path, found.op)
        ),
    );
    page.paragraph(5, evidence(findings.scope, found));
    if recording.processes.len() > 1 {
        let name =
            |&(id, gained)| format!("{} +{}", process_label(recording.process(id)), bytes(gained));
        let mut names: Vec<String> = found.processes.iter().take(3).map(name).collect();
        names.extend(
            found.processes.get(3..).filter(|r| !r.is_empty()).map(|r| format!("{} more", r.len())),
        );
        page.line(5, format!("In {}.", names.join(", ")));
    }
    page.stack(7, &scope.frames(found.path).collect::<Vec<_>>(), depth);
}

pub fn cleared(page: &mut Page, findings: &Findings, top: usize) {
    let large = findings.growth.others.iter().filter(|other| other.peak_bytes >= 256 << 10);
    for (at, found) in large.take(top).enumerate() {
        if at == 0 {
            page.heading("Large, but not suspects");
        }
        let place = place(findings.scope, found.path, found.op);
        page.line(
            2,
            format!("{:>10}  {:24}  {place}", bytes(found.held.bytes), sparkline(&found.outline)),
        );
        page.paragraph(14, evidence(findings.scope, found));
    }
}

pub fn suppressed(page: &mut Page, findings: &Findings) {
    if findings.suppressed.is_empty() {
        return;
    }
    let total = findings.suppressed_total();
    page.heading(format!(
        "Suppressed: {} live in {}",
        bytes(total.bytes),
        plural(total.count, "block")
    ));
    let rows = findings.suppressed.iter();
    page.table(
        &["live", "blocks", "<pattern"],
        rows.map(|(pattern, live)| vec![bytes(live.bytes), count(live.count), pattern.clone()]),
    );
}

pub fn resident(page: &mut Page, findings: &Findings) {
    let Some(account) = findings.account() else { return };
    let shared =
        if findings.residents.len() > 1 { "; shared pages count in each process" } else { "" };
    page.heading(format!(
        "Resident memory: {} at the start, {} at the end ({}{shared})",
        bytes(account.before),
        bytes(account.after),
        signed_bytes(account.growth())
    ));
    let row = |(key, name, change): (&str, &str, i64)| {
        let is_untouched = key == "unexplained" && change < 0;
        let why =
            if is_untouched { ": allocated but never touched, or resident already" } else { "" };
        (change != 0 || key == "unexplained")
            .then(|| vec![signed_bytes(change), format!("{name}{why}")])
    };
    let copies =
        ("", "copy-on-write, in place of pages shared with the parent", account.copy_on_write);
    page.table(&["", "<"], account.parts().into_iter().chain([copies]).filter_map(row));
}

pub fn notes(page: &mut Page, findings: &Findings) {
    let quality = &findings.quality;
    let notes = quality.notes.iter().filter(|(severity, _)| *severity == Severity::Info);
    let mut notes: Vec<String> = notes.map(|(_, text)| text.clone()).collect();
    if quality.older_frees > 0 {
        let blocks = plural(quality.older_frees, "block");
        notes.push(format!("{blocks} from before the recording were freed; they are in no total."));
    }
    if !notes.is_empty() {
        page.heading("Notes");
    }
    notes.iter().for_each(|note| page.paragraph(2, note));
}
