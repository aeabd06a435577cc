//! `CREATE TABLE`, for an Iceberg table or a source table.

use calve_connect::absolute_location;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::new_schema;
use calve_core::syntax::parse_partition_spec;
use calve_core::{Error, ErrorKind, Result, TableDefinition};
use calve_ingest::{CancellationToken, Event};
use calve_table::Table;

use super::inputs::BoundedQuery;
use super::insert::Sink;
use super::{RowCount, resolve_fields, summary};
use crate::Session;
use crate::connector::SourceTable;
use crate::engine::{Plan, Resources, Shape};
use crate::error::{Place, mistake, refusal};
use crate::query::quoted;
use crate::syntax::{Column, CreateTable};

impl Session {
    pub(crate) async fn create_table(
        &mut self,
        mut create: CreateTable,
        stop: &CancellationToken,
    ) -> Result<String> {
        let name = create.name.clone();
        let already_exists = |name| format!("the table {name} already exists");
        if create.options.has("connector") {
            let if_not_exists = create.if_not_exists;
            match (SourceTable::new(create)?, self.source(&name)) {
                (source, None) => self.sources.push(source),
                _ if if_not_exists => {}
                _ => return Err(mistake(name.at(), already_exists(&name))),
            }
            return Ok(String::new());
        }
        if create.is_temporary {
            return Err(refusal(name.at(), "a TEMPORARY table with no 'connector'"));
        }
        let address = match self.catalogs.look_up(&name).await? {
            (address, None) if self.source(&name).is_none() => address,
            _ if create.if_not_exists => return Ok(already_exists(&name)),
            _ => return Err(mistake(name.at(), already_exists(&name))),
        };
        let mut rows = None;
        if let Some(query) = create.query.take() {
            let BoundedQuery { query, inputs } =
                self.resolve_inputs(*query).await?.into_bounded()?;
            let plan = Plan::new(&query, inputs, Resources::All(&self.context))?;
            rows = Some((Shape::natural(&plan)?, plan));
        }
        let schema = build_schema(&create, rows.as_ref().map(|(shape, _)| shape))?;
        let definition = build_definition(&mut create, &schema)?;
        let mut table =
            Table::stage(address.catalog, address.name, &self.context, &schema, &definition)
                .await?;
        let mut done = String::new();
        if let Some((shape, plan)) = rows {
            let report = Sink::default().write(&mut table, &plan, shape, stop).await?;
            done = summary(
                &[RowCount { rows: report.rows, verb: "inserted" }],
                report.snapshot.as_deref(),
            );
        }
        match table.create().await {
            Err(error) if error.kind() == ErrorKind::Conflict && create.if_not_exists => {
                return Ok(already_exists(&name));
            }
            other => other?,
        }
        (self.listener)(&Event::Created(table.metadata()));
        Ok(done)
    }
}

fn build_schema(create: &CreateTable, result: Option<&Shape>) -> Result<Schema> {
    let field = |column: &Column| match column {
        Column::Stored(field) => Ok(NestedFieldRef::new(field.clone())),
        Column::Metadata(name, _) | Column::Computed(name, _) => {
            Err(refusal(name.span.start, "a computed or METADATA column in an Iceberg table"))
        }
    };
    let fields = create.columns.iter().map(field).collect::<Result<Vec<_>>>()?;
    let mut names = std::collections::HashSet::new();
    if let Some(duplicate) = fields.iter().find(|field| !names.insert(field.name.to_lowercase())) {
        return Err(Error::invalid(format!("there are two columns named {:?}", duplicate.name)));
    }
    match (result, fields.is_empty()) {
        (Some(shape), true) => Ok(shape.schema.clone()),
        (Some(_), false) => Err(refusal(create.name.at(), "a list of columns beside AS SELECT")),
        (None, true) => Err(mistake(create.name.at(), "a table needs columns, or AS SELECT")),
        (None, false) => new_schema(&fields),
    }
}

fn build_definition(create: &mut CreateTable, schema: &Schema) -> Result<TableDefinition> {
    let mut definition = TableDefinition::default();
    let list = |items: Vec<String>| Some(items.join(", ")).filter(|text| !text.is_empty());
    for (term, at) in &create.partition_by {
        parse_partition_spec(term, schema).placed(*at)?;
    }
    definition.partition_by =
        list(create.partition_by.iter().map(|(term, _)| term.clone()).collect());
    let key = resolve_fields(schema.as_struct().fields(), &create.key)?;
    definition.key = list(key.iter().map(|field| quoted(&field.name).to_string()).collect());
    let location = create.options.take("location").or(create.location.take());
    definition.location = location.as_deref().map(absolute_location).transpose()?;
    definition.properties = create.options.take_all(|_| true);
    Ok(definition)
}
