//! Record batches to and from the pieces of an Arrow IPC stream.

use std::cell::Cell;
use std::fmt::Display;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::marked_schema;
use calve_core::{Error, Result};
use futures::stream::{self, BoxStream, LocalBoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use js_sys::Uint8Array;

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the IPC decoder was running. A panic hook calls this.
pub fn was_decoding() -> bool {
    IS_DECODING.take()
}

pub fn malformed(why: impl Display) -> Error {
    Error::bad_input(format!("the rows are not a whole Arrow IPC stream: {why}"))
        .with_hint("With apache-arrow, use tableToIPC(table, \"stream\").")
}

/// Encodes an IPC stream, as one piece for each batch and one for the end. The first piece also has
/// the schema.
pub fn encode(
    schema: &Schema,
    batches: BoxStream<'static, Result<RecordBatch>>,
) -> Result<impl Stream<Item = Result<Uint8Array>> + use<>> {
    let schema = marked_schema(schema)?;
    let writer = StreamWriter::try_new(Vec::new(), &schema);
    let batches = batches.map(move |batch| conform(&batch?, &schema, Matching::Id));
    let start = Some((writer.map_err(Error::internal)?, batches));
    Ok(stream::try_unfold(start, |state| async {
        let Some((mut writer, mut batches)) = state else { return Ok(None) };
        let batch = batches.try_next().await?;
        match &batch {
            Some(batch) => writer.write(batch),
            None => writer.finish(),
        }
        .map_err(Error::internal)?;
        let piece = Uint8Array::from(&writer.get_ref()[..]);
        writer.get_mut().clear();
        Ok(Some((piece, batch.map(|_| (writer, batches)))))
    }))
}

/// Decodes the batches of one IPC stream, which may be cut into `pieces` anywhere.
pub fn decode(
    pieces: LocalBoxStream<'static, Result<Vec<u8>>>,
) -> impl Stream<Item = Result<RecordBatch>> {
    let start = (StreamDecoder::new(), Buffer::default(), pieces);
    stream::try_unfold(start, |(mut decoder, mut piece, mut pieces)| async {
        loop {
            IS_DECODING.set(true);
            let decoded = decoder.decode(&mut piece);
            IS_DECODING.set(false);
            if let Some(batch) = decoded.map_err(malformed)? {
                return Ok(Some((batch, (decoder, piece, pieces))));
            }
            let Some(next) = pieces.try_next().await? else { break };
            piece = Buffer::from_vec(next);
        }
        match decoder.schema() {
            None => Err(malformed("they do not start with a schema")),
            Some(_) => decoder.finish().map(|()| None).map_err(|_| malformed("they end early")),
        }
    })
}
