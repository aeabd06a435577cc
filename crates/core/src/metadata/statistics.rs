//! The lists of statistics files. Calve keeps track of other engines' files, and adds its own pins.

use std::collections::HashSet;

use iceberg::spec::StatisticsFile;
use serde_json::{Value, json};

use super::TableMetadata;
use crate::{Error, Result};

/// The fields of the document that list statistics files, each for one snapshot.
const STATISTICS: [&str; 2] = ["statistics", "partition-statistics"];

impl TableMetadata {
    /// The locations of the table's statistics files and partition statistics files.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn statistics_files(&self) -> Result<Vec<String>> {
        Ok(self.statistics_sizes()?.into_iter().map(|(path, _)| path).collect())
    }

    /// The locations of the statistics files and partition statistics files, each with the size
    /// that the metadata states.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn statistics_sizes(&self) -> Result<Vec<(String, Option<u64>)>> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Statistics {
            statistics_path: String,
            file_size_in_bytes: Option<u64>,
        }
        let mut paths = Vec::new();
        for (name, json) in STATISTICS.iter().filter_map(|name| self.other.get_key_value(*name)) {
            let files: Option<Vec<Statistics>> = serde_json::from_str(json.get())
                .map_err(|error| Error::corrupt(error).at(format!("field {name:?}")))?;
            paths.extend(
                files
                    .into_iter()
                    .flatten()
                    .map(|file| (file.statistics_path, file.file_size_in_bytes)),
            );
        }
        Ok(paths)
    }

    /// The statistics files that have all the fields which the spec requires.
    pub(crate) fn table_statistics(&self) -> Result<Vec<StatisticsFile>> {
        let files = self.statistics_entries()?.into_iter();
        Ok(files.filter_map(|file| serde_json::from_value(file).ok()).collect())
    }

    fn statistics_entries(&self) -> Result<Vec<Value>> {
        let Some(json) = self.other.get(STATISTICS[0]) else { return Ok(Vec::new()) };
        let files = serde_json::from_str::<Option<_>>(json.get());
        Ok(files.map_err(|error| Error::corrupt(error).at(STATISTICS[0]))?.unwrap_or_default())
    }

    /// Makes `file` the statistics file of the snapshot `id`, or leaves that snapshot with none.
    pub(super) fn set_statistics(&mut self, id: i64, file: Option<&StatisticsFile>) -> Result<()> {
        let mut files = self.statistics_entries()?;
        files.retain(|file| file["snapshot-id"] != id);
        files.extend(file.map(|file| json!(file)));
        let json = serde_json::value::to_raw_value(&files).map_err(Error::internal)?;
        self.other.insert(STATISTICS[0].to_owned(), json);
        Ok(())
    }

    /// Removes the statistics files of the snapshots `ids` from the metadata.
    pub(super) fn remove_statistics(&mut self, ids: &HashSet<i64>) -> Result<()> {
        for (_, json) in
            self.other.iter_mut().filter(|(name, _)| STATISTICS.contains(&name.as_str()))
        {
            let Ok(mut files) = serde_json::from_str::<Vec<Value>>(json.get()) else {
                continue;
            };
            files.retain(|file| file["snapshot-id"].as_i64().is_none_or(|id| !ids.contains(&id)));
            *json = serde_json::value::to_raw_value(&files).map_err(Error::internal)?;
        }
        Ok(())
    }
}
