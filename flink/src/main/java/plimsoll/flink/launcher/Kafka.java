package plimsoll.flink.launcher;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.RetriableException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.types.Row;

/** Tables in Kafka, through the cluster's flink-sql-connector-kafka. Other jobs never load this class. */
final class Kafka {
    private Kafka() {}

    static DataStream<Row> read(StreamExecutionEnvironment env, ObjectNode table, TypeInformation<Row> type) {
        checkBeforeSubmitting(table);
        WatermarkStrategy<Row> watermarks =
                new KafkaWatermarks(Duration.ofMillis(table.path("event_time").path("idle_ms").asLong()));
        String name = table.get("table").asText();
        return env.fromSource(new KafkaInput(table), Alignment.of(watermarks, table), name, type);
    }

    /** Each line comes with its key. */
    static DataStreamSink<?> write(DataStream<Tuple2<String, String>> lines, ObjectNode table, JsonNode job) {
        checkBeforeSubmitting(table);
        return lines.sinkTo(new KafkaOutput(table, job));
    }

    private static void checkBeforeSubmitting(JsonNode table) {
        try (Brokers brokers = new Brokers(table)) {
            new Topics(table).requireIn(brokers);
        } catch (RetriableException unanswered) {
            // The job waits for its brokers, and its tasks ask again.
        }
    }
}
