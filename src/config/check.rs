//! The rules that span several keys.

use std::collections::{BTreeMap, BTreeSet};

use toml::Spanned;

use super::{Cluster, Config, Name, Policy};

pub struct Fault {
    pub offset: usize,
    pub message: String,
}

fn require<T>(holds: bool, at: &Spanned<T>, message: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault { offset: at.span().start, message: message() }) }
}

pub fn check(config: &Config) -> Result<(), Fault> {
    check_clusters(config)?;
    let mut names = BTreeSet::new();
    let mut writers = BTreeMap::new();
    for policy in &config.policies {
        let name = policy.name.get_ref();
        require(names.insert(name), &policy.name, || format!("two policies are called `{name}`; rename one"))?;
        check_ends(config, policy)?;
        let mut sources = BTreeSet::new();
        for rule in &policy.databases {
            require(sources.insert(rule.source()), &rule.name, || {
                format!("database `{}` is listed twice; keep one entry", rule.source())
            })?;
            let earlier = writers.insert((policy.target.get_ref(), rule.target()), name);
            require(earlier.is_none(), &rule.name, || {
                let (database, owner) = (rule.target(), earlier.unwrap_or(name));
                format!("policy `{owner}` already writes to database `{database}`; choose another `target_name`")
            })?;
        }
    }
    Ok(())
}

fn check_clusters(config: &Config) -> Result<(), Fault> {
    for folder in config.clusters.values().filter_map(|cluster| cluster.hadoop_conf_dir.as_ref()) {
        require(folder.get_ref().is_dir(), folder, || {
            format!("{} is not a folder; name the one that holds core-site.xml", folder.get_ref().display())
        })?;
    }
    let mut topics = BTreeSet::new();
    for (_, _, events) in config.sources() {
        let topic = events.topic.get_ref();
        let legal = topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        require(legal && (1..=249).contains(&topic.len()), &events.topic, || {
            format!("`{topic}` is not a Kafka topic name; use letters, digits, `.`, `_` and `-`")
        })?;
        require(
            events.brokers.iter().collect::<BTreeSet<_>>().into_iter().all(|broker| topics.insert((broker, topic))),
            &events.topic,
            || format!("two clusters publish to `{topic}`; give each its own topic"),
        )?;
    }
    Ok(())
}

fn check_ends(config: &Config, policy: &Policy) -> Result<(), Fault> {
    let (source, target) = (cluster(config, &policy.source)?, cluster(config, &policy.target)?);
    let name = policy.source.get_ref();
    require(source.events.is_some(), &policy.source, || {
        format!("cluster `{name}` has no events; add [clusters.{name}.events] with `brokers` and `topic`")
    })?;
    require(!source.metastore.iter().any(|address| target.metastore.contains(address)), &policy.target, || {
        "the source and the target are the same metastore; name another cluster as the target".into()
    })
}

fn cluster<'a>(config: &'a Config, name: &Spanned<Name>) -> Result<&'a Cluster, Fault> {
    config.clusters.get(name.get_ref()).ok_or_else(|| {
        let known: Vec<&str> = config.clusters.keys().map(|name| &**name).collect();
        let (wanted, known) = (name.get_ref(), known.join(", "));
        let message = format!("there is no cluster `{wanted}`; add [clusters.{wanted}], or use one of: {known}");
        Fault { offset: name.span().start, message }
    })
}
