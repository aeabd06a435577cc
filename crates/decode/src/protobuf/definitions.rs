//! What one `.proto` file declares, before its names are resolved.

/// The deepest that declarations may nest.
pub(super) const MAX_DECLARATION_DEPTH: usize = 64;

/// One `.proto` file.
#[derive(Clone, Debug, Default)]
pub struct ProtoFile {
    pub(super) name: String,
    pub(super) java_package: String,
    pub(super) imports: Vec<String>,
    /// The file's own declarations, under the name of its package.
    pub(super) package: Message,
    /// Whether a field that says nothing of its presence has none.
    pub(super) is_implicit: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Message {
    pub name: String,
    pub fields: Vec<FieldDefinition>,
    pub messages: Vec<Message>,
    pub enums: Vec<(String, Vec<(i64, String)>)>,
    /// Each field that extends a message, with the name of that message.
    pub extensions: Vec<(String, FieldDefinition)>,
    pub is_map_entry: bool,
    /// Whether a map or a group has declared it, so that message indexes do not count it.
    pub is_implied: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FieldDefinition {
    pub name: String,
    pub number: u32,
    /// A scalar type, or the name of a message or an enum as it was written.
    pub type_name: String,
    pub is_repeated: bool,
    pub has_presence: Option<bool>,
    pub oneof: Option<usize>,
    /// The precision and the scale in Confluent's `field_meta` option.
    pub precision: Option<i32>,
    pub scale: Option<i32>,
}

impl FieldDefinition {
    pub fn set_parameter(&mut self, key: &str, value: &str) {
        match key {
            "precision" => self.precision = value.parse().ok(),
            "scale" => self.scale = value.parse().ok(),
            _ => {}
        }
    }
}

impl ProtoFile {
    /// The paths of the files that this one imports.
    pub fn imports(&self) -> &[String] {
        &self.imports
    }
}
