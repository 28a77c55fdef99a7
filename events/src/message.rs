//! The layers around an event's message: Base64, gzip and JSON.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_json_lenient::de::SliceRead;

use crate::thrift::{Struct, json};
use crate::{DecodeError, Notification};

/// Hive 4's default `messageFormat`.
pub const GZIP_FORMAT: &str = "gzip(json-2.0)";

/// Room for about 100,000 partitions in one event; Hive sends 1,000.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Wraps JSON as [`GZIP_FORMAT`].
pub fn compress(json: &str) -> String {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let packed = encoder.write_all(json.as_bytes()).and_then(|()| encoder.finish());
    STANDARD.encode(packed.expect("a Vec takes any bytes"))
}

/// A message's fields.
#[derive(Debug, PartialEq)]
pub(crate) struct Body(Map<String, Value>);

impl Body {
    pub fn of(notification: &Notification) -> Result<Self, DecodeError> {
        let message = notification.message.as_bytes();
        match notification.message_format.as_deref() {
            Some(format) if format.starts_with("gzip") => Self::parse(&inflate(message)?),
            _ => Self::parse(message),
        }
    }

    fn parse(json: &[u8]) -> Result<Self, DecodeError> {
        // Hive's own reader takes raw control characters in strings, so its writers may leave them there.
        let mut reader = serde_json_lenient::Deserializer::new(SliceRead::new(json, false, true, true, false, false));
        let fields = Map::deserialize(&mut reader).and_then(|fields| reader.end().map(|()| fields));
        fields.map(Self).map_err(|error| DecodeError::new(format!("the message is not a JSON object: {error}")))
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, DecodeError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default()).map_err(|e| DecodeError::new(e).within(name))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, DecodeError> {
        self.optional(name)?.ok_or_else(|| DecodeError::new(format!("the message lacks `{name}`")))
    }

    /// Hive writes some booleans as strings.
    pub fn flag(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| *value == true || *value == "true")
    }

    pub fn object(&mut self, name: &str) -> Result<Struct, DecodeError> {
        json::decode(&self.required::<String>(name)?).map_err(|error| error.within(name))
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Struct>, DecodeError> {
        let texts: Vec<String> = self.required(name)?;
        texts.into_iter().map(|text| json::decode(&text).map_err(|error| error.within(name))).collect()
    }
}

fn inflate(message: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let packed = STANDARD.decode(message).map_err(|error| DecodeError::new(error).within("the message's Base64"))?;
    let mut json = Vec::new();
    flate2::bufread::GzDecoder::new(packed.as_slice())
        .take(MAX_MESSAGE_BYTES as u64 + 1)
        .read_to_end(&mut json)
        .map_err(|error| DecodeError::new(error).within("the message's gzip"))?;
    if json.len() > MAX_MESSAGE_BYTES {
        return Err(DecodeError::new(format!("the message unpacks to more than {} MiB", MAX_MESSAGE_BYTES >> 20)));
    }
    Ok(json)
}
