//! Sound inputs for each driver, for the damage to start from.

use std::fs;

use tracer::model::Record;
use tracer_tests::{Fixture, fixture};

use crate::drivers::binaries::{elf_of, open};
use crate::drivers::recordings::{CHOICES, OUTPUTS};
use crate::job::{Job, KIB, MIB};
use crate::samples;

const VERSION_1: &[u8] = include_bytes!("../recording/version-1.trace");

pub type Seeds = Vec<Vec<u8>>;

pub fn plain(records: &[Record]) -> Vec<u8> {
    records.iter().flat_map(|record| rmp_serde::to_vec_named(record).unwrap()).collect()
}

pub fn framing() -> Seeds {
    // A zstd frame of one raw block and no checksum, in which a changed byte reaches MessagePack.
    let records = plain(&samples::hostile().records);
    let size = records.len() as u64;
    let start = numbers(&[(size + 9, 4), (0xfd2f_b528, 4), (0x5800, 2), (size << 3 | 1, 3)]);
    vec![VERSION_1.into(), [&VERSION_1[..12], &start, &records].concat()]
}

/// The sample's records, decompressed.
fn version_1() -> Vec<u8> {
    let mut rest = &VERSION_1[12..];
    let chunks = std::iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk()?;
        let (packed, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        rest = after;
        Some(zstd::decode_all(packed).unwrap())
    });
    chunks.flatten().collect()
}

/// Three ranks: one leaks, one frees ever later, and one exits.
pub fn ranks() -> Job {
    let mut job = Job::new();
    let [leaks, lags, exits] = [0, 1, 2].map(|rank| {
        (job.add_process(200 + rank, Some(rank)), job.site(&["main", "step@train.py:3", "grow"]))
    });
    let mut queue = std::collections::VecDeque::new();
    job.run(16, |job, tick| {
        job.malloc(leaks.1, 4 * MIB);
        job.malloc(exits.1, KIB);
        queue.extend([(); 8].map(|()| job.malloc(lags.1, 64 * KIB)));
        queue.drain(..4).for_each(|block| job.free(block));
        job.usage.anonymous = (tick + 1) * 8 * MIB;
        job.usage.open_files = tick as u32 * 10;
        job.usage.headroom = Some(100 * MIB);
    });
    job.exit(exits.0);
    job
}

pub fn records() -> Seeds {
    let jobs = [samples::training(), samples::hostile(), ranks()].map(|job| plain(&job.records));
    let for_each_output = |records: Vec<u8>| {
        (0..OUTPUTS).map(move |output| [&[output][..], &[0; CHOICES - 1], &records].concat())
    };
    jobs.into_iter().chain([version_1()]).flat_map(for_each_output).collect()
}

pub fn program() -> Vec<u8> {
    fs::read(Fixture::new("heap/leak.c").flags(&["-g"]).build()).unwrap()
}

pub fn elf() -> Seeds {
    let packed = ["-Wl,-z,noseparate-code"];
    let others = [
        Fixture::new("stacks/shapes.c").flags(&packed),
        Fixture::new("heap/objects.cpp").flags(&packed),
        Fixture::new("heap/leak.c").library("leak.so").flags(&["-g", "-gz"]).flags(&packed),
        Fixture::new("heap/leak.c").flags(&["-Wl,--no-eh-frame-hdr"]).flags(&packed),
    ];
    let others = others.map(|fixture| fs::read(fixture.build()).unwrap());
    [program(), elf_of(b"f", &[0x55, 0x5d, 0xc3])].into_iter().chain(others).collect()
}

/// Something of each symbol of the programs.
fn of_symbols(part: impl Fn(&str, Option<&[u8]>) -> Option<Vec<u8>>) -> Seeds {
    let of_file = |file: &Vec<u8>| {
        let binary = open(file).unwrap();
        let symbols = binary.symbols(256, |_| true).into_iter();
        symbols.filter_map(|(name, it)| part(&name, binary.code(&it.range()))).collect::<Seeds>()
    };
    elf().iter().flat_map(of_file).collect()
}

pub fn code() -> Seeds {
    of_symbols(|_, code| Some([&[0, 0, 0, 9], code?].concat()))
}

pub fn stack() -> Seeds {
    of_symbols(|_, code| Some([&[code?.len().try_into().ok()?], code?, &counting(64)].concat()))
}

pub fn name() -> Seeds {
    let others = [
        "_ZNSt6vectorISt4pairIiS0_IlcEESaIS2_EE9push_backERKS2_.cold",
        "_ZN3job4main17h0123456789abcdefE",
        "_RNvMsr_NtCs3ssYzQotkvD_3std4pathNtB5_7PathBuf3new",
        "void (anonymous namespace)::A<int>::operator<<(B const&) const [clone .isra.0]",
        "<a::B<T> as c::D>::e",
    ];
    of_symbols(|name, _| Some(name.into())).into_iter().chain(others.map(Vec::from)).collect()
}

/// Small words, which pass for pointers, lengths and flags alike.
fn counting(words: u64) -> Vec<u8> {
    (1..=words).flat_map(u64::to_le_bytes).collect()
}

/// The bytes of these numbers, each of which has a width.
fn numbers(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

pub fn python() -> Seeds {
    let ascii = numbers(&[(1, 8), (4, 8), (0x64, 4), (u32::from_le_bytes(*b"leak").into(), 4)]);
    let lines = numbers(&[(190, 8), (1, 8), (10, 4), (1, 8), (8, 8), (0x0348_e8f8_04d9_0080, 8)]);
    let code = [lines, ascii.clone(), ascii].concat();
    let walk = [numbers(&[(1, 8), (0, 8)]), counting(16), vec![0; 32]].concat();
    let parts = [(0, &walk), (1, &walk), (2, &walk), (3, &code)];
    (0..6)
        .flat_map(|minor| parts.map(|(part, rest)| [&[minor, 1, part], &rest[..]].concat()))
        .collect()
}

/// The second code cache has a method that would end past the last address.
pub fn hotspot() -> Seeds {
    [0x1000, u64::MAX - 0x2f].into_iter().flat_map(hotspot_at).collect()
}

/// The memory is in the order in which it is read. With a step of zero, every offset in the
/// tables is 1, and every size 16.
fn hotspot_at(low: u64) -> Seeds {
    let words = |values: &[u64]| values.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (high, pc) = (low + 0x2f, low + 0x20);
    let start = |major| {
        [
            words(&[1, 1, 1, 1]),
            numbers(&[(major, 4)]),
            words(&[low, high, 1, 1, 1, 1, low, high, 1, 7]),
        ]
    };
    let symbol = [words(&[1]), numbers(&[(1, 2), (b'A'.into(), 1)])].concat();
    let method = [
        words(&[low, 1, 1, 1]),
        symbol.clone(),
        numbers(&[(1, 2)]),
        symbol.clone(),
        numbers(&[(4, 2), (3, 2), (1, 2), (0x0950_01ff, 4), (1, 2)]),
        symbol,
    ];
    let blob = [words(&[pc]), numbers(&[(0, 1), (1, 2)]), words(&[0x100])].concat();
    let compiled = |major| {
        let place = words(&[0, 16, (pc + 1 - low) << 8, 0]);
        // No caller, the first method, and its first bytecode.
        let scope = [0, 1, 1].map(|number| number + u8::from(major >= 20)).repeat(5);
        let header = numbers(&[(low, 8), (4, 8), (16, 2)]);
        [header, place, words(&[1, 0, 0]), scope, words(&[1]), method.concat()].concat()
    };
    let stub = [numbers(&[(low, 8), (0, 8)]), b"\x55\x48\x8b\xec".repeat(8), counting(8)].concat();
    let rests = |major| {
        [
            (4, [numbers(&[(1, 4), (1, 8)]), method.concat(), words(&[1])].concat()),
            (1, [&blob[..], &compiled(major)].concat()),
            (9, [&blob[..], &stub].concat()),
            (2, counting(64)),
        ]
    };
    let of_release = |major| {
        rests(major).map(|(flags, rest)| [vec![flags, 0, 0], start(major).concat(), rest].concat())
    };
    [17, 25].into_iter().flat_map(of_release).collect()
}

pub fn perf_map() -> Seeds {
    vec![
        b"\x091000 20 JS:*leak /app.js:3\n0x00001010 0x100  void A.b(int)\r\n3000 10 unfini".into(),
    ]
}

/// Every flag of every command, with a value of each kind.
pub fn flags() -> Seeds {
    let values =
        ["1.5", "1h 30ms", "10MiB", "5%", "a::b:c", "r01c2", "alloc=a,free=f,size=arg0*arg1"];
    let mut seeds = Seeds::new();
    for command in tracer::cli::command().get_subcommands() {
        for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
            seeds.extend(values.map(|it| format!("{}\n--{flag}\n{it}", command.get_name()).into()));
        }
    }
    seeds
}

pub fn suppressions() -> Seeds {
    let text = "# kept\r\nleak:^fill*cache$ # why\nrace:other\nleak: é*\n";
    vec![text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
}

pub fn allocators() -> Seeds {
    vec![fs::read(fixture("allocators/pools.toml")).unwrap()]
}
