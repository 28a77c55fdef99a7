//! The Prometheus view of a [`Status`]. `docs/reference.md` lists the series.

use chrono::{DateTime, Utc};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use super::{PolicyStatus, Status};

const LATENCY: &str = "hivereplay_commit_latency_seconds";
const LATENCY_BUCKETS: [f64; 14] = [0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300., 1800., 7200.];

type Series<T> = (&'static str, &'static str, fn(&PolicyStatus) -> T);

/// What is unknown must never look good: such an instant is 0, and such an age infinite.
const GAUGES: [Series<f64>; 8] = [
    (
        "hivereplay_replicated_through_timestamp_seconds",
        "Every source commit up to this instant is readable on the target; 0 if there is no such instant",
        |policy| seconds(policy.replicated_through),
    ),
    ("hivereplay_rpo_seconds", "The age of the replicated-through instant", |policy| {
        policy.rpo_seconds.unwrap_or(f64::INFINITY)
    }),
    ("hivereplay_rpo_objective_seconds", "The policy's RPO objective", |policy| policy.rpo_objective_seconds),
    ("hivereplay_lag_events", "Events known to exist and not yet applied", |policy| policy.lag_events as f64),
    (
        "hivereplay_last_write_source_timestamp_seconds",
        "When the last replayed write transaction committed on the source",
        |policy| seconds(policy.last_write.as_ref().map(|write| write.source_committed_at)),
    ),
    (
        "hivereplay_last_write_target_timestamp_seconds",
        "When the last replayed write transaction committed on the target",
        |policy| seconds(policy.last_write.as_ref().map(|write| write.target_committed_at)),
    ),
    ("hivereplay_held_tables", "Tables that have fallen behind the policy", |policy| policy.held_tables.len() as f64),
    ("hivereplay_unprotected_tables", "Tables whose data cannot be replicated", |policy| {
        policy.unprotected_tables.len() as f64
    }),
];

const COUNTERS: [Series<u64>; 3] = [
    ("hivereplay_events_applied_total", "Events applied, or found not to concern the policy", |policy| {
        policy.events_applied
    }),
    ("hivereplay_transactions_applied_total", "Write transactions committed on the target", |policy| {
        policy.transactions_applied
    }),
    ("hivereplay_copied_bytes_total", "Bytes copied to the target", |policy| policy.copied_bytes),
];

const REJECTED: &str = "hivereplay_rejected_records_total";

fn seconds(instant: Option<DateTime<Utc>>) -> f64 {
    instant.map_or(0.0, |instant| instant.timestamp_millis() as f64 / 1000.0)
}

pub struct Metrics {
    recorder: PrometheusRecorder,
}

impl Default for Metrics {
    fn default() -> Self {
        let recorder =
            PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS).expect("there are buckets").build_recorder();
        with_local_recorder(&recorder, || {
            GAUGES.iter().for_each(|(name, help, _)| describe_gauge!(*name, *help));
            COUNTERS.iter().for_each(|(name, help, _)| describe_counter!(*name, *help));
            describe_counter!(REJECTED, "Kafka records that could not be used");
            describe_histogram!(LATENCY, "From a transaction's commit on the source to its commit on the target");
        });
        Self { recorder }
    }
}

impl Metrics {
    pub fn latency_of(&self, policy: &str) -> metrics::Histogram {
        with_local_recorder(&self.recorder, || histogram!(LATENCY, "policy" => policy.to_owned()))
    }

    /// Folds recorded latencies into their buckets. Without it they pile up between scrapes.
    pub fn run_upkeep(&self) {
        self.recorder.handle().run_upkeep();
    }

    pub fn render(&self, status: &Status) -> String {
        with_local_recorder(&self.recorder, || {
            for policy in &status.policies {
                let labels = [("policy", policy.name.clone())];
                GAUGES.iter().for_each(|(name, _, value)| gauge!(*name, &labels).set(value(policy)));
                COUNTERS.iter().for_each(|(name, _, value)| counter!(*name, &labels).absolute(value(policy)));
            }
            for source in &status.sources {
                counter!(REJECTED, "source" => source.name.clone()).absolute(source.rejected_records);
            }
        });
        // The exporter prints Rust's spelling, which OpenMetrics parsers need not accept.
        self.recorder.handle().render().replace("} inf\n", "} +Inf\n")
    }
}
