//! The evidence behind the RPO. No I/O.

use std::collections::VecDeque;

use hivereplay_events::EventId;

use crate::clock::Moment;

const MAX_SAMPLES: usize = 4096;

/// Answers to "what is your newest event?", each with the daemon's time just *before* it asked. Once that event is
/// applied, so is everything that the source had committed by that time.
#[derive(Debug, Default)]
pub struct Evidence {
    samples: VecDeque<(EventId, Moment)>,
}

impl Evidence {
    /// Samples come in the order in which they were asked for.
    pub fn record(&mut self, asked_at: Moment, newest: EventId) {
        while self.samples.back().is_some_and(|(id, _)| *id >= newest) {
            self.samples.pop_back();
        }
        if self.samples.len() == MAX_SAMPLES {
            // Fewer samples can only make the RPO look worse than it is.
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        self.samples.push_back((newest, asked_at));
    }

    pub fn newest(&self) -> Option<EventId> {
        self.samples.back().map(|(id, _)| *id)
    }

    /// The latest instant at which the source is known to have had nothing after `applied`.
    pub fn replicated_through(&self, applied: EventId) -> Option<Moment> {
        let covered = self.samples.partition_point(|(id, _)| *id <= applied);
        covered.checked_sub(1).map(|index| self.samples[index].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(evidence: &Evidence, applied: i64) -> Option<i64> {
        evidence.replicated_through(EventId(applied)).map(|moment| moment.millis)
    }

    #[test]
    fn it_moves_only_once_the_sampled_event_is_applied() {
        let mut evidence = Evidence::default();
        for (millis, newest) in [(100, 5), (200, 5), (300, 9)] {
            evidence.record(Moment::from_millis(millis), EventId(newest));
        }
        assert_eq!([4, 5, 8, 9].map(|applied| through(&evidence, applied)), [None, Some(200), Some(200), Some(300)]);
    }

    #[test]
    fn a_long_outage_keeps_memory_bounded_and_never_flatters() {
        let mut evidence = Evidence::default();
        for step in 0..100_000 {
            evidence.record(Moment::from_millis(step), EventId(step));
        }
        assert!(evidence.samples.len() <= MAX_SAMPLES);
        assert!((0..100_000).step_by(97).all(|applied| through(&evidence, applied).unwrap() <= applied));
        assert_eq!(through(&evidence, 99_999), Some(99_999));
    }

    #[test]
    fn setting_the_clock_back_does_not_shorten_an_age() {
        let then = Moment { millis: 50_000, instant: Some(tokio::time::Instant::now()) };
        let now = Moment { millis: 10_000, instant: then.instant.map(|at| at + std::time::Duration::from_secs(7)) };
        assert_eq!(now.since(then).as_secs(), 7);
    }
}
