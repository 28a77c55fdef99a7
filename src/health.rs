//! Which services are failing now, and the back-off of the loops that depend on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::clock::{Clock, date_time};
use crate::error::{Result, Service, ServiceError};

const FIRST_DELAY: Duration = Duration::from_millis(100);
/// Short, because every second between a service's return and the next try adds to the RPO.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub service: String,
    pub error: String,
    /// What met the problem first, such as `replay sales` or `ingest primary`.
    pub task: String,
    pub since: DateTime<Utc>,
}

#[derive(Clone)]
pub struct Health {
    clock: Arc<dyn Clock>,
    by_task: Arc<Mutex<BTreeMap<String, Problem>>>,
}

impl Health {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, by_task: Arc::default() }
    }

    pub fn reporter(&self, task: impl Into<String>) -> Reporter {
        Reporter { health: self.clone(), task: task.into(), delay: FIRST_DELAY }
    }

    pub fn problem_of(&self, task: &str) -> Option<Problem> {
        self.by_task.lock().unwrap().get(task).cloned()
    }

    /// The oldest problem of each failing service.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<Problem> = self.by_task.lock().unwrap().values().cloned().collect();
        problems.sort_by(|a, b| (&a.service, a.since).cmp(&(&b.service, b.since)));
        problems.dedup_by(|a, b| a.service == b.service);
        problems
    }
}

/// One task's view of its own troubles.
pub struct Reporter {
    health: Health,
    task: String,
    delay: Duration,
}

impl Reporter {
    /// Logs a problem when it begins or changes, not at every try.
    pub fn report(&self, error: &ServiceError) {
        let service = error.service.to_string();
        let mut problems = self.health.by_task.lock().unwrap();
        let known = problems.get(&self.task).filter(|known| known.service == service);
        if known.is_none_or(|known| known.error != error.message) {
            tracing::warn!(task = self.task, service, error = error.message, "failing; will keep trying");
        }
        let since = known.map_or_else(|| date_time(self.health.clock.now().millis), |known| known.since);
        problems.insert(
            self.task.clone(),
            Problem { service, task: self.task.clone(), error: error.message.clone(), since },
        );
    }

    pub fn clear(&mut self) {
        self.delay = FIRST_DELAY;
        if let Some(problem) = self.health.by_task.lock().unwrap().remove(&self.task) {
            tracing::info!(task = self.task, service = problem.service, "working again");
        }
    }

    /// For when one service is seen to work again, though the task has yet to try the others.
    pub fn clear_if_about(&mut self, service: &Service) {
        if self.health.problem_of(&self.task).is_some_and(|problem| problem.service == service.to_string()) {
            let delay = self.delay;
            self.clear();
            self.delay = delay;
        }
    }

    pub async fn back_off(&mut self, error: &ServiceError) {
        self.report(error);
        tokio::time::sleep(self.delay).await;
        self.delay = (self.delay * 2).min(LONGEST_DELAY);
    }

    pub async fn persist<T, F: Future<Output = Result<T>>>(&mut self, mut attempt: impl FnMut() -> F) -> T {
        loop {
            match attempt().await {
                Ok(value) => {
                    self.clear();
                    return value;
                }
                Err(error) => self.back_off(&error).await,
            }
        }
    }
}
