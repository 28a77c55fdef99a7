//! Thrift's JSON protocol, in which events hold their tables and partitions.
//!
//! It is not always JSON: a map's keys may be lists. Binary fields stay in Base64 here, since only their owner knows them.

use std::fmt::Write;
use std::str::FromStr;

use super::{Kind, MAX_DEPTH, Struct, Value, too_deep};
use crate::DecodeError;

const TAGS: [(Kind, &str); 11] = [
    (Kind::Bytes, "str"),
    (Kind::Struct, "rec"),
    (Kind::I32, "i32"),
    (Kind::I64, "i64"),
    (Kind::List, "lst"),
    (Kind::Map, "map"),
    (Kind::Bool, "tf"),
    (Kind::Double, "dbl"),
    (Kind::I16, "i16"),
    (Kind::Byte, "i8"),
    (Kind::Set, "set"),
];

pub fn decode(text: &str) -> Result<Struct, DecodeError> {
    let mut parser = Parser { text, position: 0 };
    let fields = parser.fields(1)?;
    if parser.rest().is_empty() { Ok(fields) } else { Err(parser.expected("the end")) }
}

pub fn encode(fields: &Struct) -> String {
    let mut out = String::new();
    write_struct(&mut out, fields);
    out
}

struct Parser<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn expected(&self, what: &str) -> DecodeError {
        DecodeError::new(format!("expected {what} at byte {} of Thrift JSON", self.position))
    }

    fn accept(&mut self, mark: char) -> bool {
        let found = self.rest().starts_with(mark);
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, mark: char) -> Result<(), DecodeError> {
        if self.accept(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    fn string(&mut self) -> Result<String, DecodeError> {
        let mut strings = serde_json::Deserializer::from_str(self.rest()).into_iter();
        let text = strings.next().and_then(Result::ok).ok_or_else(|| self.expected("a string"))?;
        self.position += strings.byte_offset();
        Ok(text)
    }

    /// A number or type tag. Numbers are quoted as keys, and so are `NaN` and `Infinity`.
    fn word(&mut self) -> Result<&'a str, DecodeError> {
        let quoted = self.accept('"');
        let rest = self.rest();
        let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        self.position += length;
        if quoted {
            self.expect('"')?;
        }
        Ok(&rest[..length])
    }

    fn number<T: FromStr>(&mut self) -> Result<T, DecodeError> {
        self.word()?.parse().map_err(|_| self.expected("a number"))
    }

    /// A type tag and the mark that follows it.
    fn kind(&mut self, then: char) -> Result<Kind, DecodeError> {
        let tag = self.word()?;
        let (kind, _) = TAGS.iter().find(|(_, known)| *known == tag).ok_or_else(|| self.expected("a type"))?;
        self.expect(then)?;
        Ok(*kind)
    }

    /// `{key:value,…}`, with `member` reading each pair.
    fn object(&mut self, mut member: impl FnMut(&mut Self) -> Result<(), DecodeError>) -> Result<(), DecodeError> {
        self.expect('{')?;
        if self.accept('}') {
            return Ok(());
        }
        loop {
            member(self)?;
            if !self.accept(',') {
                return self.expect('}');
            }
        }
    }

    fn fields(&mut self, depth: usize) -> Result<Struct, DecodeError> {
        let mut fields = Struct::new();
        self.object(|parser| {
            let id = parser.number()?;
            parser.expect(':')?;
            parser.expect('{')?;
            let kind = parser.kind(':')?;
            fields.set(id, parser.value(kind, depth + 1)?);
            parser.expect('}')
        })?;
        Ok(fields)
    }

    fn items(&mut self, depth: usize) -> Result<(Kind, Vec<Value>), DecodeError> {
        self.expect('[')?;
        let kind = self.kind(',')?;
        let mut items = Vec::new();
        for _ in 0..self.number::<u32>()? {
            self.expect(',')?;
            items.push(self.value(kind, depth + 1)?);
        }
        self.expect(']')?;
        Ok((kind, items))
    }

    fn map(&mut self, depth: usize) -> Result<Value, DecodeError> {
        self.expect('[')?;
        let (key_kind, value_kind) = (self.kind(',')?, self.kind(',')?);
        self.number::<u32>()?;
        self.expect(',')?;
        let mut pairs = Vec::new();
        self.object(|parser| {
            let key = parser.value(key_kind, depth + 1)?;
            parser.expect(':')?;
            pairs.push((key, parser.value(value_kind, depth + 1)?));
            Ok(())
        })?;
        self.expect(']')?;
        Ok(Value::Map(key_kind, value_kind, pairs))
    }

    fn value(&mut self, kind: Kind, depth: usize) -> Result<Value, DecodeError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(match kind {
            Kind::Bool => Value::Bool(self.number::<i8>()? != 0),
            Kind::Byte => Value::Byte(self.number()?),
            Kind::Double => Value::Double(self.number()?),
            Kind::I16 => Value::I16(self.number()?),
            Kind::I32 => Value::I32(self.number()?),
            Kind::I64 => Value::I64(self.number()?),
            Kind::Bytes => self.string()?.into(),
            Kind::Struct => self.fields(depth)?.into(),
            Kind::Map => self.map(depth)?,
            Kind::Set => self.items(depth).map(|(kind, items)| Value::Set(kind, items))?,
            Kind::List => self.items(depth).map(|(kind, items)| Value::List(kind, items))?,
        })
    }
}

fn tag_of(kind: Kind) -> &'static str {
    TAGS.iter().find(|(known, _)| *known == kind).expect("every kind has a tag").1
}

fn put(out: &mut String, text: std::fmt::Arguments) {
    out.write_fmt(text).expect("a String takes any text");
}

fn write_struct(out: &mut String, fields: &Struct) {
    out.push('{');
    for (index, (id, value)) in fields.fields().enumerate() {
        put(out, format_args!("{}\"{id}\":{{\"{}\":", if index == 0 { "" } else { "," }, tag_of(value.kind())));
        write_value(out, value, false);
        out.push('}');
    }
    out.push('}');
}

fn write_value(out: &mut String, value: &Value, as_key: bool) {
    let quote = if as_key { "\"" } else { "" };
    match value {
        Value::Bool(flag) => put(out, format_args!("{quote}{}{quote}", u8::from(*flag))),
        Value::Byte(number) => put(out, format_args!("{quote}{number}{quote}")),
        Value::I16(number) => put(out, format_args!("{quote}{number}{quote}")),
        Value::I32(number) => put(out, format_args!("{quote}{number}{quote}")),
        Value::I64(number) => put(out, format_args!("{quote}{number}{quote}")),
        Value::Double(number) if number.is_finite() => put(out, format_args!("{quote}{number:?}{quote}")),
        Value::Double(number) => put(out, format_args!("\"{}\"", number.to_string().replace("inf", "Infinity"))),
        Value::Bytes(bytes) => put(out, format_args!("{}", serde_json::Value::from(String::from_utf8_lossy(bytes)))),
        Value::Struct(fields) => write_struct(out, fields),
        Value::Map(key_kind, value_kind, pairs) => {
            put(out, format_args!("[\"{}\",\"{}\",{},{{", tag_of(*key_kind), tag_of(*value_kind), pairs.len()));
            for (index, (key, value)) in pairs.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_value(out, key, true);
                out.push(':');
                write_value(out, value, false);
            }
            out.push_str("}]");
        }
        Value::Set(kind, items) | Value::List(kind, items) => {
            put(out, format_args!("[\"{}\",{}", tag_of(*kind), items.len()));
            for item in items {
                out.push(',');
                write_value(out, item, false);
            }
            out.push(']');
        }
    }
}
