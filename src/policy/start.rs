//! Brings a policy from its journal, or from nothing, to where its loop can run.

use std::sync::Arc;

use hivereplay_events::objects::Database;
use hivereplay_events::{EventId, TableName};
use tokio_util::sync::CancellationToken;

use super::{Halt, Resync, Runner, Upkeep};
use crate::apply::Applier;
use crate::clock::Moment;
use crate::config::{DatabaseRule, Pattern};
use crate::copy::Copier;
use crate::error::Result;
use crate::journal::{Identity, Journal, Progress, Saved};
use crate::log::StateStore;
use crate::lookahead::Lookahead;
use crate::metastore::{Metastore, host_name};
use crate::plan::{Batch, Planner, Position, Scope, State, Warehouse};
use crate::reconcile::Reconciler;
use crate::status::{Board, PolicyState};
use crate::storage::{Location, Storage};

/// A policy whose state has been read, and that has yet to talk to any cluster.
pub struct Policy {
    board: Arc<Board>,
    target: Metastore,
    target_storage: Arc<dyn Storage>,
    journal: Journal,
    saved: Option<Saved>,
}

impl Policy {
    pub async fn open(
        board: Arc<Board>,
        target: Metastore,
        target_storage: Arc<dyn Storage>,
        store: Arc<dyn StateStore>,
    ) -> Result<Self> {
        let journal = Journal::new(board.name(), store);
        let saved = journal.load().await?;
        if let Some(Saved { state, progress, unfinished, .. }) = &saved {
            let applied = unfinished.as_ref().map_or(state.position.cursor, |batch| batch.after);
            board.source.set_cursor(board.name(), applied);
            board.update(|report| {
                // It says nothing of tables that the policy has gained since.
                let is_same = progress.selection == selection_of(&board.policy.databases);
                report.proven = progress.replicated_through.filter(|_| is_same).map(Moment::from_millis);
                report.last_write = progress.last_write.clone();
            });
            board.show(state, unfinished.as_ref());
        }
        Ok(Self { board, target, target_storage, journal, saved })
    }

    /// Returns when `stop` is cancelled and the batch in hand is done, or when the policy cannot go on.
    pub async fn run(self, stop: CancellationToken) {
        if let Some(Some((mut runner, unfinished))) = stop.run_until_cancelled(self.connect(stop.clone())).await {
            let started = async {
                runner.publish(unfinished.as_ref());
                runner.await_ownership().await?;
                if let Some(batch) = unfinished {
                    tracing::info!(steps = batch.steps.len(), "finishing the batch that was under way");
                    runner.complete(batch, true).await?;
                }
                runner.select_tables().await?;
                runner.board.update(|report| report.started = true);
                tracing::info!(after_event = runner.planner.cursor().0, "replay started");
                runner.run().await
            };
            let (Ok(()) | Err(Halt)) = started.await;
        }
    }

    async fn connect(self, stop: CancellationToken) -> Option<(Runner, Option<Batch>)> {
        let Self { board, target, target_storage, journal, saved } = self;
        let (policy, source) = (&board.policy, board.source.clone());
        let Saved { identity, mut state, progress, unfinished } = match saved {
            Some(saved) => saved,
            None => first_start(&board).await,
        };
        source.until_trusted().await;
        let mut reporter = board.health.reporter(board.task("replay"));
        let scope = Scope {
            databases: policy.databases.clone(),
            locations: policy.locations.clone(),
            source: reporter.persist(|| warehouse(&source.metastore)).await,
            target: reporter.persist(|| warehouse(&target)).await,
        };
        if let Err((state, reason)) = check_continuity(&board, &identity, &scope, &mut state) {
            board.stop(state, reason);
            return None;
        }

        let copier = Copier::new(source.storage.clone(), target_storage, board.copied_bytes.clone());
        let reconciler =
            Reconciler { source: source.metastore.clone(), target: target.clone(), copier: copier.separate() };
        let databases = policy.databases.iter().map(|rule| rule.target().to_owned()).collect();
        let runner = Runner {
            applier: Applier::new(
                identity.clone(),
                databases,
                target,
                Arc::new(copier),
                Lookahead::new(source.clone()),
            ),
            planner: Planner::new(scope, state),
            reconciler: Arc::new(reconciler),
            resync: Resync::new(board.health.reporter(board.task("resync"))),
            upkeep: Upkeep::new(board.health.reporter(board.task("upkeep"))),
            board,
            source,
            identity,
            progress,
            journal,
            reporter,
            stop,
        };
        Some((runner, unfinished))
    }
}

/// A new policy starts at the log's head. Its snapshots come later than that, so no event falls between.
async fn first_start(board: &Board) -> Saved {
    let policy = &board.policy;
    let span = *board.source.log.span().wait_for(Option::is_some).await.expect("the source holds its log");
    let cursor = span.map_or(EventId(0), |span| span.head);
    board.source.set_cursor(board.name(), cursor);
    let (epoch, unique) = (1, uuid::Uuid::new_v4().simple().to_string());
    let identity = Identity {
        policy: board.name().to_owned(),
        instance: format!("{}-{}", host_name(), &unique[..8]),
        epoch,
        // The instance keeps it from meeting what an earlier policy of this name left open.
        replay_name: format!("{}.{}_{epoch}_{}", policy.databases[0].target(), board.name(), &unique[..8]),
        source: policy.source.get_ref().to_string(),
        target: policy.target.get_ref().to_string(),
    };
    let state = State { position: Position { cursor, ..Position::default() }, ..State::default() };
    Saved { identity, state, progress: Progress::default(), unfinished: None }
}

async fn warehouse(metastore: &Metastore) -> Result<Warehouse> {
    let default = metastore.database("default").await?;
    // Every metastore has it, so its absence means that we would not see the policy's databases either.
    let default = default
        .ok_or_else(|| metastore.service().refused("it shows no database `default`; check this user's rights"))?;
    // A root without a scheme is on the default file system, which only the location of `default` gives away.
    let file_system =
        Location::parse(default.0.text(Database::LOCATION).unwrap_or_default()).map(|location| location.root());
    let qualified = |root: &str| match root.split_once(":/") {
        Some(_) => Location::parse(root),
        None => file_system.clone()?.resolve(root),
    };
    let root =
        |key: &str, text: &str| qualified(text).map_err(|error| metastore.service().refused(format!("{key}: {error}")));
    let (managed, external) = ("hive.metastore.warehouse.dir", "hive.metastore.warehouse.external.dir");
    let external_root = Some(metastore.setting(external).await?).filter(|text| !text.is_empty());
    Ok(Warehouse {
        catalog: metastore.catalog().await?.to_owned(),
        managed_root: root(managed, &metastore.setting(managed).await?)?,
        external_root: external_root.map(|text| root(external, &text)).transpose()?,
    })
}

/// Whether the saved state still describes the policy in the configuration, and the source.
fn check_continuity(
    board: &Board,
    identity: &Identity,
    scope: &Scope,
    state: &mut State,
) -> Result<(), (PolicyState, String)> {
    let refused = |change: String| {
        (PolicyState::Refused, format!("{change}; undo that change, or start a new policy under another name"))
    };
    let Identity { source, target, .. } = identity;
    if (source.as_str(), target.as_str()) != (&**board.policy.source.get_ref(), &**board.policy.target.get_ref()) {
        return Err(refused(format!(
            "this policy has replicated from {source} to {target}, and now names other clusters"
        )));
    }
    scope.follow_routes(state).map_err(refused)?;
    let (cursor, span) = (state.position.cursor, *board.source.log.span().borrow());
    if let Some(newest) = board.source.newest().filter(|newest| *newest < cursor) {
        let reason = format!(
            "event {cursor} was applied, but the source's newest is {newest}; see \"Diverged\" in the operating guide"
        );
        return Err((PolicyState::Diverged, reason));
    }
    if span.is_some_and(|span| span.start > cursor) {
        let reason =
            format!("the log no longer holds event {}; see \"Lost events\" in the operating guide", cursor.next());
        return Err((PolicyState::Refused, reason));
    }
    Ok(())
}

impl Runner {
    /// Finds what exists on the source, at the first start and whenever the selection has changed.
    async fn select_tables(&mut self) -> Result<(), Halt> {
        let rules = &self.planner.scope().databases;
        let selection = selection_of(rules);
        if selection == self.progress.selection {
            return Ok(());
        }
        let names: Vec<String> = rules.iter().map(|rule| rule.source().to_owned()).collect();
        let search = self.reporter.persist(|| search(&self.source.metastore, &names));
        let (databases, tables, with_functions) = self.stop.run_until_cancelled(search).await.ok_or(Halt)?;

        with_functions.iter().for_each(|database| self.planner.note_functions(database));
        self.progress.selection = selection;
        let batch = self.planner.select(&databases, &tables);
        self.checkpoint(Some(&batch)).await?;
        self.complete(batch, false).await
    }
}

/// Changes whenever the rules may select other tables.
fn selection_of(rules: &[DatabaseRule]) -> String {
    let line = |rule: &DatabaseRule| {
        let [include, exclude] =
            [&rule.include, &rule.exclude].map(|pattern| pattern.as_ref().map_or("", Pattern::as_str));
        [rule.source(), rule.target(), include, exclude].join("\t")
    };
    rules.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Those of the databases that exist, their tables, and the names of those with functions.
async fn search(source: &Metastore, names: &[String]) -> Result<(Vec<Database>, Vec<TableName>, Vec<String>)> {
    let (mut databases, mut tables, mut with_functions) = (Vec::new(), Vec::new(), Vec::new());
    for name in names {
        let Some(database) = source.database(name).await? else { continue };
        databases.push(database);
        tables.extend(source.table_names(name).await?);
        with_functions.extend((!source.function_names(name).await?.is_empty()).then(|| name.clone()));
    }
    Ok((databases, tables, with_functions))
}
