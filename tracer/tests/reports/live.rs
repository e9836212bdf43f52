//! The terminal view and the metrics.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use tracer::analysis::Selection;
use tracer::model::{Recording, Site};
use tracer::report::metrics::Metrics;
use tracer::tui::{Action, Screen};

use crate::job::{Job, MIB, assert_has};
use crate::samples;

fn after(recording: &Recording, keys: &[KeyCode]) -> String {
    let mut screen = Screen::new(Selection::default(), false);
    screen.refresh(recording);
    for &key in keys {
        if screen.press(key) == Action::Refresh {
            screen.refresh(recording);
        }
    }
    let mut terminal = Terminal::new(TestBackend::new(120, 24)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn top_sorts_and_drills_down() {
    let recording = samples::training().recording;
    assert_has(&after(&recording, &[]), &["leaking", "100.0 MiB  +20.0 MiB", "aten::add"]);
    assert_has(
        &after(&recording, &[KeyCode::Enter; 2]),
        &["aten::mm > aten::mm in remember", "c10::alloc_cpu"],
    );
    let by_allocated = [[KeyCode::Char('o'); 3].as_slice(), &[KeyCode::Enter]].concat();
    assert_has(&after(&recording, &by_allocated), &["allocated▾", "aten::add in step"]);
    assert_has(&after(&recording, &[KeyCode::Char('5')]), &["3.50 s burn"]);
    assert_has(&after(&recording, &[KeyCode::Char('7')]), &["100.0 ms outer"]);
    let opened = |tab, times| [&[KeyCode::Char(tab)], &vec![KeyCode::Enter; times][..]].concat();
    assert_has(
        &after(&recording, &opened('7', 1)),
        &["100.0 ms    50.0 ms t100", "page-faults 1,000"],
    );
    assert_has(&after(&recording, &opened('8', 0)), &["5.00 s     5.00 s t100", "5.00 s reader"]);
    assert_has(&after(&recording, &opened('6', 1)), &["5.00 s [waiting: read on a pipe]"]);
    let again = [&[KeyCode::Char('5'), KeyCode::Char('o')][..], &[KeyCode::Enter; 2]].concat();
    assert_has(&after(&recording, &again), &["again > again", "3.50 s burn", "1.50 s spin"]);
    assert!(!after(&samples::hostile().recording, &[KeyCode::Enter; 2]).contains('\x1b'));
    assert_eq!(Screen::new(Selection::default(), true).press(KeyCode::Char('s')), Action::Snapshot);
}

pub fn metrics(job: &Job) -> String {
    let mut metrics = Metrics::default();
    job.records.iter().for_each(|record| metrics.apply(record));
    metrics.render()
}

#[test]
fn metrics_have_bounded_labels_and_lose_no_bytes() {
    let leak = format!("trace_live_bytes{{kind=\"malloc\",op=\"aten::mm\"}} {}\n", 100 * MIB);
    assert_has(&metrics(&samples::training()), &[&leak, "trace_lost_events_total 0\n"]);
    let mut job = Job::new();
    job.run(500, |job, tick| {
        let site = job.site_with(
            &["f"],
            Site { kind: Some(job.kind), op: Some(format!("op{tick}")), ..<_>::default() },
        );
        job.malloc(site, MIB);
    });
    let text = metrics(&job);
    let series =
        text.lines().filter_map(|line| line.strip_prefix("trace_live_bytes{")?.split_once(' '));
    let values: Vec<u64> = series.map(|(_, value)| value.parse().unwrap()).collect();
    assert_eq!((values.len(), values.iter().sum()), (100, 500 * MIB));
}
