//! Numbers as people read them.

use crate::model::{Bytes, Nanos};

pub fn bytes(bytes: u64) -> String {
    Bytes(bytes).to_string()
}

pub fn signed_bytes(change: i64) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, Bytes(change.unsigned_abs()))
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", Bytes(bytes_per_second as u64))
}

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

pub fn duration(nanos: Nanos) -> String {
    match seconds(nanos) {
        0.0 => "0 s".into(),
        s if s < 1e-3 => format!("{:.1} µs", s * 1e6),
        s if s < 0.999_95 => format!("{:.1} ms", s * 1e3),
        s if s < 10.0 => format!("{s:.2} s"),
        s if s < 120.0 => format!("{s:.1} s"),
        s if s < 7200.0 => format!("{:.1} min", s / 60.0),
        s if s < 172_800.0 => format!("{:.1} h", s / 3600.0),
        s => format!("{:.0} days", s / 86_400.0),
    }
}

/// With commas between thousands.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as `1 block` or `2,000 blocks`.
pub fn plural(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { ending })
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// A bar for each value.
pub fn sparkline(values: &[u64]) -> String {
    let most = values.iter().copied().max().unwrap_or(0).max(1) as f64;
    let bars = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    values.iter().map(|&value| bars[(value as f64 / most * 7.0).round() as usize]).collect()
}

/// Cuts out the middle of a text that is longer than `width` characters.
pub fn clip(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let head = width / 2;
    let tail = text.chars().skip(length - width.saturating_sub(head + 1));
    text.chars().take(head).chain(['…']).chain(tail).collect()
}
