//! Parses `.proto` text. Services, and options that do not change a value, are passed over.

use calve_core::Result;

use super::definitions::{FieldDefinition, MAX_DECLARATION_DEPTH, Message, ProtoFile};
use super::tokens::Token::{End, Mark, Text, Word};
use super::tokens::{Token, Tokens};

const MAX_FIELD_NUMBER: u32 = (1 << 29) - 1;

impl ProtoFile {
    /// Parses `text`. Errors call the file `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let (tokens, mut file) = (&mut Tokens::new(name, text), Self::default());
        file.name = name.to_owned();
        loop {
            match tokens.peek() {
                End => return Ok(file),
                Word("syntax" | "edition") => {
                    file.is_implicit = statement(tokens)?.contains(&Text("proto3"));
                }
                Word("package") => {
                    tokens.next();
                    while let Word(part) = tokens.peek() {
                        file.package.name.push_str(part);
                        tokens.next();
                    }
                    tokens.expect(';')?;
                }
                Word("import") => {
                    let path = statement(tokens)?
                        .into_iter()
                        .map(|it| if let Text(part) = it { part } else { "" });
                    file.imports.push(path.collect());
                }
                Word("option") => {
                    let option = statement(tokens)?;
                    file.is_implicit = presence(&option).map_or(file.is_implicit, |has| !has);
                    if let [Word("java_package"), _, Text(package)] = option[..] {
                        file.java_package = package.to_owned();
                    }
                }
                Word("service") => drop(statement(tokens)?),
                _ if declaration(tokens, &mut file.package, 0)? => {}
                _ => return Err(tokens.unexpected("a message, an enum or another declaration")),
            }
        }
    }
}

/// Takes the tokens up to one of `ends` that is outside any brackets.
fn until<'a>(tokens: &mut Tokens<'a>, ends: &[char]) -> Result<Vec<Token<'a>>> {
    let (mut taken, mut depth) = (Vec::new(), 0);
    loop {
        match tokens.peek() {
            Mark(mark) if depth == 0 && ends.contains(&mark) => return Ok(taken),
            Mark('{' | '[' | '(') => depth += 1,
            Mark('}' | ']' | ')') if depth > 0 => depth -= 1,
            End | Mark('}' | ']' | ')') => return Err(tokens.unexpected(&format!("`{}`", ends[0]))),
            _ => {}
        }
        taken.push(tokens.next());
    }
}

/// Takes a statement, which for a service ends with its block.
fn statement<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Token<'a>>> {
    let end = if tokens.next() == Word("service") {
        tokens.name().and_then(|_| tokens.expect('{'))?;
        '}'
    } else {
        ';'
    };
    until(tokens, &[end]).inspect(|_| _ = tokens.next())
}

/// Whether an `option` gives fields presence, if it is about that.
fn presence(option: &[Token<'_>]) -> Option<bool> {
    let value = match option {
        [Word("features.field_presence"), _, value] => value,
        [Word("features"), ..] => &option.windows(3).find(|it| it[0] == Word("field_presence"))?[2],
        _ => return None,
    };
    Some(*value != Word("IMPLICIT"))
}

/// Parses a message, an enum or an extension into `scope`. Returns false if none is next.
fn declaration(tokens: &mut Tokens<'_>, scope: &mut Message, depth: usize) -> Result<bool> {
    let mut ahead = tokens.clone();
    let mut keyword = ahead.next();
    if let Word("export" | "local") = keyword {
        keyword = ahead.next();
    }
    if keyword == Mark(';') {
        return Ok(tokens.eat(keyword));
    }
    let is_block = matches!(keyword, Word("message" | "enum" | "extend"));
    let Some(name) = is_block.then(|| ahead.name().ok()).flatten().filter(|_| ahead.eat(Mark('{')))
    else {
        return Ok(false);
    };
    *tokens = ahead;
    match keyword {
        Word("message") => scope.messages.push(message(tokens, name, depth)?),
        Word("enum") => scope.enums.push((name, symbols(tokens)?)),
        _ => {
            while !tokens.eat(Mark('}')) {
                if !tokens.eat(Mark(';')) {
                    let field = field(tokens, scope, depth)?;
                    scope.extensions.push((name.clone(), field));
                }
            }
        }
    }
    Ok(true)
}

/// Parses the body of a message, after its opening brace.
fn message(tokens: &mut Tokens<'_>, name: String, depth: usize) -> Result<Message> {
    if depth >= MAX_DECLARATION_DEPTH {
        return Err(tokens.error(format!(
            "messages nest deeper than the limit of {MAX_DECLARATION_DEPTH} levels"
        )));
    }
    let (mut message, mut oneof, mut oneofs) = (Message { name, ..Message::default() }, None, 0);
    loop {
        match tokens.peek() {
            Mark('}') => {
                tokens.next();
                if oneof.take().is_none() {
                    return Ok(message);
                }
            }
            Word("option" | "reserved" | "extensions") => {
                message.is_map_entry |=
                    statement(tokens)? == [Word("map_entry"), Mark('='), Word("true")];
            }
            Word("oneof") if oneof.is_none() => {
                tokens.next();
                tokens.name().and_then(|_| tokens.expect('{'))?;
                (oneof, oneofs) = (Some(oneofs), oneofs + 1);
            }
            _ if declaration(tokens, &mut message, depth + 1)? => {}
            _ => {
                let field = field(tokens, &mut message, depth + 1)?;
                message.fields.push(FieldDefinition { oneof, ..field });
            }
        }
    }
}

fn symbols(tokens: &mut Tokens<'_>) -> Result<Vec<(i64, String)>> {
    let mut symbols = Vec::new();
    while !tokens.eat(Mark('}')) {
        let mut ahead = tokens.clone();
        match (ahead.next(), ahead.next()) {
            (Mark(';'), _) => drop(tokens.next()),
            (Word(name), Mark('=')) => {
                *tokens = ahead;
                symbols.push((tokens.integer()?, name.to_owned()));
                until(tokens, &[';'])?;
            }
            (Word("option" | "reserved"), _) => drop(statement(tokens)?),
            _ => return Err(tokens.unexpected("a symbol")),
        }
    }
    Ok(symbols)
}

/// Parses a field. A map or a group also declares a message in `scope`.
fn field(tokens: &mut Tokens<'_>, scope: &mut Message, depth: usize) -> Result<FieldDefinition> {
    let mut field =
        FieldDefinition { is_repeated: tokens.eat(Word("repeated")), ..FieldDefinition::default() };
    if tokens.eat(Word("optional")) || tokens.eat(Word("required")) {
        field.has_presence = Some(true);
    }
    field.type_name = tokens.name()?;
    let mut entry = Vec::new();
    if field.type_name == "map" && tokens.eat(Mark('<')) {
        for (number, name, end) in [(1, "key", ','), (2, "value", '>')] {
            let type_name = tokens.name()?;
            entry.push(FieldDefinition {
                name: name.to_owned(),
                number,
                type_name,
                ..FieldDefinition::default()
            });
            tokens.expect(end)?;
        }
    }
    field.name = tokens.name()?;
    tokens.expect('=')?;
    let number =
        u32::try_from(tokens.integer()?).ok().filter(|it| (1..=MAX_FIELD_NUMBER).contains(it));
    field.number = number
        .ok_or_else(|| tokens.error(format!("the number of {} is out of range", field.name)))?;
    let mut has_option = tokens.eat(Mark('['));
    while has_option {
        apply_option(&until(tokens, &[']', ','])?, &mut field);
        has_option = tokens.next() == Mark(',');
    }
    if field.type_name == "group" && tokens.eat(Mark('{')) {
        scope
            .messages
            .push(Message { is_implied: true, ..message(tokens, field.name.clone(), depth)? });
        return Ok(FieldDefinition {
            name: field.name.to_lowercase(),
            type_name: field.name,
            ..field
        });
    }
    if !entry.is_empty() {
        (field.type_name, field.is_repeated) = (format!("{} entry", field.name), true);
        let name = field.type_name.clone();
        scope.messages.push(Message {
            name,
            fields: entry,
            is_map_entry: true,
            is_implied: true,
            ..Message::default()
        });
    }
    tokens.expect(';').map(|()| field)
}

fn apply_option(option: &[Token<'_>], field: &mut FieldDefinition) {
    field.has_presence = presence(option).or(field.has_presence);
    if !matches!(option, [Mark('('), Word("confluent.field_meta" | ".confluent.field_meta"), ..]) {
        return;
    }
    for parameter in option.split(|token| matches!(token, Mark('}' | '>'))) {
        let part = |name| {
            parameter.windows(3).find_map(|tokens| match tokens {
                [word, _, Text(text)] if *word == Word(name) => Some(*text),
                _ => None,
            })
        };
        if let (Some(key), Some(value)) = (part("key"), part("value")) {
            field.set_parameter(key, value);
        }
    }
}
