//! speedscope's file format, with a sampled profile for each thread.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::names::thread_label;
use crate::analysis::view::Entry;
use crate::report::drawing::Drawing;

pub fn write(drawing: &Drawing, out: &mut dyn Write) -> io::Result<()> {
    let Drawing { scope, tree, .. } = drawing;
    let frame = |entry: &Entry| {
        let Some(frame) = entry.frame(scope) else { return json!({"name": entry.label(scope)}) };
        let mut value = json!({"name": frame.name()});
        frame.file.iter().for_each(|file| value["file"] = file.as_str().into());
        frame.line.into_iter().for_each(|line| value["line"] = line.into());
        value
    };
    let mut threads: BTreeMap<_, (u64, Vec<usize>, Vec<u64>)> = BTreeMap::new();
    for (site, &branch) in tree.of_site.iter().enumerate().filter(|(_, branch)| **branch > 0) {
        let weight = drawing.weights[site];
        let value = if drawing.counts { weight.count } else { weight.size };
        let (total, branches, values) =
            threads.entry(scope.recording.sites[site].thread).or_default();
        *total = total.saturating_add(value);
        branches.push(branch);
        values.push(value);
    }
    let unit = match drawing.unit() {
        "ns" => "nanoseconds",
        "bytes" => "bytes",
        _ => "none",
    };
    let mut threads: Vec<_> = threads.into_iter().collect();
    threads.sort_by_key(|(_, (total, ..))| std::cmp::Reverse(*total));
    let profiles = threads.into_iter().map(|(thread, (total, branches, values))| {
        json!({
            "type": "sampled",
            "name": thread_label(scope.recording.thread(thread)),
            "unit": unit,
            "startValue": 0,
            "endValue": total,
            "samples": branches.into_iter().map(|branch| tree.stack(branch)).collect::<Value>(),
            "weights": values,
        })
    });
    let file = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": drawing.captions().title,
        "exporter": concat!("trace@", env!("CARGO_PKG_VERSION")),
        "shared": {"frames": tree.entries.iter().map(frame).collect::<Value>()},
        "profiles": profiles.collect::<Value>(),
    });
    crate::report::json::write(&file, false, out)
}
