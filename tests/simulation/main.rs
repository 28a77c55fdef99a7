//! The real relay, ingest, planner, reconciler and applier, over in-memory parts on a simulated clock.
//!
//! A seed chooses a workload and a run of faults: failed calls, calls that land but lose their reply, lost, repeated
//! and garbled records, and crashes before or after any call. After every change to the target, `judge` reads it.
//! `SEED=N cargo test --test simulation one_seed -- --nocapture` runs one seed with the daemon's log.

mod bugs;
mod faults;
mod judge;
mod memory;
mod workload;
mod world;

use bugs::Bug;
use world::{Tally, simulate};

const SEEDS: u64 = 500;

fn run_seeds(seeds: impl Iterator<Item = u64>) {
    let mut total = Tally::default();
    for seed in seeds {
        total += simulate(seed, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
    println!("{total:?}");
    assert!(total.commits > 2000 && total.readings > 10_000, "too little happened: {total:?}");
    assert!(total.readings_with_holds > 100, "too few tables were held: {total:?}");
    for boundary in ["append", "open_txns", "allocate_table_write_ids", "write", "commit_txn", "save"] {
        for side in ["before", "after"] {
            assert!(total.crashes.contains_key(&format!("{side} {boundary}")), "no crash {side} {boundary}: {total:?}");
        }
    }
}

#[test]
fn the_guarantees_hold_for_the_even_seeds() {
    run_seeds((0..SEEDS).step_by(2));
}

#[test]
fn the_guarantees_hold_for_the_odd_seeds() {
    run_seeds((1..SEEDS).step_by(2));
}

#[test]
fn one_seed() {
    let seed = std::env::var("SEED").map_or(SEEDS, |seed| seed.parse().unwrap());
    let logger = tracing_subscriber::fmt()
        .with_test_writer()
        .without_time()
        .with_ansi(false)
        .with_max_level(tracing::Level::DEBUG);
    let tally = tracing::subscriber::with_default(logger.finish(), || simulate(seed, None));
    assert!(tally.unwrap_or_else(|violation| panic!("{violation}")).readings > 0);
}

#[test]
fn each_planted_bug_is_caught_for_what_it_is() {
    for (bug, symptom) in [
        (Bug::CarelessRetry, "wound back"),
        (Bug::CommitBeforeFiles, "never had"),
        (Bug::CommitsOutOfOrder, "never had"),
        (Bug::BaseWithoutSuffix, "never had"),
        (Bug::StatisticsBeforeCommit, "count(*)"),
        (Bug::JournalWithoutBatch, "RPO claims"),
        (Bug::SourceSeemsIdle, "RPO claims"),
    ] {
        let caught =
            (0..SEEDS).any(|seed| simulate(seed, Some(bug)).is_err_and(|violation| violation.contains(symptom)));
        assert!(caught, "{bug:?} went unnoticed");
    }
}
