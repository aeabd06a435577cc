//! Decodes CSV: binds its header to the table's columns, and converts one column at a time.

use calve_core::{Error, Result, Setting, message};

use super::{Decoder, ParsedRecords, convert_column};
use crate::Chunk;
use crate::cell::Cell;
use crate::convert::Rules;
use crate::csv::{CsvLayout, Records, column_name};
use crate::fault::{Fault, collect_or_first_fault, excerpt};

impl Decoder {
    /// Returns the position of the table's column for each field of a CSV record.
    pub(super) fn bind(&self, names: Option<&[String]>) -> Result<Vec<Option<usize>>> {
        let Some(names) = names else { return Ok(self.input_columns().map(Some).collect()) };
        let has_current_name =
            |at| names.iter().any(|name| self.columns.find_current(name, true) == Some(at));
        // Headers match in any letter case, also while the schema is only inferred.
        let rules = Rules { is_inferred: false, ..self.rules.clone() };
        let targets = (0..)
            .zip(names)
            .map(|(at, name)| {
                self.columns.resolve(&column_name(name, at), has_current_name, &rules)
            })
            .collect::<Result<Vec<_>>>()?;
        let mut is_taken = vec![false; self.constants.len()];
        for (name, target) in names.iter().zip(&targets) {
            match target {
                Some(at) if std::mem::replace(&mut is_taken[*at], true) => {
                    return Err(Error::bad_input(format!("the header has column {name:?} twice")));
                }
                Some(at) => self.check_not_constant(*at)?,
                None if rules.options.evolve => {}
                None if targets.iter().all(Option::is_none) => {
                    return Err(Error::bad_input(format!(
                        "the table has no column {name:?}, nor any other of the first line"
                    ))
                    .with_advice(message![
                        "Pass ",
                        Setting::NoHeader,
                        " if that line is data, ",
                        Setting::SkipRows.to("N"),
                        " if it is a title, or ",
                        Setting::Evolve,
                        " to add the columns."
                    ])
                    .with_advice(message![
                        Setting::IgnoreUnknown,
                        " needs at least one known column."
                    ]));
                }
                None if name.is_empty() || rules.options.ignore_unknown => {}
                None => return Err(self.columns.unknown_field_error("", name, &rules)),
            }
        }
        Ok(targets)
    }

    /// Decodes the records in `text`, which is all of `chunk` or a prefix of it.
    pub(super) fn read_csv(
        &self,
        chunk: &Chunk,
        text: &[u8],
        layout: &CsvLayout,
        targets: &[Option<usize>],
        rules: &Rules,
    ) -> Result<ParsedRecords, Fault> {
        let rows = layout.rows(text, Some(targets.len()), &chunk.splitter_faults);
        let records = &rows.records;
        let (mut columns, mut cells) = (vec![None; self.constants.len()], Vec::new());
        let read = |(field, target): (usize, &Option<usize>)| {
            let name = column_name(layout.names.as_ref().map_or("", |names| &names[field]), field);
            match target {
                Some(at) => {
                    let node = &self.columns.nodes[*at];
                    records
                        .read_column(field, &mut cells)
                        .map_err(|fault| fault.in_column(&node.path))?;
                    convert_column(node, &name, text, &mut cells, records.syntax(), rules)
                        .map(|array| columns[*at] = Some(array))
                }
                None if rules.options.ignore_unknown => records.check_ignored(field),
                None => self.check_empty(records, field, &name, &mut cells),
            }
        };
        collect_or_first_fault(
            targets.iter().enumerate().map(read).chain(rows.fault.clone().map(Err)),
        )?;
        if let Some(offset) = rows.first_merged {
            rules.notes.add("merged rows", || {
                let input = &chunk.source;
                let line = chunk.position_of(offset);
                message![format!("{input} line {line}: a quoted value spans lines that each look like a row; pass "), Setting::Quote.to("none"), " if they are rows"]
            });
        }
        let starts = (0..records.len()).map(|row| records.span(row).start as u32).collect();
        Ok(ParsedRecords { columns, starts, blank_rows: records.blank_rows(targets.len()) })
    }

    /// Fails if a field that maps to no column has a value. Such a field may come from a trailing
    /// delimiter, or be a new column that has no value yet.
    fn check_empty(
        &self,
        records: &Records<'_>,
        field: usize,
        name: &str,
        cells: &mut Vec<Cell>,
    ) -> Result<(), Fault> {
        records.read_column(field, cells)?;
        let filled = cells.iter().find(|cell| !cell.raw(records.text).trim_ascii().is_empty());
        let Some(cell) = filled else { return Ok(()) };
        if self.rules.options.evolve {
            return Err(self.columns.unknown_field_fault(cell.start(), "", name, &self.rules));
        }
        let value = excerpt(cell.raw(records.text));
        let number = field + 1;
        Err(Fault::new(cell.start(), format!("{value} is in field {number}, which has no name"))
            .with_advice(message![
                "Name it in the header, or pass ",
                Setting::IgnoreUnknown,
                " to leave it out."
            ]))
    }
}
