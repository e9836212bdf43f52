//! The report as one page that needs no network.
//!
//! Whatever came from the job travels as gzipped JSON in base64, which the page's script puts into
//! text nodes only. No name is ever part of the markup.

mod data;

use std::io::{self, Write};

use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::text::page::Page;
use super::{Detail, text};
use crate::analysis::Findings;
use crate::analysis::growth::Finding;

/// The most incidents that a page spells out.
const INCIDENTS: usize = 50;

pub fn write(findings: &Findings, detail: Detail, out: &mut dyn Write) -> io::Result<()> {
    let scope = findings.scope;
    let detail = Detail { windows: detail.windows.or(Some(10)), ..detail };
    let mut report = super::json::report(findings, detail);
    let shorten = |rows: &mut Value, found: &[Finding]| {
        for (row, found) in rows.as_array_mut().into_iter().flatten().zip(found) {
            let mut page = Page::default();
            page.stack(0, &scope.frames(found.path).collect::<Vec<_>>(), 10);
            row["stack"] = page.finish().into();
            row["outline"] = found.outline.clone().into();
        }
    };
    shorten(&mut report["suspects"], &findings.growth.suspects);
    shorten(&mut report["not_suspects"], &findings.growth.others);
    report["stacks"].take();
    for (table, stacks) in [("ops", "sample_stacks"), ("windows", "top")] {
        report[table].as_array_mut().into_iter().flatten().for_each(|row| drop(row[stacks].take()));
    }
    let gravest = super::gravest_incidents(scope);
    let incidents = gravest.iter().take(INCIDENTS).map(|one| {
        let mut page = Page::default();
        text::incident::incident(&mut page, scope, one);
        let title = text::incident::title(scope.recording, one);
        json!({"summary": title, "cause": one.cause, "seconds": super::units::seconds(one.time), "text": page.finish()})
    });
    report["incidents"] = incidents.collect();
    let all = json!({
        "subject": text::subject(scope),
        "estimate": findings.quality.estimate_note(findings.heap.total.live.bytes),
        "endsEmpty": findings.heap.ends_empty(),
        "moreIncidents": gravest.len().saturating_sub(INCIDENTS),
        "report": report,
        "flames": data::flames(findings),
        "timeline": data::timeline(findings),
    });
    let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
    packed.write_all(&serde_json::to_vec(&all)?)?;
    let script =
        [include_str!("flame.js"), include_str!("timeline.js"), include_str!("page.js")].concat();
    let page = include_str!("page.html")
        .replace("/*STYLE*/", include_str!("page.css"))
        .replace("/*SCRIPT*/", &script)
        .replace("%DATA%", &base64::engine::general_purpose::STANDARD.encode(packed.finish()?));
    out.write_all(page.as_bytes())
}
