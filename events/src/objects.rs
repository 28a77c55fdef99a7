//! Typed views of the metastore's objects. Each wraps the whole Thrift struct, so fields not named here survive.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::thrift::{Struct, Value};
use crate::{DecodeError, TableName, WriteId, partition_name};

/// The parameter by which Hive decides to answer a query from statistics.
pub const ACCURATE: &str = "COLUMN_STATS_ACCURATE";

/// The location within a storage descriptor.
const LOCATION: i16 = 2;

macro_rules! view {
    ($($name:ident),*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct $name(pub Struct);

        impl From<$name> for Struct {
            fn from(view: $name) -> Self {
                view.0
            }
        }

        impl From<$name> for Value {
            fn from(view: $name) -> Self {
                view.0.into()
            }
        }
    )*};
}

view!(Database, Table, Partition, ColumnStatistics);

/// An object with a map of parameters.
pub trait Parameters {
    const PARAMETERS: i16;

    fn fields(&self) -> &Struct;
    fn fields_mut(&mut self) -> &mut Struct;

    fn parameters(&self) -> BTreeMap<&str, &str> {
        self.fields().text_map(Self::PARAMETERS)
    }

    fn parameter(&self, key: &str) -> Option<&str> {
        self.parameters().get(key).copied()
    }

    fn set_parameter(&mut self, key: &str, value: &str) {
        let mut parameters: BTreeMap<&str, &str> = self.parameters();
        parameters.insert(key, value);
        let parameters = Value::text_map(parameters);
        self.fields_mut().set(Self::PARAMETERS, parameters);
    }

    fn retain_parameters(&mut self, keep: impl Fn(&str) -> bool) {
        let parameters = Value::text_map(self.parameters().into_iter().filter(|(key, _)| keep(key)));
        self.fields_mut().set(Self::PARAMETERS, parameters);
    }
}

macro_rules! parameters {
    ($($name:ident in $id:literal),*) => {$(
        impl Parameters for $name {
            const PARAMETERS: i16 = $id;

            fn fields(&self) -> &Struct {
                &self.0
            }

            fn fields_mut(&mut self) -> &mut Struct {
                &mut self.0
            }
        }
    )*};
}

parameters!(Database in 4, Table in 9, Partition in 7);

/// What has a folder and statistics: a table or a partition.
pub trait Stored: Parameters + Clone {
    const DESCRIPTOR: i16;
    const WRITE_ID: i16;
    const COLUMN_STATISTICS: i16;

    /// Addresses the object to `table` in another metastore, without what only its own metastore assigns.
    fn readdress(&mut self, table: &TableName);

    fn descriptor(&self) -> Option<&Struct> {
        self.fields().child(Self::DESCRIPTOR)
    }

    fn location(&self) -> Option<&str> {
        self.descriptor()?.text(LOCATION)
    }

    fn set_location(&mut self, location: &str) {
        if let Some(descriptor) = self.fields_mut().child_mut(Self::DESCRIPTOR) {
            descriptor.set(LOCATION, location);
        }
    }

    fn serde_parameters(&self) -> BTreeMap<&str, &str> {
        self.descriptor().and_then(|descriptor| descriptor.child(7)).map(|serde| serde.text_map(3)).unwrap_or_default()
    }

    fn is_list_bucketed(&self) -> bool {
        self.descriptor().is_some_and(|descriptor| descriptor.flag(12))
    }

    /// The write that last changed the object, or 0.
    fn write_id(&self) -> WriteId {
        WriteId(self.fields().integer(Self::WRITE_ID).unwrap_or(0).max(0))
    }

    fn set_write_id(&mut self, id: WriteId) {
        self.fields_mut().set(Self::WRITE_ID, id);
    }

    fn accuracy(&self) -> Accuracy {
        Accuracy::parse(self.parameter(ACCURATE))
    }

    fn column_statistics(&self) -> Option<ColumnStatistics> {
        self.fields().child(Self::COLUMN_STATISTICS).cloned().map(ColumnStatistics)
    }
}

impl Stored for Table {
    const DESCRIPTOR: i16 = 7;
    const WRITE_ID: i16 = 19;
    const COLUMN_STATISTICS: i16 = 21;

    fn readdress(&mut self, table: &TableName) {
        // 13 is privileges and 17 the catalog. Above 19, vendors disagree on what the ids mean.
        self.0.retain(|id| id <= 19 && id != 13 && id != 17);
        self.0.set(1, &table.table);
        self.0.set(2, &table.database);
    }
}

impl Stored for Partition {
    const DESCRIPTOR: i16 = 6;
    const WRITE_ID: i16 = 10;
    const COLUMN_STATISTICS: i16 = 12;

    fn readdress(&mut self, table: &TableName) {
        // 8 is privileges and 9 the catalog.
        self.0.retain(|id| id <= 10 && id != 8 && id != 9);
        self.0.set(2, &table.database);
        self.0.set(3, &table.table);
    }
}

impl Database {
    pub const NAME: i16 = 1;
    pub const DESCRIPTION: i16 = 2;
    pub const LOCATION: i16 = 3;
    pub const OWNER: i16 = 6;
    pub const OWNER_TYPE: i16 = 7;
    pub const MANAGED_LOCATION: i16 = 10;

    pub fn name(&self) -> String {
        self.0.text(Self::NAME).unwrap_or_default().to_lowercase()
    }
}

impl Table {
    pub fn name(&self) -> TableName {
        TableName::new(self.0.text(2).unwrap_or_default(), self.0.text(1).unwrap_or_default())
    }

    /// `MANAGED_TABLE`, `EXTERNAL_TABLE`, `VIRTUAL_VIEW` or `MATERIALIZED_VIEW`.
    pub fn table_type(&self) -> &str {
        self.0.text(12).unwrap_or_default()
    }

    pub fn is_transactional(&self) -> bool {
        self.parameter("transactional").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn is_insert_only(&self) -> bool {
        self.parameter("transactional_properties").is_some_and(|value| value.eq_ignore_ascii_case("insert_only"))
    }

    /// Names and types, in lower case.
    pub fn columns(&self) -> Vec<(String, String)> {
        let lower = |column: &Struct, id| column.text(id).unwrap_or_default().to_lowercase();
        let columns = self.descriptor().into_iter().flat_map(|descriptor| descriptor.children(1));
        columns.chain(self.0.children(8)).map(|column| (lower(column, 1), lower(column, 2))).collect()
    }

    pub fn partition_keys(&self) -> impl Iterator<Item = &str> {
        self.0.children(8).filter_map(|key| key.text(1))
    }

    pub fn name_of(&self, partition: &Partition) -> String {
        partition_name::from_values(self.partition_keys(), partition.values())
    }
}

impl Partition {
    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.texts(1)
    }
}

impl ColumnStatistics {
    const DESCRIPTION: i16 = 1;
    const COLUMNS: i16 = 2;

    /// Reads the form found in events, whose binary fields are Base64 under the same tag as text.
    pub fn from_json(text: &str) -> Result<Self, DecodeError> {
        let mut fields = crate::thrift::json::decode(text)?;
        let mut columns = fields.take_children(Self::COLUMNS);
        for data in columns.iter_mut().filter_map(|column| column.child_mut(3)) {
            decode_binary_fields(data)?;
        }
        Ok(Self(fields.with(Self::COLUMNS, Value::structs(columns))))
    }

    pub fn table(&self) -> Option<TableName> {
        let description = self.0.child(Self::DESCRIPTION)?;
        Some(TableName::new(description.text(2)?, description.text(3)?))
    }

    /// The partition's name; empty for a table's own statistics.
    pub fn partition(&self) -> &str {
        self.0.child(Self::DESCRIPTION).and_then(|description| description.text(4)).unwrap_or_default()
    }

    /// The engine that computed them. Hive answers queries only from its own.
    pub fn engine(&self) -> &str {
        self.0.text(4).unwrap_or("hive")
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.children(Self::COLUMNS).filter_map(|column| column.text(1))
    }

    /// The columns of an ordered type that have no lowest value, because they have no value at all.
    pub fn columns_without_bounds(&self) -> impl Iterator<Item = &str> {
        // Integers, doubles, decimals, dates and timestamps.
        let lacks_bounds = |data: &Struct| {
            [2, 3, 6, 7, 8].iter().any(|kind| data.child(*kind).is_some_and(|of_kind| of_kind.get(1).is_none()))
        };
        let columns = self.0.children(Self::COLUMNS).filter(move |column| column.child(3).is_some_and(lacks_bounds));
        columns.filter_map(|column| column.text(1))
    }

    pub fn retain_columns(&mut self, keep: impl Fn(&str) -> bool) {
        let columns = self.0.take_children(Self::COLUMNS);
        self.0
            .set(Self::COLUMNS, Value::structs(columns.into_iter().filter(|column| column.text(1).is_some_and(&keep))));
    }

    /// Adds the columns of `earlier` that these statistics lack.
    pub fn inherit(&mut self, mut earlier: Self) {
        earlier.retain_columns(|name| self.columns().all(|known| known != name));
        let columns = [earlier.0.take_children(Self::COLUMNS), self.0.take_children(Self::COLUMNS)].concat();
        self.0.set(Self::COLUMNS, Value::structs(columns));
    }

    pub fn readdress(&mut self, table: &TableName) {
        if let Some(description) = self.0.child_mut(Self::DESCRIPTION) {
            description.set(2, &table.database);
            description.set(3, &table.table);
            description.take(6); // the catalog
        }
    }
}

/// Within one column's statistics there is no text: sketches, histograms and decimals are all binary.
fn decode_binary_fields(fields: &mut Struct) -> Result<(), DecodeError> {
    for (_, value) in fields.fields_mut() {
        match value {
            Value::Struct(inner) => decode_binary_fields(inner)?,
            Value::Bytes(bytes) => {
                let unpadded = bytes.split(|byte| *byte == b'=').next().unwrap_or_default();
                *bytes = STANDARD_NO_PAD.decode(unpadded).map_err(DecodeError::new)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Which of an object's statistics are marked as exact.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accuracy {
    pub row_count: bool,
    pub columns: BTreeSet<String>,
}

impl Accuracy {
    /// The value of [`ACCURATE`] that vouches for the row count alone.
    pub const ROW_COUNT_ONLY: &str = r#"{"BASIC_STATS":"true"}"#;

    /// Anything unreadable vouches for nothing.
    pub fn parse(parameter: Option<&str>) -> Self {
        let marks: serde_json::Value = parameter.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let columns = marks["COLUMN_STATS"].as_object().into_iter().flatten();
        Self {
            row_count: marks["BASIC_STATS"] == "true",
            columns: columns.filter(|(_, mark)| *mark == "true").map(|(name, _)| name.clone()).collect(),
        }
    }
}
