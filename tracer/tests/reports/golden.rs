//! Each text format in full, so that no key or column changes unnoticed.

use std::fs;
use std::path::Path;

use crate::samples;

const OUTPUTS: [(&str, &str); 8] = [
    ("report.txt", "report job.trace --windows 2"),
    ("report.json", "report job.trace --json --windows 2"),
    ("diff.txt", "diff job.trace"),
    ("live.folded", "export job.trace --format folded"),
    ("cpu.callgrind", "export job.trace --format callgrind --view cpu"),
    ("wall.speedscope.json", "export job.trace --format speedscope --view wall"),
    ("timeline.json", "export job.trace --format chrome --to 0.2s"),
    ("spans.jsonl", "export job.trace --format spans"),
];

#[test]
fn every_output_is_as_its_golden_file() {
    let saved = samples::training().save();
    for (name, command) in OUTPUTS {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reports/golden").join(name);
        let output = saved.text(command).replace(env!("CARGO_PKG_VERSION"), "VERSION");
        if std::env::var_os("TRACE_UPDATE_GOLDEN").is_some() {
            fs::write(&path, &output).unwrap();
        }
        assert!(
            fs::read_to_string(path).is_ok_and(|golden| golden == output),
            "{name} has changed. If that is meant, set TRACE_UPDATE_GOLDEN=1 and read the diff.\n{output}"
        );
    }
}
