//! Turns Kafka's records into the log's next events, or says what must be fetched first. No I/O.

use std::collections::BTreeMap;

use hivereplay_events::record::{Assembler, Record};
use hivereplay_events::{Change, DecodeError, Event, EventId};

use crate::kafka::Received;

pub struct Sequencer {
    /// The last event handed out.
    head: EventId,
    /// Events that have arrived and are not yet handed out, with their offsets.
    waiting: BTreeMap<EventId, (i64, Event)>,
    /// The newest event that a producer has said is on the topic.
    promised: EventId,
    assembler: Assembler,
    next_offset: i64,
}

impl Sequencer {
    pub fn new(head: EventId, offset: i64) -> Self {
        Self { head, waiting: BTreeMap::new(), promised: head, assembler: Assembler::default(), next_offset: offset }
    }

    /// Takes a record. Repeats are dropped.
    pub fn accept(&mut self, received: &Received) -> Result<(), DecodeError> {
        self.next_offset = received.offset + 1;
        let event = match Record::decode(&received.value)? {
            Record::Heartbeat(heartbeat) => {
                self.promised = self.promised.max(heartbeat.published_through);
                return Ok(());
            }
            Record::Event(event) => Some(event),
            Record::Part(part) if part.event_id <= self.head => None,
            Record::Part(part) => self.assembler.add(received.offset, part)?,
        };
        if let Some(event) = event.filter(|event| event.id() > self.head && !self.waiting.contains_key(&event.id())) {
            Change::decode(&event.notification)?;
            self.waiting.insert(event.id(), (received.offset, event));
        }
        Ok(())
    }

    /// The events that follow the head without a gap.
    pub fn take_ready(&mut self) -> Vec<Event> {
        let mut ready = Vec::new();
        while let Some((_, event)) = self.waiting.remove(&self.head.next()) {
            self.head = event.id();
            ready.push(event);
        }
        self.assembler.forget_through(self.head);
        ready
    }

    /// The last event of the hole that follows the head, if there is one.
    pub fn hole_end(&self) -> Option<EventId> {
        let end = self.waiting.keys().next().map_or(self.promised, |arrived| arrived.previous());
        (end > self.head).then_some(end)
    }

    /// Says that the events up to `id` will not come through Kafka, if they have not yet.
    pub fn expect_through(&mut self, id: EventId) {
        self.promised = self.promised.max(id);
    }

    /// Takes events that were fetched from the source.
    pub fn fill(&mut self, events: impl IntoIterator<Item = Event>) {
        self.waiting.extend(events.into_iter().map(|event| (event.id(), (i64::MAX, event))));
    }

    /// Gives up what claims to be newer than the source's newest event, and returns those events with their offsets.
    pub fn disown_after(&mut self, newest: EventId) -> Vec<(i64, Event)> {
        self.promised = self.promised.min(newest);
        self.waiting.split_off(&newest.next()).into_values().collect()
    }

    pub fn head(&self) -> EventId {
        self.head
    }

    /// The offset from which a restart misses nothing that is not yet handed out.
    pub fn safe_offset(&self) -> i64 {
        let waiting = self.waiting.values().map(|(offset, _)| *offset);
        waiting.chain(self.assembler.first_unfinished_offset()).fold(self.next_offset, i64::min)
    }
}
