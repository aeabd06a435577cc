//! Drops a table, with or without its files.

use calve_core::Result;

use super::SIDE_FOLDER;
use super::candidates::DeleteCandidates;
use crate::Table;

impl Table {
    /// Removes the table from its catalog. With `purge`, also deletes the files that it refers to.
    pub async fn drop_table(self, purge: bool) -> Result<()> {
        let files = if purge { self.all_files().await? } else { Vec::new() };
        if !self.catalog.drop_table(&self.name, purge).await? {
            self.delete_all(files).await?;
        }
        Ok(())
    }

    async fn all_files(&self) -> Result<Vec<String>> {
        self.check_deletable()?;
        let metadata = self.metadata();
        let mut candidates = DeleteCandidates::default();
        self.add_all_candidates(&Vec::from_iter(metadata.snapshots().cloned()), &mut candidates)
            .await?;
        let mut all =
            Vec::from_iter(self.find_unused(candidates).await?.into_iter().map(|(_, file)| file));
        let side_files =
            self.files().list_all(&format!("{}/{SIDE_FOLDER}", metadata.location())).await?;
        // After a rename, a new table of the old name shares this folder.
        let side_files = Vec::from_iter(side_files.into_iter().map(|(file, _)| file));
        let mut others = side_files.clone();
        self.retain_unnamed(&mut others)?;
        all.extend(side_files.into_iter().filter(|file| !others.contains(file)));
        all.extend(metadata.statistics_files()?);
        all.extend(metadata.metadata_log().iter().map(|entry| entry.metadata_file.clone()));
        all.extend(self.metadata_location().map(str::to_owned));
        Ok(all)
    }
}
