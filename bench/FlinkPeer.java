// What the Flink peers share: a local cluster, a Kafka source and the measuring of one insert.

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.iceberg.Table;
import org.apache.iceberg.hadoop.HadoopTables;

class FlinkPeer {
  final StreamExecutionEnvironment streams;
  final StreamTableEnvironment tables;
  private final String broker;
  private final String warehouse;

  /** The warehouse becomes the catalog `lake`. Flink commits at each checkpoint. */
  FlinkPeer(String broker, String warehouse, String checkpointInterval) {
    this.broker = broker;
    this.warehouse = warehouse;
    Map<String, String> settings =
        Map.of(
            "parallelism.default", String.valueOf(Runtime.getRuntime().availableProcessors()),
            "pipeline.object-reuse", "true",
            "execution.checkpointing.interval", checkpointInterval,
            "restart-strategy.type", "none",
            "rest.bind-address", "127.0.0.1",
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1");
    streams = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(settings));
    tables = StreamTableEnvironment.create(streams);
    execute(
        """
        CREATE CATALOG lake WITH (
          'type'='iceberg', 'catalog-type'='hadoop', 'warehouse'='%s', 'cache-enabled'='false')"""
            .formatted(warehouse));
  }

  void execute(String sql) {
    tables.executeSql(sql);
  }

  /** Declares a source of the JSON messages that a topic has when an insert starts. */
  void createSource(String name, String columns, String topic) {
    execute(
        """
        CREATE TABLE %s (%s) WITH (
          'connector'='kafka', 'topic'='%s', 'format'='json',
          'properties.bootstrap.servers'='%s', 'properties.max.poll.records'='10000',
          'scan.startup.mode'='earliest-offset', 'scan.bounded.mode'='latest-offset')"""
            .formatted(name, columns, topic, broker));
  }

  Table load(String table) {
    return new HadoopTables().load(warehouse + "/db/" + table);
  }

  /** Runs an insert into `table` to its end, and prints what it cost as a line of JSON. */
  void measure(String table, String insert) throws Exception {
    Callable<?> job =
        () -> {
          tables.executeSql(insert).await();
          return null;
        };
    measure(job, () -> List.of(load(table)));
  }

  /** The same for any job. `written` gives the tables that it wrote to. */
  void measure(Callable<?> job, Callable<List<Table>> written) throws Exception {
    long startedAt = System.currentTimeMillis();
    double start = System.nanoTime() / 1e9, cpu = cpuSeconds();
    job.call();
    double endedAt = System.currentTimeMillis() / 1e3, seconds = System.nanoTime() / 1e9 - start;
    cpu = cpuSeconds() - cpu;
    long rows = 0, commits = 0;
    for (Table table : written.call()) {
      rows += Long.parseLong(table.currentSnapshot().summary().get("total-records"));
      commits += table.history().stream().filter(it -> it.timestampMillis() >= startedAt).count();
    }
    System.out.printf(
        Locale.ROOT,
        "{\"ended_at\": %f, \"seconds\": %f, \"cpu_seconds\": %f, \"peak_mb\": %f, \"rows\": %s,"
            + " \"commits\": %d}%n",
        endedAt,
        seconds,
        cpu,
        peakMb(),
        rows,
        commits);
  }

  private static double cpuSeconds() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis() / 1e3;
  }

  private static double peakMb() throws Exception {
    String after = Files.readString(Path.of("/proc/self/status")).split("VmHWM:")[1];
    return Long.parseLong(after.trim().split(" ")[0]) * 1024 / 1e6;
  }
}
