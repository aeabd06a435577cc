// Drains topics of events into Iceberg tables with Flink SQL, and prints what stream_spark.py does.
//
// usage: StreamFlink BROKER WAREHOUSE TOPIC...

public class StreamFlink {
  static final String COLUMNS =
      "id bigint, ts timestamp(6), user_id bigint, name string, age int, loc string,"
          + " `path` string, amount double, ok boolean";

  public static void main(String[] args) throws Exception {
    // Source and sink are one chain, with no shuffle and no copy, and commit as often as Calve.
    FlinkPeer flink = new FlinkPeer(args[0], args[1], "5s");
    flink.execute("CREATE DATABASE lake.db");
    for (int number = 2; number < args.length; number++) {
      flink.createSource("source" + number, COLUMNS, args[number]);
      flink.execute(
          "CREATE TABLE lake.db.t%d (%s) PARTITIONED BY (loc) WITH ('write.distribution-mode'='none')"
              .formatted(number, COLUMNS));
      flink.measure(
          "t" + number, "INSERT INTO lake.db.t%d SELECT * FROM source%1$d".formatted(number));
    }
    System.exit(0);
  }
}
