//! The daemon's one clock.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::Instant;

pub trait Clock: Send + Sync {
    fn now(&self) -> Moment;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        Moment { millis: Utc::now().timestamp_millis(), instant: Some(Instant::now()) }
    }
}

/// A time of day and, if this process saw it, the steady clock's reading too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub millis: i64,
    pub instant: Option<Instant>,
}

impl Moment {
    pub fn from_millis(millis: i64) -> Self {
        Self { millis, instant: None }
    }

    /// The longer of the two clocks' answers, so that setting the time back cannot shorten it.
    pub fn since(self, earlier: Self) -> Duration {
        let by_day = Duration::from_millis(self.millis.saturating_sub(earlier.millis).max(0) as u64);
        let steady = self.instant.zip(earlier.instant).map(|(now, then)| now.saturating_duration_since(then));
        by_day.max(steady.unwrap_or_default())
    }
}

pub fn date_time(millis: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(millis).unwrap_or_default()
}
