//! Which write ids of a table, or transactions of a metastore, are committed.

use std::collections::BTreeSet;

use hivereplay_events::thrift::Struct;

/// Every id up to `highest` that is neither open nor aborted reads as committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Visibility<Id> {
    pub highest: Id,
    pub open: BTreeSet<Id>,
    pub aborted: BTreeSet<Id>,
}

impl<Id: Ord + Copy> Visibility<Id> {
    pub fn is_committed(&self, id: Id) -> bool {
        self.has_ended(id) && !self.aborted.contains(&id)
    }

    pub fn has_ended(&self, id: Id) -> bool {
        id <= self.highest && !self.open.contains(&id)
    }

    /// Adds a reply's list of uncommitted ids, of which a Java `BitSet` marks the aborted ones by position.
    pub(super) fn add_uncommitted(&mut self, reply: &Struct, list: i16, bits: i16, id: fn(i64) -> Id) {
        let bits = reply.bytes(bits);
        for (index, number) in reply.integers(list).enumerate() {
            let aborted = bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1);
            if aborted { &mut self.aborted } else { &mut self.open }.insert(id(number));
        }
    }
}
