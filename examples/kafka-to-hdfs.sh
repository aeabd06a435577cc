#!/bin/sh
# Streams lines such as 1,zs,18,beijing from Kafka into a partitioned table, until Ctrl-C.
# Further arguments go to calve. See docs/guides/migrate-flink-kafka.md.
exec "${CALVE_BIN:-calve}" ingest "kafka://${BROKERS:-localhost:9092}/${TOPIC:-people}" \
    icebergdb.flink_iceberg_tbl --catalog "${WAREHOUSE:-./warehouse}" \
    --format csv --schema 'id int not null, name string not null, age int not null, loc string not null' \
    --partition-by loc --start latest --group people-to-iceberg --commit-every 5s "$@"
