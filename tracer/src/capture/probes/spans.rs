//! The probes that time the functions named by `--span`.

use std::collections::{BTreeMap, BTreeSet};

use tracer_common::probe::{Cookie, Place, Role};
use tracer_common::time::Edge;

use super::Plan;
use super::names::spellings;
use crate::binary::{Binary, Needs, Symbol, Symbols};
use crate::capture::bpf::Uprobe;

/// The functions that end calls without returning from them.
const UNWINDERS: [(&str, Edge); 5] = [
    ("__cxa_begin_catch", Edge::Catch),
    ("longjmp", Edge::LongJump),
    ("_longjmp", Edge::LongJump),
    ("siglongjmp", Edge::LongJump),
    ("__longjmp_chk", Edge::LongJump),
];

/// A function's overloads and template instances, and the copies that a compiler makes of it.
fn forms(name: &str) -> Vec<String> {
    let mut forms = spellings(name);
    let templates = forms.iter().filter_map(|form| Some(format!("{}I*", form.strip_suffix("E*")?)));
    forms.extend(templates.chain([format!("{name}.*")]).collect::<Vec<_>>());
    forms
}

/// The symbols that [`plan`] needs.
pub fn patterns(names: &[String]) -> Vec<String> {
    let unwinders =
        UNWINDERS.iter().filter(|_| !names.is_empty()).map(|(name, _)| name.to_string());
    names.iter().flat_map(|name| forms(name)).chain(unwinders).collect()
}

fn functions(symbols: &Symbols, name: &str) -> Vec<Symbol> {
    let forms = forms(name);
    let matches = |symbol: &str| {
        forms.iter().any(|form| {
            form.strip_suffix('*').map_or(symbol == form, |start| symbol.starts_with(start))
        })
    };
    let is_piece =
        |symbol: &str| symbol != name && (symbol.contains(".cold") || symbol.contains(".part."));
    symbols
        .iter()
        .filter(|(symbol, _)| matches(symbol) && !is_piece(symbol))
        .map(|(_, &symbol)| symbol)
        .collect()
}

fn probe(binary: &Binary, address: u64, function: u16, place: Place) -> Option<Uprobe> {
    let cookie = Cookie { role: Role::Span as u8, generation: 0, function, operand: place.0 };
    Some(Uprobe { offset: binary.file_offset(address)?, cookie, hooks_return: false })
}

/// The probe for an address that a call was seen to return to, unless the plan has it.
pub fn return_site(plan: &Plan, address: u64) -> Option<Uprobe> {
    let probe = probe(&plan.binary, address, Edge::Returned.pack(0), Place(0))?;
    let planned = plan
        .span_probes
        .iter()
        .any(|known| (known.offset, known.cookie) == (probe.offset, probe.cookie));
    (!planned && plan.binary.is_return_site(address)).then_some(probe)
}

fn entry(binary: &Binary, symbol: Symbol, function: u16) -> Option<Uprobe> {
    let first = Edge::LongJump.is_in(function).then_some(0);
    let site = binary
        .probe_site(symbol, Needs { arguments: [first, None, None, None], ..Needs::default() })?;
    let registers = site.registers.map(|register| register.unwrap_or(Place::ABSENT));
    probe(binary, site.address, function, Place::new(registers, site.stack_words, false))
}

/// The probes for a binary, ends before entries. The names that it has are taken from `missing`.
pub fn plan(
    binary: &Binary,
    symbols: &Symbols,
    names: &[String],
    missing: &mut BTreeSet<String>,
) -> Vec<Uprobe> {
    // Go moves its stacks, by which calls are paired.
    if names.is_empty() || binary.section(".go.buildinfo").is_some() {
        return Vec::new();
    }
    let (mut entries, mut ends, mut with_tails) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for (index, name) in (0..).zip(names) {
        for function in functions(symbols, name) {
            let endings = binary.endings(function);
            let edge = if endings.has_tail_calls { Edge::TailEntry } else { Edge::Entry };
            let Some(entry) = entry(binary, function, edge.pack(index)) else { continue };
            missing.remove(name);
            entries.entry(function.address).or_insert(entry);
            ends.extend(endings.returns.into_iter().map(|address| (address, Edge::Return)));
            with_tails.extend(endings.has_tail_calls.then_some(function.address));
        }
    }
    for (name, edge) in UNWINDERS {
        let found = symbols
            .get(name)
            .and_then(|&symbol| Some((symbol.address, entry(binary, symbol, edge.pack(0))?)));
        entries.extend(found);
    }
    let returned =
        binary.return_sites(&with_tails).into_iter().map(|address| (address, Edge::Returned));
    let ends = returned
        .chain(ends)
        .filter_map(|(address, edge)| probe(binary, address, edge.pack(0), Place(0)));
    ends.chain(entries.into_values()).collect()
}
