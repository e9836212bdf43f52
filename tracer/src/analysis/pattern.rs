//! Name patterns, with LeakSanitizer's rules.

/// Matches anywhere in a name. `*` stands for any text; `^` and `$` pin the start and the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// A pattern that has to match all of a name.
    pub fn whole(text: &str) -> Self {
        Self(format!("^{text}$"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, mut name: &str) -> bool {
        let (pinned_start, body) =
            self.0.strip_prefix('^').map_or((false, &*self.0), |b| (true, b));
        let (pinned_end, body) = body.strip_suffix('$').map_or((false, body), |b| (true, b));
        let mut parts = body.split('*');
        if pinned_start {
            match name.strip_prefix(parts.next().unwrap_or_default()) {
                Some(rest) => name = rest,
                None => return false,
            }
        }
        if pinned_end {
            let Some(last) = parts.next_back() else { return name.is_empty() };
            match name.strip_suffix(last) {
                Some(rest) => name = rest,
                None => return false,
            }
        }
        parts.all(|part| name.split_once(part).map(|(_, rest)| name = rest).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_and_anchors() {
        for (pattern, name, expected) in [
            ("cache", "fill_cache_now", true),
            ("^cache", "fill_cache", false),
            ("cache$", "fill_cache", true),
            ("^a$", "aa", false),
            ("^a*a$", "a", false),
            ("^a*a$", "aba", true),
            ("a*b*c", "xaxcxb", false),
            ("lib*.so", "/usr/lib/libz.so.1", true),
            ("^*$", "", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(name), expected, "{pattern} on {name}");
        }
    }
}
