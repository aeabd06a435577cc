//! A REST catalog's namespaces, and what is in them.

use std::collections::BTreeMap;

use ::http::Method;
use async_trait::async_trait;
use calve_core::{ErrorKind, Result};
use calve_table::{Namespaces, TableName};
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, encode};
use super::http::Call;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Listing {
    next_page_token: Option<String>,
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<Identifier>>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

impl Client {
    /// Creates a namespace and its parents, where they are missing.
    pub async fn ensure_namespace(
        &self,
        levels: &[String],
        properties: &BTreeMap<String, String>,
    ) -> Result<()> {
        let url =
            format!("{}/{}", self.namespaces_url().await?, self.encode_namespace(levels).await?);
        if self.send(Call::new(Method::GET, url), None).await?.status != 404 {
            return Ok(());
        }
        for depth in 1..=levels.len() {
            let leaf_properties = Some(properties.clone()).filter(|_| depth == levels.len());
            let call = Call::post(
                self.namespaces_url().await?,
                &json!({"namespace": levels[..depth], "properties": leaf_properties.unwrap_or_default()}),
            );
            let reply = self.send(call, None).await?;
            if depth == levels.len() && !reply.status.is_success() && reply.status != 409 {
                return Err(self
                    .http
                    .refusal(&reply)
                    .at(format!("creating the namespace {}", levels.join("."))));
            }
        }
        Ok(())
    }

    /// Every page of a listing. `url` ends in `?` or `&`.
    async fn pages(&self, url: String) -> Result<Vec<Listing>> {
        let size = self
            .settings()
            .await?
            .get("rest-page-size")
            .map(|size| format!("&pageSize={}", encode(size)));
        let mut pages = Vec::new();
        let mut token = String::new();
        loop {
            let url =
                format!("{url}pageToken={}{}", encode(&token), size.as_deref().unwrap_or_default());
            let page: Listing =
                self.http.success(&self.send(Call::new(Method::GET, url), None).await?)?;
            let next =
                page.next_page_token.clone().filter(|next| !next.is_empty() && *next != token);
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            token = next;
        }
    }

    /// The tables directly in a namespace, and the namespaces directly below it.
    pub async fn children(&self, levels: &[String]) -> Result<(Vec<String>, Vec<Vec<String>>)> {
        let url = self.namespaces_url().await?;
        let (tables, below) = if levels.is_empty() {
            (Vec::new(), self.pages(format!("{url}?")).await?)
        } else {
            let tables = self.pages(format!("{}?", self.tables_url(levels).await?)).await?;
            match self
                .pages(format!("{url}?parent={}&", self.encode_namespace(levels).await?))
                .await
            {
                // A catalog with one level of namespaces, such as Glue, refuses to list nested
                // namespaces.
                Err(error) if error.kind() != ErrorKind::Io => (tables, Vec::new()),
                below => (tables, below?),
            }
        };
        let tables =
            tables.into_iter().flat_map(|page| page.identifiers).flatten().map(|table| table.name);
        let below = below.into_iter().flat_map(|page| page.namespaces).flatten();
        Ok((
            tables.collect(),
            below.filter(|child| child.len() > levels.len() && child.starts_with(levels)).collect(),
        ))
    }
}

#[async_trait]
impl Namespaces for Client {
    async fn below(&self, parent: &TableName) -> Result<Vec<String>> {
        let below = match self.children(parent.levels()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other?.1,
        };
        Ok(below.into_iter().map(|mut levels| levels.swap_remove(parent.levels().len())).collect())
    }

    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()> {
        self.ensure_namespace(name.levels(), properties).await
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let url = format!(
            "{}/{}",
            self.namespaces_url().await?,
            self.encode_namespace(name.levels()).await?
        );
        let reply = self.send(Call::new(Method::DELETE, url), None).await?;
        if reply.status.is_success() { Ok(()) } else { Err(self.http.refusal(&reply).at(name)) }
    }
}
