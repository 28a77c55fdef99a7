//! The calls that carry out each kind of step, commits aside.

use hivereplay_events::objects::{ACCURATE, Database, Parameters};
use hivereplay_events::{EventId, TxnId, WriteId};

use super::ownership::{self, Owner};
use super::{Applier, Failure, files};
use crate::error::{ErrorKind, Result, Tolerate};
use crate::failpoint;
use crate::metastore::Replay;
use crate::plan::{Allocation, Route, TableStep};

impl Applier {
    /// Fails unless the database is absent, ours, or empty and nobody's. Returns it if it exists.
    pub(super) async fn own_database(&self, name: &str) -> Result<Option<Database>, Failure> {
        let Some(database) = self.target.database(name).await? else { return Ok(None) };
        match ownership::owner(&database, &self.identity) {
            Owner::Us => {}
            Owner::Other(owner) => {
                return Err(Failure::Fenced(format!(
                    "the target's database {name} belongs to {owner}; use the state directory of that instance, \
                     or see \"Start a policy again\" in the operating guide"
                )));
            }
            Owner::Nobody => {
                let tables = self.target.table_names(name).await?;
                if let Some(first) = tables.first() {
                    return Err(Failure::Refused(format!(
                        "the target's database {name} holds {} table(s) that this policy does not own, such as {first}; \
                         move or drop them, or choose another `target_name`",
                        tables.len()
                    )));
                }
            }
        }
        Ok(Some(database))
    }

    pub(super) async fn put_database(&self, wanted: &Database, checkpoint: EventId) -> Result<(), Failure> {
        let name = wanted.name();
        let existing = match self.own_database(&name).await? {
            Some(existing) => existing,
            None => {
                // Hive refuses to create a database whose managed folder exists, but lets it be altered to one.
                let mut first = wanted.clone();
                first.0.take(Database::MANAGED_LOCATION);
                ownership::mark(&mut first, &self.identity, checkpoint);
                self.target.create_database(first).await?;
                self.target
                    .database(&name)
                    .await?
                    .ok_or_else(|| self.target.service().refused(format!("{name} is gone")))?
            }
        };
        let mut database = ownership::merge(&existing, wanted);
        ownership::mark(&mut database, &self.identity, checkpoint);
        Ok(self.target.alter_database(database).await?)
    }

    /// One by one if some may be open already: a call for several would then open none.
    pub(super) async fn open(&mut self, txns: &[TxnId], in_doubt: bool) -> Result<()> {
        failpoint::reach("before-open");
        for txns in txns.chunks(if in_doubt { 1 } else { Replay::MAX_OPEN_BATCH }) {
            let opened = self.replay.open(txns).await?;
            if opened.len() != txns.len() {
                return Err(self.target.service().refused(format!(
                    "it opened {} of {} transactions",
                    opened.len(),
                    txns.len()
                )));
            }
            self.target_txns.extend(txns.iter().copied().zip(opened));
        }
        failpoint::reach("after-open");
        Ok(())
    }

    /// Leaves in `step` what is still to do if it fails.
    pub(super) async fn run_table_step(&self, route: &Route, step: &mut TableStep) -> Result<(), Failure> {
        let (target, name) = (&self.target, &route.target);
        match step {
            TableStep::Claim => self.claim(route).await?,
            TableStep::Create(table) => {
                _ = target.create_table(table.clone()).await.tolerate(ErrorKind::AlreadyExists)?
            }
            TableStep::Alter(table, id) => target.alter_table(name, table.clone(), *id).await?,
            TableStep::AddPartitions(partitions) => target.add_partitions(name, partitions).await?,
            TableStep::AlterPartitions(partitions, id) => target.alter_partitions(name, partitions, *id).await?,
            TableStep::DistrustStatistics(partitions, id) => self.distrust(route, partitions, *id).await?,
            TableStep::ColumnStatistics(statistics, id) => target.set_column_statistics(name, statistics, *id).await?,
            TableStep::Allocate(allocation) => self.allocate(route, allocation).await?,
            TableStep::Seed(id) => {
                target.seed_write_ids(name, *id).await?;
                if target.highest_write_id(name).await? < *id {
                    return Err(Failure::table(&route.source, "the target ignored its first write ids"));
                }
            }
            TableStep::Install(staged) => {
                for (from, to) in staged.iter().map(|(from, to)| (route.to.join(from), route.to.join(to))) {
                    if self.copier.target.list(&to).await.tolerate(ErrorKind::NotFound)?.is_none() {
                        self.copier.target.rename(&from, &to).await?;
                    }
                }
            }
            TableStep::Discard(ids, ours) => {
                let found = target.write_ids_of(name).await?;
                ids.retain(|id| *id > found.highest || (*id <= *ours && !found.is_committed(*id)));
                files::discard(&self.copier, route, ids).await?;
            }
        }
        Ok(())
    }

    async fn claim(&self, route: &Route) -> Result<(), Failure> {
        let taken = if self.target.table(&route.target).await?.is_some() {
            format!("the target has a table {} that is not ours; rename or drop it", route.target)
        } else if self.copier.target.list(&route.to).await.tolerate(ErrorKind::NotFound)?.is_some() {
            format!("the target already has the folder {}; unless it is the source's own, move it away", route.to)
        } else {
            return Ok(());
        };
        Err(Failure::table(&route.source, taken))
    }

    async fn distrust(&self, route: &Route, partitions: &[String], id: WriteId) -> Result<()> {
        let name = &route.target;
        let (own, partitions): (Vec<String>, Vec<String>) = partitions.iter().cloned().partition(String::is_empty);
        if !own.is_empty()
            && let Some(mut table) = self.target.table(name).await?
        {
            table.retain_parameters(|key| key != ACCURATE);
            self.target.alter_table(name, table, id).await?;
        }
        let mut partitions = self.target.partitions(name, &partitions, false).await?;
        partitions.iter_mut().for_each(|partition| partition.retain_parameters(|key| key != ACCURATE));
        self.target.alter_partitions(name, &partitions, id).await
    }

    async fn allocate(&self, route: &Route, allocation: &mut Allocation) -> Result<(), Failure> {
        while !allocation.ids.is_empty() {
            // The target deals ids out in the order of its own transactions, whatever pairs it is sent.
            let on_target = |(txn, _): &(TxnId, WriteId)| self.target_txns.get(txn).copied();
            let rising = allocation
                .ids
                .windows(2)
                .take_while(|pair| on_target(&pair[0]).is_some() && on_target(&pair[0]) < on_target(&pair[1]));
            let run = &allocation.ids[..(1 + rising.count()).min(Replay::MAX_OPEN_BATCH)];
            failpoint::reach("before-allocate");
            let mut dealt = self.replay.allocate(&route.target, run, allocation.reallocate).await?;
            failpoint::reach("after-allocate");
            dealt.sort();
            let as_asked = |(got, asked): (&(TxnId, WriteId), &(TxnId, WriteId))| {
                got.1 == asked.1 && on_target(asked).is_none_or(|txn| txn == got.0)
            };
            if dealt.len() != run.len() || !dealt.iter().zip(run).all(as_asked) {
                let (txn, id) = run[0];
                return Err(Failure::table(
                    &route.source,
                    format!("the target would not give write id {id} to transaction {txn}"),
                ));
            }
            allocation.advance(run.len());
        }
        Ok(())
    }
}
