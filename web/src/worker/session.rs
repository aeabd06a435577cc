//! The open table, and the answers that need only its metadata file.

use std::sync::Arc;

use calve_browser::{JsHost, ServerCatalog, folder_catalog, url_catalog};
use calve_core::iceberg::spec::{NestedField, PrimitiveType, Type};
use calve_core::syntax::format_type;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{At, Catalog, Context, Table, TableName, inspect, metadata_file};
use js_sys::Array;
use wasm_bindgen::prelude::*;

use super::timeline::Timeline;
use super::{Answer, Answerer, Cached, page_of, to_answer};
use crate::protocol::{Column, FOLDER, Head, MetadataQuestion, Question, Request, SAMPLE};

#[derive(Default)]
pub struct Session {
    server: Arc<ServerCatalog>,
    folder: Option<Arc<dyn Catalog>>,
    pub(super) sample: Option<Arc<dyn Catalog>>,
    /// The open table, keyed by the name that the page uses.
    table: Cached<String, Table>,
    /// The version that the page last said it shows.
    shown_version: String,
    /// The timeline, keyed by table name and metadata file.
    timeline: Cached<String, Timeline>,
}

pub(super) fn context() -> Context {
    Context::new(Arc::new(JsHost))
}

pub(super) fn point(table: &Table, text: &str) -> Result<At> {
    if text.trim().is_empty() { Ok(At::Current) } else { table.parse_at(text.trim()) }
}

pub(super) fn version(table: &Table) -> String {
    table.metadata_location().unwrap_or_default().to_owned()
}

pub(super) fn column(field: &NestedField) -> Column {
    use PrimitiveType as T;
    let is_number = matches!(
        *field.field_type,
        Type::Primitive(T::Int | T::Long | T::Float | T::Double | T::Decimal { .. })
    );
    let name = field.name.clone();
    let ty = format_type(&field.field_type);
    Column { id: Some(field.id), name, ty, is_number, is_required: field.required }
}

fn no_folder() -> Error {
    Error::new(ErrorKind::NotFound, "this table was in a folder that you picked")
        .with_hint("A browser forgets folders, so pick it again.")
}

impl Session {
    fn is_served(request: &Request) -> bool {
        let is_other =
            [FOLDER, SAMPLE, "http://", "https://"].map(|p| request.table.starts_with(p));
        request.is_served && !is_other.contains(&true)
    }

    fn address(&self, request: &Request) -> Result<(Arc<dyn Catalog>, TableName)> {
        let name = |path: &str| TableName::new(path.split('/').filter(|level| !level.is_empty()));
        match (request.table.strip_prefix(FOLDER), &self.sample) {
            (Some(path), _) => Ok((self.folder.clone().ok_or_else(no_folder)?, name(path)?)),
            (_, Some(sample)) if request.table == SAMPLE => Ok((sample.clone(), name("")?)),
            _ if Self::is_served(request) => Ok((self.server.clone(), name(&request.table)?)),
            _ => {
                let base = js_sys::Reflect::get(&js_sys::global(), &"location".into());
                let base = base.unwrap_or_default().unchecked_into::<js_sys::Object>().to_string();
                Ok((url_catalog(&request.table, &String::from(base), &context())?, name("")?))
            }
        }
    }

    /// Returns the table of `request`, at a version at least as new as the version that the page
    /// shows.
    pub(super) async fn table(&mut self, request: &Request) -> Result<&mut Table> {
        let address = self.address(request);
        let mut is_new = false;
        let load = async {
            is_new = true;
            let (catalog, name) = address?;
            Table::load(catalog, name, &context()).await?.ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("there is no table at {}", request.table))
            })
        };
        let table = self.table.get(request.table.clone(), load).await?;
        let is_behind = request.version != self.shown_version && request.version != version(table);
        if !is_new && (is_behind || request.question == Question::Metadata(MetadataQuestion::Head))
        {
            table.refresh().await?;
        }
        self.shown_version.clone_from(&request.version);
        Ok(table)
    }

    async fn names(&self, request: &Request) -> Result<Vec<String>> {
        let prefix = if request.table.starts_with(FOLDER) { FOLDER } else { "" };
        let names = self.address(request)?.0.list(&TableName::default()).await?;
        Ok(names.iter().map(|name| format!("{prefix}{}", name.levels().join("/"))).collect())
    }

    fn use_folder(&mut self, files: &Array) {
        let pairs = files.iter().map(JsValue::unchecked_into::<Array>);
        let pairs = pairs.map(|pair| {
            (pair.get(0).as_string().unwrap_or_default(), pair.get(1).unchecked_into())
        });
        self.folder = Some(folder_catalog(pairs, &context()));
        (self.table, self.timeline) = Default::default();
    }

    async fn about(&mut self, request: &Request, question: &MetadataQuestion) -> Result<Answer> {
        let table = self.table(request).await?.clone();
        let metadata = table.metadata();
        let version = version(&table);
        if *question == MetadataQuestion::Head && version == request.version {
            return to_answer(&());
        }
        let key = format!("{} {version}", request.table);
        let timeline = self.timeline.get(key, async { Ok(Timeline::of(&table)) }).await?;
        match question {
            MetadataQuestion::Timeline => page_of(request, &timeline.commits, Ok),
            MetadataQuestion::Snapshot(at) => {
                let id = table.resolve(&point(&table, at)?)?.0.map(|found| found.snapshot_id());
                let mut all = timeline.commits.iter().map(|commit| &commit.snapshot);
                let mut found = all.find(|snapshot| Some(snapshot.snapshot_id.0) == id).cloned();
                inspect::read_positions(&table, found.as_mut_slice()).await?;
                to_answer(&found)
            }
            MetadataQuestion::Columns => {
                let readable =
                    metadata.schema().as_struct().fields().iter().map(|field| column(field));
                let others =
                    metadata.unsupported_columns(metadata.schema().schema_id()).iter().cloned();
                let others = others.map(|(name, ty)| Column {
                    id: None,
                    name,
                    ty,
                    is_number: false,
                    is_required: false,
                });
                page_of(request, &Vec::from_iter(readable.chain(others)), Ok)
            }
            MetadataQuestion::Schemas => page_of(request, &inspect::schemas(&table), Ok),
            MetadataQuestion::Refs => page_of(request, &inspect::refs(&table), Ok),
            _ => {
                let is_open = Self::is_served(request) && self.server.allows_writes();
                to_answer(&Head {
                    version,
                    overview: inspect::overview(&table),
                    can_write: (is_open || request.table == SAMPLE)
                        && table.check_writable().is_ok(),
                    is_live: ![FOLDER, SAMPLE].iter().any(|kind| request.table.starts_with(kind))
                        && !metadata_file::contains_extension(&request.table),
                    points: timeline.points(&table),
                    series: Timeline::series(&table),
                    lanes: timeline.lanes,
                })
            }
        }
    }
}

impl Answerer for Session {
    async fn answer(&mut self, request: &Request, attachment: JsValue) -> Result<Answer> {
        match &request.question {
            Question::Metadata(MetadataQuestion::UseFolder) => {
                self.use_folder(attachment.unchecked_ref());
                to_answer(&())
            }
            Question::Metadata(MetadataQuestion::Open) => {
                self.table(request).await.and_then(|_| to_answer(&()))
            }
            Question::Metadata(MetadataQuestion::Tables) => {
                page_of(request, &self.names(request).await?, Ok)
            }
            Question::Metadata(question) => self.about(request, question).await,
            _ => Err(Error::internal("this worker reads only metadata")),
        }
    }
}
