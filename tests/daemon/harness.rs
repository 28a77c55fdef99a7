use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use hivereplay::acid::FolderKind;
use hivereplay::embedded::writer::{Statement, Writer};
use hivereplay::embedded::{Sandbox, TOPIC};
use hivereplay::kafka::{KafkaTopic, Topic};
use hivereplay::status::{PolicyStatus, Status};
use hivereplay_events::{TableName, TxnId};

pub fn hivereplay() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hivereplay"));
    command.env_remove("RUST_LOG").stdin(Stdio::null());
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn table(name: &str) -> TableName {
    TableName::new("sales", name)
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub async fn begin_insert(writer: &Writer, tables: &[&str], row: &str) -> TxnId {
    let txn = writer.begin().await.unwrap();
    for name in tables {
        let statement = Statement {
            table: table(name),
            partition: None,
            kind: FolderKind::Delta,
            number: 0,
            rows: vec![row.into()],
        };
        writer.write(txn, &statement, true).await.unwrap();
    }
    txn
}

pub async fn insert(writer: &Writer, tables: &[&str], row: &str) {
    writer.commit(begin_insert(writer, tables, row).await).await.unwrap();
}

/// A sandbox whose source has `sales.a` and `sales.b`, and a daemon for it.
pub struct Rig {
    pub sandbox: Sandbox,
    pub listen: SocketAddr,
    pub config: PathBuf,
    daemon: Option<Child>,
}

impl Rig {
    pub async fn new() -> Self {
        let rig = Self::empty().await;
        rig.source().create_database("sales").await.unwrap();
        for name in ["a", "b"] {
            rig.source().create_table(&table(name), false).await.unwrap();
        }
        rig
    }

    pub async fn empty() -> Self {
        let (sandbox, listen) = (Sandbox::start().await.unwrap(), free_address());
        let config = sandbox.path("config.toml");
        std::fs::write(&config, sandbox.configuration(listen)).unwrap();
        Self { sandbox, listen, config, daemon: None }
    }

    /// Started and caught up, with the row `first` in both tables.
    pub async fn running() -> Self {
        let mut rig = Self::new().await;
        insert(rig.source(), &["a", "b"], "first").await;
        rig.start();
        rig.catch_up();
        rig
    }

    pub fn source(&self) -> &Writer {
        &self.sandbox.source.writer
    }

    pub fn target(&self) -> &Writer {
        &self.sandbox.target.writer
    }

    pub fn edit_config(&self, old: &str, new: &str) {
        let config = std::fs::read_to_string(&self.config).unwrap();
        assert!(config.contains(old), "{old}");
        std::fs::write(&self.config, config.replace(old, new)).unwrap();
    }

    pub fn start(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.sandbox.path("daemon.log")).unwrap();
        self.daemon = Some(
            hivereplay()
                .args(["run", "--log-format", "json", "--config"])
                .arg(&self.config)
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        self.until("the daemon answers", |rig| rig.run(&["status"]).status.success());
    }

    pub fn stop(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", daemon.id())]).status().unwrap().success());
        assert!(daemon.wait().unwrap().success(), "{}", self.log());
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path("daemon.log")).unwrap_or_default()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        hivereplay().args(arguments).arg("--config").arg(&self.config).output().unwrap()
    }

    pub fn catches_up_within(&self, timeout: &str) -> bool {
        self.run(&["wait", "sales", "--timeout", timeout]).status.success()
    }

    pub fn catch_up(&self) {
        assert!(self.catches_up_within("60s"), "{:?}\n{}", self.status(), self.log());
    }

    pub fn status(&self) -> Status {
        serde_json::from_slice(&self.run(&["status", "--json"]).stdout).unwrap()
    }

    pub fn policy(&self) -> PolicyStatus {
        self.status().policies.remove(0)
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !holds(self) {
            assert!(Instant::now() < deadline, "never: {what}\n{}{}", text(&self.run(&["status"]).stdout), self.log());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn until_held(&self, name: &str, reason: &str) {
        let is_it = |held: &hivereplay::status::TableNote| {
            held.table == table(name).to_string() && held.reason.contains(reason)
        };
        self.until(&format!("{name} is held: {reason}"), |rig| rig.policy().held_tables.iter().any(is_it));
    }

    pub async fn rows(&self, name: &str) -> Vec<String> {
        self.sandbox.target.read(&table(name)).await.unwrap().rows
    }

    pub async fn publish(&self, values: &[String]) {
        KafkaTopic::new("test", &[self.sandbox.kafka.bootstrap_servers()], TOPIC).publish(values).await.unwrap();
    }

    /// The status code and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut response = agent.get(format!("http://{}{path}", self.listen)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().and_then(|()| daemon.wait()).unwrap();
        }
    }
}
