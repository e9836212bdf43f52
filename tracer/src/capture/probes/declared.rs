//! Functions that the user names: op markers and allocators.

use std::str::FromStr;

use serde::Deserialize;
use tracer_common::probe::Role;

use super::allocators::Shape;
use crate::capture::catalog::Sizes;
use crate::model::KindClass;

/// A function that sets the thread's op from its first argument, and one that clears it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpMarker {
    pub set: String,
    pub clear: String,
}

impl OpMarker {
    /// ND4J's.
    pub fn built_in() -> [Self; 2] {
        ["LifecycleOpContext", "AllocationContext"]
            .map(|name| Self { set: format!("set{name}"), clear: format!("clear{name}") })
    }
}

impl FromStr for OpMarker {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A C++ name has colons of its own, in pairs.
        let masked = text.replace("::", "__");
        let separators: Vec<usize> = masked.match_indices([':', ',']).map(|(at, _)| at).collect();
        match separators[..] {
            [at] if at > 0 && at + 1 < text.len() => {
                Ok(Self { set: text[..at].trim().into(), clear: text[at + 1..].trim().into() })
            }
            _ => Err("name two functions, as in --op-marker set_op:clear_op".into()),
        }
    }
}

/// Where a value is: `argN` from zero, `*argN`, `return`, a number, or `argN*argM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
enum Value {
    Argument(u8),
    Through(u8),
    Product(u8, u8),
    Result,
    Constant(u64),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string such as \"arg0\", or a number")]
enum Scalar {
    Number(u64),
    Text(String),
}

impl TryFrom<Scalar> for Value {
    type Error = String;

    fn try_from(scalar: Scalar) -> Result<Self, String> {
        let text = match scalar {
            Scalar::Number(number) => return Ok(Self::Constant(number)),
            Scalar::Text(text) => text.replace(' ', ""),
        };
        let argument =
            |text: &str| text.strip_prefix("arg")?.parse().ok().filter(|&position| position < 6);
        let value = match text.split_once('*') {
            Some(("", out)) => argument(out).map(Self::Through),
            Some((size, count)) => {
                argument(size).zip(argument(count)).map(|(size, count)| Self::Product(size, count))
            }
            None if text == "return" => Some(Self::Result),
            None => argument(&text).map(Self::Argument).or(text.parse().ok().map(Self::Constant)),
        };
        value.ok_or_else(|| {
            format!("`{text}` is not arg0 to arg5, *argN, argN*argM, return or a number")
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    /// From another allocator: never added to the total.
    #[default]
    Carved,
    /// Straight from the system.
    System,
    Device,
}

/// The fields of `--allocator`, and of an `[[allocator]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    name: Option<String>,
    alloc: String,
    free: String,
    size: Option<Value>,
    pointer: Option<Value>,
    #[serde(alias = "free-pointer")]
    free_pointer: Option<Value>,
    #[serde(default)]
    memory: Source,
}

/// A pair of functions that hand out and take back blocks.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Fields")]
pub struct DeclaredAllocator {
    pub name: String,
    pub class: KindClass,
    /// The one that frees, then the one that allocates.
    pub(super) functions: [(String, Shape); 2],
}

impl TryFrom<Fields> for DeclaredAllocator {
    type Error = String;

    fn try_from(fields: Fields) -> Result<Self, String> {
        let names = [Some(&fields.alloc), Some(&fields.free), fields.name.as_ref()];
        if names.into_iter().flatten().any(|name| name.trim().is_empty()) {
            return Err("`name`, `alloc` and `free` must not be empty".into());
        }
        let mut alloc = Shape { throws: true, ..Shape::new(Role::Allocate, [None; 4]) };
        let [pointer, size, count, out] = &mut alloc.arguments;
        match fields.pointer.unwrap_or(Value::Result) {
            Value::Result => {}
            Value::Through(position) => *out = Some(position),
            Value::Argument(position) => (alloc.role, *pointer) = (Role::Acquire, Some(position)),
            _ => return Err("`pointer` must be return, argN or *argN".into()),
        }
        match fields.size.ok_or("`size` is missing: give argN, argN*argM or a number of bytes")? {
            Value::Argument(position) => *size = Some(position),
            Value::Product(first, second) if alloc.role == Role::Allocate => {
                (*size, *count) = (Some(first), Some(second))
            }
            Value::Constant(bytes) => alloc.sizes = Sizes::Fixed(bytes),
            _ => {
                return Err(
                    "`size` must be argN or a number, or with a returned pointer argN*argM".into(),
                );
            }
        }
        let Value::Argument(freed) = fields.free_pointer.unwrap_or(Value::Argument(0)) else {
            return Err("`free_pointer` must be argN".into());
        };
        let class = match fields.memory {
            Source::Carved => KindClass::Carved,
            Source::System => KindClass::Heap,
            Source::Device => KindClass::Device,
        };
        let free = Shape::new(Role::Release, [Some(freed), None, None, None]);
        let name = fields.name.unwrap_or_else(|| fields.alloc.clone());
        Ok(Self { name, class, functions: [(fields.free, free), (fields.alloc, alloc)] })
    }
}

impl FromStr for DeclaredAllocator {
    type Err = String;

    /// From `key=value` pairs with commas between them.
    fn from_str(text: &str) -> Result<Self, String> {
        let pair = |field: &str| {
            let (key, value) =
                field.split_once('=').ok_or(format!("`{field}` is not key=value"))?;
            Ok((key.trim().to_owned(), value.trim().into()))
        };
        let table: Result<toml::Table, String> = text.split(',').map(pair).collect();
        table.and_then(|table| table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())).map_err(|cause| {
            format!("{cause}\nAn example: --allocator name=pool,alloc=pool_take,size=arg1,free=pool_give,free_pointer=arg1")
        })
    }
}

impl DeclaredAllocator {
    /// The `[[allocator]]` tables of a TOML file.
    pub fn parse_file(text: &str) -> Result<Vec<Self>, toml::de::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            allocator: Vec<DeclaredAllocator>,
        }
        toml::from_str(text).map(|file: File| file.allocator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_may_have_cpp_names() {
        let marker: OpMarker = "ctx::set:ctx::clear".parse().unwrap();
        assert_eq!((marker.set.as_str(), marker.clear.as_str()), ("ctx::set", "ctx::clear"));
        assert!(
            ["set", "set:", ":clear", "a:b:c", "a::b"]
                .iter()
                .all(|text| text.parse::<OpMarker>().is_err())
        );
    }

    #[test]
    fn a_flag_and_a_file_declare_the_same_allocator() {
        let flag: DeclaredAllocator =
            "name=Widget,alloc=W::W,pointer=arg0,size=48,free=W::~W".parse().unwrap();
        let file = "\u{feff}[[allocator]]\r\nname = 'Widget'\r\nalloc = 'W::W'\r\npointer = 'arg0'\r\nsize = 48\r\nfree = 'W::~W'\r\n";
        assert_eq!(flag.functions[1].1.sizes, Sizes::Fixed(48));
        assert_eq!(DeclaredAllocator::parse_file(file).unwrap(), [flag]);
    }

    #[test]
    fn a_bad_declaration_names_what_is_wrong() {
        for (text, cause) in [
            ("alloc=a,free=f", "`size` is missing"),
            ("alloc=a,free=f,size=arg9", "`arg9`"),
            ("alloc=a,fre=f", "`fre`"),
            ("name=,alloc=a,free=f,size=8", "must not be empty"),
        ] {
            assert!(text.parse::<DeclaredAllocator>().unwrap_err().contains(cause), "{text}");
        }
    }
}
