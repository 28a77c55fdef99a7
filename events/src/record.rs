//! The values of Kafka records, as `docs/record-format.md` defines them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::message::MAX_MESSAGE_BYTES;
use crate::{DecodeError, Event, EventId, Notification, WriteInfo};

/// Stays below a default broker's limit of about 1 MB even when every byte needs escaping.
pub const MAX_PART_BYTES: usize = 448 << 10;

/// Enough for a few relays to be in the middle of an event at once.
const MAX_UNFINISHED_EVENTS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    Event(Event),
    Heartbeat(Heartbeat),
    Part(Part),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// The producer will send no event up to this one again.
    pub published_through: EventId,
    pub newest_event_id: EventId,
    /// [`Notification::fingerprint`] of the event `published_through`, for the relay's next start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<u32>,
}

/// A piece of the text of an event's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub event_id: EventId,
    /// Of the whole text. It keeps apart the parts of two relays, whose records differ.
    pub crc32: u32,
    pub index: usize,
    pub count: usize,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventJson<N, W> {
    #[serde(flatten)]
    notification: N,
    #[serde(skip_serializing_if = "Option::is_none")]
    writes: Option<W>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_before: Option<i64>,
}

#[derive(Deserialize)]
struct Tagged {
    heartbeat: Option<Heartbeat>,
    part: Option<Part>,
}

impl Record {
    pub fn decode(value: &[u8]) -> Result<Self, DecodeError> {
        let not_ours = |error| DecodeError::new(format!("not an event, heartbeat or part in JSON: {error}"));
        let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
        Ok(match serde_json::from_slice(value).map_err(not_ours)? {
            Tagged { heartbeat: Some(heartbeat), .. } => Self::Heartbeat(heartbeat),
            Tagged { part: Some(part), .. } => Self::Part(part),
            _ => {
                let EventJson::<Notification, Vec<WriteInfo>> { notification, writes, not_before } =
                    serde_json::from_slice(value).map_err(not_ours)?;
                Self::Event(Event { notification, writes, not_before })
            }
        })
    }
}

pub fn encode_heartbeat(heartbeat: Heartbeat) -> String {
    serde_json::json!({ "heartbeat": heartbeat }).to_string()
}

/// The event as one record, however large.
pub fn encode_whole(event: &Event) -> String {
    let json =
        EventJson { notification: &event.notification, writes: event.writes.as_ref(), not_before: event.not_before };
    serde_json::to_string(&json).expect("an event has only text keys")
}

/// The records that carry an event: one, or its parts.
pub fn encode_event(event: &Event) -> Vec<String> {
    let whole = encode_whole(event);
    if whole.len() <= MAX_PART_BYTES {
        return vec![whole];
    }
    let (mut rest, mut pieces) = (whole.as_str(), Vec::new());
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
        pieces.push(piece);
        rest = after;
    }
    let (event_id, crc32, count) = (event.id(), crc32fast::hash(whole.as_bytes()), pieces.len());
    let parts = pieces.into_iter().enumerate();
    let parts = parts.map(|(index, text)| Part { event_id, crc32, index, count, text: text.to_owned() });
    parts.map(|part| serde_json::json!({ "part": part }).to_string()).collect()
}

/// Puts split events together. An event whose parts never all come is left to be fetched as a hole.
#[derive(Default)]
pub struct Assembler {
    unfinished: BTreeMap<(EventId, u32), Unfinished>,
}

struct Unfinished {
    first_offset: i64,
    next_index: usize,
    text: String,
}

impl Assembler {
    pub fn add(&mut self, offset: i64, part: Part) -> Result<Option<Event>, DecodeError> {
        let key = (part.event_id, part.crc32);
        if part.index == 0 && !self.unfinished.contains_key(&key) {
            if self.unfinished.len() == MAX_UNFINISHED_EVENTS {
                self.unfinished.pop_first();
            }
            self.unfinished.insert(key, Unfinished { first_offset: offset, next_index: 0, text: String::new() });
        }
        let Some(event) = self.unfinished.get_mut(&key).filter(|event| event.next_index == part.index) else {
            return Ok(None);
        };
        event.text.push_str(&part.text);
        event.next_index += 1;
        if event.next_index < part.count && event.text.len() <= MAX_MESSAGE_BYTES {
            return Ok(None);
        }
        let text = self.unfinished.remove(&key).map(|event| event.text).unwrap_or_default();
        if text.len() > MAX_MESSAGE_BYTES {
            return Err(DecodeError::new(format!("the parts add up to more than {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        match Record::decode(text.as_bytes())? {
            Record::Event(event) if crc32fast::hash(text.as_bytes()) == part.crc32 => Ok(Some(event)),
            _ => Err(DecodeError::new("the parts do not add up to an event with their checksum")),
        }
    }

    /// Drops the parts of events that are no longer needed.
    pub fn forget_through(&mut self, id: EventId) {
        self.unfinished.retain(|(event, _), _| *event > id);
    }

    /// Where to read again after a restart, so that no part is missed.
    pub fn first_unfinished_offset(&self) -> Option<i64> {
        self.unfinished.values().map(|event| event.first_offset).min()
    }
}
