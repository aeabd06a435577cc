// Drains topics of events with Flink's dynamic Iceberg sink, each event into the table that its
// field `type` names, and prints what each drain cost as a line of JSON.
//
// usage: RoutingFlink BROKER WAREHOUSE TOPIC...

import java.util.Map;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.Collector;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DistributionMode;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.catalog.Catalog;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.FlinkSchemaUtil;
import org.apache.iceberg.flink.sink.dynamic.DynamicIcebergSink;
import org.apache.iceberg.flink.sink.dynamic.DynamicRecord;
import org.apache.iceberg.flink.sink.dynamic.DynamicRecordGenerator;

public class RoutingFlink {
  static final String COLUMNS =
      "type string, id bigint, ts timestamp(6), user_id bigint, name string, age int, loc string,"
          + " `path` string, amount double, ok boolean";

  /** A parallelism of one for each table gives one file for each commit, as Calve writes. */
  record ByType(String namespace, Schema schema) implements DynamicRecordGenerator<RowData> {
    @Override
    public void generate(RowData row, Collector<DynamicRecord> out) {
      TableIdentifier table = TableIdentifier.of(namespace, row.getString(0).toString());
      PartitionSpec spec = PartitionSpec.unpartitioned();
      out.collect(new DynamicRecord(table, "main", schema, row, spec, DistributionMode.NONE, 1));
    }
  }

  public static void main(String[] args) throws Exception {
    FlinkPeer flink = new FlinkPeer(args[0], args[1], "5s");
    CatalogLoader loader =
        CatalogLoader.hadoop("lake", new Configuration(), Map.of("warehouse", args[1]));
    for (int number = 2; number < args.length; number++) {
      String namespace = "run" + number;
      flink.createSource(namespace, COLUMNS, args[number]);
      Table source = flink.tables.from(namespace);
      var type = source.getResolvedSchema().toPhysicalRowDataType().bridgedTo(RowData.class);
      DynamicIcebergSink.forInput(flink.tables.<RowData>toDataStream(source, type))
          .generator(new ByType(namespace, FlinkSchemaUtil.convert(source.getResolvedSchema())))
          .catalogLoader(loader)
          .cacheMaxSize(2000)
          .append();
      Catalog catalog = loader.loadCatalog();
      flink.measure(
          flink.streams::execute,
          () ->
              catalog.listTables(Namespace.of(namespace)).stream().map(catalog::loadTable).toList());
    }
    System.exit(0);
  }
}
