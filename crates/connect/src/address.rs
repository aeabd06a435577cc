//! Resolves the address of a table: a folder, a metadata file, or a name in a catalog.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use calve_core::iceberg::spec::Schema;
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_table::{
    Catalog, Context, Files, FolderCatalog, MetadataFileCatalog, PointerCatalog, Table, TableName,
};

use crate::config::Config;
use crate::rest::RestCatalog;
use crate::settings::{Settings, without_secrets};
use crate::sql::SqlPointers;
use crate::store::local::{local_path, location_of, remove_empty};
use crate::store::{Bucket, Stores};

/// A table or a namespace that may or may not exist: its catalog, and its name there.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableAddress {
    /// The catalog.
    pub catalog: Arc<dyn Catalog>,
    /// The name.
    pub name: TableName,
    /// Whether the address was a path or a URL, and not a name in a catalog.
    pub is_path: bool,
    typed: String,
    /// The local folders on the path to the table that did not exist at first, innermost first.
    missing_folders: Vec<PathBuf>,
}

/// The absolute location of a folder, or of a file, that the user typed.
pub fn absolute_location(address: &str) -> Result<String> {
    match local_path(address) {
        None if address.contains("://") => {
            Bucket::check_typed(address).map(|()| address.to_owned())
        }
        path => location_of(path.unwrap_or(address)),
    }
}

/// Finds tables by the addresses that a user types.
pub struct Connector {
    /// The catalog that was named, as it was typed.
    catalog: Option<String>,
    given: Settings,
    context: Context,
}

/// A catalog's name, and all its properties.
struct Choice(String, Settings);

impl Connector {
    /// Creates a connector. `catalog` is a URL, a warehouse folder, or a name that PyIceberg knows.
    /// If it is `None`, table names refer to PyIceberg's default catalog. `properties` configure
    /// both the catalog and the stores.
    pub fn new(
        catalog: Option<&str>,
        properties: BTreeMap<String, String>,
        context: &Context,
    ) -> Self {
        Self {
            catalog: catalog.map(str::to_owned),
            given: Settings(properties),
            context: context.clone(),
        }
    }

    fn choice(&self) -> Result<Option<Choice>> {
        let with = |key: &str, value: &str| {
            let settings =
                self.given.overridden_by(&Settings([(key.to_owned(), value.to_owned())].into()));
            Ok(Some(Choice("default".to_owned(), settings)))
        };
        match self.catalog.as_deref() {
            Some(address) if catalog_type(address).is_some() => return with("uri", address),
            Some(address) if address.contains('/') || address.starts_with('.') => {
                return with("warehouse", address);
            }
            _ => {}
        }
        let config = Config::load()?;
        let is_described = self.given.first(&["uri", "warehouse"]).is_some();
        let name =
            self.catalog.as_deref().or(config.default_name()).or(is_described.then_some("default"));
        let Some(name) = name else { return Ok(None) };
        match config.catalogs.get(&name.to_lowercase()) {
            Some(known) => Ok(Some(Choice(name.to_owned(), known.overridden_by(&self.given)))),
            None if is_described => Ok(Some(Choice(name.to_owned(), self.given.clone()))),
            None if Path::new(name).is_dir() => with("warehouse", name),
            None => Err(Error::invalid(format!("there is no catalog and no folder called {name:?}")).with_hint(format!(
                "Describe it in .pyiceberg.yaml, give a URL, or write ./{name} for a new warehouse folder."
            ))),
        }
    }

    /// Returns the catalog that was named or described, or else PyIceberg's default catalog, if
    /// any.
    pub fn catalog(&self) -> Result<Option<Arc<dyn Catalog>>> {
        let root = |choice| self.in_catalog(choice, TableName::default(), "the warehouse");
        Ok(self.choice()?.map(root).transpose()?.map(|address| address.catalog))
    }

    /// The catalog that `properties` describe, whatever other catalogs are known.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn described(
        &self,
        name: &str,
        properties: BTreeMap<String, String>,
    ) -> Result<Arc<dyn Catalog>> {
        let mut of_stores = self.given.clone();
        of_stores.0.retain(|key, _| key.contains('.'));
        let choice = Choice(name.to_owned(), of_stores.overridden_by(&Settings(properties)));
        Ok(self.in_catalog(choice, TableName::default(), "the warehouse")?.catalog)
    }

    /// The settings for stores that are addressed by path. A default catalog's settings do not
    /// apply.
    fn store_settings(&self) -> Result<Settings> {
        let named = if self.catalog.is_some() { self.choice()? } else { None };
        Ok(named.map_or_else(|| self.given.clone(), |Choice(_, settings)| settings))
    }

    /// Returns access to files in any store, for input that is not in a table.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn files(&self) -> Result<Files> {
        Ok(Files::new(Stores::shared(self.store_settings()?, None)))
    }

    fn in_catalog(
        &self,
        Choice(catalog_name, settings): Choice,
        name: TableName,
        typed: &str,
    ) -> Result<TableAddress> {
        let implied = settings.get("uri").map(|uri| catalog_type(uri).unwrap_or("unknown"));
        let kind = settings
            .first(&["type", "catalog-type", "py-catalog-impl", "catalog-impl"])
            .or(implied);
        let stores = Stores::shared(settings.clone(), None);
        let context = &self.context;
        let need = |key: &str| {
            settings.get(key).ok_or_else(|| {
                Error::invalid(format!("the catalog {catalog_name:?} has no property {key}"))
            })
        };
        let catalog: Arc<dyn Catalog> = match kind.unwrap_or("hadoop").to_lowercase().as_str() {
            "hadoop" => return self.in_folder(need("warehouse")?, &settings, name, typed),
            "rest" => Arc::new(RestCatalog::new(need("uri")?, &settings)?),
            "sql" | "jdbc" => Arc::new(PointerCatalog::new(
                SqlPointers::new(need("uri")?, &catalog_name, &settings)?,
                stores,
                context,
            )),
            #[cfg(feature = "hive")]
            "hive" => Arc::new(PointerCatalog::new(
                crate::hive::Metastore::new(need("uri")?, &settings)?,
                stores,
                context,
            )),
            other => {
                return Err(Error::unsupported(format!("a catalog of type {other} is not supported"))
                    .with_hint("The types are rest, hive, sql and hadoop. Glue and S3 Tables have REST endpoints."));
            }
        };
        Ok(TableAddress {
            catalog,
            name,
            is_path: false,
            typed: typed.to_owned(),
            missing_folders: Vec::new(),
        })
    }

    fn in_folder(
        &self,
        root: &str,
        settings: &Settings,
        name: TableName,
        typed: &str,
    ) -> Result<TableAddress> {
        let location = absolute_location(root)?;
        let stores = Stores::shared(settings.clone(), None);
        let is_metadata_file = MetadataFileCatalog::is_metadata_file(root);
        let folder =
            local_path(&location).map(|root| Path::new(root).join(name.levels().join("/")));
        if !is_metadata_file && folder.as_ref().is_some_and(|folder| folder.is_file()) {
            return Err(Error::invalid(format!("{typed} is a file, and a table is a folder")));
        }
        let missing = folder
            .iter()
            .filter(|_| !is_metadata_file)
            .flat_map(|folder| folder.ancestors())
            .take_while(|folder| !folder.exists());
        let missing_folders = missing.map(Path::to_owned).collect();
        let catalog: Arc<dyn Catalog> = if is_metadata_file {
            Arc::new(MetadataFileCatalog::new(&location, stores))
        } else {
            Arc::new(FolderCatalog::new(&location, stores, &self.context))
        };
        Ok(TableAddress { catalog, name, is_path: false, typed: typed.to_owned(), missing_folders })
    }

    /// Resolves `path`, which is a table's folder or a metadata file.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn by_path(&self, path: &str) -> Result<TableAddress> {
        let found = self.in_folder(path, &self.store_settings()?, TableName::default(), path)?;
        Ok(TableAddress { is_path: true, ..found })
    }

    /// Returns the catalog in which `text` is a name, or `None` if `text` is a path or there is no
    /// catalog.
    fn catalog_of(&self, text: &str) -> Result<Option<Choice>> {
        let is_path = MetadataFileCatalog::is_metadata_file(text)
            || text.contains('/')
            || matches!(text, "." | "..");
        if is_path || (self.catalog.is_none() && Path::new(text).is_dir()) {
            return Ok(None);
        }
        self.choice()
    }

    /// Resolves the address of a table. A name refers to the default catalog only if it contains a
    /// dot.
    pub fn table(&self, table: &str) -> Result<TableAddress> {
        let may_be_name = self.catalog.is_some() || table.contains('.');
        let is_bare = !MetadataFileCatalog::is_metadata_file(table)
            && !table.contains('/')
            && !Path::new(table).is_dir();
        match if may_be_name { self.catalog_of(table)? } else { None } {
            Some(choice) => self.in_catalog(choice, TableName::parse(table)?, table),
            None if is_bare && may_be_name => Err(Error::invalid(format!(
                "{table:?} looks like a table in a catalog, and there is no catalog"
            ))
            .with_advice(message![
                "Pass ",
                Setting::Catalog,
                format!(", or write ./{table} for a folder of that name.")
            ])),
            None => self.by_path(table),
        }
    }

    /// Resolves the address of a namespace or a folder. `None` stands for the whole catalog, or for
    /// the working folder if there is no catalog.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn namespace(&self, text: Option<&str>) -> Result<TableAddress> {
        let found = match text.map_or_else(|| self.choice(), |text| self.catalog_of(text))? {
            Some(choice) => {
                let name = text.map(TableName::parse).transpose()?.unwrap_or_default();
                self.in_catalog(choice, name, text.unwrap_or_default())?
            }
            None => self.by_path(text.unwrap_or("."))?,
        };
        match found.missing_folders.first() {
            Some(folder) => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no folder {}", folder.display()),
            )),
            None => Ok(found),
        }
    }
}

/// Returns the type of the catalog at a URL, or `None` if the URL is a warehouse folder.
fn catalog_type(address: &str) -> Option<&'static str> {
    match address.split_once(':')?.0.split('+').next()? {
        "http" | "https" => Some("rest"),
        "thrift" => Some("hive"),
        "jdbc" | "sqlite" | "postgres" | "postgresql" | "mysql" => Some("sql"),
        _ => None,
    }
}

impl TableAddress {
    /// Loads the table, which must exist.
    pub async fn load(&self, context: &Context) -> Result<Table> {
        let table = Table::load(self.catalog.clone(), self.name.clone(), context).await?;
        let shown = if self.is_path {
            format!("at {}", without_secrets(&self.typed))
        } else {
            self.typed.clone()
        };
        table.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no table {shown}")))
    }

    /// Loads the table, or [stages](Table::stage) it if it is missing. Fails if the table exists
    /// and contradicts `schema` or `definition`.
    pub async fn load_or_stage(
        &self,
        context: &Context,
        schema: &Schema,
        definition: &TableDefinition,
    ) -> Result<Table> {
        let (catalog, name) = (self.catalog.clone(), self.name.clone());
        match Table::load(catalog.clone(), name.clone(), context).await? {
            Some(table) => definition.check(Some(schema), table.metadata()).map(|()| table),
            None => Table::stage(catalog, name, context, schema, definition).await,
        }
    }

    /// After a failure, removes the empty folders that writing to a new table has left.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn remove_empty_folders(&self) {
        if let Some((table_folder, outer)) = self.missing_folders.split_first() {
            remove_empty(table_folder);
            let _ = outer.iter().try_for_each(std::fs::remove_dir);
        }
    }
}
