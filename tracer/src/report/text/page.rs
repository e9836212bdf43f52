//! Lays out text for a terminal. All that passes through is made printable.

use crate::analysis::names::short_label;
use crate::model::{Frame, Language, printable};
use crate::report::units::clip;

const WIDTH: usize = 100;

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn finish(self) -> String {
        self.0
    }

    pub fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.0.extend(std::iter::repeat_n(' ', indent));
        self.0.push_str(printable(text.as_ref()).trim_end());
        self.0.push('\n');
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.line(0, text);
    }

    /// Breaks a long text between words.
    pub fn paragraph(&mut self, indent: usize, text: impl AsRef<str>) {
        let mut line = String::new();
        for word in text.as_ref().split(' ') {
            if !line.is_empty() && indent + line.chars().count() + word.chars().count() > WIDTH {
                self.line(indent, std::mem::take(&mut line));
            }
            line.push_str(word);
            line.push(' ');
        }
        self.line(indent, line);
    }

    /// Aligns the columns to the right, but those whose title begins with `<`.
    pub fn table(&mut self, titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let head = titles.iter().map(|title| title.trim_start_matches('<').to_owned()).collect();
        let safe = |row: Vec<String>| row.iter().map(|cell| clip(&printable(cell), 120)).collect();
        let rows: Vec<Vec<String>> =
            std::iter::once(head).chain(rows.into_iter().map(safe)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..titles.len()).filter_map(width).collect();
        for row in rows.iter().filter(|row| row.iter().any(|cell| !cell.is_empty())) {
            let cell =
                |((cell, width), title): ((&String, &usize), &&str)| match title.starts_with('<') {
                    true => format!("{cell:<width$}"),
                    false => format!("{cell:>width$}"),
                };
            let cells: Vec<String> = row.iter().zip(&widths).zip(titles).map(cell).collect();
            self.line(2, cells.join("  "));
        }
    }

    /// Writes about `limit` of the frames, given innermost first. Where not all fit, the innermost
    /// and the Python and Java frames go first. Recursion is folded.
    pub fn stack(&mut self, indent: usize, frames: &[&Frame], limit: usize) {
        let runs = fold(frames);
        let is_managed = |at: &usize| runs[*at].0.is_managed();
        let is_cut = |at: &usize| runs[*at].0.language == Language::Cut;
        let all = 0..runs.len();
        let wanted = all.clone().take(limit.div_ceil(2)).chain(all.clone().filter(is_cut));
        let managed = all.clone().filter(is_managed);
        let wanted = wanted.chain(managed.clone().take(limit / 2)).chain(managed).chain(all);
        let mut shown = vec![runs.len() <= limit + 1; runs.len()];
        let mut room = limit;
        for at in wanted {
            if room > 0 && !std::mem::replace(&mut shown[at], true) {
                room -= 1;
            }
        }
        let mut hidden = 0;
        for (&(frame, repeats), shown) in runs.iter().zip(shown) {
            if !shown {
                hidden += 1 + repeats.map_or(0, |(period, times)| period * times);
                continue;
            }
            self.elide(indent, std::mem::take(&mut hidden));
            self.line(indent, clip(&short_label(frame), 160));
            match repeats {
                Some((1, times)) => self.line(indent, format!("… repeated {times} more times")),
                Some((period, times)) => {
                    self.line(
                        indent,
                        format!("… the last {period} frames repeated {times} more times"),
                    );
                }
                None => {}
            }
        }
        self.elide(indent, hidden);
        if frames.is_empty() {
            self.line(indent, "[no frames]");
        }
    }

    fn elide(&mut self, indent: usize, frames: usize) {
        if frames > 0 {
            self.line(
                indent,
                format!("… {}", crate::report::units::plural(frames as u64, "more frame")),
            );
        }
    }
}

/// Each frame that is kept and, if a cycle that ends with it goes on, its length and its repeats.
fn fold<'a>(frames: &[&'a Frame]) -> Vec<(&'a Frame, Option<(usize, usize)>)> {
    let mut kept = Vec::new();
    let mut rest = frames;
    while !rest.is_empty() {
        let repeats = |period: usize| {
            let times =
                rest.chunks_exact(period).skip(1).take_while(|run| *run == &rest[..period]).count();
            (times >= 3).then_some((period, times))
        };
        let cycle = (1..=8).find_map(repeats);
        let (period, times) = cycle.unwrap_or((1, 0));
        kept.extend(rest[..period - 1].iter().map(|&frame| (frame, None)));
        kept.push((rest[period - 1], cycle));
        rest = &rest[period * (times + 1)..];
    }
    kept
}
