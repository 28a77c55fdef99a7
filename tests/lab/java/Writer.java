import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.IMetaStoreClient;
import org.apache.hadoop.hive.metastore.LockComponentBuilder;
import org.apache.hadoop.hive.metastore.LockRequestBuilder;
import org.apache.hadoop.hive.metastore.api.CommitTxnRequest;
import org.apache.hadoop.hive.metastore.api.DataOperationType;
import org.apache.hadoop.hive.metastore.api.LockComponent;
import org.apache.hadoop.hive.metastore.api.LockRequest;
import org.apache.hadoop.hive.metastore.api.LockState;
import org.apache.hadoop.hive.ql.io.AcidOutputFormat;
import org.apache.hadoop.hive.ql.io.AcidUtils;
import org.apache.hadoop.hive.ql.io.RecordUpdater;
import org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat;
import org.apache.hadoop.hive.ql.metadata.Hive;
import org.apache.hadoop.hive.ql.metadata.Table;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorFactory;
import org.apache.hadoop.mapred.Reporter;

/**
 * Real ACID transactions, a step for each line of standard input: Hive's own ORC writer and the calls of an INSERT,
 * without its statistics. Answers "ok [NUMBER]" or "failed REASON". Hive 4 only.
 */
public final class Writer {
  private static final String USER = System.getProperty("user.name");

  static final class Row {
    int id;
    String v;
  }

  private final HiveConf conf = new HiveConf();
  private final Random random = new Random(1);
  private final Hive hive;
  private final IMetaStoreClient client;

  private Writer() throws Exception {
    hive = Hive.getWithoutRegisterFns(conf);
    client = hive.getMSC();
  }

  public static void main(String[] args) throws Exception {
    Writer writer = new Writer();
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String request = requests.readLine(); request != null; request = requests.readLine()) {
      try {
        System.out.println("ok " + writer.perform(request.split(" ")));
      } catch (Exception failure) {
        failure.printStackTrace();
        System.out.println("failed " + failure.toString().replace('\n', ' '));
      }
    }
    System.exit(0); // Hadoop's threads would keep the JVM alive
  }

  private String perform(String[] words) throws Exception {
    if (words[0].equals("begin")) {
      return Long.toString(client.openTxn(USER));
    }
    long txn = Long.parseLong(words[1]);
    switch (words[0]) {
      case "insert" -> {
        return Long.toString(insert(txn, table(words[2]), Integer.parseInt(words[3]), Integer.parseInt(words[4])));
      }
      case "declare-update" -> lock(txn, table(words[2]), DataOperationType.UPDATE);
      case "commit" -> commit(txn);
      case "abort" -> client.rollbackTxn(txn);
      default -> throw new IllegalArgumentException("unknown request " + words[0]);
    }
    return "";
  }

  private Table table(String fullName) throws Exception {
    String[] parts = fullName.split("\\.");
    return hive.getTable(parts[0], parts[1]);
  }

  private long insert(long txn, Table table, int firstId, int rows) throws Exception {
    lock(txn, table, DataOperationType.INSERT);
    long writeId = client.allocateTableWriteId(txn, table.getDbName(), table.getTableName());
    FileStatus file = writeDelta(table.getPath(), writeId, firstId, rows);
    table.getTTable().setWriteId(writeId);
    table.getParameters().remove("COLUMN_STATS_ACCURATE");
    client.alter_table(table.getCatName(), table.getDbName(), table.getTableName(), table.getTTable(), null, null);
    Hive.addWriteNotificationLog(conf, table, List.of(), txn, writeId, List.of(file), null);
    return writeId;
  }

  private void commit(long txn) throws Exception {
    CommitTxnRequest request = new CommitTxnRequest(txn);
    request.setExclWriteEnabled(false); // our locks are shared, so the metastore has to look for conflicts
    client.commitTxn(request);
  }

  /** The lock is how the compactor, the cleaner of aborted writes and the conflict check learn of a write. */
  private void lock(long txn, Table table, DataOperationType operation) throws Exception {
    LockComponent component = new LockComponentBuilder()
        .setDbName(table.getDbName()).setTableName(table.getTableName())
        .setSharedWrite().setOperationType(operation).setIsTransactional(true)
        .build();
    LockRequest request = new LockRequestBuilder("lab")
        .setUser(USER).setTransactionId(txn).addLockComponent(component)
        .build();
    if (client.lock(request).getState() != LockState.ACQUIRED) {
      throw new IllegalStateException(table.getFullyQualifiedName() + " is locked");
    }
  }

  private FileStatus writeDelta(Path root, long writeId, int firstId, int rows) throws IOException {
    FileSystem fs = root.getFileSystem(conf);
    AcidOutputFormat.Options options = new AcidOutputFormat.Options(conf)
        .inspector(ObjectInspectorFactory.getReflectionObjectInspector(
            Row.class, ObjectInspectorFactory.ObjectInspectorOptions.JAVA))
        .filesystem(fs).reporter(Reporter.NULL).finalDestination(root)
        .bucket(0).statementId(0).minimumWriteId(writeId).maximumWriteId(writeId);
    RecordUpdater updater = new OrcOutputFormat().getRecordUpdater(root, options);
    Row row = new Row();
    for (int n = 0; n < rows; n++) {
      row.id = firstId + n;
      row.v = Long.toHexString(random.nextLong());
      updater.insert(writeId, row);
    }
    updater.close(false);
    return fs.getFileStatus(AcidUtils.createFilename(root, options));
  }
}
