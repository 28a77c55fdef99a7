//! Named places at which a test can have the process killed.

/// With `HIVEREPLAY_FAILPOINT=NAME` or `NAME:N`, the Nth arrival at `name` ends the process as `kill -9` does.
#[cfg(feature = "failpoints")]
pub fn reach(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let setting = std::env::var("HIVEREPLAY_FAILPOINT").ok()?;
        let (name, count) = setting.split_once(':').unwrap_or((&setting, "1"));
        Some((name.to_owned(), AtomicU64::new(count.parse().expect("HIVEREPLAY_FAILPOINT is NAME or NAME:N"))))
    });

    if let Some((armed, remaining)) = &*ARMED
        && armed == name
        && remaining.fetch_sub(1, Ordering::SeqCst) == 1
    {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .expect("a process may kill itself");
    }
}

#[cfg(not(feature = "failpoints"))]
pub fn reach(_name: &str) {}
