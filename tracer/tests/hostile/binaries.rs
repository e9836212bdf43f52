//! A job's binary may be anything, and must never stop the collector or the namer.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};
use tracer::binary::{Binary, Needs, Symbol, Symbolizer};
use tracer::model::Frame;
use tracer_tests::finish;

use crate::drivers::binaries::{ADDRESS, code, elf_of, name, open, symbols};
use crate::{ends, seeds};

/// Where [`elf_of`] has its one program header, and that has its address.
const SEGMENT: usize = 64;
const SEGMENT_ADDRESS: usize = SEGMENT + 16;

fn put(file: &mut [u8], at: usize, word: u64) {
    file[at..at + 8].copy_from_slice(&word.to_le_bytes());
}

/// The program after `objcopy` with these flags. `DATA` is a file of `data`.
fn changed(flags: &str, data: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    fs::write(&program, seeds::program()).unwrap();
    fs::write(folder.path().join("DATA"), data).unwrap();
    finish(Command::new("objcopy").args(flags.split(' ')).arg(&program).current_dir(&folder))
        .success();
    fs::read(program).unwrap()
}

/// The frame of a function of the program, in a file that was made of it.
fn frame_in(file: &[u8]) -> Frame {
    let address = open(&seeds::program()).unwrap().symbols(64, |_| true)["lose_blocks"].address;
    Symbolizer::default().frames(&open(file).unwrap(), address).remove(0)
}

/// Whether it has a name, and whether a line.
fn known(frame: Frame) -> (bool, bool) {
    (frame.function.is_some(), frame.line.is_some())
}

#[test]
fn the_undamaged_program_is_read() {
    assert!(symbols(&seeds::program()).contains(&"lose_blocks".to_owned()));
    assert_eq!(name(b"_ZN5model4stepEv"), "model::step");
}

#[test]
fn a_segment_does_not_wrap_round_to_low_addresses() {
    let mut file = elf_of(b"f", &[0xc3; 64]);
    put(&mut file, SEGMENT_ADDRESS, u64::MAX - 8);
    let binary = open(&file).unwrap();
    assert_eq!((binary.bytes_at(4), binary.file_offset(4)), (None, None));
}

#[test]
fn segments_that_repeat_their_notes_cost_little() {
    let mut file = elf_of(b"f", &[0xc3]);
    file.resize(4096, 0);
    let note = [[4, 0, 0, 0], [0; 4], [3, 0, 0, 0], *b"GNU\0"].concat();
    file.extend(note.repeat(1 << 16));
    let table = file.len() as u64;
    file.extend([4u64, 4096, 0, 0, 1 << 20, 0, 4].map(u64::to_le_bytes).concat().repeat(2000));
    put(&mut file, 32, table);
    file[56..58].copy_from_slice(&2000u16.to_le_bytes());
    assert!((1..=1 << 20).contains(&open(&file).unwrap().notes(b"GNU", 3).len()));
}

#[test]
fn a_function_of_nothing_but_returns_and_jumps_is_given_up_on() {
    // jne past the end; jne +1; ret
    let piece = [0x0f, 0x85, 0, 0, 0, 1, 0x75, 1, 0xc3];
    ends(move || code(&[&[0; 4], &piece.repeat(1 << 16)[..]].concat()));
    let symbol = Symbol { address: ADDRESS, size: 9000 };
    let binary = open(&elf_of(b"f", &[0x75, 1, 0xc3].repeat(3000))).unwrap();
    assert!(binary.exits(symbol).is_empty() && binary.endings(symbol).has_tail_calls);
}

#[test]
fn a_function_as_long_as_a_hole_in_its_file_is_probed_at_its_entry() {
    const SIZE: u64 = 1 << 36;
    let mut bytes = elf_of(b"f", &[0x48, 0x89, 0xf8, 0x55]);
    put(&mut bytes, SEGMENT + 32, SIZE);
    let file = tracer::sys::files::in_memory("program", &bytes).unwrap();
    file.set_len(2 * SIZE).unwrap();
    let binary = Binary::open(file, "program".into(), None).unwrap();
    let symbol = Symbol { address: ADDRESS, size: SIZE };
    ends(move || {
        assert_eq!(binary.probe_site(symbol, Needs::default()).unwrap().address, ADDRESS);
        assert!(binary.exits(symbol).is_empty());
    });
}

#[test]
fn a_file_that_is_cut_while_it_is_mapped_reads_as_zeros() {
    let binary = open(&seeds::program()).unwrap();
    let (mut symbolizer, entry) = (Symbolizer::default(), binary.entry());
    symbolizer.frames(&binary, entry);
    binary.file.set_len(0).unwrap();
    assert_eq!(binary.bytes_at(entry).unwrap()[0], 0);
    symbolizer.frames(&binary, entry + 1);
}

#[test]
fn a_name_that_doubles_with_every_few_bytes_stays_mangled() {
    // f(A, B<A, A>, B<B<A, A>, B<A, A>>, ...), where `S0_` is B and `S1_` the first of those.
    let doubled = "123456789ABCDEFG".chars().map(|id| format!("S0_IS{id}_S{id}_E"));
    let mangled = format!("_Z1f1A1BIS_S_E{}", doubled.collect::<String>());
    assert_eq!(name(&mangled.as_bytes()[..14 + 11 * 3]), "f");
    assert_eq!(name(mangled.as_bytes()), mangled);
}

#[test]
fn packed_dwarf_is_read_only_if_it_has_the_size_that_it_claims() {
    let sound = changed("--compress-debug-sections=zlib", b"");
    assert_eq!(known(frame_in(&sound)), (true, true));
    let parsed = ElfFile64::<LE>::parse(&*sound).unwrap();
    let (start, _) = parsed.section_by_name(".debug_info").unwrap().file_range().unwrap();
    for claim in [1, 1 << 56] {
        let mut file = sound.clone();
        put(&mut file, start as usize + 8, claim);
        assert_eq!(known(frame_in(&file)), (true, false));
    }
}

#[test]
fn packed_symbols_are_read_only_if_they_are_of_a_likely_size() {
    let with_padding = |bytes: u64| {
        let (mut packed, symbols) = (Vec::new(), seeds::program());
        let padded = symbols.as_slice().chain(std::io::repeat(0).take(bytes));
        xz2::read::XzEncoder::new(padded, 0).read_to_end(&mut packed).unwrap();
        known(frame_in(&changed("--strip-all --add-section .gnu_debugdata=DATA", &packed)))
    };
    assert_eq!([0, 20 << 20].map(with_padding), [(true, false), (false, false)]);
}

fn with_link(section: &str, path: &Path) -> Vec<u8> {
    let mut link = if section == ".debug_sup" { vec![5, 0, 0] } else { Vec::new() };
    write!(link, "{}\0\0\0\0\0\0\0\0\0", path.display()).unwrap();
    changed(&format!("--add-section {section}=DATA"), &link)
}

#[test]
fn a_link_to_a_fifo_is_not_opened() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    finish(Command::new("mkfifo").arg(&fifo)).success();
    let roundabout =
        Path::new("/usr/lib/debug/.dwz/../../../..").join(fifo.strip_prefix("/").unwrap());
    for section in [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"] {
        for file in [&fifo, &roundabout].map(|path| with_link(section, path)) {
            ends(move || assert_eq!(known(frame_in(&file)), (true, false)));
        }
    }
}

#[test]
fn a_link_to_a_packages_shared_dwarf_is_allowed() {
    let file = with_link(".gnu_debugaltlink", Path::new("/usr/lib/debug/.dwz/absent.debug"));
    assert_eq!(known(frame_in(&file)), (true, true));
}
