//! Changing records as values. Nearly any change to their bytes would only end the recording there.

use libfuzzer_sys::fuzzer_mutate;
use rmpv::Value;

use crate::drivers::recordings::CHOICES;

/// The names of variants.
const WORDS: &str = "crash oom_kill killed hang dump exact sampled pages off run attach live freed \
    native interpreter python java jit cut heap mapping carved device anonymous_pages \
    copy_on_write_pages shared_pages file_pages info warning blind replaced unknown";

/// What an absent field may become. One that does not fit ends the recording, and is not kept.
fn optional(random: &mut Random) -> Value {
    let number = Value::from(random.number(0));
    let map = |fields: &[(&str, Value)]| {
        Value::Map(fields.iter().map(|(name, value)| ((*name).into(), value.clone())).collect())
    };
    match random.below(8) {
        0 => "\x1b[2J\n<;\"".into(),
        1 => map(&[]),
        2 => Value::Array(vec![number, "replaced".into()]),
        3 => map(&[("time", number), ("sites", Value::Array(Vec::new()))]),
        4 => map(&[("pid", 1.into()), ("uid", 0.into()), ("name", "\x1b".into())]),
        _ => number,
    }
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit.max(1)
    }

    /// Near `old`, or near a power of two.
    fn number(&mut self, old: u64) -> u64 {
        let near = match self.below(6) {
            0 => 0,
            1 => 1 << [31, 32, 62, 63][self.below(4)],
            2 => 1 << self.below(64),
            3 => old << self.below(40),
            4 => old >> self.below(8),
            _ => old,
        };
        near.wrapping_add(self.below(5) as u64).wrapping_sub(2)
    }
}

/// As libFuzzer asks: changes the first `size` bytes of `input`, and returns their new number.
pub fn records(input: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let random = &mut Random(seed.into());
    if size <= CHOICES {
        return fuzzer_mutate(input, size, most);
    }
    for choice in &mut input[..CHOICES] {
        *choice = [0, random.below(256) as u8].get(random.below(12)).copied().unwrap_or(*choice);
    }
    let (mut starts, mut rest) = (vec![CHOICES], &input[CHOICES..size]);
    while skip(&mut rest).is_some() {
        starts.push(size - rest.len());
    }
    let at = random.below(starts.len() - 1);
    let (start, later) = (starts[at], starts[at + random.below(starts.len() - at)]);
    let next = *starts.get(at + 1).unwrap_or(&size);
    let mut bytes = input[..size].to_vec();
    // Mostly one record is decoded, since all that runs here is instrumented too.
    let end = if random.below(4) == 0 { later } else { next };
    let (least, shift) = (1 << random.below(24), random.below(64));
    let (range, new) = match random.below(12) {
        0 => (start..next, Vec::new()),
        1 => (later..later, input[start..end].to_vec()),
        2 | 3 => (start..end, rewrite(&input[start..end], |it| inflate(it, least, shift))),
        // Records of one shape get the same change.
        _ => (start..end, rewrite(&input[start..end], |it| change(it, &mut Random(random.0)))),
    };
    bytes.splice(range, new);
    let size = bytes.len().min(most);
    input[..size].copy_from_slice(&bytes[..size]);
    size
}

fn skip(bytes: &mut &[u8]) -> Option<()> {
    rmp_serde::from_read::<_, serde::de::IgnoredAny>(bytes).ok().map(drop)
}

fn rewrite(mut records: &[u8], change: impl Fn(&mut Value)) -> Vec<u8> {
    let mut changed = Vec::new();
    while let Ok(mut record) = rmpv::decode::read_value(&mut records) {
        change(&mut record);
        rmpv::encode::write_value(&mut changed, &record).expect("a vector takes any bytes");
    }
    changed
}

/// Scales every number from `least` up, which spares the ids. A sum overflows only by several.
fn inflate(value: &mut Value, least: u64, shift: usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| inflate(item, least, shift)),
        Value::Map(fields) => fields.iter_mut().for_each(|(_, item)| inflate(item, least, shift)),
        _ => {
            if let Some(number) = value.as_u64().filter(|&number| number >= least) {
                *value = number.saturating_mul(1 << shift).into();
            }
        }
    }
}

fn change(value: &mut Value, random: &mut Random) {
    let word = |random: &mut Random| {
        WORDS.split(' ').nth(random.below(WORDS.split(' ').count())).unwrap_or_default().into()
    };
    match value {
        Value::Nil => *value = optional(random),
        Value::Boolean(flag) => *flag = !*flag,
        _ if random.below(64) == 0 => *value = Value::Nil,
        Value::Integer(old) => {
            let number = random.number(old.as_u64().unwrap_or(0));
            *value = if random.below(16) == 0 { (number as i64).into() } else { number.into() };
        }
        Value::String(_) if random.below(3) == 0 => *value = word(random),
        Value::String(old) => {
            let mut bytes = [old.as_bytes(), &[0; 64]].concat();
            let room = bytes.len();
            let size = fuzzer_mutate(&mut bytes, room - 64, room);
            *value = String::from_utf8_lossy(&bytes[..size]).into_owned().into();
        }
        Value::Array(items) if items.is_empty() => {
            let [a, b, c] = [(); 3].map(|()| Value::from(random.number(0)));
            let (id, amount) = (Value::from(random.below(3)), Value::Array(vec![a, b.clone()]));
            let age = Value::from(random.number(0) as u32);
            items.push(match random.below(6) {
                0 => Value::Array(vec![id, amount]),
                1 => Value::Array(vec![id, age, random.below(40).into(), amount]),
                2 => Value::Array(vec![id, b, c]),
                3 => Value::Array(vec![id, Value::Nil, amount]),
                _ => optional(random),
            });
        }
        Value::Array(items) => {
            let at = random.below(items.len());
            match random.below(16) {
                0 => drop(items.remove(at)),
                1 => items.push(items[at].clone()),
                _ => change(&mut items[at], random),
            }
        }
        Value::Map(fields) if !fields.is_empty() => {
            let at = random.below(fields.len());
            change(&mut fields[at].1, random);
        }
        _ => *value = optional(random),
    }
}
