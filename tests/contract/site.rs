//! One warehouse under test, with a database of the case's own.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hivereplay::embedded::Warehouse;
use hivereplay::embedded::writer::Writer;
use hivereplay::metastore::{Metastore, Replay, TcpTransport};
use hivereplay::storage::{ClusterStorage, Location, single_chunk};
use hivereplay_events::{TableName, TxnId, WriteId};

enum Kind {
    InMemory { warehouse: Box<Warehouse>, _folder: tempfile::TempDir },
    Hive,
}

pub struct Site {
    kind: Kind,
    /// Through real Thrift, in both kinds.
    pub writer: Writer,
    pub replay: Replay,
    pub database: String,
    pub policy: String,
}

fn lab(arguments: &[&str]) -> String {
    let folder = std::env::var("LAB_DIR").expect("LAB_DIR must name a running lab; tests/run starts one");
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab");
    let done = Command::new(program).args(["--dir", &folder]).args(arguments).output().unwrap();
    assert!(done.status.success(), "lab {arguments:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

fn connect(address: &str) -> Metastore {
    Metastore::new("dr", Arc::new(TcpTransport::new(vec![address.to_owned()])))
}

impl Site {
    pub async fn in_memory() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = Box::new(Warehouse::start("dr", folder.path()).await.unwrap());
        let writer = Writer { metastore: connect(&warehouse.server.address.to_string()), ..warehouse.writer.clone() };
        Self::new(Kind::InMemory { warehouse, _folder: folder }, writer).await
    }

    pub async fn on_hive() -> Self {
        let info: serde_json::Value = serde_json::from_str(&lab(&["info"])).unwrap();
        let field = |name: &str| info["target"][name].as_str().unwrap();
        let writer = Writer {
            metastore: connect(field("metastore").trim_start_matches("thrift://")),
            storage: Arc::new(ClusterStorage::new("dr", Some(field("hadoop_conf_dir").as_ref()))),
            root: Location::parse(field("root")).unwrap().join("warehouse/managed"),
        };
        Self::new(Kind::Hive, writer).await
    }

    async fn new(kind: Kind, writer: Writer) -> Self {
        let database = format!("contract_{:08x}", fastrand::u32(..));
        writer.create_database(&database).await.unwrap();
        let policy = format!("{database}.contract_1");
        Self { kind, replay: writer.metastore.replay(&policy), writer, database, policy }
    }

    pub async fn create(&self, table: &str) -> TableName {
        let name = TableName::new(&self.database, table);
        self.writer.create_table(&name, false).await.unwrap();
        name
    }

    /// Opens a replayed transaction and gives it a write id. Returns the target's id for it.
    pub async fn allocate(&self, txn: i64, table: &TableName, id: i64) -> TxnId {
        let opened = self.replay.open(&[TxnId(txn)]).await.unwrap()[0];
        let dealt = self.replay.allocate(table, &[(TxnId(txn), WriteId(id))], false).await.unwrap();
        assert_eq!(dealt, [(opened, WriteId(id))]);
        opened
    }

    pub async fn put(&self, table: &TableName, folder: &str, row: &str) -> Location {
        let file = self.writer.folder(table).join(folder).join("000000_0");
        self.writer.storage.write(&file, single_chunk(format!("{row}\n"))).await.unwrap();
        file
    }

    pub async fn put_delta(&self, table: &TableName, id: i64, row: &str) -> Location {
        self.put(table, &format!("delta_{id:07}_{id:07}_0000"), row).await
    }

    pub async fn commit(&self, txn: i64) {
        self.replay.commit(TxnId(txn), &[]).await.unwrap();
    }

    /// A whole replayed insert, whose transaction has the write's number.
    pub async fn insert(&self, table: &TableName, id: i64, row: &str) {
        self.allocate(id, table, id).await;
        self.put_delta(table, id, row).await;
        self.commit(id).await;
    }

    pub async fn rows(&self, table: &TableName) -> Vec<String> {
        match &self.kind {
            Kind::InMemory { warehouse, .. } => warehouse.read(table).await.unwrap().rows,
            Kind::Hive => {
                let mut rows: Vec<_> =
                    self.query(&format!("select line from {table}")).lines().map(str::to_owned).collect();
                rows.sort();
                rows
            }
        }
    }

    pub async fn count(&self, table: &TableName) -> usize {
        match &self.kind {
            Kind::InMemory { warehouse, .. } => warehouse.read(table).await.unwrap().count,
            Kind::Hive => self.query(&format!("select count(*) from {table}")).trim().parse().unwrap(),
        }
    }

    fn query(&self, sql: &str) -> String {
        lab(&["sql", "target", sql])
    }

    pub fn initiator_knows(&self, table: &TableName) -> bool {
        let Kind::InMemory { warehouse, .. } = &self.kind else {
            let condition = format!(r#""CTC_DATABASE" = '{}' and "CTC_TABLE" = '{}'"#, table.database, table.table);
            return lab(&["psql", "target", &format!(r#"select 1 from "COMPLETED_TXN_COMPONENTS" where {condition}"#)])
                .contains('1');
        };
        warehouse.memory.initiator_knows(table)
    }

    pub async fn await_forgotten(&self, aborted: TxnId) {
        if let Kind::InMemory { warehouse, .. } = &self.kind {
            warehouse.memory.forget_aborted();
        }
        let deadline = Instant::now() + Duration::from_secs(180);
        while self.writer.metastore.transactions().await.unwrap().aborted.contains(&aborted) {
            assert!(Instant::now() < deadline, "Hive still remembers transaction {aborted}");
            // Hive never forgets its newest transaction.
            self.writer.commit(self.writer.begin().await.unwrap()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
