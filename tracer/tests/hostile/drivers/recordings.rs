//! Recordings, through the analysis to every output.

use std::io::{self, sink};
use std::path::Path;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use tracer::analysis::merge::merge;
use tracer::analysis::paths::FrameFilter;
use tracer::analysis::suppressions::Suppressions;
use tracer::analysis::view::{Grouping, View};
use tracer::analysis::window::narrow;
use tracer::analysis::{Findings, Scope, Selection};
use tracer::model::Recording;
use tracer::recording::{self, Writer};
use tracer::report::diff::Comparison;
use tracer::report::drawing::Drawing;
use tracer::report::export::{callgrind, chrome, folded, pprof, pstats, spans, speedscope};
use tracer::report::{self, Detail, flamegraph, html, json, text};
use tracer::tui::{Action, Screen};

use super::{pick, take};

/// The input of [`records`] starts with this many bytes that stand for a command line.
pub const CHOICES: usize = 6;
/// The first of them counts to this.
pub const OUTPUTS: u8 = 14;

/// A whole file.
pub fn framing(file: &[u8]) {
    let _ = recording::read(file);
}

/// The choices, then records as they are beneath the compression and the checksum. Returns
/// whether all of them were valid.
pub fn records(mut input: &[u8]) -> bool {
    let choices = take(&mut input);
    let Ok(recording) = recording::read(file_of(input).as_slice()) else { return false };
    let valid = recording.notes.last().is_none_or(|note| !note.text.contains("is damaged"));
    write_out(recording, choices);
    valid
}

fn write_out(mut whole: Recording, [output, view, flags, selected, from, to]: [u8; CHOICES]) {
    let flag = |bit: u8| flags >> bit & 1 != 0;
    if flag(0) {
        let mut other = whole.clone();
        other.header.host.push('2');
        other.header.started = other.header.started.wrapping_add(u64::from(from) << (to % 64));
        whole = merge(vec![whole, other]);
    }
    let mut part = whole.clone();
    let [from, to] = [from, to].map(|share| whole.duration() / 255 * u64::from(share));
    if flag(1) && from < to {
        narrow(&mut part, from, to);
    }
    let selection = selection(selected);
    let Ok(scope) = &Scope::new(&part, selection.clone()) else { return };
    let mut suppressions = Suppressions::default();
    suppressions.add(if flag(2) { b"leak:^l*k" } else { b"" }).unwrap();
    let findings = || Findings::new(scope, &suppressions);
    let detail = Detail { top: 5, windows: flag(3).then_some(7) };
    let groups = [Grouping::Process, Grouping::Thread, Grouping::Op, Grouping::Kind];
    let view = Some(pick(&View::ALL, view)).filter(|view| view.check(scope).is_ok());
    let drawing = |scope| {
        Drawing::new(scope, view.unwrap_or_default(), flag(4), if flag(5) { &groups } else { &[] })
    };
    let out = &mut sink();
    match output % OUTPUTS {
        0 => shown(&text::report(&findings(), detail)),
        1 => json::write(&json::report(&findings(), detail), true, out),
        2 => html::write(&findings(), detail, out),
        3 => shown(&report::summary(&part, Path::new("job.trace"))),
        4 => part.incidents.iter().try_for_each(|incident| {
            json::write(&report::incident_json(&part, incident), false, out)?;
            shown(&report::incident_text(&part, incident))
        }),
        5 => {
            let drawing = drawing(scope);
            flamegraph::write(scope, &drawing.tree, &drawing.captions(), out)
        }
        6 => folded::write(scope, &drawing(scope).tree, out),
        7 => pprof::write(&drawing(scope), out),
        8 => chrome::write(scope, None, out).and_then(|()| spans::write(scope, None, out)),
        9 => speedscope::write(&drawing(scope), out),
        10 => callgrind::write(&drawing(scope), out),
        11 => pstats::write(&drawing(scope), out),
        12 => {
            let before = Scope::lenient(&whole, selection);
            let comparison = Comparison::new(<_>::default(), [drawing(&before), drawing(scope)]);
            json::write(&comparison.json(10), false, out)
                .and_then(|()| comparison.flamegraph(out))
                .and_then(|()| shown(&comparison.text(10)))
        }
        _ => top(&part, Screen::new(selection, flag(6)), flags),
    }
    .expect("a recording that opens can be written out");
}

/// A recording of one chunk with these contents.
pub fn file_of(plain: &[u8]) -> Vec<u8> {
    let start = Writer::new(Vec::new()).unwrap().into_inner();
    let packed = zstd::bulk::compress(plain, 1).unwrap();
    [start, (packed.len() as u32).to_le_bytes().into(), packed].concat()
}

fn selection(choice: u8) -> Selection {
    let given = |bit: u8, text: &str| Vec::from_iter((choice >> bit & 1 != 0).then(|| text.into()));
    Selection {
        frames: pick(<FrameFilter as clap::ValueEnum>::value_variants(), choice & 3),
        op_patterns: given(2, "e"),
        ops: given(3, "*a*"),
        kinds: given(4, "m*"),
        threads: given(5, "*r*"),
        pids: Vec::from_iter((choice >> 6 == 1).then_some(100)),
        ranks: Vec::from_iter((choice >> 6 == 2).then_some(0)),
    }
}

fn top(recording: &Recording, mut screen: Screen, choice: u8) -> io::Result<()> {
    let mut terminal = Terminal::new(TestBackend::new(80, 12)).unwrap();
    let tab = KeyCode::Char((b'1' + choice % 7).into());
    for key in [tab, KeyCode::Enter, KeyCode::Enter] {
        if screen.press(key) == Action::Refresh {
            screen.refresh(recording);
            terminal.draw(|frame| screen.draw(frame)).unwrap();
        }
    }
    shown(&terminal.backend().to_string())
}

/// Checks a text that goes to a terminal.
fn shown(text: &str) -> io::Result<()> {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "a control code in {text:?}");
    Ok(())
}
