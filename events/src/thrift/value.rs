//! The value tree and its accessors. A field of an unexpected type reads as absent: vendors reuse field ids.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{EventId, TxnId, WriteId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Byte,
    Double,
    I16,
    I32,
    I64,
    Bytes,
    Struct,
    Map,
    Set,
    List,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Bool(bool),
    Byte(i8),
    Double(f64),
    I16(i16),
    I32(i32),
    I64(i64),
    /// Text or binary: the wire does not tell them apart.
    Bytes(Vec<u8>),
    Struct(Struct),
    Map(Kind, Kind, Vec<(Value, Value)>),
    Set(Kind, Vec<Value>),
    List(Kind, Vec<Value>),
}

impl Value {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Bool(_) => Kind::Bool,
            Self::Byte(_) => Kind::Byte,
            Self::Double(_) => Kind::Double,
            Self::I16(_) => Kind::I16,
            Self::I32(_) => Kind::I32,
            Self::I64(_) => Kind::I64,
            Self::Bytes(_) => Kind::Bytes,
            Self::Struct(_) => Kind::Struct,
            Self::Map(..) => Kind::Map,
            Self::Set(..) => Kind::Set,
            Self::List(..) => Kind::List,
        }
    }

    pub fn structs<T: Into<Struct>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(Kind::Struct, items.into_iter().map(|item| Self::Struct(item.into())).collect())
    }

    pub fn texts<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(Kind::Bytes, items.into_iter().map(|item| item.as_ref().into()).collect())
    }

    pub fn longs(items: impl IntoIterator<Item = i64>) -> Self {
        Self::List(Kind::I64, items.into_iter().map(Self::I64).collect())
    }

    pub fn text_map<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let pairs = pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into()));
        Self::Map(Kind::Bytes, Kind::Bytes, pairs.collect())
    }

    fn as_text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }

    fn as_struct(&self) -> Option<&Struct> {
        match self {
            Self::Struct(fields) => Some(fields),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($source:ty => |$name:ident| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($name: $source) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |flag| Value::Bool(flag);
    i16 => |number| Value::I16(number);
    i32 => |number| Value::I32(number);
    i64 => |number| Value::I64(number);
    &str => |text| Value::Bytes(text.into());
    &String => |text| Value::Bytes(text.as_str().into());
    String => |text| Value::Bytes(text.into());
    Struct => |fields| Value::Struct(fields);
    EventId => |id| Value::I64(id.0);
    TxnId => |id| Value::I64(id.0);
    WriteId => |id| Value::I64(id.0);
}

/// Fields by id, in ascending order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Struct(Vec<(i16, Value)>);

impl Struct {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.set(id, value);
        self
    }

    pub fn with_optional(self, id: i16, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.with(id, value),
            None => self,
        }
    }

    pub fn set(&mut self, id: i16, value: impl Into<Value>) {
        match self.position(id) {
            Ok(index) => self.0[index].1 = value.into(),
            Err(index) => self.0.insert(index, (id, value.into())),
        }
    }

    pub fn take(&mut self, id: i16) -> Option<Value> {
        self.position(id).ok().map(|index| self.0.remove(index).1)
    }

    pub fn retain(&mut self, keep: impl Fn(i16) -> bool) {
        self.0.retain(|(id, _)| keep(*id));
    }

    pub fn fields(&self) -> impl Iterator<Item = (i16, &Value)> {
        self.0.iter().map(|(id, value)| (*id, value))
    }

    pub fn fields_mut(&mut self) -> impl Iterator<Item = (i16, &mut Value)> {
        self.0.iter_mut().map(|(id, value)| (*id, value))
    }

    pub fn get(&self, id: i16) -> Option<&Value> {
        self.position(id).ok().map(|index| &self.0[index].1)
    }

    pub fn get_mut(&mut self, id: i16) -> Option<&mut Value> {
        self.position(id).ok().map(|index| &mut self.0[index].1)
    }

    pub fn flag(&self, id: i16) -> bool {
        matches!(self.get(id), Some(Value::Bool(true)))
    }

    pub fn integer(&self, id: i16) -> Option<i64> {
        self.get(id)?.as_integer()
    }

    pub fn text(&self, id: i16) -> Option<&str> {
        self.get(id)?.as_text()
    }

    pub fn bytes(&self, id: i16) -> &[u8] {
        match self.get(id) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }

    pub fn child(&self, id: i16) -> Option<&Struct> {
        self.get(id)?.as_struct()
    }

    pub fn child_mut(&mut self, id: i16) -> Option<&mut Struct> {
        match self.get_mut(id)? {
            Value::Struct(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn take_child(&mut self, id: i16) -> Option<Struct> {
        match self.take(id)? {
            Value::Struct(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn children(&self, id: i16) -> impl Iterator<Item = &Struct> {
        self.items(id).iter().filter_map(Value::as_struct)
    }

    pub fn take_children(&mut self, id: i16) -> Vec<Struct> {
        let Some(Value::List(_, items)) = self.take(id) else { return Vec::new() };
        items
            .into_iter()
            .filter_map(|item| if let Value::Struct(fields) = item { Some(fields) } else { None })
            .collect()
    }

    pub fn texts(&self, id: i16) -> impl Iterator<Item = &str> {
        self.items(id).iter().filter_map(Value::as_text)
    }

    pub fn integers(&self, id: i16) -> impl Iterator<Item = i64> {
        self.items(id).iter().filter_map(Value::as_integer)
    }

    pub fn text_map(&self, id: i16) -> BTreeMap<&str, &str> {
        let Some(Value::Map(_, _, pairs)) = self.get(id) else { return BTreeMap::new() };
        pairs.iter().filter_map(|(key, value)| Some((key.as_text()?, value.as_text()?))).collect()
    }

    fn items(&self, id: i16) -> &[Value] {
        match self.get(id) {
            Some(Value::List(_, items) | Value::Set(_, items)) => items,
            _ => &[],
        }
    }

    fn position(&self, id: i16) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |(id, _)| *id)
    }
}

/// Stored as Thrift's own binary form, which no change to this module can alter.
impl Serialize for Struct {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&super::binary::encode_struct(self))
    }
}

impl<'de> Deserialize<'de> for Struct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::binary::decode_struct(&Vec::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
