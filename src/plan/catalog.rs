//! Events about databases, tables and partitions.

use std::sync::Arc;

use hivereplay_events::objects::{Database, Partition, Stored, Table};
use hivereplay_events::{TableName, WriteId};

use super::state::Image;
use super::{Hold, HoldKind, Obstacle, Planner, Route, Step, TableState, TableStep};

type Named = (String, Partition);

impl Planner {
    pub(super) fn put_database(&mut self, source: &Database) {
        if let Some(database) = self.scope.database(source) {
            self.builder.push(Step::Database(database));
        }
    }

    pub(super) fn create_table(&mut self, table: Table) {
        let name = table.name();
        // With a route, either its snapshot is under way or a dropped table of this name is held.
        if !self.scope.selects(&name) || self.state.tables.get(&name).is_some_and(|state| state.route.is_some()) {
            return;
        }
        self.state.tables.remove(&name);
        let (accuracy, write_id) = (table.accuracy(), table.write_id());
        let placed = self.scope.route(&table).and_then(|route| Ok((route.table(table)?, Arc::new(route))));
        let (image, route) = match placed {
            Ok(placed) => placed,
            Err(obstacle) => return self.hold(&name, obstacle, self.cursor()),
        };
        *self.state.tables.entry(&name) = TableState { route: Some(route.clone()), ..TableState::default() };
        self.builder.push_for(&route, TableStep::Claim);
        self.builder.push_for(&route, TableStep::Create(image.clone()));
        self.allocate_earlier_writes(&name);
        self.note_image(&name, "", Some(Image::Table(image)), accuracy, write_id);
    }

    pub(super) fn alter_table(&mut self, before: &Table, after: Table, truncate: bool, write_id: WriteId) {
        let (old_name, name) = (before.name(), after.name());
        if old_name != name {
            return self.rename_table(&old_name, &name);
        }
        let shape = |table: &Table| (table.table_type().to_owned(), table.is_transactional(), table.is_insert_only());
        let change = if before.columns() != after.columns() {
            Some("changes its columns")
        } else if before.location() != after.location() {
            Some("changes its location")
        } else {
            (shape(before) != shape(&after)).then_some("changes its type")
        };
        if let Some(change) = change {
            return self.obstruct(&name, Obstacle::unsupported(format!("event {} {change}", self.cursor())));
        }
        if truncate {
            self.note_truncate(&name, vec![String::new()], write_id);
        }
        let accuracy = after.accuracy();
        let Some(route) = self.route_for_event(&name) else {
            return self.note_image(&name, "", None, accuracy, write_id);
        };
        match route.table(after) {
            Ok(image) => {
                self.builder.alter_table(&route, image.clone(), write_id);
                self.note_image(&name, "", Some(Image::Table(image)), accuracy, write_id);
            }
            Err(obstacle) => self.obstruct(&name, obstacle),
        }
    }

    pub(super) fn add_partitions(&mut self, table: &Table, partitions: Vec<Partition>) {
        if let Some((route, images)) = self.translate_partitions(table, partitions, None) {
            let images = images.into_iter().map(|(_, image)| image).collect();
            self.builder.push_for(&route, TableStep::AddPartitions(images));
        }
    }

    pub(super) fn alter_partitions(
        &mut self,
        table: &Table,
        partitions: Vec<Partition>,
        truncate: bool,
        write_id: WriteId,
    ) {
        if truncate {
            self.note_truncate(
                &table.name(),
                partitions.iter().map(|partition| table.name_of(partition)).collect(),
                write_id,
            );
        }
        if let Some((route, images)) = self.translate_partitions(table, partitions, Some(write_id)) {
            self.builder.alter_partitions(&route, images, write_id);
        }
    }

    /// Without a `write_id`, each partition's own counts.
    fn translate_partitions(
        &mut self,
        table: &Table,
        partitions: Vec<Partition>,
        write_id: Option<WriteId>,
    ) -> Option<(Arc<Route>, Vec<Named>)> {
        let name = table.name();
        let route = self.route_for_event(&name);
        let mut images = Vec::new();
        for partition in partitions {
            let (accuracy, write_id) = (partition.accuracy(), write_id.unwrap_or(partition.write_id()));
            let Some(route) = &route else {
                self.note_image(&name, &table.name_of(&partition), None, accuracy, write_id);
                continue;
            };
            let (folder, image) =
                route.partition(table, partition).map_err(|obstacle| self.obstruct(&name, obstacle)).ok()?;
            self.note_image(&name, &folder, Some(Image::Partition(image.clone())), accuracy, write_id);
            images.push((folder, image));
        }
        Some((route?, images))
    }

    fn rename_table(&mut self, old: &TableName, new: &TableName) {
        let obstacle = Obstacle::unsupported(format!("event {} renames {old} to {new}", self.cursor()));
        let placed =
            [old, new].iter().any(|name| self.state.tables.get(name).is_some_and(|state| state.route.is_some()));
        let earlier = self.state.tables.get(old).and_then(|state| state.hold.clone());
        self.lose_table(old, obstacle.clone());
        if placed && self.scope.selects(new) {
            self.hold(new, obstacle, self.cursor());
        } else if self.scope.selects(new) {
            // The target has nothing under either name, so this is simply a table to bootstrap.
            self.forget(new);
            self.await_bootstrap(new, earlier.as_ref().map_or(self.cursor(), |hold| hold.since));
            let partners = earlier.into_iter().flat_map(|hold| hold.partners).chain([new.clone()]).collect();
            self.link(&partners);
        }
    }

    /// The table is gone from the source under this name.
    pub(super) fn lose_table(&mut self, name: &TableName, obstacle: Obstacle) {
        match self.state.tables.get(name) {
            Some(state) if state.route.is_some() => self.hold(name, obstacle, self.cursor()),
            _ => self.forget(name),
        }
    }

    /// A change that cannot be replayed. It is no obstacle to a first snapshot that has yet to begin.
    pub(super) fn obstruct(&mut self, name: &TableName, obstacle: Obstacle) {
        match self.state.tables.get(name) {
            Some(state) if state.route.is_some() => self.hold(name, obstacle, self.cursor()),
            // What ruled the table out may be what has changed, so the reconciler looks again.
            Some(_) => {
                let hold = self.state.tables.entry(name).hold.as_mut();
                hold.filter(|hold| hold.kind == HoldKind::Unsupported)
                    .into_iter()
                    .for_each(|hold| hold.kind = HoldKind::Failed);
            }
            None => _ = self.route_for_event(name),
        }
    }

    /// The route, if the event is to be replayed. A selected table that we have not heard of is left to the reconciler.
    pub(super) fn route_for_event(&mut self, name: &TableName) -> Option<Arc<Route>> {
        if !self.state.tables.contains_key(name) && self.scope.selects(name) {
            self.await_bootstrap(name, Hold::ALWAYS);
        }
        self.live_route(name)
    }
}
