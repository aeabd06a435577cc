//! Named catalogs, read from PyIceberg's configuration.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use calve_core::{Error, Result};
use strict_yaml_rust::{StrictYaml, StrictYamlLoader};

use crate::settings::Settings;

#[derive(Default)]
pub(crate) struct Config {
    /// The settings of each catalog, by its name in lower case.
    pub catalogs: BTreeMap<String, Settings>,
    default: Option<String>,
}

impl Config {
    /// Loads the first `.pyiceberg.yaml` that is not empty. `PYICEBERG_` variables override its
    /// values.
    pub fn load() -> Result<Self> {
        let mut config = Self::default();
        let folders =
            [env::var_os("PYICEBERG_HOME").map(PathBuf::from), env::home_dir(), Some(".".into())];
        let files = folders.into_iter().flatten().map(|folder| folder.join(".pyiceberg.yaml"));
        for file in files.filter(|file| file.is_file()) {
            let text = std::fs::read_to_string(&file)
                .map_err(|error| Error::from_io(error).at(file.display()))?;
            let documents = StrictYamlLoader::load_from_str(text.trim_start_matches('\u{feff}'));
            if let Some(document) =
                documents.map_err(|error| Error::invalid(error).at(file.display()))?.first()
            {
                config.add(&[], document);
                break;
            }
        }
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy().to_lowercase();
            if let Some(name) = name.strip_prefix("pyiceberg_") {
                let path = Vec::from_iter(name.split("__").map(|part| part.replace('_', "-")));
                config.set(&path, &value.to_string_lossy());
            }
        }
        Ok(config)
    }

    fn add(&mut self, path: &[String], node: &StrictYaml) {
        node.as_str().inspect(|value| self.set(path, value));
        for (key, below) in node.as_hash().into_iter().flatten() {
            self.add(&[path, &[key.as_str().unwrap_or_default().to_lowercase()]].concat(), below);
        }
    }

    fn set(&mut self, path: &[String], value: &str) {
        match path {
            [only] if only == "default-catalog" => self.default = Some(value.to_lowercase()),
            [first, name, property @ ..] if first == "catalog" && !property.is_empty() => {
                self.catalogs
                    .entry(name.clone())
                    .or_default()
                    .0
                    .insert(property.join("."), value.to_owned());
            }
            _ => {}
        }
    }

    /// The name of the default catalog, if there is one.
    pub fn default_name(&self) -> Option<&str> {
        self.default.as_deref().or(self.catalogs.contains_key("default").then_some("default"))
    }
}
