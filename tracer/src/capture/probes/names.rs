//! Matching symbols by name. A pattern is a symbol, or the start of one followed by `*`.

use rustc_hash::FxHashSet;

use crate::binary::{Binary, Symbol, Symbols, TWIN};

/// Every pattern of interest, so that a symbol table is read once.
#[derive(Default)]
pub struct Patterns {
    exact: FxHashSet<Vec<u8>>,
    starts: Vec<Vec<u8>>,
    longest: usize,
}

impl Patterns {
    pub fn add(&mut self, pattern: &str) {
        match pattern.strip_suffix('*') {
            Some(start) => self.starts.push(start.into()),
            None => drop(self.exact.insert(pattern.into())),
        }
        self.starts.sort_unstable();
        self.starts.dedup();
        self.longest = self.longest.max(pattern.len() + 1);
    }

    pub fn find_in(&self, binary: &Binary) -> Symbols {
        binary.symbols(self.longest, |name| {
            // Of the starts that sort before a name, only the last few can be its own.
            let before =
                &self.starts[..self.starts.partition_point(|start| start.as_slice() <= name)];
            self.exact.contains(name)
                || before.iter().rev().take(4).any(|start| name.starts_with(start))
        })
    }
}

/// The functions among `symbols` that `pattern` matches, by address.
pub fn matching(symbols: &Symbols, pattern: &str) -> Vec<Symbol> {
    let Some(start) = pattern.strip_suffix('*') else {
        return symbols.get(pattern).copied().into_iter().collect();
    };
    // A cold part or a specialised copy is not entered with the function's arguments.
    let is_entry = |name: &str| {
        name.find('.').map(|dot| &name[dot..]).is_none_or(|suffix| {
            suffix.starts_with(TWIN) || suffix.starts_with(".lto_priv") && !suffix.contains("cold")
        })
    };
    let mut found: Vec<Symbol> = symbols
        .iter()
        .filter(|(name, _)| name.starts_with(start) && is_entry(name))
        .map(|(_, &symbol)| symbol)
        .collect();
    found.sort_by_key(|symbol| symbol.address);
    found
}

/// The patterns for a function as a user would write it: `f`, `pool::Arena::take`, `Widget::Widget`,
/// `Widget::~Widget`, or a mangled symbol. They match every overload, in C, C++ or Rust.
pub fn spellings(function: &str) -> Vec<String> {
    let parts: Vec<&str> = function.split("::").collect();
    let mangled = |parts: &[&str]| {
        parts.iter().map(|part| format!("{}{part}", part.len())).collect::<String>()
    };
    match parts[..] {
        [name] => vec![
            name.into(),
            format!("{name}{TWIN}*"),
            format!("_Z{}*", mangled(&[name])),
            format!("_ZL{}*", mangled(&[name])),
        ],
        [.., class, name] => {
            let scope = mangled(&parts[..parts.len() - 1]);
            let ends: Vec<String> = match name.strip_prefix('~') {
                Some(_) => vec!["D1E".into(), "D2E".into()],
                None if name == class => vec!["C1E".into(), "C2E".into()],
                None => {
                    ["E", "B5cxx11E", "17h"].map(|end| format!("{}{end}", mangled(&[name]))).into()
                }
            };
            ends.iter()
                .flat_map(|end| [format!("_ZN{scope}{end}*"), format!("_ZNK{scope}{end}*")])
                .collect()
        }
        [] => Vec::new(),
    }
}
