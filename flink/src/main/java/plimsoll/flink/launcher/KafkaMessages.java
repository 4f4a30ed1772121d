package plimsoll.flink.launcher;

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.connector.source.SourceOutput;
import org.apache.flink.connector.base.source.reader.RecordEmitter;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplitState;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.record.TimestampType;
import org.apache.flink.metrics.Counter;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.types.Row;

/** Turns a reader's messages into rows, and keeps each partition's place. */
final class KafkaMessages implements RecordEmitter<ConsumerRecord<byte[], byte[]>, Row, KafkaPartitionSplitState> {
    private final JsonNode table;
    private final Counter messagesRead;
    private final Map<TopicPartition, Decoder> decoders = new HashMap<>();

    KafkaMessages(JsonNode table, Counter messagesRead) {
        this.table = table;
        this.messagesRead = messagesRead;
    }

    @Override
    public void emitRecord(
            ConsumerRecord<byte[], byte[]> message, SourceOutput<Row> rows, KafkaPartitionSplitState state) {
        Decoder decoder = decoders.computeIfAbsent(state.getTopicPartition(), this::decoderOf);
        if (message instanceof KafkaMove) {
            KafkaMove move = (KafkaMove) message;
            // Flink has counted it as a message.
            messagesRead.dec();
            ((KafkaSplit.State) state).moveTo(move.place);
            if (move.warning != null) {
                rows.collect(decoder.notice("warning", Json.quoted(move.warning)));
            }
        } else {
            rows.collect(decode(message, decoder), message.timestamp());
            decoder.tellOfFalseLeap(rows::collect);
            state.setCurrentOffset(message.offset() + 1);
        }
    }

    /** Each partition learns alone, so that its watermark does not depend on how fast the others are read. */
    private Decoder decoderOf(TopicPartition partition) {
        Decoder decoder = new Decoder(table, table.get("layout"), Topics.nameOf(partition), "offset");
        decoder.begin(Policies.of(table, false).get(), Long.MIN_VALUE);
        return decoder;
    }

    private static Row decode(ConsumerRecord<byte[], byte[]> message, Decoder decoder) {
        byte[] value = message.value() == null ? new byte[0] : message.value();
        int end = value.length;
        while (end > 0 && (value[end - 1] == '\n' || value[end - 1] == '\r')) {
            end--;
        }
        String fault = message.value() == null ? tombstone(message.key()) : null;
        boolean isAppendTime = message.timestampType() == TimestampType.LOG_APPEND_TIME;
        return decoder.decode(Arrays.copyOf(value, end), message.offset(), fault,
                key -> metadata(message, key), isAppendTime ? message.timestamp() : Long.MIN_VALUE);
    }

    private static String tombstone(byte[] key) {
        String shown = key == null ? "" : new String(key, StandardCharsets.UTF_8);
        return "the message is a tombstone: it has no value, and its key is `" + shown + "`";
    }

    private static String metadata(ConsumerRecord<?, ?> message, String key) {
        switch (key) {
            case "topic":
                return message.topic();
            case "partition":
                return Integer.toString(message.partition());
            case "offset":
                return Long.toString(message.offset());
            case "timestamp":
                return message.timestamp() < 0 ? null : Instant.ofEpochMilli(message.timestamp()).toString();
            default:
                return message.timestampType().name;
        }
    }
}
