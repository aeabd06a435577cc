//! The values that inference has observed in each field, at every depth.

use calve_core::iceberg::spec::{
    ListType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use calve_core::schema::{MAX_NESTING, find_field};
use calve_core::{Error, Message, Setting, message};
use foldhash::HashMap;

use super::values::{LineOf, Values};
use crate::Options;
use crate::cell::{Form, Syntax};
use crate::convert::{DayOrder, Evidence, Rules};
use crate::fault::Fault;
use crate::json::Lexer;
use crate::plan::join;

#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    /// The values that are not objects or arrays.
    pub values: Values,
    members: Option<Fields>,
    items: Option<Box<Shape>>,
}

/// Named shapes, in order of first appearance.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    shapes: Vec<(String, Shape)>,
    positions: HashMap<String, usize>,
}

/// The inputs and the side results of choosing a type for each shape.
pub(super) struct TypeChoices<'a> {
    pub day_order: Option<DayOrder>,
    pub options: &'a Options,
    pub unseen: Vec<String>,
    /// Each note, paired with the path of its field.
    pub notes: Vec<(String, Message)>,
    /// The error for the first ambiguous column, which is typed as a string.
    pub first_ambiguity: Option<Error>,
}

impl<'a> TypeChoices<'a> {
    pub fn new(day_order: Option<DayOrder>, options: &'a Options) -> Self {
        Self { day_order, options, unseen: Vec::new(), notes: Vec::new(), first_ambiguity: None }
    }
}

impl Shape {
    fn observe_json(
        &mut self,
        lexer: &mut Lexer<'_>,
        depth: usize,
        rules: &Rules,
        new_columns: &mut usize,
    ) -> Result<(), Fault> {
        match lexer.peek() {
            b'{' | b'[' if depth >= MAX_NESTING => Err(lexer.too_deep()),
            b'{' => self.members.get_or_insert_default().observe_object(
                lexer,
                depth,
                rules,
                new_columns,
            ),
            b'[' => {
                let items = self.items.get_or_insert_default();
                lexer.items(b']', |lexer| items.observe_json(lexer, depth + 1, rules, new_columns))
            }
            _ => {
                let cell = lexer.value(depth)?;
                if cell.form() != Form::Null && !self.values.is_certainly_text() {
                    self.values.observe(
                        cell,
                        &cell.text(lexer.text, Syntax::Json)?,
                        Syntax::Json,
                        rules,
                    );
                }
                Ok(())
            }
        }
    }

    fn merge(&mut self, later: Self) {
        self.values.merge(later.values);
        if let Some(members) = later.members {
            self.members.get_or_insert_default().merge(members, false);
        }
        if let Some(items) = later.items {
            self.items.get_or_insert_default().merge(*items);
        }
    }

    fn locate(&mut self, line_of: &LineOf<'_>) {
        self.values.locate(line_of);
        self.members.iter_mut().for_each(|members| members.locate(line_of));
        self.items.iter_mut().for_each(|items| items.locate(line_of));
    }

    fn count(&self) -> usize {
        1 + self.members.as_ref().map_or(0, Fields::count)
            + self.items.as_ref().map_or(0, |items| items.count())
    }

    fn evidence(&self) -> Evidence {
        let members = self.members.iter().map(Fields::evidence);
        let items = self.items.iter().map(|items| items.evidence());
        members.chain(items).fold(self.values.evidence(), Evidence::or)
    }

    /// Chooses the field's type. A field that mixes objects, arrays and scalars is a string, which
    /// holds their JSON.
    fn choose_type(&self, path: &str, choices: &mut TypeChoices<'_>) -> Type {
        if let Some(ty) = choices.options.stated_type(path) {
            return ty.clone();
        }
        let members = self.members.as_ref();
        match (self.values.is_seen(), members, &self.items) {
            (false, Some(members), None) if members.count() > 0 => {
                return Type::Struct(StructType::new(members.fields(path, choices)));
            }
            (false, None, Some(items)) => {
                let element = NestedField::list_element(
                    0,
                    items.choose_type(&join(path, "element"), choices),
                    false,
                );
                return Type::List(ListType::new(element.into()));
            }
            (false, _, None) => choices.unseen.push(path.to_owned()),
            (true, None, None) => return Type::Primitive(self.values.choose_type(path, choices)),
            _ => {}
        }
        Type::Primitive(PrimitiveType::String)
    }
}

impl Fields {
    fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub fn entry(&mut self, name: &str) -> &mut Shape {
        let at = self.positions.get(name).copied().unwrap_or_else(|| {
            self.positions.insert(name.to_owned(), self.shapes.len());
            self.shapes.push((name.to_owned(), Shape::default()));
            self.shapes.len() - 1
        });
        &mut self.shapes[at].1
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.shapes.retain(|(name, _)| !names.contains(&name.as_str()));
        self.positions = self.shapes.iter().map(|(name, _)| name.clone()).zip(0..).collect();
    }

    /// Observes one object. The lexer is at the object's opening brace.
    pub fn observe_object(
        &mut self,
        lexer: &mut Lexer<'_>,
        depth: usize,
        rules: &Rules,
        new_columns: &mut usize,
    ) -> Result<(), Fault> {
        lexer.items(b'}', |lexer| {
            let key = lexer.key()?;
            let known = self.shapes.len();
            if key.len() == 0 {
                return Err(Fault::new(key.start(), "a key is empty, and a column needs a name")
                    .with_advice(message![
                        "Pass ",
                        Setting::Schema,
                        ", with ",
                        Setting::IgnoreUnknown,
                        " or a map."
                    ]));
            }
            let name = key.text(lexer.text, Syntax::Json)?;
            self.entry(&String::from_utf8_lossy(&name)).observe_json(
                lexer,
                depth + 1,
                rules,
                new_columns,
            )?;
            *new_columns += self.shapes.len() - known;
            Ok(())
        })
    }

    pub fn merge(&mut self, later: Self, any_case: bool) {
        let earlier = self.shapes.len();
        for (name, shape) in later.shapes {
            let known = self.shapes[..earlier].iter().map(|(name, _)| name.as_str());
            let alike = (any_case && !self.has(&name)).then(|| find_field(known, &name)).flatten();
            match alike.filter(|at| !later.positions.contains_key(&self.shapes[*at].0)) {
                Some(at) => self.shapes[at].1.merge(shape),
                None => self.entry(&name).merge(shape),
            }
        }
    }

    /// Resolves the chunk offset of each example value to a line, for use in messages.
    pub fn locate(&mut self, line_of: &LineOf<'_>) {
        self.shapes.iter_mut().for_each(|(_, shape)| shape.locate(line_of));
    }

    pub fn count(&self) -> usize {
        self.shapes.iter().map(|(_, shape)| shape.count()).sum()
    }

    /// Returns the combined evidence of all fields.
    pub fn evidence(&self) -> Evidence {
        self.evidence_by_field()
            .map(|(_, evidence)| evidence)
            .fold(Evidence::default(), Evidence::or)
    }

    pub fn evidence_by_field(&self) -> impl Iterator<Item = (&str, Evidence)> {
        self.shapes.iter().map(|(name, shape)| (name.as_str(), shape.evidence()))
    }

    pub fn fields(&self, parent: &str, choices: &mut TypeChoices<'_>) -> Vec<NestedFieldRef> {
        let field = |(name, shape): &(String, Shape)| {
            NestedField::optional(0, name, shape.choose_type(&join(parent, name), choices)).into()
        };
        self.shapes.iter().map(field).collect()
    }
}
