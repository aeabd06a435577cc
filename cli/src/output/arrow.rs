//! Writes rows as an Arrow IPC stream.

use std::io::{self, IoSlice, Write};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc as ipc;
use arrow_ipc::writer::{
    DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteOptions, write_message,
};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::marked_schema;
use calve_core::{Error, Result};

use crate::Failure;

/// Each buffer is padded to a multiple of this length.
const PADDING: [u8; 64] = [0; 64];

/// An IPC stream encoder that owns no writer, so that a batch goes to the output without a copy.
pub struct ArrowStream {
    schema: SchemaRef,
    /// The schema message, until it is written.
    header: Option<EncodedData>,
    dictionaries: DictionaryTracker,
}

impl ArrowStream {
    pub fn new(schema: &Schema) -> Result<Self> {
        let schema = marked_schema(schema)?;
        let mut dictionaries = DictionaryTracker::new(false);
        let header = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
            &schema,
            &mut dictionaries,
            &IpcWriteOptions::default(),
        );
        Ok(Self { schema, header: Some(header), dictionaries })
    }

    pub fn write(&mut self, out: &mut impl Write, batch: &RecordBatch) -> Result<(), Failure> {
        let batch = conform(batch, &self.schema, Matching::Id)?;
        let options = IpcWriteOptions::default();
        let in_place = batch.columns().iter().map(|column| buffers_in_place(column));
        if let Some(buffers) = in_place.collect::<Option<Vec<_>>>().map(|columns| columns.concat())
        {
            self.write_with_schema(out, Some(encode_batch_header(&batch, &buffers)))?;
            return Ok(write_buffers(out, &buffers)?);
        }
        let (_, message) = IpcDataGenerator::default()
            .encode(&batch, &mut self.dictionaries, &options, &mut Default::default())
            .map_err(Error::internal)?;
        self.write_with_schema(out, Some(message))
    }

    pub fn finish(mut self, out: &mut impl Write) -> Result<(), Failure> {
        const END_OF_STREAM: [u8; 8] = [255, 255, 255, 255, 0, 0, 0, 0];
        self.write_with_schema(out, None)?;
        Ok(out.write_all(&END_OF_STREAM)?)
    }

    fn write_with_schema(
        &mut self,
        out: &mut impl Write,
        message: Option<EncodedData>,
    ) -> Result<(), Failure> {
        for message in self.header.take().into_iter().chain(message) {
            match write_message(&mut *out, message, &IpcWriteOptions::default()) {
                Err(ArrowError::IoError(_, error)) => return Err(error.into()),
                other => other.map_err(Error::internal)?,
            };
        }
        Ok(())
    }
}

/// Returns the buffers of `column`, if they can be written without a copy. `arrow-ipc` first copies
/// a batch into one buffer, which is up to a tenth of the work of a scan.
fn buffers_in_place(column: &dyn Array) -> Option<Vec<Buffer>> {
    let validity = column.nulls().map(|nulls| nulls.inner().sliced()).unwrap_or_default();
    Some(match column.data_type() {
        DataType::Boolean => vec![validity, column.as_boolean().values().sliced()],
        DataType::Utf8 => {
            let (offsets, text, _) = column.as_string::<i32>().clone().into_parts();
            let end = (offsets[0] == 0).then(|| offsets[column.len()] as usize)?;
            vec![validity, offsets.into_inner().into_inner(), text.slice_with_length(0, end)]
        }
        ty if ty.is_primitive() => vec![validity, column.to_data().buffers()[0].clone()],
        _ => return None,
    })
}

fn padding(buffer: &Buffer) -> &'static [u8] {
    &PADDING[..buffer.len().next_multiple_of(PADDING.len()) - buffer.len()]
}

/// Encodes the record batch message that goes before the `buffers` of `batch`.
fn encode_batch_header(batch: &RecordBatch, buffers: &[Buffer]) -> EncodedData {
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let mut length = 0;
    let spans = Vec::from_iter(buffers.iter().map(|buffer| {
        let start = length;
        length += (buffer.len() + padding(buffer).len()) as i64;
        ipc::Buffer::new(start, buffer.len() as i64)
    }));
    let nodes = batch.columns().iter();
    let nodes =
        nodes.map(|column| ipc::FieldNode::new(column.len() as i64, column.null_count() as i64));
    let header = ipc::RecordBatchArgs {
        length: batch.num_rows() as i64,
        nodes: Some(builder.create_vector(&Vec::from_iter(nodes))),
        buffers: Some(builder.create_vector(&spans)),
        ..Default::default()
    };
    let message = ipc::MessageArgs {
        version: ipc::MetadataVersion::V5,
        header_type: ipc::MessageHeader::RecordBatch,
        header: Some(ipc::RecordBatch::create(&mut builder, &header).as_union_value()),
        bodyLength: length,
        custom_metadata: None,
    };
    let message = ipc::Message::create(&mut builder, &message);
    builder.finish(message, None);
    EncodedData { ipc_message: builder.finished_data().to_vec(), arrow_data: Vec::new() }
}

fn write_buffers(out: &mut impl Write, buffers: &[Buffer]) -> io::Result<()> {
    let parts = buffers.iter().flat_map(|buffer| [buffer.as_slice(), padding(buffer)]);
    let mut parts = Vec::from_iter(parts.filter(|part| !part.is_empty()).map(IoSlice::new));
    let mut remaining = &mut parts[..];
    while !remaining.is_empty() {
        match out.write_vectored(remaining) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut remaining, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
