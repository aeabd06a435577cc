//! Resolves the names in some `.proto` files, and makes the type of one of their messages.

use std::sync::Arc;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Error, Result};
use foldhash::HashMap;

use super::definitions::{FieldDefinition, Message, ProtoFile};
use super::well_known::{FILES, WellKnown};
use super::wire::{Layout, Protobuf, Scalar, Wire, WireField};
use crate::connect::variable_decimal;
use crate::plan::join;
use crate::typed::{Field, Kind, MessageType, Record, TypeId, WriterSchema};

/// A `.proto` file with the files that it imports.
#[derive(Debug)]
pub struct ProtoSchema {
    /// A later file wins over an earlier one, and the last one is the file itself.
    files: Vec<ProtoFile>,
    is_debezium: bool,
}

#[derive(Clone, Copy)]
enum Definition<'a> {
    /// A message, and whether its file's fields have no presence by default.
    Message(&'a Message, bool),
    Enum(&'a [(i64, String)]),
}

impl ProtoSchema {
    /// The last of `files`, which may import the others. `is_debezium` says that the messages are
    /// Debezium's, which numbers a table's columns anew when one is dropped.
    pub fn new(files: Vec<ProtoFile>, is_debezium: bool) -> Result<Self> {
        let known = FILES.iter().map(|text| ProtoFile::parse("", text));
        Ok(Self {
            files: known.chain(files.into_iter().map(Ok)).collect::<Result<_>>()?,
            is_debezium,
        })
    }

    /// The message that Confluent's message indexes choose.
    pub fn message_at(&self, indexes: &[i64]) -> Result<MessageType> {
        let missing =
            || Error::bad_input(format!("the schema has no message at the indexes {indexes:?}"));
        let mut file = self.files.last().ok_or_else(missing)?;
        // A file may do nothing but import another.
        if let ([], [only]) = (&file.package.messages[..], &file.imports[..]) {
            file = self.files.iter().rfind(|file| file.name == *only).ok_or_else(missing)?;
        }
        let (mut name, mut scope) = (file.package.name.clone(), &file.package);
        for index in indexes {
            let mut written = scope.messages.iter().filter(|message| !message.is_implied);
            scope =
                usize::try_from(*index).ok().and_then(|at| written.nth(at)).ok_or_else(missing)?;
            name = join(&name, &scope.name);
        }
        Linker::new(self).link(&name)
    }

    /// The message that has this full name, or whose name alone ends so. The name of its Java class
    /// will do too. With no name, the file must have only one message.
    pub fn message_named(&self, name: Option<&str>) -> Result<MessageType> {
        let linker = Linker::new(self);
        let mut own = Linker::default();
        self.files[FILES.len()..].iter().for_each(|file| own.declare(&file.package, "", false));
        let is_message = |(_, it): &(&String, &Definition<'_>)| matches!(it, Definition::Message(it, _) if !it.is_implied && !it.is_map_entry);
        let mut all = Vec::from_iter(
            own.definitions.iter().filter(is_message).map(|(name, _)| name.as_str()),
        );
        all.sort_unstable();
        let choices = || format!("The messages are: {}.", all[..all.len().min(30)].join(", "));
        let Some(name) = name else {
            return match self.files.last().map(|file| &file.package.messages[..]) {
                Some([_]) => self.message_at(&[0]),
                _ => Err(Error::invalid("the message must be named").with_advice(choices())),
            };
        };
        let path = name.trim_start_matches('.').replace('$', ".");
        // A Java class has a package of its own, and may be inside a class for the whole file.
        let classes = self.files[FILES.len()..].iter().flat_map(|file| {
            let package =
                if file.java_package.is_empty() { &file.package.name } else { &file.java_package };
            let class = path
                .strip_prefix(package)
                .and_then(|it| it.strip_prefix('.').or(package.is_empty().then_some(it)));
            let inner = class.and_then(|class| Some(class.split_once('.')?.1));
            class.into_iter().chain(inner).map(|name| join(&file.package.name, name))
        });
        for ending in [path.clone()].into_iter().chain(classes) {
            let ending = ending.as_str();
            let ends_so =
                |full: &&&str| full.strip_suffix(ending).is_some_and(|it| it.ends_with('.'));
            match Vec::from_iter(all.iter().filter(ends_so))[..] {
                _ if all.contains(&ending) => return linker.link(ending),
                [only] => return linker.link(only),
                [] => {}
                _ => {
                    return Err(Error::invalid(format!("several messages are called {name:?}"))
                        .with_advice(choices()));
                }
            }
        }
        Err(Error::invalid(format!("there is no message {name:?}")).with_advice(choices()))
    }
}

#[derive(Default)]
struct Linker<'a> {
    is_debezium: bool,
    /// The imports whose files are not there.
    missing: Vec<&'a str>,
    definitions: HashMap<String, Definition<'a>>,
    /// The scope that declares each extension, the name of what it extends, and its field.
    extensions: Vec<(String, &'a str, &'a FieldDefinition)>,
    ids: HashMap<String, TypeId>,
    /// The messages that have an id and no fields yet, with their full names.
    pending: Vec<(TypeId, String, &'a Message, bool)>,
    kinds: Vec<Kind>,
    wires: Vec<Wire>,
}

impl<'a> Linker<'a> {
    fn new(schema: &'a ProtoSchema) -> Self {
        let mut linker = Self { is_debezium: schema.is_debezium, ..Self::default() };
        schema.files.iter().for_each(|file| linker.declare(&file.package, "", file.is_implicit));
        let is_there = |import: &str| {
            import.starts_with("google/") || schema.files.iter().any(|it| it.name.ends_with(import))
        };
        let imports = schema.files.iter().flat_map(|file| &file.imports).map(String::as_str);
        linker.missing.extend(imports.filter(|import| !is_there(import)));
        linker
    }

    fn declare(&mut self, scope: &'a Message, parent: &str, is_implicit: bool) {
        let path = join(parent, &scope.name);
        for message in &scope.messages {
            self.definitions
                .insert(join(&path, &message.name), Definition::Message(message, is_implicit));
            self.declare(message, &path, is_implicit);
        }
        let enums = scope
            .enums
            .iter()
            .map(|(name, symbols)| (join(&path, name), Definition::Enum(symbols)));
        self.definitions.extend(enums);
        self.extensions
            .extend(scope.extensions.iter().map(|(of, field)| (path.clone(), of.as_str(), field)));
    }

    /// The full name of the type that is called `name` in `scope`.
    fn resolve(&self, name: &str, scope: &str) -> Option<String> {
        let (name, scope) = name.strip_prefix('.').map_or((name, scope), |full| (full, ""));
        let scopes = std::iter::successors(Some(scope), |scope| {
            (!scope.is_empty()).then(|| scope.rsplit_once('.').map_or("", |(outer, _)| outer))
        });
        scopes.map(|scope| join(scope, name)).find(|full| self.definitions.contains_key(full))
    }

    fn add(&mut self, kind: Kind, wire: Wire) -> TypeId {
        self.kinds.push(kind);
        self.wires.push(wire);
        self.kinds.len() as TypeId - 1
    }

    fn link(mut self, name: &str) -> Result<MessageType> {
        let root = self.named_type(name, &FieldDefinition::default());
        while let Some((ty, full_name, message, is_implicit)) = self.pending.pop() {
            self.fill(ty, full_name, message, is_implicit)?;
        }
        for ty in 0..self.kinds.len() {
            if let (Kind::Map(..), Wire::Repeated(_, entry)) = (&self.kinds[ty], &self.wires[ty]) {
                let Wire::Message(entry) = &self.wires[*entry as usize] else { continue };
                let [key, value] = &entry.fields[..] else { continue };
                self.kinds[ty] = Kind::Map(key.ty, value.ty);
            }
        }
        let schema =
            WriterSchema::new(self.kinds, Box::new(Protobuf(self.wires)), self.is_debezium);
        Ok(MessageType { schema: Arc::new(schema), root, json_title: None })
    }

    /// The type that has this full name, as `field` uses it.
    fn named_type(&mut self, name: &str, field: &FieldDefinition) -> TypeId {
        let decimal = match (name, field.scale) {
            ("confluent.type.Decimal", Some(scale))
                if let Kind::Decimal(ty) = Kind::decimal(field.precision, scale) =>
            {
                Some(ty)
            }
            ("confluent.type.Decimal", _) => Some(PrimitiveType::String),
            _ => variable_decimal(name),
        };
        if let Some(ty) = self.ids.get(name).filter(|_| name != "confluent.type.Decimal") {
            return *ty;
        }
        let ty = match (WellKnown::named(name), self.definitions.get(name).copied()) {
            (Some((known, Kind::Timestamp { .. })), _) if self.is_debezium => {
                self.add(Kind::Timestamp { unit: 6, has_zone: false }, Wire::WellKnown(known))
            }
            (Some((known, kind)), _) => self.add(kind, Wire::WellKnown(known)),
            (_, Some(Definition::Message(message, is_implicit))) => {
                let record = Record { decimal, ..Record::default() };
                let ty = self.add(Kind::Record(record), Wire::Message(Layout::default()));
                self.pending.push((ty, name.to_owned(), message, is_implicit));
                ty
            }
            (_, definition) => {
                let mut symbols = if let Some(Definition::Enum(all)) = definition {
                    all.to_vec()
                } else {
                    Vec::new()
                };
                // Of the aliases of one number, the first is its name.
                symbols.sort_by_key(|(number, _)| *number);
                symbols.dedup_by_key(|(number, _)| *number);
                self.add(Kind::Enum(symbols), Wire::Scalar(Scalar::Int32))
            }
        };
        self.ids.insert(name.to_owned(), ty);
        ty
    }

    fn field_type(&mut self, field: &FieldDefinition, scope: &str) -> Result<TypeId> {
        let (item, is_map) = match Scalar::named(&field.type_name) {
            Some((scalar, kind)) => (self.add(kind, Wire::Scalar(scalar)), false),
            None => {
                let name = self.resolve(&field.type_name, scope).ok_or_else(|| {
                    let FieldDefinition { name, type_name, .. } = field;
                    let missing = self.missing.iter().map(|it| format!("; {it:?} was not found"));
                    Error::unsupported(format!(
                        "the type {type_name:?} of {scope}.{name} is in none of the imported files{}",
                        String::from_iter(missing)
                    ))
                })?;
                let is_entry = |it: &Message| {
                    it.is_map_entry && it.fields.iter().map(|it| it.number).eq([1, 2])
                };
                let is_map =
                    matches!(self.definitions[&name], Definition::Message(it, _) if is_entry(it));
                (self.named_type(&name, field), is_map)
            }
        };
        // The types of a map's keys and values are set once its entry has its fields.
        let kind = if is_map { Kind::Map(0, 0) } else { Kind::List(item) };
        Ok(if field.is_repeated {
            self.add(kind, Wire::Repeated(field.number, item))
        } else {
            item
        })
    }

    fn fill(
        &mut self,
        ty: TypeId,
        full_name: String,
        message: &'a Message,
        is_implicit: bool,
    ) -> Result<()> {
        let extends = |(scope, of, _): &&(String, &str, _)| {
            self.resolve(of, scope).as_ref() == Some(&full_name)
        };
        let extensions = self
            .extensions
            .iter()
            .filter(extends)
            .map(|(scope, _, field)| (scope.clone(), *field, true));
        let own = message.fields.iter().map(|field| (full_name.clone(), field, false));
        let (mut fields, mut layout) = (Vec::new(), Layout::default());
        for (scope, field, is_extension) in Vec::from_iter(own.chain(extensions)) {
            let (ty, number) = (self.field_type(field, &scope)?, field.number);
            let is_scalar = matches!(self.wires[ty as usize], Wire::Scalar(_));
            let has_presence = !message.is_map_entry
                && (!is_scalar
                    || is_extension
                    || field.oneof.is_some()
                    || field.has_presence.unwrap_or(!is_implicit));
            let is_taken = is_extension && fields.iter().any(|it: &Field| it.name == field.name);
            let name =
                if is_taken { format!("{}_{number}", field.name) } else { field.name.clone() };
            layout.numbers.push((number, fields.len()));
            layout.fields.push(WireField { number, ty, has_presence, oneof: field.oneof });
            fields.push(Field {
                number: (!self.is_debezium).then_some(number),
                ..Field::new(name, ty)
            });
        }
        layout.numbers.sort_unstable();
        if let Some(pair) = layout.numbers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::unsupported(format!(
                "{full_name} has two fields with the number {}",
                pair[0].0
            )));
        }
        if let Kind::Record(record) = &mut self.kinds[ty as usize] {
            (record.full_name, record.fields) = (full_name, fields);
        }
        self.wires[ty as usize] = Wire::Message(layout);
        Ok(())
    }
}
