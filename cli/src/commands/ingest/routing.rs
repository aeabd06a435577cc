//! The flags of `calve ingest` for a table's name with placeholders.

use std::collections::BTreeMap;

use calve_connect::{Connector, TableAddress};
use calve_core::{Error, Result};
use calve_ingest::{RoutedSpec, SinkSpec, TableSettings, TableSpec, TableTemplate};
use clap::ValueEnum;
use serde::Deserialize;

use super::{ModeName, check_flags};

#[derive(clap::Args)]
#[command(next_help_heading = "Many tables")]
pub struct RoutingFlags {
    /// Stop at a record that needs more tables than this [default: 1000]
    #[arg(long, value_name = "N")]
    max_tables: Option<usize>,
    /// Let the events of several source tables, or values that give the same name, meet in one table
    #[arg(long)]
    pub merge_sources: bool,
    /// The [route.GLOB] sections of the --config file, as JSON
    #[arg(long, hide = true)]
    route: Option<String>,
}

/// One `[route.GLOB]` section.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Section {
    key: Option<String>,
    partition_by: Option<String>,
    sort_by: Option<String>,
    mode: Option<String>,
    select: Option<String>,
    #[serde(default)]
    property: toml::Table,
}

/// What TABLE stands for.
pub struct Destination {
    /// The table, or else the job table.
    pub address: TableAddress,
    template: Option<TableTemplate>,
    /// What the report calls that table.
    pub name: String,
}

impl Destination {
    pub fn parse(text: &str, connector: &Connector) -> Result<Self> {
        let (name, has_placeholders) = TableTemplate::expand(text)?;
        let mut address = connector.table(&name)?;
        if !has_placeholders {
            return Ok(Self { address, template: None, name });
        }
        let template = match address.is_path {
            true => {
                let (folder, template) = TableTemplate::parse_path(text)?;
                address.catalog = connector.by_path(&folder)?.catalog;
                template
            }
            false => TableTemplate::parse(text)?,
        };
        address.name = template.job_table();
        Ok(Self { name: address.name.to_string(), address, template: Some(template) })
    }

    pub fn is_routed(&self) -> bool {
        self.template.is_some()
    }
}

impl RoutingFlags {
    /// The sink for `destination`, all of whose tables have the settings of `table`.
    pub fn sink(&self, destination: &Destination, table: TableSpec) -> Result<SinkSpec> {
        let Some(template) = destination.template.clone() else {
            check_flags([(
                self.max_tables.is_some() || self.route.is_some(),
                "--max-tables and [route] sections are for a table's name with placeholders, such as {topic}",
            )])?;
            return Ok(table.into());
        };
        let mut spec = RoutedSpec::new(table.catalog.clone(), template);
        spec.tables = table;
        spec.max_tables = self.max_tables.unwrap_or(spec.max_tables);
        let sections = serde_json::from_str::<BTreeMap<String, serde_json::Value>>(
            self.route.as_deref().unwrap_or("{}"),
        );
        let mut sections = Vec::from_iter(
            sections.map_err(|_| Error::invalid("write each route as a section [route.GLOB]"))?,
        );
        // The glob that spells more of a name wins.
        sections.sort_by_key(|(glob, _)| {
            (!glob.contains(['*', '?', '[']), glob.replace(['*', '?'], "").len())
        });
        for (glob, section) in sections {
            spec.settings.push(
                settings(&glob, section).map_err(|error| error.at(format!("[route.{glob:?}]")))?,
            );
        }
        Ok(spec.into())
    }
}

fn settings(glob: &str, section: serde_json::Value) -> Result<TableSettings> {
    let section: Section = serde_json::from_value(section).map_err(Error::invalid)?;
    let mut settings = TableSettings::new(glob)?;
    (settings.key, settings.partition_by, settings.sort_by) =
        (section.key, section.partition_by, section.sort_by);
    let mode = section.mode.map(|name| ModeName::from_str(&name, false).map_err(Error::invalid));
    settings.mode = mode.transpose()?.map(Into::into);
    for pair in crate::config::flag_values(&section.property.into()) {
        settings.properties.extend([crate::args::key_value(&pair).map_err(Error::invalid)?]);
    }
    settings.transform = section.select.as_deref().map(super::select).transpose()?;
    Ok(settings)
}
