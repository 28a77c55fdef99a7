//! Which tables a policy takes, and where they go.

use std::collections::BTreeMap;

use hivereplay_events::objects::{ACCURATE, Database, Parameters, Partition, Stored, Table};
use hivereplay_events::thrift::Struct;
use hivereplay_events::{TableName, WriteId};
use serde::{Deserialize, Serialize};

use super::{HoldKind, State};
use crate::config::DatabaseRule;
use crate::storage::{self, Location};

/// What a metastore says of itself.
#[derive(Debug, Clone)]
pub struct Warehouse {
    pub catalog: String,
    pub managed_root: Location,
    pub external_root: Option<Location>,
}

#[derive(Debug, Clone)]
pub struct Scope {
    pub databases: Vec<DatabaseRule>,
    pub locations: BTreeMap<Location, Location>,
    pub source: Warehouse,
    pub target: Warehouse,
}

/// A table's name and folder on each side.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub source: TableName,
    pub target: TableName,
    pub from: Location,
    pub to: Location,
    pub partition_keys: usize,
    pub is_insert_only: bool,
}

/// Why a table cannot be replicated as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    pub kind: HoldKind,
    pub reason: String,
}

impl Obstacle {
    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self { kind: HoldKind::Unsupported, reason: format!("{what}, which this release does not replicate") }
    }

    pub fn failed(reason: impl std::fmt::Display) -> Self {
        Self { kind: HoldKind::Failed, reason: reason.to_string() }
    }
}

/// Whether a parameter is about one side's part in replication, and so stays on that side.
pub fn is_replication_parameter(key: &str) -> bool {
    ["repl.", "hive.repl.", "bootstrap.dump.state.", "hivereplay."].iter().any(|prefix| key.starts_with(prefix))
}

impl Scope {
    pub fn rule(&self, database: &str) -> Option<&DatabaseRule> {
        self.databases.iter().find(|rule| rule.source() == database)
    }

    pub fn selects(&self, table: &TableName) -> bool {
        self.rule(&table.database).is_some_and(|rule| rule.selects(&table.table))
    }

    pub fn route(&self, table: &Table) -> Result<Route, Obstacle> {
        if let Some(obstacle) = obstacle_of_kind(table) {
            return Err(obstacle);
        }
        let from = Location::parse(table.location().unwrap_or_default()).map_err(Obstacle::failed)?;
        let source = table.name();
        let (target, to) = self.destination(&source, &from).map_err(Obstacle::failed)?;
        Ok(Route {
            source,
            target,
            from,
            to,
            partition_keys: table.partition_keys().count(),
            is_insert_only: table.is_insert_only(),
        })
    }

    /// The name and folder on the target of an ACID table.
    pub fn destination(&self, source: &TableName, from: &Location) -> Result<(TableName, Location), String> {
        let rule = self.rule(&source.database).ok_or_else(|| format!("{source} is not in this policy"))?;
        // One that was converted from an external table lies under the external root, where Hive would not create it.
        let to = self.map(rule, from, &self.target.managed_root)?;
        if let Some(location) = [from, &to].into_iter().find(|location| !storage::is_supported(location)) {
            return Err(format!("{location} is on neither HDFS nor a mounted file system, which this release needs"));
        }
        Ok((TableName::new(rule.target(), &source.table), to))
    }

    /// Fails if a table with data on the target would now go elsewhere. A held one without any is claimed anew.
    pub fn follow_routes(&self, state: &mut State) -> Result<(), String> {
        let routes: Vec<_> = state.tables.values().filter_map(|table| table.route.clone()).collect();
        for route in routes.iter().filter(|route| self.selects(&route.source)) {
            let now = self.destination(&route.source, &route.from);
            let table = &state.tables[&route.source];
            if now.as_ref().is_ok_and(|(target, to)| (target, to) == (&route.target, &route.to)) {
                continue;
            }
            if table.hold.is_none() || table.target_highest > WriteId(0) {
                let (table, (target, to)) = (&route.source, now?);
                return Err(format!(
                    "{table} is replicated to {} in {}, and would now go to {target} in {to}",
                    route.target, route.to
                ));
            }
            state.tables.entry(&route.source).route = None;
        }
        Ok(())
    }

    /// The target's database for one of the source's. A location is left to the target unless it maps to an unusual one.
    pub fn database(&self, source: &Database) -> Option<Database> {
        let rule = self.rule(&source.name())?;
        let mut database = Database(Struct::new().with(Database::NAME, rule.target()));
        for id in [Database::DESCRIPTION, Database::OWNER, Database::OWNER_TYPE, Database::PARAMETERS] {
            database.0 = database.0.with_optional(id, source.0.get(id).cloned());
        }
        database.retain_parameters(|key| !is_replication_parameter(key));
        let usual = |location: &Location| {
            self.target.roots().any(|root| *location == root.join(&format!("{}.db", rule.target())))
        };
        let Warehouse { managed_root, external_root, .. } = &self.target;
        for (id, root) in [
            (Database::LOCATION, external_root.as_ref().unwrap_or(managed_root)),
            (Database::MANAGED_LOCATION, managed_root),
        ] {
            let mapped = source.0.text(id).and_then(|text| self.map(rule, &Location::parse(text).ok()?, root).ok());
            database.0 = database.0.with_optional(id, mapped.filter(|to| !usual(to)).map(|to| to.to_string()));
        }
        Some(database)
    }

    /// What `locations` does not cover goes from either of the source's roots to `root`.
    fn map(&self, rule: &DatabaseRule, from: &Location, root: &Location) -> Result<Location, String> {
        let listed = self.locations.iter().filter_map(|(prefix, to)| Some((from.within(prefix)?, to)));
        let to = match listed.min_by_key(|(rest, _)| rest.len()) {
            Some((rest, to)) => to.join(rest),
            None => self.map_by_roots(rule, from, root).ok_or_else(|| {
                format!("{from} lies outside the source's warehouse; say where it goes with the policy's `locations`")
            })?,
        };
        // The target's metastore deletes and moves data by itself.
        match self.source.roots().chain(self.locations.keys()).chain([from]).find(|source| source.overlaps(&to)) {
            Some(source) => Err(format!(
                "{from} would go to {to}, which overlaps the source's {source}; map it elsewhere with `locations`"
            )),
            None => Ok(to),
        }
    }

    fn map_by_roots(&self, rule: &DatabaseRule, from: &Location, to: &Location) -> Option<Location> {
        let rest = self.source.roots().filter_map(|root| from.within(root)).min_by_key(|rest| rest.len())?;
        let (first, below) = rest.split_once('/').unwrap_or((rest, ""));
        Some(match first.strip_suffix(".db") {
            Some(database) if database == rule.source() => to.join(&format!("{}.db/{below}", rule.target())),
            // The tables of `default` lie in the root itself.
            _ if rule.source() == "default" && rule.target() != "default" => {
                to.join(&format!("{}.db/{rest}", rule.target()))
            }
            _ => to.join(rest),
        })
    }
}

impl Warehouse {
    fn roots(&self) -> impl Iterator<Item = &Location> {
        [&self.managed_root].into_iter().chain(&self.external_root)
    }
}

fn obstacle_of_kind(table: &Table) -> Option<Obstacle> {
    let handler = table.parameter("storage_handler").filter(|handler| !handler.contains("Iceberg"));
    Some(match (handler, table.table_type()) {
        (Some(handler), _) => {
            Obstacle { kind: HoldKind::Unprotected, reason: format!("its data lies outside Hive, behind {handler}") }
        }
        (_, "MANAGED_TABLE") if table.is_transactional() => return None,
        (_, "VIRTUAL_VIEW") => Obstacle::unsupported("it is a view"),
        (_, "MATERIALIZED_VIEW") => Obstacle::unsupported("it is a materialized view"),
        _ => Obstacle::unsupported("it is an external or other non-ACID table"),
    })
}

impl Route {
    /// The table as the target is to have it, vouching for no statistics.
    pub fn table(&self, table: Table) -> Result<Table, Obstacle> {
        self.translate(table, "")
    }

    /// The partition, with its name, as the target is to have it, vouching for no statistics.
    pub fn partition(&self, table: &Table, partition: Partition) -> Result<(String, Partition), Obstacle> {
        let name = table.name_of(&partition);
        self.translate(partition, &name).map(|partition| (name, partition))
    }

    fn translate<T: Stored>(&self, mut object: T, folder: &str) -> Result<T, Obstacle> {
        let location = object.location().unwrap_or_default();
        if Location::parse(location).ok().is_none_or(|location| location.within(&self.from) != Some(folder)) {
            let what = if folder.is_empty() { "the table".into() } else { format!("partition {folder}") };
            return Err(Obstacle::unsupported(format!("{what} has the location {location}, not its usual folder")));
        }
        // Each of these would hand the target a further location on the source.
        if object.is_list_bucketed() {
            return Err(Obstacle::unsupported("it keeps skewed values in folders of their own"));
        }
        let parameters = [object.parameters(), object.serde_parameters()];
        if let Some(key) =
            ["avro.schema.url", "path"].iter().find(|key| parameters.iter().any(|map| map.contains_key(*key)))
        {
            return Err(Obstacle::unsupported(format!("it names a file or folder in `{key}`")));
        }
        object.readdress(&self.target);
        object.set_location(&self.to.join(folder).to_string());
        object.retain_parameters(|key| key != ACCURATE && !is_replication_parameter(key));
        Ok(object)
    }
}
