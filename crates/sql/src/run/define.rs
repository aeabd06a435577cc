//! The statements that change catalogs and databases, and that drop or alter tables.

use calve_connect::absolute_location;
use calve_core::{Error, ErrorKind, Result};
use calve_table::Table;

use crate::Session;
use crate::catalogs::{Address, missing_table, path_of};
use crate::error::{Place, mistake};
use crate::syntax::{Kind, Name};

pub(super) fn missing_database(name: &Name) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no database {name}")).placed(name.at())
}

impl Session {
    pub(crate) async fn run_ddl(&mut self, kind: Kind) -> Result<String> {
        match kind {
            Kind::CreateCatalog { name, if_not_exists, options } => {
                match self.catalogs.find(&name.value) {
                    None => self.catalogs.create(&name.value, options)?,
                    Some(_) if if_not_exists => {}
                    Some(catalog) => {
                        return Err(mistake(
                            name.span.start,
                            format!("the catalog {catalog} already exists"),
                        ));
                    }
                }
            }
            Kind::DropCatalog { name, if_exists } => match self.catalogs.find(&name.value) {
                Some(catalog) => self.catalogs.remove(&catalog)?,
                None if if_exists => {}
                None => {
                    return Err(mistake(
                        name.span.start,
                        format!("there is no catalog {}", name.value),
                    ));
                }
            },
            Kind::UseCatalog(name) => self.catalogs.enter(&name)?,
            Kind::Use(name) => self.use_database(&name).await?,
            Kind::CreateDatabase { name, if_not_exists, mut properties } => {
                if let Some(location) = properties.get_mut("location") {
                    *location = absolute_location(location)?;
                }
                match self.catalogs.namespace(&name).await? {
                    (_, address, false) => {
                        address.namespaces()?.create(&address.name, &properties).await?;
                        return Ok(format!("created database {}", address.name));
                    }
                    _ if if_not_exists => {}
                    _ => {
                        return Err(mistake(
                            name.at(),
                            format!("the database {name} already exists"),
                        ));
                    }
                }
            }
            Kind::DropDatabase { name, if_exists, cascade } => {
                match self.catalogs.namespace(&name).await? {
                    (_, address, true) => return self.drop_database(&address, cascade).await,
                    _ if if_exists => {}
                    _ => return Err(missing_database(&name)),
                }
            }
            Kind::DropTable { name, if_exists, purge } => {
                return self.drop_table(&name, if_exists, purge).await;
            }
            Kind::AlterTable { name, if_exists, alterations } => {
                match self.catalogs.look_up(&name).await? {
                    (_, Some(mut table)) => {
                        table.alter(&alterations).await?;
                        return Ok(format!("altered {name}"));
                    }
                    _ if if_exists => {}
                    (address, None) => return Err(missing_table(&name, &address)),
                }
            }
            _ => return Err(Error::internal("the statement defines nothing")),
        }
        Ok(String::new())
    }

    /// Runs `USE`. As in Spark, `name` may also be a catalog.
    async fn use_database(&mut self, name: &Name) -> Result<()> {
        let found = self.catalogs.namespace(name).await;
        if let [only] = &name.0[..]
            && self.catalogs.find(&only.value).is_some()
            && !matches!(found, Ok((.., true)))
        {
            return self.catalogs.enter(only);
        }
        let (catalog, address, exists) = found?;
        if !exists && address.name.levels() != ["default"] {
            return Err(missing_database(name));
        }
        self.catalogs.current = catalog;
        self.catalogs.database = address.name;
        Ok(())
    }

    async fn drop_database(&self, address: &Address, cascade: bool) -> Result<String> {
        let Address { catalog, name } = address;
        let tables = catalog.list(name).await?;
        if let (Some(table), false) = (tables.first(), cascade) {
            return Err(Error::invalid(format!("the database {name} still has the table {table}"))
                .with_hint("Add CASCADE to drop its tables too."));
        }
        for table in tables {
            if let Some(table) = Table::load(catalog.clone(), table, &self.context).await? {
                table.drop_table(catalog.needs_purge()).await?;
            }
        }
        address.namespaces()?.remove(name).await.map(|()| format!("dropped database {name}"))
    }

    async fn drop_table(&mut self, name: &Name, if_exists: bool, purge: bool) -> Result<String> {
        if let Some(index) = self.sources.iter().position(|source| source.matches_name(name)) {
            self.sources.remove(index);
            return Ok(String::new());
        }
        // A script may start by dropping its source tables, before it has a catalog.
        let has_no_catalog =
            name.0.len() == 1 && self.catalogs.root(&self.catalogs.current).is_err();
        if if_exists && has_no_catalog && path_of(name).is_none() {
            return Ok(String::new());
        }
        match self.catalogs.look_up(name).await? {
            (address, Some(table)) => {
                let purge = purge || address.catalog.needs_purge();
                table.drop_table(purge).await?;
                Ok(format!(
                    "dropped {name}, {}",
                    if purge { "with its files" } else { "and kept its files" }
                ))
            }
            _ if if_exists => Ok(String::new()),
            (address, None) => Err(missing_table(name, &address)),
        }
    }
}
