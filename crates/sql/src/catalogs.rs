//! A session's catalogs, and the resolution of table names in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_connect::Connector;
use calve_core::schema::find_field;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::{Catalog, Context, Namespaces, Table, TableName};
use datafusion::sql::sqlparser::ast::Ident;

use crate::error::{Place, mistake, refusal};
use crate::syntax::{Name, Options};

/// Flink's name for the catalog that a session starts with.
pub(crate) const DEFAULT_CATALOG: &str = "default_catalog";

/// The property keys without a dot that catalogs and stores read.
const KEYS: &[&str] = &[
    "uri",
    "warehouse",
    "name",
    "prefix",
    "credential",
    "token",
    "scope",
    "audience",
    "resource",
    "ugi",
    "oauth2-server-uri",
    "rest-page-size",
    "namespace-separator",
    "scan-planning-mode",
];
/// The prefixes of the other property keys that catalogs and stores read.
const PREFIXES: &[&str] = &[
    "s3.", "client.", "gcs.", "adls.", "hdfs.", "dfs.", "fs.", "hadoop.", "header.", "rest.",
    "auth.", "ssl.", "jdbc.", "hive.", "iceberg.",
];

#[derive(Clone)]
struct Entry {
    catalog: Arc<dyn Catalog>,
    default_database: TableName,
}

pub(crate) struct Catalogs {
    pub connector: Connector,
    context: Context,
    all: BTreeMap<String, Entry>,
    pub current: String,
    pub database: TableName,
}

/// A table or a namespace that may or may not exist.
#[derive(Clone)]
pub(crate) struct Address {
    pub catalog: Arc<dyn Catalog>,
    pub name: TableName,
}

impl Address {
    pub fn namespaces(&self) -> Result<&dyn Namespaces> {
        self.catalog.namespaces().ok_or_else(|| Error::unsupported("this catalog has no databases"))
    }

    /// Lists the tables directly in this namespace.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let all = self.catalog.list(&self.name).await?;
        let children =
            all.iter().filter(|table| table.levels().len() == self.name.levels().len() + 1);
        Ok(children.filter_map(|table| table.levels().last().cloned()).collect())
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        let levels = self.name.levels().iter().map(String::as_str).chain([name]);
        Ok(Self { catalog: self.catalog.clone(), name: TableName::new(levels)? })
    }

    /// Returns the namespace that is `levels` below this one, in the catalog's letter case, and
    /// whether that namespace exists.
    async fn descend(mut self, levels: &[String]) -> Result<(Self, bool)> {
        let mut exists = true;
        for level in levels {
            let known =
                if exists { self.namespaces()?.below(&self.name).await? } else { Vec::new() };
            let found = match_name(known, level);
            exists = found.is_some();
            self = self.child(found.as_ref().unwrap_or(level))?;
        }
        Ok((self, exists))
    }

    /// Returns this table's address in the catalog's letter case, for as many levels as exist.
    async fn respell(&self) -> Result<Self> {
        let (levels, table) = self.name.split()?;
        let catalog = self.catalog.clone();
        let (namespace, exists) =
            Self { catalog, name: TableName::default() }.descend(levels).await?;
        let known = if exists { namespace.tables().await? } else { Vec::new() };
        namespace.child(match_name(known, table).as_deref().unwrap_or(table))
    }
}

fn match_name(mut known: Vec<String>, name: &str) -> Option<String> {
    known.sort();
    known.dedup();
    find_field(known.iter().map(String::as_str), name).map(|at| known.swap_remove(at))
}

/// Returns the format, if any, and the path in `'PATH'`, `` `PATH` `` or ``FORMAT.`PATH` ``.
pub(crate) fn path_of(name: &Name) -> Option<(Option<String>, &str)> {
    let formats = ["iceberg", "csv", "tsv", "json", "parquet", "text"];
    match &name.0[..] {
        [path] if path.quote_style == Some('\'') || path.value.contains('/') => {
            Some((None, &path.value))
        }
        [format, path] if path.value.contains(['/', '.']) => {
            let format =
                Some(format.value.to_lowercase()).filter(|format| formats.contains(&&**format));
            Some((Some(format?), &path.value))
        }
        _ => None,
    }
}

impl Catalogs {
    pub fn new(connector: Connector, context: &Context) -> Result<Self> {
        let database = TableName::new(["default"])?;
        let entry = |catalog| Entry { catalog, default_database: database.clone() };
        let all = connector.catalog()?.map(|catalog| (DEFAULT_CATALOG.to_owned(), entry(catalog)));
        let all = all.into_iter().collect();
        let current = DEFAULT_CATALOG.to_owned();
        Ok(Self { connector, context: context.clone(), all, current, database })
    }

    pub fn names(&self) -> Vec<String> {
        self.all.keys().cloned().collect()
    }

    pub fn find(&self, name: &str) -> Option<String> {
        match_name(self.names(), name)
    }

    pub fn create(&mut self, name: &str, mut options: Options) -> Result<()> {
        if !options.has("type") {
            return Err(Error::invalid("the option 'type'='iceberg' is missing"));
        }
        options.allow("type", &["iceberg"])?;
        options.allow("property-version", &["1"])?;
        // Calve keeps one connection to a catalog, and no cache that could be stale.
        options.number("clients")?;
        options.flag("cache-enabled")?;
        options.number("cache.expiration-interval-ms")?;
        options.read("io-impl", "one of Iceberg's own", |class| {
            class.starts_with("org.apache.iceberg.").then_some(())
        })?;
        let kinds = ["hive", "hadoop", "rest", "jdbc", "sql"];
        let by_class = options.read(
            "catalog-impl",
            "Iceberg's Hive, Hadoop, REST or JDBC catalog",
            |class| {
                kinds
                    .into_iter()
                    .find(|kind| class == format!("org.apache.iceberg.{kind}.{kind}catalog"))
            },
        )?;
        let kind = options.read("catalog-type", "hive, hadoop, rest or jdbc", |value| {
            kinds.into_iter().find(|kind| *kind == value)
        })?;
        let default_database =
            TableName::parse(options.take("default-database").as_deref().unwrap_or("default"))?;
        let mut properties =
            options.take_all(|key| PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        properties
            .extend(KEYS.iter().filter_map(|key| Some(((*key).to_owned(), options.take(key)?))));
        options.finish("the catalog option")?;
        if kind.zip(by_class).is_some() {
            return Err(refusal(
                options.at("catalog-impl"),
                "'catalog-impl' beside 'catalog-type'",
            ));
        }
        properties.insert("type".to_owned(), kind.or(by_class).unwrap_or("hive").to_owned());
        let catalog = self.connector.described(name, properties)?;
        self.all.insert(name.to_owned(), Entry { catalog, default_database });
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        if name == self.current {
            return Err(Error::invalid(format!("the catalog {name} is in use")));
        }
        self.all.remove(name);
        Ok(())
    }

    pub fn enter(&mut self, name: &Ident) -> Result<()> {
        let missing = || mistake(name.span.start, format!("there is no catalog {}", name.value));
        let is_default = name.value.eq_ignore_ascii_case(DEFAULT_CATALOG);
        let found = self.find(&name.value).or(is_default.then(|| DEFAULT_CATALOG.to_owned()));
        self.current = found.ok_or_else(missing)?;
        self.database = match self.all.get(&self.current) {
            Some(entry) => entry.default_database.clone(),
            None => TableName::new(["default"])?,
        };
        Ok(())
    }

    /// Returns the root namespace of the catalog called `name`.
    pub fn root(&self, name: &str) -> Result<Address> {
        let entry = self.all.get(name).ok_or_else(|| {
            Error::invalid("there is no catalog in use").with_advice(message!["Pass ", Setting::Catalog, " with a folder or a URL, run CREATE CATALOG and USE CATALOG, or give a path in single quotes."])
        })?;
        Ok(Address { catalog: entry.catalog.clone(), name: TableName::default() })
    }

    /// Splits `name` into a catalog and the remaining parts. The first part can name a catalog only
    /// if `name` has at least `min_parts` parts.
    fn split(&self, name: &Name, min_parts: usize) -> (String, Vec<String>) {
        let mut parts = name.parts();
        match self.find(&parts[0]).filter(|_| parts.len() >= min_parts) {
            Some(catalog) => (catalog, parts.split_off(1)),
            None => (self.current.clone(), parts),
        }
    }

    /// Resolves `name` to a catalog's name, a namespace, and whether that namespace exists.
    pub async fn namespace(&self, name: &Name) -> Result<(String, Address, bool)> {
        let (catalog, levels) = self.split(name, 2);
        let (address, exists) = self.root(&catalog).placed(name.at())?.descend(&levels).await?;
        Ok((catalog, address, exists))
    }

    /// Resolves `name` to a table's address, and loads the table if it exists.
    pub async fn look_up(&self, name: &Name) -> Result<(Address, Option<Table>)> {
        let load = |Address { catalog, name }| Table::load(catalog, name, &self.context);
        let find = async {
            if let Some((_, path)) = path_of(name) {
                let found = self.connector.by_path(path)?;
                let address = Address { catalog: found.catalog, name: found.name };
                return Ok((address.clone(), load(address).await?));
            }
            let (catalog, mut levels) = self.split(name, 3);
            if levels.len() == 1 {
                levels.splice(..0, self.database.levels().iter().cloned());
            }
            let address = Address { name: TableName::new(levels)?, ..self.root(&catalog)? };
            if let Some(table) = load(address.clone()).await? {
                return Ok((address, Some(table)));
            }
            // A user may be allowed to create a table but not to list tables, so a failure to list
            // is ignored.
            match address
                .respell()
                .await
                .ok()
                .filter(|respelled_address| respelled_address.name != address.name)
            {
                Some(respelled_address) => {
                    Ok((respelled_address.clone(), load(respelled_address).await?))
                }
                None => Ok((address, None)),
            }
        };
        find.await.placed(name.at())
    }

    /// Like [`look_up`](Self::look_up), but fails if the table does not exist.
    pub async fn table(&self, name: &Name) -> Result<(Address, Table)> {
        match self.look_up(name).await? {
            (address, Some(table)) => Ok((address, table)),
            (address, None) => Err(missing_table(name, &address)),
        }
    }
}

pub(crate) fn missing_table(name: &Name, address: &Address) -> Error {
    let shown = if address.name.levels().is_empty() {
        format!("at {name}")
    } else {
        address.name.to_string()
    };
    Error::new(ErrorKind::NotFound, format!("there is no table {shown}")).placed(name.at())
}
