"""Copies a table that has no position deletes to a folder where it can be written."""

import json
import re
import shutil

import fastavro
from support.engines import newest_metadata


def relocate(source, target):
    """Copies the table, and rewrites the locations in the metadata of the copy."""
    for file in filter(lambda path: path.is_file(), source.rglob("*")):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    newest = newest_metadata(target)
    metadata = json.loads(newest.read_text())
    # The paths in one table may differ in their scheme and host.
    old = re.compile(f"^.*?{re.escape(metadata['location'])}")

    def moved(value):
        match value:
            case dict():
                return {key: moved(item) for key, item in value.items()}
            case list():
                return [moved(item) for item in value]
            case str():
                return old.sub(target.as_uri(), value)
        return value

    # A manifest list states the length of each manifest, so the manifests come first.
    lengths = {}
    for path in sorted(target.glob("metadata/*.avro"), key=lambda p: p.name.startswith("snap-")):
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            records = moved(list(reader))
        for record in records:
            if "manifest_path" in record:
                record["manifest_length"] = lengths[record["manifest_path"]]
        header = {key: value for key, value in reader.metadata.items() if "avro." not in key}
        with path.open("wb") as file:
            schema = json.loads(reader.metadata["avro.schema"])
            fastavro.writer(file, schema, records, metadata=header)
        lengths[path.as_uri()] = path.stat().st_size

    newest.write_text(json.dumps(moved(metadata) | {"metadata-log": []}))
    for hint in target.glob("metadata/version-hint.*"):
        hint.unlink()
