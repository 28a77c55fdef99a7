//! Which tables a policy takes, and where they go.

use std::collections::BTreeMap;

use hivereplay_events::TableName;
use hivereplay_events::objects::{ACCURATE, Database, Parameters, Partition, Stored, Table};
use hivereplay_events::thrift::Struct;
use serde::{Deserialize, Serialize};

use super::HoldKind;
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
        self.route_of(table.name(), from, table.partition_keys().count()).map_err(Obstacle::failed)
    }

    pub fn route_of(&self, source: TableName, from: Location, partition_keys: usize) -> Result<Route, String> {
        let rule = self.rule(&source.database).ok_or_else(|| format!("{source} is not in this policy"))?;
        let to = self.map(rule, &from)?;
        if let Some(location) = [&from, &to].into_iter().find(|location| !storage::is_supported(location)) {
            return Err(format!("{location} is on neither HDFS nor a mounted file system, which this release needs"));
        }
        Ok(Route { target: TableName::new(rule.target(), &source.table), source, from, to, partition_keys })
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
        for id in [Database::LOCATION, Database::MANAGED_LOCATION] {
            let mapped = source.0.text(id).and_then(|text| self.map(rule, &Location::parse(text).ok()?).ok());
            database.0 = database.0.with_optional(id, mapped.filter(|to| !usual(to)).map(|to| to.to_string()));
        }
        Some(database)
    }

    fn map(&self, rule: &DatabaseRule, from: &Location) -> Result<Location, String> {
        let listed = self.locations.iter().filter_map(|(prefix, to)| Some((from.within(prefix)?, to)));
        let to = match listed.min_by_key(|(rest, _)| rest.len()) {
            Some((rest, to)) => to.join(rest),
            None => self.map_by_roots(rule, from).ok_or_else(|| {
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

    fn map_by_roots(&self, rule: &DatabaseRule, from: &Location) -> Option<Location> {
        let external = self.source.external_root.as_ref().zip(self.target.external_root.as_ref());
        let roots = [(&self.source.managed_root, &self.target.managed_root)].into_iter().chain(external);
        let (rest, to) = roots
            .filter_map(|(source, target)| Some((from.within(source)?, target)))
            .min_by_key(|(rest, _)| rest.len())?;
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
