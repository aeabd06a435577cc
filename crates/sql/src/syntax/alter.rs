//! `ALTER TABLE`.

use calve_core::Result;
use calve_core::alter::{Alteration, Position};

use super::cursor::Cursor;
use super::{Kind, Options};

impl Cursor {
    pub(super) fn parse_alter(&mut self) -> Result<Kind> {
        if !self.eat("table") {
            return Err(self.unsupported("ALTER"));
        }
        let if_exists = self.eat("if exists");
        let name = self.parse_name()?;
        Ok(Kind::AlterTable { name, if_exists, alterations: self.parse_alterations()? })
    }

    fn parse_alterations(&mut self) -> Result<Vec<Alteration>> {
        let others = ["partition (", "primary key", "watermark for", "constraint"];
        let is_other =
            |verb: &&str| others.iter().any(|words| self.is_next(&format!("{verb} {words}")));
        if let Some(verb) = ["add", "drop"].into_iter().find(is_other) {
            self.next();
            return Err(self.unsupported(&format!("ALTER TABLE {}", verb.to_uppercase())));
        }
        Ok(if self.eat("add partition field") {
            vec![self.parse_added_partition_field()?]
        } else if self.eat("drop partition field") {
            vec![Alteration::DropPartitionField(self.parse_partition_term()?)]
        } else if self.eat("replace partition field") {
            let dropped = Alteration::DropPartitionField(self.parse_partition_term()?);
            self.expect("with")?;
            vec![dropped, self.parse_added_partition_field()?]
        } else if self.eat("add") {
            self.parse_each_column(Self::parse_added_column)?
        } else if self.eat("drop") {
            self.parse_each_column(|cursor| {
                Ok(Alteration::DropColumn(cursor.parse_name()?.parts()))
            })?
        } else if !self.is_next("rename to") && self.eat("rename") {
            self.eat("column");
            let path = self.parse_name()?.parts();
            self.expect("to")?;
            vec![Alteration::RenameColumn(path, self.parse_ident()?.value)]
        } else if self.eat("modify") {
            self.parse_each_column(Self::parse_modified_column)?.concat()
        } else if self.eat_any(&["alter", "change"]) {
            self.parse_each_column(Self::parse_altered_column)?
        } else if self.eat("set tblproperties") || (self.is_next("set (") && self.eat("set")) {
            let mut options = Options::default();
            self.parse_options(&mut options)?;
            vec![Alteration::SetProperties(options.take_all(|_| true))]
        } else if self.eat_any(&["unset tblproperties if exists", "unset tblproperties", "reset"]) {
            vec![Alteration::RemoveProperties(self.parse_list(Self::parse_option_word)?)]
        } else {
            let prefix = if self.eat("set") { "ALTER TABLE SET" } else { "ALTER TABLE" };
            return Err(self.unsupported(prefix));
        })
    }

    fn parse_each_column<T>(&mut self, read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.eat_any(&["columns", "column"]);
        if self.is_next("(") { self.parse_list(read) } else { self.parse_separated(",", read) }
    }

    fn parse_added_partition_field(&mut self) -> Result<Alteration> {
        let term = self.parse_partition_term()?;
        let name = self.parse_after("as", Self::parse_ident)?;
        Ok(Alteration::AddPartitionField(term, name.map(|name| name.value)))
    }

    fn parse_position(&mut self) -> Result<Option<Position>> {
        if self.eat("first") {
            return Ok(Some(Position::First));
        }
        Ok(self.parse_after("after", Self::parse_ident)?.map(|name| Position::After(name.value)))
    }

    fn parse_added_column(&mut self) -> Result<Alteration> {
        let mut parent = self.parse_name()?.parts();
        let field = self.parse_field(&parent.pop().unwrap_or_default(), 0)?;
        Ok(Alteration::AddColumn(parent, field.into(), self.parse_position()?.unwrap_or_default()))
    }

    /// Parses Flink's `MODIFY`, which restates the whole column.
    fn parse_modified_column(&mut self) -> Result<Vec<Alteration>> {
        let path = self.parse_name()?.parts();
        let mut all = vec![Alteration::WidenColumn(path.clone(), self.parse_data_type(0)?)];
        if self.is_next("not null") {
            return Err(self
                .unsupported("MODIFY with")
                .with_hint("Without it, a column keeps its nullability."));
        }
        all.extend(self.eat("null").then(|| Alteration::MakeOptional(path.clone())));
        let comment = self.parse_after("comment", Self::parse_text)?;
        all.extend(comment.map(|text| Alteration::CommentColumn(path.clone(), text)));
        all.extend(self.parse_position()?.map(|position| Alteration::MoveColumn(path, position)));
        Ok(all)
    }

    fn parse_altered_column(&mut self) -> Result<Alteration> {
        let path = self.parse_name()?.parts();
        Ok(if self.eat_any(&["type", "set data type"]) {
            Alteration::WidenColumn(path, self.parse_data_type(0)?)
        } else if self.eat("comment") {
            Alteration::CommentColumn(path, self.parse_text()?)
        } else if self.eat("drop not null") {
            Alteration::MakeOptional(path)
        } else if let Some(position) = self.parse_position()? {
            Alteration::MoveColumn(path, position)
        } else {
            let prefix = if self.eat("set") { "ALTER COLUMN SET" } else { "ALTER COLUMN" };
            return Err(self.unsupported(prefix));
        })
    }
}
