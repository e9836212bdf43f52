//! Writing values for people.

use std::borrow::Cow;
use std::fmt;

/// Spells out whatever would move a terminal's cursor, break a line or reorder it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// Displays a size in binary units, such as `1.5 MiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut value = self.0 as f64;
        let mut text = format!("{} B", self.0);
        for unit in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
            if value < 1023.95 {
                break;
            }
            value /= 1024.0;
            text = format!("{value:.1} {unit}");
        }
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn sizes_never_read_1024_of_a_unit() {
        let shown = [1023, 1024, (1 << 20) - 1, u64::MAX].map(|size| Bytes(size).to_string());
        assert_eq!(shown, ["1023 B", "1.0 KiB", "1.0 MiB", "16.0 EiB"]);
    }
}
