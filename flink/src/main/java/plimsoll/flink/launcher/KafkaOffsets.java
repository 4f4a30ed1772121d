package plimsoll.flink.launcher;

import java.util.Collection;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.OffsetResetStrategy;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * Where reading starts or ends, always as numbers. The connector would checkpoint "the earliest" or "the group's"
 * for a partition that has given no row, and those mean another place at each resume.
 */
final class KafkaOffsets implements OffsetsInitializer {
    private static final long serialVersionUID = 1L;

    private final String mode;
    private final long timestampMs;
    /** For a partition that the group has no offset for. */
    private final String reset;

    private KafkaOffsets(JsonNode position, String reset) {
        mode = position.get("mode").asText();
        timestampMs = position.path("timestamp_ms").asLong();
        this.reset = reset.toLowerCase(Locale.ROOT);
    }

    static KafkaOffsets start(JsonNode table) {
        return new KafkaOffsets(table.get("startup"), table.get("properties").path("auto.offset.reset").asText());
    }

    static KafkaOffsets bound(JsonNode table) {
        return new KafkaOffsets(table.get("bounded"), "none");
    }

    @Override
    public Map<TopicPartition, Long> getPartitionOffsets(
            Collection<TopicPartition> partitions, PartitionOffsetsRetriever brokers) {
        switch (mode) {
            case "latest-offset":
                return brokers.endOffsets(partitions);
            case "timestamp":
                return OffsetsInitializer.timestamp(timestampMs).getPartitionOffsets(partitions, brokers);
            case "group-offsets":
                return ofGroup(partitions, brokers);
            default:
                return brokers.beginningOffsets(partitions);
        }
    }

    private Map<TopicPartition, Long> ofGroup(
            Collection<TopicPartition> partitions, PartitionOffsetsRetriever brokers) {
        Map<TopicPartition, Long> offsets = new HashMap<>();
        if (reset.equals("earliest")) {
            offsets.putAll(brokers.beginningOffsets(partitions));
        } else if (reset.equals("latest")) {
            offsets.putAll(brokers.endOffsets(partitions));
        }
        offsets.putAll(brokers.committedOffsets(partitions));
        for (TopicPartition partition : partitions) {
            if (!offsets.containsKey(partition)) {
                throw Ledger.fatal("the group has no offset for " + Topics.nameOf(partition) + "; set"
                        + " 'scan.startup.mode', or 'properties.auto.offset.reset' to 'earliest' or 'latest'");
            }
        }
        return offsets;
    }

    @Override
    @SuppressWarnings("deprecation")
    public OffsetResetStrategy getAutoOffsetResetStrategy() {
        return OffsetResetStrategy.NONE;
    }
}
