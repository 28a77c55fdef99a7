//! The marks by which a target database names its one writer. No I/O.

use hivereplay_events::EventId;
use hivereplay_events::objects::{Database, Parameters};

use crate::journal::Identity;
use crate::plan::is_replication_parameter;

const POLICY: &str = "hivereplay.policy";
const INSTANCE: &str = "hivereplay.instance";
const EPOCH: &str = "hivereplay.epoch";
const CHECKPOINT: &str = "hivereplay.checkpoint";
/// Keeps the target's statistics updater and partition discovery away from a replica.
const REPLICA: &str = "repl.target.for";

#[derive(Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Us,
    /// With a description for the operator.
    Other(String),
}

pub fn owner(database: &Database, us: &Identity) -> Owner {
    let Some(policy) = database.parameter(POLICY).filter(|policy| !policy.is_empty()) else { return Owner::Nobody };
    let (instance, epoch) = (database.parameter(INSTANCE).unwrap_or("?"), database.parameter(EPOCH).unwrap_or("?"));
    if policy == us.policy && instance == us.instance && epoch == us.epoch.to_string() {
        return Owner::Us;
    }
    Owner::Other(format!("policy {policy} of instance {instance}, epoch {epoch}"))
}

pub fn mark(database: &mut Database, us: &Identity, checkpoint: EventId) {
    database.set_parameter(POLICY, &us.policy);
    database.set_parameter(INSTANCE, &us.instance);
    database.set_parameter(EPOCH, &us.epoch.to_string());
    database.set_parameter(CHECKPOINT, &checkpoint.to_string());
    database.set_parameter(REPLICA, "true");
}

/// `wanted`, with what it leaves open and the replica's own parameters taken from `existing`: an alter replaces everything.
pub fn merge(existing: &Database, wanted: &Database) -> Database {
    let mut merged = existing.clone();
    wanted.0.fields().for_each(|(id, value)| merged.0.set(id, value.clone()));
    for (key, value) in existing.parameters().into_iter().filter(|(key, _)| is_replication_parameter(key)) {
        merged.set_parameter(key, value);
    }
    merged
}
