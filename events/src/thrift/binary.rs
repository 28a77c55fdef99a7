//! Thrift's strict binary protocol.

use super::{Kind, MAX_DEPTH, Struct, Value, too_deep};
use crate::DecodeError;

/// Five times what Hive's own server accepts.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;

const VERSION: [u8; 3] = [0x80, 0x01, 0x00];
const STOP: u8 = 0;
const CODES: [(Kind, u8); 11] = [
    (Kind::Bool, 2),
    (Kind::Byte, 3),
    (Kind::Double, 4),
    (Kind::I16, 6),
    (Kind::I32, 8),
    (Kind::I64, 10),
    (Kind::Bytes, 11),
    (Kind::Struct, 12),
    (Kind::Map, 13),
    (Kind::Set, 14),
    (Kind::List, 15),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    Call = 1,
    Reply = 2,
    Exception = 3,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub kind: MessageKind,
    pub method: String,
    pub sequence: i32,
    pub body: Struct,
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = VERSION.to_vec();
        out.push(self.kind as u8);
        write_bytes(&mut out, self.method.as_bytes());
        out.extend(self.sequence.to_be_bytes());
        write_struct(&mut out, &self.body);
        out
    }
}

pub fn encode_struct(fields: &Struct) -> Vec<u8> {
    let mut out = Vec::new();
    write_struct(&mut out, fields);
    out
}

pub fn decode_struct(bytes: &[u8]) -> Result<Struct, DecodeError> {
    let mut input = Input { bytes, position: 0 };
    match read_body(&mut vec![Frame::new_struct()], &mut input) {
        Ok(fields) if input.position == bytes.len() => Ok(fields),
        Ok(_) => Err(DecodeError::new("bytes follow the Thrift struct")),
        Err(Stop::Short) => Err(DecodeError::new("the Thrift struct is cut short")),
        Err(Stop::Invalid(error)) => Err(error),
    }
}

/// Reads one message as its bytes arrive. An unframed message does not state its length, so only decoding finds the end.
#[derive(Default)]
pub struct MessageReader {
    unread: Vec<u8>,
    received: usize,
    header: Option<(MessageKind, String, i32)>,
    open: Vec<Frame>,
}

impl MessageReader {
    /// Returns the message once `bytes` complete it.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Option<Message>, DecodeError> {
        self.received += bytes.len();
        if self.received > MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend(bytes);
        let mut input = Input { bytes: &unread, position: 0 };
        match self.read(&mut input) {
            Ok(message) if input.position == unread.len() => Ok(Some(message)),
            Ok(_) => Err(DecodeError::new("bytes follow the Thrift message")),
            Err(Stop::Invalid(error)) => Err(error),
            Err(Stop::Short) => {
                let consumed = input.position;
                unread.drain(..consumed);
                self.unread = unread;
                Ok(None)
            }
        }
    }

    fn read(&mut self, input: &mut Input) -> Result<Message, Stop> {
        if self.header.is_none() {
            self.header = Some(input.whole(read_header)?);
            self.open.push(Frame::new_struct());
        }
        let body = read_body(&mut self.open, input)?;
        let (kind, method, sequence) = self.header.take().expect("the header was read above");
        Ok(Message { kind, method, sequence, body })
    }
}

enum Stop {
    Short,
    Invalid(DecodeError),
}

fn invalid(reason: impl std::fmt::Display) -> Stop {
    Stop::Invalid(DecodeError::new(reason))
}

fn too_large() -> DecodeError {
    DecodeError::new(format!("Thrift message is larger than {} MiB", MAX_MESSAGE_BYTES >> 20))
}

struct Input<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Input<'a> {
    /// Consumes nothing unless `read` succeeds, so that it can be tried again with more bytes.
    fn whole<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        let start = self.position;
        read(self).inspect_err(|_| self.position = start)
    }

    fn slice(&mut self, length: usize) -> Result<&'a [u8], Stop> {
        let slice = self.bytes[self.position..].get(..length).ok_or(Stop::Short)?;
        self.position += length;
        Ok(slice)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        Ok(self.slice(N)?.try_into().expect("the slice has N bytes"))
    }

    fn size(&mut self) -> Result<usize, Stop> {
        let size = u32::from_be_bytes(self.array()?) as usize;
        if size > MAX_MESSAGE_BYTES { Err(Stop::Invalid(too_large())) } else { Ok(size) }
    }

    fn sized(&mut self) -> Result<&'a [u8], Stop> {
        let length = self.size()?;
        self.slice(length)
    }

    fn kind(&mut self) -> Result<Kind, Stop> {
        kind_of(self.array::<1>()?[0])
    }
}

fn kind_of(code: u8) -> Result<Kind, Stop> {
    let known = CODES.iter().find(|(_, known)| *known == code);
    known.map(|(kind, _)| *kind).ok_or_else(|| invalid(format!("unknown Thrift type {code}")))
}

fn code_of(kind: Kind) -> u8 {
    CODES.iter().find(|(known, _)| *known == kind).expect("every kind has a code").1
}

fn read_header(input: &mut Input) -> Result<(MessageKind, String, i32), Stop> {
    let [version @ .., kind] = input.array::<4>()?;
    let kind = match (version, kind) {
        (VERSION, 1) => MessageKind::Call,
        (VERSION, 2) => MessageKind::Reply,
        (VERSION, 3) => MessageKind::Exception,
        _ => return Err(invalid("the peer does not speak Thrift's plain binary protocol")),
    };
    let method = String::from_utf8_lossy(input.sized()?).into_owned();
    Ok((kind, method, i32::from_be_bytes(input.array()?)))
}

/// A struct or container whose end has not been reached.
struct Frame {
    value: Value,
    /// Values still to come; a map counts keys and values.
    remaining: usize,
    field: i16,
    key: Option<Value>,
}

impl Frame {
    fn new(value: Value, remaining: usize) -> Self {
        Self { value, remaining, field: 0, key: None }
    }

    fn new_struct() -> Self {
        Self::new(Struct::new().into(), 0)
    }

    /// The type of the next member, or `None` at the end.
    fn next_kind(&mut self, input: &mut Input) -> Result<Option<Kind>, Stop> {
        Ok(match &self.value {
            Value::Struct(_) => match input.array()? {
                [STOP] => None,
                [code] => {
                    self.field = i16::from_be_bytes(input.array()?);
                    Some(kind_of(code)?)
                }
            },
            _ if self.remaining == 0 => None,
            Value::Map(_, kind, _) if self.key.is_some() => Some(*kind),
            Value::Map(kind, ..) | Value::Set(kind, _) | Value::List(kind, _) => Some(*kind),
            _ => unreachable!("only structs and containers are opened"),
        })
    }

    fn add(&mut self, member: Value) {
        self.remaining = self.remaining.saturating_sub(1);
        match (&mut self.value, self.key.take()) {
            (Value::Struct(fields), _) => fields.set(self.field, member),
            (Value::Map(_, _, pairs), Some(key)) => pairs.push((key, member)),
            (Value::Map(..), None) => self.key = Some(member),
            (Value::Set(_, items) | Value::List(_, items), _) => items.push(member),
            _ => unreachable!("only structs and containers are opened"),
        }
    }
}

enum Member {
    Scalar(Value),
    Nested(Frame),
}

fn read_member(kind: Kind, input: &mut Input) -> Result<Member, Stop> {
    use Member::{Nested, Scalar};
    Ok(match kind {
        Kind::Bool => Scalar(Value::Bool(input.array()? != [0])),
        Kind::Byte => Scalar(Value::Byte(i8::from_be_bytes(input.array()?))),
        Kind::Double => Scalar(Value::Double(f64::from_be_bytes(input.array()?))),
        Kind::I16 => Scalar(Value::I16(i16::from_be_bytes(input.array()?))),
        Kind::I32 => Scalar(Value::I32(i32::from_be_bytes(input.array()?))),
        Kind::I64 => Scalar(Value::I64(i64::from_be_bytes(input.array()?))),
        Kind::Bytes => Scalar(Value::Bytes(input.sized()?.to_vec())),
        Kind::Struct => Nested(Frame::new_struct()),
        Kind::Map => Nested(Frame::new(Value::Map(input.kind()?, input.kind()?, Vec::new()), 2 * input.size()?)),
        Kind::Set => Nested(Frame::new(Value::Set(input.kind()?, Vec::new()), input.size()?)),
        Kind::List => Nested(Frame::new(Value::List(input.kind()?, Vec::new()), input.size()?)),
    })
}

fn read_body(open: &mut Vec<Frame>, input: &mut Input) -> Result<Struct, Stop> {
    loop {
        let depth = open.len();
        let frame = open.last_mut().expect("the outermost struct is open until it is returned");
        match input.whole(|input| frame.next_kind(input)?.map(|kind| read_member(kind, input)).transpose())? {
            Some(Member::Scalar(value)) => frame.add(value),
            Some(Member::Nested(_)) if depth == MAX_DEPTH => return Err(Stop::Invalid(too_deep())),
            Some(Member::Nested(inner)) => open.push(inner),
            None => match (open.pop().map(|frame| frame.value), open.last_mut()) {
                (Some(value), Some(outer)) => outer.add(value),
                (Some(Value::Struct(fields)), None) => return Ok(fields),
                _ => unreachable!("the outermost value is a struct"),
            },
        }
    }
}

fn write_size(out: &mut Vec<u8>, size: usize) {
    out.extend(i32::try_from(size).expect("values come from messages far below 2 GiB").to_be_bytes());
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_size(out, bytes.len());
    out.extend(bytes);
}

fn write_struct(out: &mut Vec<u8>, fields: &Struct) {
    for (id, value) in fields.fields() {
        out.push(code_of(value.kind()));
        out.extend(id.to_be_bytes());
        write_value(out, value);
    }
    out.push(STOP);
}

fn write_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::Byte(number) => out.extend(number.to_be_bytes()),
        Value::Double(number) => out.extend(number.to_be_bytes()),
        Value::I16(number) => out.extend(number.to_be_bytes()),
        Value::I32(number) => out.extend(number.to_be_bytes()),
        Value::I64(number) => out.extend(number.to_be_bytes()),
        Value::Bytes(bytes) => write_bytes(out, bytes),
        Value::Struct(fields) => write_struct(out, fields),
        Value::Map(key_kind, value_kind, pairs) => {
            out.extend([code_of(*key_kind), code_of(*value_kind)]);
            write_size(out, pairs.len());
            for (key, value) in pairs {
                write_value(out, key);
                write_value(out, value);
            }
        }
        Value::Set(kind, items) | Value::List(kind, items) => {
            out.push(code_of(*kind));
            write_size(out, items.len());
            items.iter().for_each(|item| write_value(out, item));
        }
    }
}
