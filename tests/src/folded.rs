//! Folded stacks, and finding functions in them.

use std::fmt;

/// Stacks, root first, each with its value; the greatest first.
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (frames, value) = line.rsplit_once(' ')?;
            Some((frames.split(';').map(str::to_owned).collect(), value.parse().ok()?))
        };
        let rows =
            text.lines().map(|line| parse(line).unwrap_or_else(|| panic!("bad line {line}")));
        let mut rows: Vec<(Vec<String>, u64)> = rows.collect();
        rows.sort_by_key(|(_, value)| std::cmp::Reverse(*value));
        Self(rows)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    /// The stacks that pass through all of `path`, outermost first.
    pub fn through(&self, path: &[&str]) -> Self {
        Self(self.0.iter().filter(|(stack, _)| passes_through(stack, path)).cloned().collect())
    }

    /// The total of the stacks that pass through all of `path`, outermost first.
    pub fn under(&self, path: &[&str]) -> u64 {
        self.through(path).total()
    }

    #[track_caller]
    pub fn assert_under(&self, path: &[&str], expected: u64) {
        assert_eq!(self.under(path), expected, "under {path:?} in\n{self}");
    }

    /// The stack with the greatest value among those through `path`.
    #[track_caller]
    pub fn heaviest(&self, path: &[&str]) -> &[String] {
        match self.0.iter().find(|(stack, _)| passes_through(stack, path)) {
            Some((stack, _)) => stack,
            None => panic!("no stack through {path:?} in\n{self}"),
        }
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (stack, value) in self.0.iter().take(20) {
            let hidden = stack.len().saturating_sub(24);
            let gap = if hidden > 0 { format!("({hidden} more);") } else { String::new() };
            writeln!(f, "{value:>12} {gap}{}", stack[hidden..].join(";"))?;
        }
        write!(f, "{} stacks, {} in all", self.0.len(), self.total())
    }
}

/// Whether `frame` contains `name` as whole words: `leak` is in `leak (a.c:3)`, not in `leaky`.
pub fn names(frame: &str, name: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    frame.match_indices(name).any(|(start, _)| {
        let joined_before = name.starts_with(in_word) && frame[..start].ends_with(in_word);
        let joined_after =
            name.ends_with(in_word) && frame[start + name.len()..].starts_with(in_word);
        !joined_before && !joined_after
    })
}

/// Whether `stack` has a frame for each name of `path`, in that order, adjacent or not.
pub fn passes_through(stack: &[String], path: &[&str]) -> bool {
    let mut frames = stack.iter();
    path.iter().all(|name| frames.any(|frame| names(frame, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_match_whole_words_in_order() {
        let folded = Folded::parse("main;leak (a.c:3) 5\nmain;leaky 7\nleak;main 11\n");
        assert_eq!(folded.under(&["main", "leak"]), 5);
        assert_eq!(folded.under(&["leak"]), 16);
        assert_eq!(folded.under(&["a.c:3"]), 5);
        assert_eq!(folded.under(&["main", "main"]), 0);
    }
}
