//! What is on the screen, and how keys change it.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Cell, Paragraph, Table, TableState, Tabs};

use super::table::{Inside, Query, RECENT, Row, Tab, rows};
use crate::analysis::suppressions::Suppressions;
use crate::analysis::{Findings, Scope, Selection, Verdict};
use crate::model::{Recording, printable};
use crate::report::text::{incident, subject};
use crate::report::units::{bytes, plural};
use crate::report::wording::{alerts, headline};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Redraw,
    Refresh,
    Snapshot,
    Quit,
}

pub struct Screen {
    selection: Selection,
    is_live: bool,
    /// Chosen from the first data, unless the user has chosen.
    tab: Option<Tab>,
    sort: usize,
    /// The rows that were opened, each with its place in its list.
    opened: Vec<(Row, usize)>,
    cursor: TableState,
    head: Vec<Line<'static>>,
    rows: Vec<Row>,
}

impl Screen {
    pub fn new(selection: Selection, is_live: bool) -> Self {
        let cursor = TableState::new().with_selected(0);
        Self {
            selection,
            is_live,
            tab: None,
            sort: 0,
            opened: Vec::new(),
            cursor,
            head: Vec::new(),
            rows: Vec::new(),
        }
    }

    fn tab(&self) -> Tab {
        self.tab.unwrap_or(Tab::Stacks)
    }

    fn inside(&self) -> &Inside {
        self.opened.last().map_or(&Inside::Nothing, |(row, _)| &row.inside)
    }

    fn columns(&self) -> &'static [&'static str] {
        self.tab().columns(self.inside())
    }

    pub fn refresh(&mut self, recording: &Recording) {
        let scope = Scope::lenient(recording, self.selection.clone());
        let findings = Findings::new(&scope, &Suppressions::default());
        let total = findings.heap.total;
        let line = |text: String| Line::from(printable(&text).into_owned());
        let mut figures = Vec::new();
        if !total.allocated.is_zero() {
            figures.push(format!(
                "live {}, peak {}",
                bytes(total.live.bytes),
                bytes(total.peak.bytes)
            ));
        }
        figures
            .extend(findings.account().map(|account| format!("resident {}", bytes(account.after))));
        figures.push(plural(recording.snapshots.len() as u64, "snapshot"));
        let verdict = line(format!("Verdict: {}", headline(&findings))).bold();
        let verdict = if findings.verdict() == Verdict::Leak { verdict.red() } else { verdict };
        self.head = vec![line(subject(&scope)), line(figures.join(", ")), verdict];
        let warnings = findings.quality.warnings().map(str::to_owned);
        let last_incident = recording.incidents.last().map(|one| incident::title(recording, one));
        let notes = last_incident
            .into_iter()
            .chain(warnings)
            .chain(findings.quality.estimate_note(total.live.bytes));
        self.head.extend(notes.chain(alerts(&findings)).take(5).map(|text| line(text).yellow()));

        if self.tab.is_none() && !recording.sites.is_empty() {
            let by_memory = if findings.ops.len() > 1 { Tab::Ops } else { Tab::Stacks };
            self.tab = Some(if recording.kinds.is_empty() { Tab::Cpu } else { by_memory });
        }
        self.sort %= self.columns().len();
        let since = if self.is_live { recording.duration().saturating_sub(RECENT) } else { 0 };
        self.rows = rows(
            &scope,
            &findings.heap,
            &Query { tab: self.tab(), inside: self.inside(), sort: self.sort, since },
        );
    }

    pub fn press(&mut self, key: KeyCode) -> Action {
        let at = self.cursor.selected().unwrap_or(0);
        let mut go_to = |row: usize| {
            self.cursor.select(Some(row.min(self.rows.len().saturating_sub(1))));
            Action::Redraw
        };
        match key {
            KeyCode::Char('q') => Action::Quit,
            KeyCode::Char('s') if self.is_live => Action::Snapshot,
            KeyCode::Down | KeyCode::Char('j') => go_to(at + 1),
            KeyCode::Up | KeyCode::Char('k') => go_to(at.saturating_sub(1)),
            KeyCode::PageDown => go_to(at + 20),
            KeyCode::PageUp => go_to(at.saturating_sub(20)),
            KeyCode::Tab | KeyCode::Right => self.show(self.tab() as usize + 1),
            KeyCode::BackTab | KeyCode::Left => self.show(self.tab() as usize + Tab::ALL.len() - 1),
            KeyCode::Char(digit @ '1'..='8') => self.show(digit as usize - '1' as usize),
            KeyCode::Char('o') => {
                self.sort = (self.sort + 1) % self.columns().len();
                Action::Refresh
            }
            KeyCode::Enter
                if self.rows.get(at).is_some_and(|row| row.inside != Inside::Nothing) =>
            {
                self.opened.push((self.rows[at].clone(), at));
                self.cursor.select(Some(0));
                Action::Refresh
            }
            KeyCode::Esc | KeyCode::Backspace => {
                self.cursor.select(Some(self.opened.pop().map_or(at, |(_, place)| place)));
                Action::Refresh
            }
            _ => Action::Redraw,
        }
    }

    fn show(&mut self, tab: usize) -> Action {
        (self.tab, self.sort) = (Some(Tab::ALL[tab % Tab::ALL.len()]), 0);
        self.opened.clear();
        self.cursor.select(Some(0));
        Action::Refresh
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let heights = [self.head.len() as u16 + 1, 1].map(Constraint::Length);
        let [head, tabs, body, help] =
            Layout::vertical([heights[0], heights[1], Constraint::Fill(1), heights[1]])
                .areas(frame.area());
        frame.render_widget(Paragraph::new(self.head.clone()), head);
        frame.render_widget(Tabs::new(Tab::ALL.map(Tab::name)).select(self.tab() as usize), tabs);
        let columns = if matches!(self.inside(), Inside::Frames(_)) { &[] } else { self.columns() };
        let right = |text: String| Cell::new(Line::from(text).right_aligned());
        let title = |(at, name): (usize, &&str)| {
            right(format!("{name}{}", if at == self.sort { "▾" } else { "" }))
        };
        let path: Vec<_> = self.opened.iter().map(|(row, _)| printable(&row.name)).collect();
        let titles = columns.iter().enumerate().map(title).chain([Cell::new(path.join(" > "))]);
        let rows = self.rows.iter().map(|row| {
            let name = Cell::new(printable(&row.name).into_owned());
            widgets::Row::new(row.cells.iter().cloned().map(right).chain([name]))
        });
        // A narrow terminal gives up nothing of the numbers, and keeps the rest for names.
        let widths = columns.iter().map(|_| Constraint::Length(10)).chain([Constraint::Fill(1)]);
        let table = Table::new(rows, widths).header(widgets::Row::new(titles).bold());
        self.cursor.select(self.cursor.selected().or(Some(0)));
        frame.render_stateful_widget(
            table.row_highlight_style(Style::new().reversed()),
            body,
            &mut self.cursor,
        );
        let snapshot = if self.is_live { "  s snapshot" } else { "" };
        let keys = format!("Tab view  ↑↓ move  Enter open  Esc back  o order{snapshot}  q quit");
        frame.render_widget(Line::from(keys).dim(), help);
    }
}
