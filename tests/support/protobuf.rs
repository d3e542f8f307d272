//! Writing JSON as Kubernetes' protobuf, by the library's table and with none of its code.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::{ByteString, jiff::Timestamp};
use serde_json::Value;

use crate::support::parse;

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// In a string, this character is written as a broken UTF-8 sequence.
pub const NOT_UTF8: &str = "\u{1}";

/// By names such as `apps/v1.Deployment`.
pub static MESSAGES: LazyLock<BTreeMap<&str, Vec<Field>>> = LazyLock::new(read_table);

pub struct Field {
    pub number: u64,
    /// `-` for a message whose fields JSON has inline.
    pub name: &'static str,
    pub r#type: &'static str,
}

fn read_table() -> BTreeMap<&'static str, Vec<Field>> {
    let field = |line: &'static str| {
        let words = Vec::from_iter(line.split(' '));
        Field { number: words[0].parse().unwrap(), name: words[1], r#type: words[2] }
    };
    let message = |text: &'static str| {
        (text.split_whitespace().next().unwrap(), text.lines().skip(1).map(field).collect())
    };
    include_str!("../../src/protobuf/table.txt").split("\n\n").skip(1).map(message).collect()
}

pub fn field(number: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

pub fn integer(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value.cast_unsigned())].concat()
}

fn varint(value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::encode_varint(value, &mut encoded);
    encoded
}

pub fn enveloped(api_version: &str, kind: &str, payload: &[u8]) -> Vec<u8> {
    let types = field(1, [field(1, api_version), field(2, kind)].concat());
    [b"k8s\0".to_vec(), types, field(2, payload), field(3, ""), field(4, "")].concat()
}

/// Leaves out the members that the table lacks.
pub fn encode(message: &str, object: &Value) -> Vec<u8> {
    let mut encoded = Vec::new();
    for Field { number, name, r#type } in &MESSAGES[message] {
        let member = if *name == "-" { object } else { &object[name] };
        if !member.is_null() {
            encoded.extend(encode_field(*number, r#type, member));
        }
    }
    encoded
}

fn encode_field(number: u64, r#type: &str, value: &Value) -> Vec<u8> {
    if let Some(item_type) = r#type.strip_prefix("[]") {
        let items = value.as_array().unwrap().iter();
        return items.flat_map(|item| encode_field(number, item_type, item)).collect();
    }
    if let Some(value_type) = r#type.strip_prefix("{}") {
        let entry = |(key, value): (&String, &Value)| {
            field(number, [field(1, key), encode_field(2, value_type, value)].concat())
        };
        return value.as_object().unwrap().iter().flat_map(entry).collect();
    }
    let text = || {
        let parts = Vec::from_iter(value.as_str().unwrap().split(NOT_UTF8).map(str::as_bytes));
        parts.join(&b"\xf0\x9f\x92"[..])
    };
    let bytes = match r#type {
        "bool" => return integer(number, value.as_bool().unwrap().into()),
        "int" => return integer(number, value.as_i64().unwrap()),
        "string" => text(),
        "bytes" => parse::<ByteString>(value.clone()).0,
        "strings" => encode_field(1, "[]string", value),
        "time" | "microtime" => {
            let time: Timestamp = value.as_str().unwrap().parse().unwrap();
            [integer(1, time.as_second()), integer(2, time.subsec_nanosecond().into())].concat()
        }
        "quantity" => field(1, text()),
        "intorstring" => match value.as_i64() {
            Some(value) => [integer(1, 0), integer(2, value)].concat(),
            None => [integer(1, 1), field(3, text())].concat(),
        },
        "json" => field(1, value.to_string()),
        message => encode(message, value),
    };
    field(number, bytes)
}
