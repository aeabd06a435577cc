// Drains a topic of changes into a table that exists, with Iceberg's upsert sink for Flink.
// Each run starts from the snapshot that the table had at first.
//
// usage: UpsertFlink BROKER WAREHOUSE TOPIC TABLE RUNS CHECKPOINT_INTERVAL

public class UpsertFlink {
  static final String COLUMNS =
      "id string not null, version bigint, user_id bigint, ts timestamp(6), amount double,"
          + " loc string";

  public static void main(String[] args) throws Exception {
    String topic = args[2], table = args[3];
    int runs = Integer.parseInt(args[4]);
    FlinkPeer flink = new FlinkPeer(args[0], args[1], args[5]);
    flink.createSource("changes", COLUMNS, topic);
    long loaded = flink.load(table).currentSnapshot().snapshotId();
    for (int run = 0; run < runs; run++) {
      flink.load(table).manageSnapshots().rollbackTo(loaded).commit();
      flink.measure(
          table,
          "INSERT INTO lake.db.%s /*+ OPTIONS('upsert-enabled'='true') */ SELECT * FROM changes"
              .formatted(table));
    }
    System.exit(0);
  }
}
