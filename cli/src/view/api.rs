//! The routes that the page's catalog and store call. `calve-browser` is their only client.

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

use super::tables::{Tables, check_new_file, check_update};
use crate::spelling::as_flag;

/// The page holds a file that it adds whole in memory, and so does the server.
const LARGEST_UPLOAD: usize = 1 << 30;

type Shared = State<Arc<Tables>>;
type Reply = Result<Response, Refusal>;

struct Refusal(StatusCode, Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::InvalidArgument | ErrorKind::Unsupported => StatusCode::FORBIDDEN,
            // Not a 5xx, which after a commit means that it may have landed.
            _ => StatusCode::FAILED_DEPENDENCY,
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = self.1.spelled(as_flag);
        let hint = error.hint().map(|hint| format!(". {hint}")).unwrap_or_default();
        (self.0, format!("{error}{hint}")).into_response()
    }
}

pub fn routes(tables: Arc<Tables>) -> Router {
    Router::new()
        .route("/tables", get(list))
        .route("/metadata", get(metadata))
        .route("/file", get(read).put(create).layer(DefaultBodyLimit::max(LARGEST_UPLOAD)))
        .route("/commit", post(commit))
        .with_state(tables)
}

#[derive(Deserialize)]
struct OfTable {
    table: String,
    /// The location of the metadata file that the page has.
    known: Option<String>,
}

#[derive(Deserialize)]
struct OfFile {
    table: String,
    location: String,
}

#[derive(Deserialize)]
struct Commit {
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

#[derive(Serialize)]
struct Version<'a> {
    location: Option<&'a str>,
    read_only: Option<String>,
    allows_writes: bool,
    metadata: &'a TableMetadata,
}

fn version(tables: &Tables, state: &TableState) -> Response {
    let version = Version {
        location: state.metadata_location.as_deref(),
        read_only: state.read_only.as_ref().map(|error| error.spelled(as_flag).to_string()),
        allows_writes: tables.allows_writes,
        metadata: &state.metadata,
    };
    Json(version).into_response()
}

async fn list(State(tables): Shared) -> Reply {
    Ok(Json(json!(tables.list().await?)).into_response())
}

async fn metadata(State(tables): Shared, Query(of): Query<OfTable>) -> Reply {
    let (_, table) = tables.newest(&of.table).await?;
    if table.metadata_location() == of.known.as_deref() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(version(&tables, table.state()))
}

async fn read(
    State(tables): Shared,
    method: Method,
    headers: HeaderMap,
    Query(of): Query<OfFile>,
) -> Reply {
    let (table, location) = (tables.for_reading(&of.table, &of.location).await?, &of.location);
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
    let place =
        [(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", range.end.saturating_sub(1)))];
    let bytes = table.files().get_ranges(location, &[range]).await?.swap_remove(0);
    Ok((StatusCode::PARTIAL_CONTENT, place, bytes).into_response())
}

async fn create(State(tables): Shared, Query(of): Query<OfFile>, bytes: Bytes) -> Reply {
    let (_, table) = tables.for_writing(&of.table).await?;
    check_new_file(&table, &of.location)?;
    table.files().create(&of.location, bytes).await?;
    Ok(StatusCode::CREATED.into_response())
}

/// Makes one attempt. After a conflict, it is the page's commit loop that tries again.
async fn commit(
    State(tables): Shared,
    Query(of): Query<OfTable>,
    Json(commit): Json<Commit>,
) -> Reply {
    let (name, table) = tables.for_writing(&of.table).await?;
    commit.updates.iter().try_for_each(|update| check_update(&table, update))?;
    let conflict = || Error::new(ErrorKind::Conflict, "the table has changed").into();
    if table.metadata_location() != of.known.as_deref() {
        return Err(conflict());
    }
    // As a task, it ends even if the page is closed.
    let catalog = tables.catalog.clone();
    let attempt = tokio::spawn(async move {
        let (base, Commit { requirements, updates }) = (Some(table.state()), commit);
        let outcome = catalog.commit(&name, base, &requirements, &updates).await?;
        // After a conflict the page looks for its commit, which may have been replaced.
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
        Outcome::Committed(state) => Ok(version(&tables, &state)),
        Outcome::Conflict => Err(conflict()),
        Outcome::Unknown(error) => Err(Refusal(StatusCode::BAD_GATEWAY, error)),
    }
}
