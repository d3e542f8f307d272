//! The schema of Kubernetes' protobuf messages, parsed from the generated `table.txt`.
//!
//! A message is a paragraph. Its first line is its name, followed by `kind` for a top-level kind.
//! Each further line is a field: number, JSON name, type, and perhaps the flag `omit` or `null`.
//! The name `-` marks a message that JSON inlines. A list's type starts with `[]`, a map's `{}`.

use std::sync::LazyLock;

use ahash::RandomState;
use compact_str::format_compact;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use super::wire::{VARINT, WITH_LENGTH, key};

static TABLE: LazyLock<IndexMap<&str, Message, RandomState>> = LazyLock::new(|| {
    // The first paragraph is the generator's header.
    let paragraphs = include_str!("table.txt").split("\n\n").skip(1);
    let names = paragraphs.clone().filter_map(|text| text.split_whitespace().next()).collect();
    let parse = |text| Message::parse(text, &names).expect("a test reads the table");
    paragraphs.map(parse).map(|message| (message.name, message)).collect()
});

/// The schema of one message.
pub(crate) struct Message {
    /// The API version and the Go type's name, such as `apps/v1.Deployment`.
    pub name: &'static str,
    pub(super) position: usize,
    /// The message's `apiVersion` and `kind`, or empty if it is not a top-level kind.
    pub type_meta: Map<String, Value>,
    /// The fields, sorted by number.
    pub(super) fields: Vec<Field>,
}

pub(super) struct Field {
    /// The field's number and wire type, as they are encoded.
    pub key: u64,
    pub name: &'static str,
    pub r#type: Type,
    pub is_inline: bool,
    pub repeats: Option<Repeats>,
    /// Whether JSON omits a zero value (Go's `omitempty`), which protobuf still writes.
    pub omits_zero: bool,
    /// Whether JSON has `null` where protobuf lacks the field.
    pub is_null_if_absent: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Repeats {
    List,
    Map,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    Bool,
    Int,
    String,
    Bytes,
    /// A list of strings in a message of its own, since the values of a map cannot repeat.
    Strings,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// JSON text in a message of its own, as in `FieldsV1` and `RawExtension`.
    Json,
    /// A nested message, by its position in the table.
    Message(usize),
}

impl Message {
    fn parse(paragraph: &'static str, names: &IndexSet<&str>) -> Option<Self> {
        let mut lines = paragraph.lines();
        let heading = lines.next()?;
        let name = heading.trim_end_matches(" kind");
        let mut type_meta = Map::new();
        if heading != name {
            let (api_version, kind) = name.rsplit_once('.')?;
            type_meta.insert("apiVersion".into(), api_version.into());
            type_meta.insert("kind".into(), kind.into());
        }
        let fields = lines.map(|line| Field::parse(line, names)).collect::<Option<_>>()?;
        Some(Self { name, position: names.get_index_of(name)?, type_meta, fields })
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        TABLE.get(name)
    }

    pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        Self::named(&format_compact!("{api_version}.{kind}"))
            .filter(|message| !message.type_meta.is_empty())
    }

    pub(super) fn at(position: usize) -> &'static Self {
        &TABLE[position]
    }

    /// Whether the message's JSON form has a member with this name.
    pub(super) fn has(&self, name: &str) -> bool {
        let has = |field: &Field| match field.r#type {
            Type::Message(inline) if field.is_inline => Self::at(inline).has(name),
            _ => field.name == name,
        };
        self.fields.iter().any(has) || self.type_meta.contains_key(name)
    }
}

/// Whether any kind in the table is of this API version.
pub(crate) fn has_api_version(api_version: &str) -> bool {
    let mut known = TABLE.values().filter_map(|message| message.type_meta.get("apiVersion"));
    known.any(|known| known == api_version)
}

impl Field {
    fn parse(line: &'static str, messages: &IndexSet<&str>) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (number, name, r#type) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let (repeats, r#type) = match r#type.split_at(2) {
            ("[]", item) => (Some(Repeats::List), item),
            ("{}", value) => (Some(Repeats::Map), value),
            _ => (None, r#type),
        };
        let r#type = match r#type {
            "bool" => Type::Bool,
            "int" => Type::Int,
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "strings" => Type::Strings,
            "time" => Type::Time,
            "microtime" => Type::MicroTime,
            "quantity" => Type::Quantity,
            "intorstring" => Type::IntOrString,
            "json" => Type::Json,
            message => Type::Message(messages.get_index_of(message)?),
        };
        let is_varint =
            matches!((repeats, r#type), (None | Some(Repeats::List), Type::Bool | Type::Int));
        let flag = words.next();
        Some(Self {
            key: key(number, if is_varint { VARINT } else { WITH_LENGTH }),
            name,
            r#type,
            is_inline: name == "-",
            repeats,
            omits_zero: flag == Some("omit"),
            is_null_if_absent: flag == Some("null"),
        })
    }

    pub fn number(&self) -> u64 {
        self.key >> 3
    }
}
