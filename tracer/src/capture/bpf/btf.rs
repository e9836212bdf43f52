//! Offsets of fields in the running kernel's structures, from its BTF. The format is in the
//! kernel's `Documentation/bpf/btf.rst`.

use rustc_hash::FxHashMap;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

/// A type: its kind, the type that it refers to, and the words that follow it.
struct Type<'a> {
    kind: u32,
    target: u32,
    members: &'a [[u8; 4]],
}

pub struct Btf<'a> {
    /// Type `n` is at `n - 1`.
    types: Vec<Type<'a>>,
    structures: FxHashMap<&'a [u8], u32>,
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    /// `None` if it is malformed, or has kinds of types from after this was written.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let header =
            |index: usize| Some(u32::from_le_bytes(*data.as_chunks().0.get(index)?) as usize);
        header(0).filter(|&first| first as u32 & 0xffff == MAGIC)?;
        let section = |index| data.get(header(1)? + header(index)?..)?.get(..header(index + 1)?);
        let mut btf =
            Self { types: Vec::new(), structures: FxHashMap::default(), strings: section(4)? };
        let mut words = section(2)?.as_chunks().0;
        while let Some((head, rest)) = words.split_first_chunk() {
            let [name, info, target] = head.map(u32::from_le_bytes);
            let (kind, count) = (info >> 24 & 31, info as usize & 0xffff);
            let length = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                _ => return None,
            };
            let (members, rest) = rest.split_at_checked(length)?;
            btf.types.push(Type { kind, target, members });
            if kind == STRUCT {
                btf.structures.entry(btf.string(name)?).or_insert(btf.types.len() as u32);
            }
            words = rest;
        }
        Some(btf)
    }

    /// The byte offset of a dotted `path` of fields in a structure.
    pub fn offset(&self, structure: &str, path: &str) -> Option<u32> {
        let start = (*self.structures.get(structure.as_bytes())?, 0);
        let found = path.split('.').try_fold(start, |(owner, offset), name| {
            self.member(owner, name.as_bytes()).map(|(member, within)| (member, offset + within))
        });
        found.map(|(_, offset)| offset)
    }

    fn string(&self, offset: u32) -> Option<&'a [u8]> {
        self.strings.get(offset as usize..)?.split(|&byte| byte == 0).next()
    }

    /// The type and offset of a member, which may be in an anonymous one.
    fn member(&self, owner: u32, name: &[u8]) -> Option<(u32, u32)> {
        let owner = self.types.get((owner as usize).checked_sub(1)?)?;
        match owner.kind {
            STRUCT | UNION => {}
            // A typedef or a qualifier.
            8..=11 | 18 => return self.member(owner.target, name),
            _ => return None,
        }
        owner.members.as_chunks().0.iter().find_map(|member| {
            let [member_name, member_type, bits] = member.map(u32::from_le_bytes);
            // The top byte may hold the width of a bit field.
            let offset = (bits & 0xff_ffff) / 8;
            match self.string(member_name)? {
                [] => {
                    self.member(member_type, name).map(|(found, within)| (found, offset + within))
                }
                other => (other == name).then_some((member_type, offset)),
            }
        })
    }
}
