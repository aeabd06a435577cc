//! The properties of a catalog and of its stores, some of which are secret.

use std::collections::BTreeMap;
use std::str::FromStr;

use calve_core::{Error, Result};

/// Catalog and store properties. The type has no `Debug`, so that secrets cannot end up in a log.
#[derive(Clone, Default, serde::Deserialize)]
pub(crate) struct Settings(pub BTreeMap<String, String>);

impl Settings {
    /// Returns the value of the first of `names` that is set. Java and PyIceberg often name a
    /// property differently.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let wrong =
            |text| Error::invalid(format!("the catalog property {name} cannot be {text:?}"));
        self.get(name).map(|text| text.to_lowercase().parse().map_err(|_| wrong(text))).transpose()
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.parsed(name)?.unwrap_or(false))
    }

    /// Returns these settings, with `others` overriding any setting of the same name.
    pub fn overridden_by(&self, others: &Self) -> Self {
        Self(
            self.0
                .iter()
                .chain(&others.0)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    /// Fails if any property in `unsupported` is set. Each is paired with the feature that it asks
    /// for.
    pub fn reject_unsupported(&self, unsupported: &[(&str, &str)]) -> Result<()> {
        let is_set =
            |name: &str| self.get(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        match unsupported.iter().find(|(name, _)| is_set(name)) {
            Some((name, what)) => {
                Err(Error::unsupported(format!("{what} ({name}) is not supported")))
            }
            None => Ok(()),
        }
    }

    /// Returns a server's message, with any secret from these settings masked.
    pub fn scrub(&self, message: &str) -> String {
        let is_secret = |name: &str| {
            ["secret", "token", "password", "credential"].iter().any(|word| name.contains(word))
        };
        let secrets = self.0.iter().filter(|(name, _)| is_secret(name) && !name.ends_with("url"));
        let secrets = secrets
            .filter_map(|(_, value)| value.rsplit(':').next())
            .filter(|value| value.len() > 3);
        secrets.fold(message.to_owned(), |message, secret| message.replace(secret, "…"))
    }
}

/// An address without its user, its password and its query, any of which may be secret.
pub fn without_secrets(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    // Azure's addresses have the container where other addresses have the user.
    let is_azure = scheme.starts_with("abfs") || scheme.starts_with("wasb");
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let rest = rest.rsplit_once('@').filter(|_| !is_azure).map_or(rest, |(_, host)| host);
    // Both `?` and `@` may be part of a password.
    format!("{scheme}://{}", if query.contains('@') { "…" } else { rest })
}

/// The last of an error's causes, which is the one that says what happened.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
