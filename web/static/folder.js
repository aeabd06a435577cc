// Lists the files of a folder as `[path, file]` pairs. None is read.

export function pickedFiles(files) {
  return Array.from(files, (file) => [file.webkitRelativePath, file]);
}

export function droppedFiles(transfer) {
  const entries = Array.from(transfer.items, (item) => item.webkitGetAsEntry());
  const folders = entries.filter((entry) => entry?.isDirectory);
  return folders.length ? walk(folders) : undefined;
}

async function walk(entries) {
  return (await Promise.all(entries.map(below))).flat();
}

async function below(entry) {
  if (entry.isFile) {
    return [[entry.fullPath.slice(1), await new Promise((ok, fail) => entry.file(ok, fail))]];
  }
  // A reader returns a folder's entries a hundred at a time.
  const [reader, entries] = [entry.createReader(), []];
  for (;;) {
    const more = await new Promise((ok, fail) => reader.readEntries(ok, fail));
    if (!more.length) return walk(entries);
    entries.push(...more);
  }
}
