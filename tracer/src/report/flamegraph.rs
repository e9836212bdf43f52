//! Flamegraphs as SVG, drawn by inferno.

use std::collections::BTreeMap;
use std::io::{self, Write};

use inferno::flamegraph::color::{BasicPalette, Palette};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use super::export::folded;
use super::units::clip;
use crate::analysis::Scope;
use crate::analysis::view::Tree;
use crate::model::printable;

/// Frames below this share of the whole are too thin to draw, even zoomed in a little.
const THINNEST: u64 = 10_000;

/// inferno adds values up, and multiplies their differences, with no regard for overflow.
const MAX_SUM: u128 = 1 << 54;

pub struct Captions {
    pub title: String,
    pub caveats: Vec<String>,
    /// What the values count.
    pub unit: &'static str,
}

pub fn write(
    scope: &Scope,
    tree: &Tree,
    captions: &Captions,
    out: &mut dyn Write,
) -> io::Result<()> {
    draw(stacks(scope, tree), captions, out)
}

/// The folded stacks of a tree, with short names. A frame too thin to draw counts as its caller.
fn stacks(scope: &Scope, tree: &Tree) -> BTreeMap<String, [u64; 1]> {
    let names: Vec<String> =
        tree.entries.iter().map(|entry| name(&entry.short_label(scope))).collect();
    let mut own: Vec<u64> = tree.branches.iter().map(|branch| branch.own).collect();
    for (at, branch) in tree.branches.iter().enumerate().rev() {
        if branch.parent != 0 && branch.total < tree.total() / THINNEST {
            own[branch.parent] = own[branch.parent].saturating_add(std::mem::take(&mut own[at]));
        }
    }
    let mut stacks = BTreeMap::new();
    for (at, value) in own.into_iter().enumerate().filter(|(_, value)| *value > 0) {
        let stack: Vec<&str> =
            tree.stack(at).into_iter().map(|entry| names[entry].as_str()).collect();
        let [sum]: &mut [u64; 1] = stacks.entry(stack.join(";")).or_default();
        *sum = sum.saturating_add(value);
    }
    stacks
}

pub(super) fn name(label: &str) -> String {
    xml_safe(&folded::frame(&clip(label, 200)))
}

/// XML allows these two characters nowhere, not even escaped.
fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Draws folded stacks, which have two values each in a differential flamegraph.
pub(super) fn draw<const N: usize>(
    stacks: BTreeMap<String, [u64; N]>,
    captions: &Captions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut options = Options::default();
    options.title = xml_safe(&captions.title);
    options.subtitle =
        (!captions.caveats.is_empty()).then(|| xml_safe(&captions.caveats.join(" ")));
    options.count_name = captions.unit.into();
    options.deterministic = true;
    options.min_width = 100.0 / THINNEST as f64;
    options.text_truncate_direction = TextTruncateDirection::Right;
    if !matches!(captions.unit, "ns" | "samples") {
        options.colors = Palette::Basic(BasicPalette::Mem);
    }
    if stacks.is_empty() {
        return empty(&options, out);
    }
    let sum: u128 = stacks.values().flatten().map(|&value| u128::from(value)).sum();
    let scale = sum.div_ceil(MAX_SUM).max(1) as u64;
    options.factor = scale as f64;
    let line = |(stack, values): (String, [u64; N])| {
        values.iter().fold(stack, |line, value| format!("{line} {}", value.div_ceil(scale)))
    };
    let mut lines: Vec<String> = stacks.into_iter().map(line).collect();
    lines.sort_unstable();
    from_lines(&mut options, lines.iter().map(String::as_str), out).map_err(io::Error::other)
}

fn empty(options: &Options, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="100" font-family="sans-serif">"#
    )?;
    let lines =
        [&options.title, options.subtitle.as_deref().unwrap_or(""), "This view has no stacks."];
    for (line, y) in lines.into_iter().zip([24, 50, 76]) {
        let line = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        writeln!(out, r#"<text x="600" y="{y}" text-anchor="middle">{line}</text>"#)?;
    }
    writeln!(out, "</svg>")
}
