//! Recognises Amazon MSK's IAM sign-in among the client's properties, as Java's clients spell it.
//!
//! librdkafka knows it only as `OAUTHBEARER` with a token that it is given.

use std::collections::BTreeMap;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use regex_lite::Regex;

const MSK_IAM: &str = "AWS_MSK_IAM";

const MECHANISM_KEYS: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];
const JAAS_KEY: &str = "sasl.jaas.config";
const HANDLER_KEYS: [&str; 2] =
    ["sasl.client.callback.handler.class", "sasl.login.callback.handler.class"];
const JAVA_PACKAGE: &str = "software.amazon.msk.auth.iam.";

/// The properties that choose the credentials, each with its option in a JAAS configuration.
const AWS_PROPERTIES: [(&str, Option<&str>); 8] = [
    ("aws.region", None),
    ("aws.profile-name", Some("awsProfileName")),
    ("aws.role-arn", Some("awsRoleArn")),
    ("aws.role-session-name", Some("awsRoleSessionName")),
    ("aws.external-id", Some("awsRoleExternalId")),
    ("aws.access-key-id", Some("awsRoleAccessKeyId")),
    ("aws.secret-access-key", Some("awsRoleSecretAccessKey")),
    ("aws.session-token", Some("awsRoleSessionToken")),
];

/// Options of the Java library that do not change who signs in.
const IGNORED_JAAS_OPTIONS: [&str; 5] =
    ["awsStsRegion", "awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs", "serviceName"];

fn wrong(key: &str, why: impl Into<String>) -> Error {
    let why = message![Setting::KafkaProperty.to(key), why.into()];
    Error::described(ErrorKind::InvalidArgument, why)
}

/// If `properties` ask for IAM, makes them those of librdkafka, and returns the `aws.` properties.
pub(super) fn take_msk_iam(
    properties: &mut Vec<(String, String)>,
) -> Result<Option<BTreeMap<String, String>>> {
    // Flink's jobs name the classes of a shaded copy of the library.
    let asks_for_iam = |(key, value): &(String, String)| {
        (MECHANISM_KEYS.contains(&key.as_str()) && value.eq_ignore_ascii_case(MSK_IAM))
            || (HANDLER_KEYS.contains(&key.as_str()) && value.contains(JAVA_PACKAGE))
    };
    if !properties.iter().any(asks_for_iam) {
        return match properties.iter().find(|(key, _)| key.starts_with("aws.")) {
            Some((key, _)) => Err(wrong(key, format!(" is for sasl.mechanism={MSK_IAM}"))),
            None => Ok(None),
        };
    }
    let (mut aws, mut from_jaas) = (BTreeMap::new(), BTreeMap::new());
    let mut rest = vec![("security.protocol".to_owned(), "SASL_SSL".to_owned())];
    for (key, value) in properties.drain(..) {
        match key.as_str() {
            JAAS_KEY => from_jaas = parse_jaas(&value)?,
            name if MECHANISM_KEYS.contains(&name) || HANDLER_KEYS.contains(&name) => {}
            name if AWS_PROPERTIES.iter().any(|(known, _)| *known == name) => {
                aws.insert(key, value);
            }
            name if name.starts_with("aws.") => {
                let known = AWS_PROPERTIES.map(|(known, _)| known).join(", ");
                return Err(wrong(name, format!(" is not one of {known}")));
            }
            "security.protocol" if !value.to_uppercase().starts_with("SASL_") => {
                return Err(wrong(&key, format!(" must be SASL_SSL for {MSK_IAM}")));
            }
            _ => rest.push((key, value)),
        }
    }
    rest.push(("sasl.mechanism".to_owned(), "OAUTHBEARER".to_owned()));
    *properties = rest;
    from_jaas.append(&mut aws);
    Ok(Some(from_jaas))
}

/// The `aws.` properties for the options in `LoginModule required name="value" …;`.
fn parse_jaas(config: &str) -> Result<BTreeMap<String, String>> {
    let option = Regex::new(r#"([\w.]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;]*))"#);
    let mut properties = BTreeMap::new();
    for found in option.map_err(Error::internal)?.captures_iter(config) {
        let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match AWS_PROPERTIES.iter().find(|(_, option)| *option == Some(name)) {
            Some((key, _)) => drop(properties.insert((*key).to_owned(), value.to_owned())),
            None if IGNORED_JAAS_OPTIONS.contains(&name) => {}
            None => return Err(wrong(JAAS_KEY, format!(": the option {name} is not supported"))),
        }
    }
    Ok(properties)
}
