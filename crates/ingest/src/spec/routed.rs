//! A sink of many tables, among which each record chooses its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::Result;
use calve_table::{Catalog, TableName};

use crate::{Mode, TableSpec, TableTemplate, Transform};

/// Tables that a template names. Each is created when its first record comes.
#[derive(Clone)]
#[non_exhaustive]
pub struct RoutedSpec {
    /// The names of the tables.
    pub template: TableTemplate,
    /// The catalog and the settings of every table. Its name is that of the *job table*, in which
    /// the job keeps the positions through which all its tables are committed.
    pub tables: TableSpec,
    /// Settings for some of the tables. Where several apply, a later one wins.
    pub settings: Vec<TableSettings>,
    /// The job stops at a record that needs more tables than this. The default is 1,000.
    pub max_tables: usize,
}

/// Settings that replace the job's for some tables. One that is `None` stays the job's.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableSettings {
    pattern: glob::Pattern,
    /// The identifier columns.
    pub key: Option<String>,
    /// The partition spec.
    pub partition_by: Option<String>,
    /// The sort order.
    pub sort_by: Option<String>,
    /// What the new rows do to the table's rows.
    pub mode: Option<Mode>,
    /// Table properties, in addition to the job's.
    pub properties: BTreeMap<String, String>,
    /// What reshapes the rows.
    pub transform: Option<Arc<dyn Transform>>,
}

impl RoutedSpec {
    /// The tables of `template` in `catalog`, with every default.
    pub fn new(catalog: Arc<dyn Catalog>, template: TableTemplate) -> Self {
        let tables = TableSpec::new(catalog, template.job_table());
        Self { template, tables, settings: Vec::new(), max_tables: 1000 }
    }

    /// The spec of the table `name`, and its transform if it has one of its own.
    pub(crate) fn table(&self, name: &TableName) -> (TableSpec, Option<Arc<dyn Transform>>) {
        let mut spec = TableSpec { name: name.clone(), ..self.tables.clone() };
        let mut transform = None;
        for settings in self.settings.iter().filter(|settings| settings.applies_to(name)).cloned() {
            let definition = &mut spec.definition;
            definition.key = settings.key.or(definition.key.take());
            definition.partition_by = settings.partition_by.or(definition.partition_by.take());
            definition.sort_by = settings.sort_by.or(definition.sort_by.take());
            definition.properties.extend(settings.properties);
            spec.mode = settings.mode.or(spec.mode);
            transform = settings.transform.or(transform);
        }
        // An empty text takes back a setting that the job gives to all tables.
        let definition = &mut spec.definition;
        for setting in [&mut definition.key, &mut definition.partition_by, &mut definition.sort_by]
        {
            setting.take_if(|text| text.is_empty());
        }
        (spec, transform)
    }
}

impl TableSettings {
    /// Settings for the tables whose names end in levels that the glob `pattern` matches, such as
    /// `orders` or `shop.*`.
    pub fn new(pattern: &str) -> Result<Self> {
        let wrong =
            |error| calve_core::Error::invalid(format!("{pattern:?} is not a glob: {error}"));
        Ok(Self {
            pattern: glob::Pattern::new(pattern).map_err(wrong)?,
            key: None,
            partition_by: None,
            sort_by: None,
            mode: None,
            properties: BTreeMap::new(),
            transform: None,
        })
    }

    fn applies_to(&self, name: &TableName) -> bool {
        let levels = name.levels();
        let count = self.pattern.as_str().split('.').count();
        levels
            .len()
            .checked_sub(count)
            .is_some_and(|at| self.pattern.matches(&levels[at..].join(".")))
    }
}
