//! A wrong configuration exits 78 with the file, the line and the fix.

use hivereplay::config::Config;

use crate::harness::{hivereplay, text};

const SOUND: &str = r#"state_dir = "/nonexistent/state"
listen = "127.0.0.1:1"

[clusters.primary]
metastore = ["thrift://127.0.0.1:2"]

[clusters.primary.events]
brokers = ["127.0.0.1:3"]
topic = "hive-events"

[clusters.dr]
metastore = ["thrift://127.0.0.1:4"]

[[policies]]
name = "sales"
source = "primary"
target = "dr"
databases = [{ name = "sales" }]
"#;

#[test]
fn each_mistake_is_reported_with_its_line_and_its_fix() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.toml");
    for (old, new, line, advice) in [
        ("state_dir", "statedir", 1, "expected one of `state_dir`"),
        ("/nonexistent/state", "state", 1, "start it with `/`"),
        ("127.0.0.1:1", "9464", 2, "write it as \"127.0.0.1:9464\""),
        (r#"["thrift://127.0.0.1:2"]"#, r#""thrift://127.0.0.1:2""#, 5, "square brackets"),
        ("thrift://127.0.0.1:2", "127.0.0.1:2", 5, "thrift://host:9083"),
        ("127.0.0.1:3", "127.0.0.1:3,127.0.0.1:5", 8, "for each broker"),
        (r#"["127.0.0.1:3"]"#, "[]", 8, "at least one"),
        ("hive-events", "hive events", 9, "not a Kafka topic name"),
        ("[clusters.dr]", "[clusters.dr]\nhadoop_conf_dir = \"/nonexistent\"", 12, "core-site.xml"),
        ("127.0.0.1:4", "127.0.0.1:2", 17, "the same metastore"),
        ("name = \"sales\"\n", "name = \"../sales\"\n", 15, "letters, digits"),
        ("source = \"primary\"", "source = \"dr\"", 16, "add [clusters.dr.events]"),
        ("target = \"dr\"", "target = \"standby\"", 17, "use one of: dr, primary"),
        ("target = \"dr\"", "target = dr", 17, "quoted"),
        ("target = \"dr\"\n", "", 14, "missing field `target`"),
        ("target = \"dr\"", "target = \"dr\"\nordering = \"table\"", 18, "unknown field `ordering`"),
        ("target = \"dr\"", "target = \"dr\"\nrpo_objective = \"soon\"", 18, "duration"),
        ("target = \"dr\"", "target = \"dr\"\nlocations = { \"/data\" = \"file:///dr\" }", 18, "write hdfs://"),
        (r#"[{ name = "sales" }]"#, r#"["sales"]"#, 18, r#"{ name = "sales" }"#),
        (r#"{ name = "sales" }"#, r#"{ name = "sales", include = "*" }"#, 18, "write `.*`"),
        (
            r#"{ name = "sales" }"#,
            r#"{ name = "sales" }, { name = "hr", target_name = "Sales" }"#,
            18,
            "another `target_name`",
        ),
    ] {
        assert!(SOUND.contains(old), "{old}");
        std::fs::write(&file, SOUND.replacen(old, new, 1)).unwrap();
        let done = hivereplay().args(["status", "--config"]).arg(&file).output().unwrap();
        let message = text(&done.stderr);
        assert_eq!(done.status.code(), Some(78), "{new}: {message}");
        assert!(
            message.contains(&format!("{}:{line}: ", file.display())) && message.contains(advice),
            "{new}: {message}"
        );
    }
}

#[test]
fn a_missing_file_exits_78() {
    for command in ["run", "relay", "status", "log"] {
        let done = hivereplay().args([command, "--config", "/nonexistent/config.toml"]).output().unwrap();
        assert!(done.status.code() == Some(78) && text(&done.stderr).contains("--config FILE"), "{done:?}");
    }
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    let meaning = |text: &str| {
        let config = Config::parse(text, "config.toml").unwrap();
        let metastores: Vec<_> = config.clusters.values().map(|cluster| cluster.metastore.clone()).collect();
        (config.state_dir.clone(), metastores, config.policies[0].databases[0].target().to_owned())
    };
    for variant in [
        format!("\u{feff}{SOUND}"),
        SOUND.replace('\n', "\r\n"),
        SOUND.replace("target = \"dr\"", "target = \"DR\""),
        SOUND.replace('\n', " \n\n"),
        SOUND.replace("thrift://127.0.0.1:2", " THRIFT://127.0.0.1:2/"),
        SOUND.replace("{ name = \"sales\" }", "{ name = \"Sales\" },"),
    ] {
        assert_eq!(meaning(&variant), meaning(SOUND));
    }
}

#[test]
fn the_examples_in_the_docs_are_sound() {
    for page in [include_str!("../../README.md"), include_str!("../../docs/reference.md")] {
        let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        // The folder that an example names does not exist here.
        let example: Vec<_> = example.lines().filter(|line| !line.starts_with("hadoop_conf_dir")).collect();
        assert_eq!(Config::parse(&example.join("\n"), "example").unwrap().policies.len(), 1);
    }
}
