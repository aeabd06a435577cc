#!/bin/sh
# Appends a CSV file with no header to a keyed ORC table, and prints the table.
# See docs/guides/migrate-flink-sql.md.
set -eu
quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/'/''/g")"; }

"${CALVE_BIN:-calve}" sql "$@" <<SQL
CREATE CATALOG hadoop_catalog WITH (
  'type'='iceberg', 'catalog-type'='hadoop', 'clients'='5',
  'warehouse'=$(quoted "${WAREHOUSE:-./warehouse}"));

CREATE TABLE IF NOT EXISTS hadoop_catalog.ods_db.test (
  \`etl_date\` VARCHAR(200), \`id\` INT, \`name\` VARCHAR, PRIMARY KEY (id) NOT ENFORCED
) PARTITIONED BY (etl_date) WITH (
  'write.format.default'='ORC', 'format-version'='2',
  'write.update.mode'='copy-on-write', 'write.update.isolation-level'='serializable',
  'write.delete.mode'='copy-on-write', 'write.delete.isolation-level'='serializable');

CREATE TABLE names (id INT, name STRING) WITH (
  'connector'='filesystem', 'format'='csv',
  'path'=$(quoted "${INPUT:-$(dirname "$0")/names.csv}"));

INSERT INTO hadoop_catalog.ods_db.test SELECT '20220320', id, name FROM names;
SELECT * FROM hadoop_catalog.ods_db.test;
SQL
