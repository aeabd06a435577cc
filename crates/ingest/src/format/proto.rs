//! Loads the definition of bare Protobuf messages from a `.proto` file or a descriptor set.

use std::collections::BTreeSet;
use std::path::Path;

use calve_core::{Error, ErrorKind, Result, Setting};
use calve_decode::{MessageType, ProtoFile, ProtoSchema};

/// The type of the message `name` that the file at `path` defines.
pub(super) fn load(path: &Path, name: Option<&str>) -> Result<MessageType> {
    let files = match path.extension().is_some_and(|it| it.eq_ignore_ascii_case("proto")) {
        true => parse_with_imports(path),
        false => read(path).and_then(|bytes| {
            ProtoFile::from_descriptor_set(&bytes).map_err(|it| it.at(path.display()))
        }),
    };
    let schema =
        files.and_then(|files| ProtoSchema::new(files, false)).map_err(|error| {
            match error.kind() {
                ErrorKind::BadInput => error.with_kind(ErrorKind::InvalidArgument),
                _ => error,
            }
        })?;
    schema.message_named(name).map_err(|error| match error.kind() {
        ErrorKind::InvalidArgument => error.located(Setting::Message),
        _ => error.at(path.display()),
    })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::from_io(error).at(path.display()))
}

/// An import is looked for in the file's folder, and then in each folder above it. One that is not
/// found matters only if a message uses one of its types.
fn parse_with_imports(path: &Path) -> Result<Vec<ProtoFile>> {
    let whole = std::path::absolute(path).map_err(Error::from_io)?;
    let (mut files, mut pending, mut seen) = (Vec::new(), vec![path.to_owned()], BTreeSet::new());
    while let Some(path) = pending.pop() {
        let bytes = read(&path)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let file = ProtoFile::parse(&path.display().to_string(), &text)?;
        for import in file.imports().iter().filter(|import| seen.insert(import.to_string())) {
            pending.extend(
                whole.ancestors().skip(1).map(|folder| folder.join(import)).find(|it| it.is_file()),
            );
        }
        files.push(file);
    }
    files.reverse();
    Ok(files)
}
