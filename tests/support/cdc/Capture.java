import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Properties;
import java.util.function.BiFunction;
import java.util.function.UnaryOperator;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.HeaderConverter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/**
 * Runs the Debezium connectors of plan.json until it is killed, and writes what Kafka Connect would
 * produce to CONNECTOR/RENDERING.jsonl: one message a line, with each byte as one character.
 */
public class Capture {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<org.apache.avro.Schema, Integer> AVRO_IDS = new HashMap<>();

    record Rendering(String converter, String headers, Map<String, String> flatten) {}

    record Connector(Properties settings, Map<String, Rendering> renderings) {}

    record Plan(Map<String, Connector> connectors) {}

    record Output(
            Path file,
            UnaryOperator<SourceRecord> transform,
            BiFunction<Schema, Object, byte[]> converter,
            HeaderConverter headerConverter) {

        void write(SourceRecord original) {
            // A transform may add headers to the record that it is given.
            var record = transform.apply(original.newRecord(
                    original.topic(), original.kafkaPartition(), original.keySchema(), original.key(),
                    original.valueSchema(), original.value(), original.timestamp()));
            if (record == null) {
                return;
            }
            var headers = new LinkedHashMap<String, String>();
            for (var header : record.headers()) {
                var bytes = headerConverter.fromConnectHeader(
                        record.topic(), header.key(), header.schema(), header.value());
                headers.put(header.key(), latin1(bytes));
            }
            var message = new LinkedHashMap<String, Object>();
            message.put("topic", record.topic());
            message.put("headers", headers);
            message.put("key", latin1(converter.apply(record.keySchema(), record.key())));
            message.put("value", latin1(converter.apply(record.valueSchema(), record.value())));
            append(file, message);
        }
    }

    public static void main(String[] args) throws IOException {
        var plan = JSON.readValue(Path.of("plan.json").toFile(), Plan.class);
        for (var connector : plan.connectors().entrySet()) {
            var folder = Files.createDirectories(Path.of(connector.getKey()));
            var outputs = connector.getValue().renderings().entrySet().stream()
                    .map(each -> output(folder.resolve(each.getKey() + ".jsonl"), each.getValue()))
                    .toList();
            var engine = DebeziumEngine.create(Connect.class)
                    .using(connector.getValue().settings())
                    .using((success, message, error) -> fail(message, error))
                    .notifying((events, committer) -> {
                        for (var event : events) {
                            var record = event.value();
                            outputs.forEach(output -> output.write(record));
                            append(folder.resolve("topics.jsonl"), record.topic());
                            committer.markProcessed(event);
                        }
                        committer.markBatchFinished();
                    })
                    .build();
            new Thread(engine).start();
        }
    }

    static void fail(String message, Throwable error) {
        new RuntimeException("A connector ended: " + message, error).printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    static Output output(Path file, Rendering rendering) {
        UnaryOperator<SourceRecord> transform = record -> record;
        if (rendering.flatten() != null) {
            var flatten = new ExtractNewRecordState<SourceRecord>();
            flatten.configure(rendering.flatten());
            transform = flatten::apply;
        }
        var headers = rendering.headers() == null ? new SimpleHeaderConverter() : json(rendering.headers());
        if (rendering.converter().equals("avro")) {
            var data = new AvroData(100);
            return new Output(file, transform, (schema, value) -> avro(data, schema, value), headers);
        }
        var json = json(rendering.converter());
        return new Output(file, transform, (schema, value) -> json.fromConnectData("", schema, value), headers);
    }

    static JsonConverter json(String kind) {
        var converter = new JsonConverter();
        converter.configure(
                Map.of("schemas.enable", kind.equals("schemas"), "replace.null.with.default", false), false);
        return converter;
    }

    /** Confluent's framing: a zero byte, the id of the schema, and the record. */
    static synchronized byte[] avro(AvroData data, Schema schema, Object value) {
        if (value == null) {
            return null;
        }
        var record = (GenericRecord) data.fromConnectData(schema, value);
        if (AVRO_IDS.putIfAbsent(record.getSchema(), AVRO_IDS.size() + 1) == null) {
            append(Path.of("avro-schemas.jsonl"), record.getSchema().toString());
        }
        var bytes = new ByteArrayOutputStream();
        bytes.writeBytes(ByteBuffer.allocate(5).putInt(1, AVRO_IDS.get(record.getSchema())).array());
        try {
            var encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
            new GenericDatumWriter<GenericRecord>(record.getSchema()).write(record, encoder);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return bytes.toByteArray();
    }

    static String latin1(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.ISO_8859_1);
    }

    static void append(Path file, Object value) {
        try {
            var line = JSON.writeValueAsString(value) + "\n";
            Files.writeString(file, line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
