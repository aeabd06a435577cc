//! The SQL catalog, in the tables that Java's `JdbcCatalog` and PyIceberg's `SqlCatalog` use.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use calve_core::{Error, Result, Setting, message};
use calve_table::{Namespaces, Pointers, Swap, Swapped, TableName};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Connection, Row};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::address::absolute_location;
use crate::network::{CONNECT_TIMEOUT, prepare_tls};
use crate::settings::{Settings, root_cause, without_secrets};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

const CREATE_TABLES: &str = "CREATE TABLE IF NOT EXISTS iceberg_tables (
    catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
    metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
    PRIMARY KEY (catalog_name, table_namespace, table_name))";
const CREATE_NAMESPACES: &str = "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
    catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
    property_key VARCHAR(255), property_value VARCHAR(1000),
    PRIMARY KEY (catalog_name, namespace, property_key))";

// In each statement below, `$1` is the catalog's name. No statement names the column
// `iceberg_type`, which older catalogs lack.
const FIND: &str = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
const LIST: &str = "SELECT * FROM iceberg_tables WHERE catalog_name = $1";
const REMOVE: &str = "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
const INSERT: &str =
    "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING table_name";
const UPDATE: &str = "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5 RETURNING table_name";
const ADD_NAMESPACE: &str = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
    VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
const ADD_PROPERTY: &str = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
    VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
const NAMESPACES: &str =
    "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
    UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1";
const REMOVE_NAMESPACE: &str =
    "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
const NAMESPACE_FOLDER: &str = "SELECT property_value FROM iceberg_namespace_properties
    WHERE catalog_name = $1 AND namespace = $2 AND property_key = 'location'";

pub(crate) struct SqlPointers {
    url: String,
    /// The URL without its secrets, for messages.
    shown: String,
    catalog: String,
    warehouse: Option<String>,
    /// The idle connection. It is taken out for each statement, and put back only after an answer.
    idle: Mutex<Option<AnyConnection>>,
}

enum StatementError {
    /// The statement had no effect.
    Refused(Error),
    /// The database has no tables for a catalog yet.
    Empty,
    NoAnswer(Error),
}

/// Converts a SQLAlchemy or JDBC URL to the driver's form.
fn driver_url(uri: &str, settings: &Settings) -> Result<String> {
    let (scheme, rest) = uri.trim_start_matches("jdbc:").split_once(':').unwrap_or_default();
    let encode = |text: &str| {
        percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
    };
    match scheme.split('+').next().unwrap_or_default() {
        "sqlite" => {
            let path = if uri.starts_with("jdbc:") {
                rest.trim_start_matches("file:")
            } else {
                rest.strip_prefix("///").unwrap_or(rest)
            };
            Ok(format!("sqlite:{}?mode=rwc", encode(path.split('?').next().unwrap_or_default())))
        }
        "postgres" | "postgresql" => {
            // Translate the JDBC parameters that the driver would ignore.
            let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
            let pairs = query.split('&').map(|pair| match pair.split_once('=') {
                Some(("currentSchema", schema)) => format!("options[search_path]={schema}"),
                Some(("ssl", "true")) if !query.contains("sslmode=") => {
                    "sslmode=verify-full".to_owned()
                }
                _ => pair.to_owned(),
            });
            let url = format!("postgres:{base}?{}", Vec::from_iter(pairs).join("&"));
            let given = ["user", "password"]
                .into_iter()
                .filter_map(|name| Some((name, settings.get(&format!("jdbc.{name}"))?)));
            Ok(given.fold(url, |url, (name, value)| format!("{url}&{name}={}", encode(value))))
        }
        other => Err(Error::unsupported(format!(
            "a SQL catalog is on SQLite or PostgreSQL, and not on {other}"
        ))),
    }
}

/// Whether a database's error `code` stands for a transient failure.
fn is_transient(code: &str) -> bool {
    match code.len() {
        // PostgreSQL's classes for a lost connection, a transaction that was rolled back, a lack of
        // resources, and a server that is stopping or starting.
        5 => ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)),
        // `SQLITE_BUSY` and `SQLITE_LOCKED`. An extended code has its primary code in the lowest
        // byte.
        _ => code.parse::<u16>().is_ok_and(|code| matches!(code as u8, 5 | 6)),
    }
}

fn is_table(row: &AnyRow) -> bool {
    row.try_get::<String, _>("iceberg_type").ok().is_none_or(|kind| kind == "TABLE")
}

impl SqlPointers {
    pub fn new(uri: &str, name: &str, settings: &Settings) -> Result<Self> {
        sqlx::any::install_default_drivers();
        prepare_tls();
        Ok(Self {
            url: driver_url(uri, settings)?,
            shown: without_secrets(uri),
            catalog: settings.get("name").unwrap_or(name).to_owned(),
            warehouse: settings.get("warehouse").map(absolute_location).transpose()?,
            idle: Mutex::default(),
        })
    }

    fn failed(&self, error: &sqlx::Error) -> Error {
        match error {
            sqlx::Error::Database(db_error)
                if db_error.code().is_some_and(|code| is_transient(&code)) =>
            {
                Error::io(db_error.message()).transient(None)
            }
            sqlx::Error::Database(db_error) => Error::io(db_error.message()),
            sqlx::Error::Configuration(_) => {
                Error::invalid("the URL is not one that the driver takes")
            }
            _ => Error::io(format!("the database cannot be reached: {}", root_cause(error)))
                .transient(None),
        }
        .at(&self.shown)
    }

    async fn connection(&self) -> Result<AnyConnection> {
        // Ping first: an idle connection that the server has closed must not turn a commit into an
        // unknown outcome.
        let idle = self.idle.lock().await.take();
        if let Some(mut idle) = idle
            && matches!(timeout(CONNECT_TIMEOUT, idle.ping()).await, Ok(Ok(())))
        {
            return Ok(idle);
        }
        let late = sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
        let connected = timeout(2 * CONNECT_TIMEOUT, AnyConnection::connect(&self.url)).await;
        connected.unwrap_or(Err(late)).map_err(|error| self.failed(&error))
    }

    async fn run(
        &self,
        statement: &'static str,
        values: &[&str],
    ) -> Result<Vec<AnyRow>, StatementError> {
        let mut connection = self.connection().await.map_err(StatementError::Refused)?;
        let query = values
            .iter()
            .fold(sqlx::query(statement), |query, value| query.bind((*value).to_owned()));
        let late = sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
        let error = match timeout(STATEMENT_TIMEOUT, query.fetch_all(&mut connection))
            .await
            .unwrap_or(Err(late))
        {
            Ok(rows) => {
                *self.idle.lock().await = Some(connection);
                return Ok(rows);
            }
            Err(error) => error,
        };
        let db_error = error
            .as_database_error()
            .map(|db_error| (db_error.code().unwrap_or_default(), db_error.message()));
        Err(match db_error {
            Some((code, message)) if code == "42P01" || message.starts_with("no such table") => {
                StatementError::Empty
            }
            // PostgreSQL's error classes for rejected data or a rejected statement.
            Some((code, _))
                if code.len() == 5 && ["22", "23", "25", "42"].contains(&&code[..2]) =>
            {
                StatementError::Refused(self.failed(&error))
            }
            _ => StatementError::NoAnswer(self.failed(&error)),
        })
    }

    /// Runs a statement whose outcome need not be known.
    async fn rows(&self, statement: &'static str, values: &[&str]) -> Result<Vec<AnyRow>> {
        match self.run(statement, values).await {
            Ok(rows) => Ok(rows),
            Err(StatementError::Empty) => Ok(Vec::new()),
            Err(StatementError::Refused(error) | StatementError::NoAnswer(error)) => Err(error),
        }
    }

    async fn add_namespace(&self, namespace: &str) -> Result<()> {
        if let Err(StatementError::Empty) =
            self.run(ADD_NAMESPACE, &[&self.catalog, namespace]).await
        {
            for statement in [CREATE_TABLES, CREATE_NAMESPACES] {
                // If two writers create a table at once, one fails, and its second try finds the
                // table there.
                if self.rows(statement, &[]).await.is_err() {
                    self.rows(statement, &[]).await?;
                }
            }
        }
        self.rows(ADD_NAMESPACE, &[&self.catalog, namespace]).await.map(drop)
    }
}

/// Joins the levels of a namespace with dots, as the catalog stores it.
fn join_levels(levels: &[String]) -> Result<String> {
    match levels.iter().find(|level| level.contains('.')) {
        Some(level) => Err(Error::invalid(format!(
            "{level:?} cannot be a namespace in a SQL catalog, where a dot separates levels"
        ))),
        None => Ok(levels.join(".")),
    }
}

fn parts(name: &TableName) -> Result<(String, &str)> {
    let (namespace, table) = name.split()?;
    Ok((join_levels(namespace)?, table))
}

#[async_trait]
impl Pointers for SqlPointers {
    async fn current(&self, name: &TableName) -> Result<Option<String>> {
        let (namespace, table) = parts(name)?;
        match self.rows(FIND, &[&self.catalog, &namespace, table]).await?.first() {
            Some(row) if is_table(row) => row
                .try_get("metadata_location")
                .map(Some)
                .map_err(|error| Error::corrupt(error).at(name)),
            Some(_) => Err(Error::unsupported(format!("{name} is a view"))),
            None => Ok(None),
        }
    }

    async fn usual_folder(&self, name: &TableName) -> Result<String> {
        let (namespace, table) = parts(name)?;
        let locations = self.rows(NAMESPACE_FOLDER, &[&self.catalog, &namespace]).await?;
        match (locations.first().and_then(|row| row.try_get::<String, _>(0).ok()), &self.warehouse)
        {
            (Some(folder), _) => Ok(format!("{}/{table}", folder.trim_end_matches('/'))),
            (_, Some(warehouse)) => {
                Ok(format!("{}/{}", warehouse.trim_end_matches('/'), name.levels().join("/")))
            }
            _ => Err(Error::invalid("the catalog has no place for a new table").with_advice(
                message![
                    "Pass ",
                    Setting::CatalogProperty.to("warehouse=URL"),
                    ", or ",
                    Setting::Location,
                    "."
                ],
            )),
        }
    }

    async fn swap(&self, Swap { name, base, location, .. }: Swap<'_>) -> Result<Swapped> {
        let (namespace, table) = parts(name)?;
        let mut values = vec![self.catalog.as_str(), &namespace, table, location];
        values.extend(base.and_then(|base| base.metadata_location.as_deref()));
        if base.is_none() {
            self.add_namespace(&namespace).await?;
        }
        match self.run(if base.is_some() { UPDATE } else { INSERT }, &values).await {
            Ok(changed) if !changed.is_empty() => Ok(Swapped::Yes),
            Ok(_) | Err(StatementError::Empty) => Ok(Swapped::No),
            Err(StatementError::Refused(error)) => Err(error),
            Err(StatementError::NoAnswer(error)) => Ok(Swapped::Unknown(error)),
        }
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        let name = |row: &AnyRow| {
            let [levels, table] = ["table_namespace", "table_name"]
                .map(|column| row.try_get::<String, _>(column).ok());
            TableName::new(levels?.split('.').chain([table?.as_str()])).ok()
        };
        let rows = self.rows(LIST, &[&self.catalog]).await?;
        let names = rows.iter().filter(|row| is_table(row)).filter_map(name);
        Ok(names
            .filter(|name| {
                name.split().is_ok_and(|(levels, _)| levels.starts_with(namespace.levels()))
            })
            .collect())
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let (namespace, table) = parts(name)?;
        self.rows(REMOVE, &[&self.catalog, &namespace, table]).await.map(drop)
    }

    fn namespaces(&self) -> Option<&dyn Namespaces> {
        Some(self)
    }
}

#[async_trait]
impl Namespaces for SqlPointers {
    async fn below(&self, parent: &TableName) -> Result<Vec<String>> {
        let child = |row: &AnyRow| {
            let name = TableName::parse(&row.try_get::<String, _>(0).ok()?).ok()?;
            name.levels().strip_prefix(parent.levels())?.first().cloned()
        };
        Ok(self.rows(NAMESPACES, &[&self.catalog]).await?.iter().filter_map(child).collect())
    }

    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()> {
        let name = join_levels(name.levels())?;
        self.add_namespace(&name).await?;
        for (key, value) in properties {
            self.rows(ADD_PROPERTY, &[&self.catalog, &name, key, value]).await?;
        }
        Ok(())
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        self.rows(REMOVE_NAMESPACE, &[&self.catalog, &join_levels(name.levels())?]).await.map(drop)
    }
}
