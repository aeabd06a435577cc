//! The routes that the page's catalog and store call. `calve-browser` is the only client.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, TableMetadata};
use calve_table::{Outcome, TableState};
use http_range::HttpRange;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tables::{NamedTable, Tables, check_new_file, check_update};
use crate::spelling::as_flag;

/// Uploads are limited because the page and the server both hold the whole file in memory.
const MAX_UPLOAD_BYTES: usize = 1 << 30;

type SharedTables = State<Arc<Tables>>;
type Reply = Result<Response, ErrorResponse>;

struct ErrorResponse {
    status: StatusCode,
    error: Error,
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::InvalidArgument | ErrorKind::Unsupported => StatusCode::FORBIDDEN,
            // Not a 5xx status, which in reply to a commit means that the commit may have landed.
            _ => StatusCode::FAILED_DEPENDENCY,
        };
        Self { status, error }
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let error = self.error.spelled(as_flag);
        let hint = error.hint().map(|hint| format!(". {hint}")).unwrap_or_default();
        (self.status, format!("{error}{hint}")).into_response()
    }
}

pub fn routes(tables: Arc<Tables>) -> Router {
    Router::new()
        .route("/tables", get(list_tables))
        .route("/metadata", get(load_metadata))
        .route(
            "/file",
            get(read_file).put(create_file).layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES)),
        )
        .route("/commit", post(commit))
        .with_state(tables)
}

#[derive(Deserialize)]
struct TableQuery {
    table: String,
    /// The location of the metadata file that the page has.
    known: Option<String>,
}

#[derive(Deserialize)]
struct FileQuery {
    table: String,
    location: String,
}

#[derive(Deserialize)]
struct CommitRequest {
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

#[derive(Serialize)]
struct MetadataResponse<'a> {
    location: Option<&'a str>,
    read_only: Option<String>,
    allows_writes: bool,
    metadata: &'a TableMetadata,
}

fn metadata_response(tables: &Tables, state: &TableState) -> Response {
    let response = MetadataResponse {
        location: state.metadata_location.as_deref(),
        read_only: state.read_only.as_ref().map(|error| error.spelled(as_flag).to_string()),
        allows_writes: tables.allows_writes,
        metadata: &state.metadata,
    };
    Json(response).into_response()
}

async fn list_tables(State(tables): SharedTables) -> Reply {
    Ok(Json(json!(tables.list().await?)).into_response())
}

async fn load_metadata(State(tables): SharedTables, Query(query): Query<TableQuery>) -> Reply {
    let table = tables.load_latest(&query.table).await?.table;
    if table.metadata_location() == query.known.as_deref() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(metadata_response(&tables, table.state()))
}

async fn read_file(
    State(tables): SharedTables,
    method: Method,
    headers: HeaderMap,
    Query(query): Query<FileQuery>,
) -> Reply {
    let location = &query.location;
    let table = tables.load_for_reading(&query.table, location).await?;
    let range = headers.get(header::RANGE);
    if range.is_none() && method == Method::GET {
        return Ok(table.files().get(location).await?.into_response());
    }
    let Some(size) = table.files().size(location).await? else {
        return Err(Error::new(ErrorKind::NotFound, format!("{location} does not exist")).into());
    };
    let Some(range) = range else { return Ok([(header::CONTENT_LENGTH, size)].into_response()) };
    let Ok(&[HttpRange { start, length }]) =
        HttpRange::parse_bytes(range.as_bytes(), size).as_deref()
    else {
        return Ok(StatusCode::RANGE_NOT_SATISFIABLE.into_response());
    };
    let range = start..start + length;
    let content_range =
        [(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", range.end.saturating_sub(1)))];
    let bytes = table.files().get_ranges(location, &[range]).await?.swap_remove(0);
    Ok((StatusCode::PARTIAL_CONTENT, content_range, bytes).into_response())
}

async fn create_file(
    State(tables): SharedTables,
    Query(query): Query<FileQuery>,
    bytes: Bytes,
) -> Reply {
    let table = tables.load_for_writing(&query.table).await?.table;
    check_new_file(&table, &query.location)?;
    table.files().create(&query.location, bytes).await?;
    Ok(StatusCode::CREATED.into_response())
}

/// Makes one commit attempt. After a conflict, the page's commit loop retries.
async fn commit(
    State(tables): SharedTables,
    Query(query): Query<TableQuery>,
    Json(commit): Json<CommitRequest>,
) -> Reply {
    let NamedTable { name, table } = tables.load_for_writing(&query.table).await?;
    commit.updates.iter().try_for_each(|update| check_update(&table, update))?;
    let conflict = || Error::new(ErrorKind::Conflict, "the table has changed").into();
    if table.metadata_location() != query.known.as_deref() {
        return Err(conflict());
    }
    // The attempt runs as a task, so that it finishes even if the page is closed.
    let catalog = tables.catalog.clone();
    let attempt = tokio::spawn(async move {
        let base = Some(table.state());
        let CommitRequest { requirements, updates } = commit;
        let outcome = catalog.commit(&name, base, &requirements, &updates).await?;
        // A commit that may have been replaced is reported as a conflict, because the page then
        // looks for its commit in the table.
        Ok::<_, Error>(match &outcome {
            Outcome::Committed(state)
                if matches!(catalog.settle(&name, state).await, Ok(Some(_))) =>
            {
                Outcome::Conflict
            }
            _ => outcome,
        })
    });
    match attempt.await.unwrap_or_else(|error| Ok(Outcome::Unknown(Error::internal(error))))? {
        Outcome::Committed(state) => Ok(metadata_response(&tables, &state)),
        Outcome::Conflict => Err(conflict()),
        Outcome::Unknown(error) => Err(ErrorResponse { status: StatusCode::BAD_GATEWAY, error }),
    }
}
