//! Google's pprof: a gzipped `perftools.profiles.Profile`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::analysis::view::{Tree, View};
use crate::model::printable;
use crate::report::drawing::Drawing;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

/// A memory view has the four heap types, with the view deciding what `inuse` means.
pub fn write(drawing: &Drawing, out: &mut dyn Write) -> io::Result<()> {
    let Drawing { scope, heap, view, .. } = drawing;
    let recording = scope.recording;
    let (types, views) = match view {
        View::Cpu | View::Wall => {
            (vec![("samples", "count"), (view.name(), "nanoseconds")], vec![*view])
        }
        _ => {
            let names = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"];
            let mut types: Vec<_> = names.into_iter().zip(["count", "bytes"].repeat(2)).collect();
            let mut views =
                vec![View::Allocated, if *view == View::Peak { View::Peak } else { View::Live }];
            if *view == View::Freed {
                types.extend([("freed_objects", "count"), ("freed_space", "bytes")]);
                views.push(View::Freed);
            }
            (types, views)
        }
    };
    let weights: Vec<_> = views.iter().map(|view| view.weights(scope, heap)).collect();
    let values =
        |site: usize| weights.iter().flat_map(move |view| [view[site].count, view[site].size]);
    let present: Vec<u64> =
        (0..recording.sites.len()).map(|site| values(site).any(|v| v > 0).into()).collect();
    let tree = Tree::new(scope, &present, &drawing.groups);

    let mut table = vec![String::new()];
    let mut known = FxHashMap::from_iter([(String::new(), 0)]);
    let mut string = |text: &str| {
        *known.entry(text.to_owned()).or_insert_with(|| {
            table.push(printable(text).into());
            table.len() as u64 - 1
        })
    };
    let shown =
        if *view == View::Allocated { 1 } else { types.len() - 1 } - usize::from(drawing.counts);
    let mut profile = Profile {
        sample_type: types
            .iter()
            .map(|t| ValueType { name: string(t.0), unit: string(t.1) })
            .collect(),
        default_sample_type: string(types[shown].0),
        time_nanos: recording.header.started.saturating_add(scope.start()),
        duration_nanos: recording.duration() - scope.start(),
        comment: drawing.captions().caveats.iter().map(|caveat| string(caveat)).collect(),
        ..Profile::default()
    };
    for (entry, id) in tree.entries.iter().zip(0..).skip(1) {
        let frame = entry.frame(scope);
        let name = string(&frame.map_or_else(|| entry.label(scope).into(), |frame| frame.name()));
        let filename = string(frame.and_then(|frame| frame.file.as_deref()).unwrap_or_default());
        let line = frame.and_then(|frame| frame.line).unwrap_or(0).into();
        profile.function.push(Function { id, name, filename });
        profile.location.push(Location { id, line: vec![Line { function_id: id, line }] });
    }
    for (site, &branch) in tree.of_site.iter().enumerate().filter(|(_, branch)| **branch > 0) {
        let process = recording.process(scope.process_of(site));
        let labels = [
            ("op", Some(scope.ops.name(scope.ops.of_site(site)).to_owned())),
            ("kind", scope.kind_of(site).map(|kind| kind.name.clone())),
            ("rank", process.rank.map(|rank| rank.to_string())),
            ("pid", Some(process.pid.to_string())),
            ("thread", Some(recording.thread(recording.sites[site].thread).name.clone())),
        ];
        let labels = labels
            .into_iter()
            .filter_map(|(key, text)| Some(Label { text: string(&text?), key: string(key) }));
        profile.sample.push(Sample {
            location_id: tree.stack(branch).into_iter().rev().map(|entry| entry as u64).collect(),
            value: values(site).collect(),
            label: labels.collect(),
        });
    }
    profile.string_table = table;
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
