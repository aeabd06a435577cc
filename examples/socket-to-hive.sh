#!/bin/sh
# Appends each word typed into `nc -lk 9999` to a table, until Ctrl-C.
# Further arguments go to calve. See docs/guides/migrate-spark-socket.md.
exec "${CALVE_BIN:-calve}" ingest "tcp://${SOCKET:-localhost:9999}" default.spark2_streaming_demo \
    --catalog "${CATALOG:-./warehouse}" --schema 'value string' --commit-every 2s \
    --select "select unnest(string_to_array(value, ' ')) as value from source" "$@"
