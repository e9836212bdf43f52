//! Memory that is meant to stay, named in LeakSanitizer's format.

use super::pattern::Pattern;
use super::scope::Scope;
use crate::model::Frame;

/// Rules of the other sanitizers, which may share a file with ours.
const FOREIGN: [&str; 12] = [
    "race",
    "race_top",
    "thread",
    "mutex",
    "signal",
    "deadlock",
    "called_from_lib",
    "interceptor_name",
    "interceptor_via_fun",
    "interceptor_via_lib",
    "odr_violation",
    "vptr_check",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "line {line} is not a suppression: `{text}`\n\
     Write one `leak:PATTERN` a line, such as `leak:fill_cache`; `#` starts a comment."
)]
pub struct BadLine {
    line: usize,
    text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppressions {
    pub patterns: Vec<Pattern>,
}

impl Suppressions {
    /// Adds the rules of a file, in UTF-8 or UTF-16.
    pub fn add(&mut self, file: &[u8]) -> Result<(), BadLine> {
        let text = decode(file).replace("\r\n", "\n");
        for (at, line) in text.split(['\n', '\r']).enumerate() {
            let line =
                line.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{1a}".contains(c));
            let comment = line.match_indices('#').map(|(at, _)| at);
            let mut comment = comment.filter(|&at| at == 0 || line[..at].ends_with([' ', '\t']));
            let line = line[..comment.next().unwrap_or(line.len())].trim_end();
            match line.split_once(':').map(|(rule, pattern)| (rule.trim(), pattern.trim())) {
                None if line.is_empty() => {}
                Some((rule, pattern))
                    if rule.eq_ignore_ascii_case("leak") && !pattern.is_empty() =>
                {
                    self.patterns.push(Pattern::new(pattern));
                }
                Some((rule, _)) if FOREIGN.contains(&rule) => {}
                _ => return Err(BadLine { line: at + 1, text: line.chars().take(80).collect() }),
            }
        }
        Ok(())
    }

    /// For each site, the first pattern that matches its op or the function, file or binary of
    /// any of its frames, hidden ones too.
    pub fn of_sites(&self, scope: &Scope) -> Vec<Option<usize>> {
        let recording = scope.recording;
        if self.patterns.is_empty() {
            return vec![None; recording.sites.len()];
        }
        let first = |name: &str| self.patterns.iter().position(|pattern| pattern.matches(name));
        let earlier = |a: Option<usize>, b: Option<usize>| a.into_iter().chain(b).min();
        let of_frame = |frame: &Frame| {
            let short = super::names::short_name(frame);
            let names = [&frame.function, &frame.file, &frame.module].into_iter().flatten();
            names.map(String::as_str).chain([&*short]).filter_map(first).min()
        };
        let of_frame: Vec<_> = recording.frames.iter().map(of_frame).collect();
        let of_op = scope.ops.ids().map(|op| first(scope.ops.name(op)).filter(|_| op.index() > 0));
        let of_op: Vec<_> = of_op.collect();
        let mut of_stack = vec![None];
        for node in &recording.nodes {
            of_stack.push(earlier(of_stack[node.caller.index()], of_frame[node.frame.index()]));
        }
        let sites = recording.sites.iter().enumerate();
        sites
            .map(|(at, site)| {
                earlier(of_stack[site.stack.index()], of_op[scope.ops.of_site(at).index()])
            })
            .collect()
    }
}

fn decode(file: &[u8]) -> String {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16_lossy(&units)
    };
    match file {
        [0xff, 0xfe, ..] | [_, 0, ..] => wide(file, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => wide(file, u16::from_be_bytes),
        _ => match std::str::from_utf8(file) {
            Ok(text) => text.to_owned(),
            Err(_) => file.iter().map(|&latin1| char::from(latin1)).collect(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(file: &[u8]) -> Result<Vec<String>, BadLine> {
        let mut rules = Suppressions::default();
        rules.add(file)?;
        Ok(rules.patterns.iter().map(|pattern| pattern.as_str().to_owned()).collect())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "\u{feff}# caches\r\nleak:a::b # why\r\n\r\n race:x\r\nLeak : {lambda#1}\r\n";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &wide, text.replace('\n', "").as_bytes()] {
            assert_eq!(patterns(file).unwrap(), ["a::b", "{lambda#1}"]);
        }
    }

    #[test]
    fn a_line_that_is_no_rule_is_named() {
        for text in ["fill_cache", "leak:", "leek:x"] {
            let error = patterns(format!("leak:a\n{text}").as_bytes()).unwrap_err();
            assert_eq!(error, BadLine { line: 2, text: text.into() });
        }
    }
}
