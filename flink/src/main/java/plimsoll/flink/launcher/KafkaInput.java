package plimsoll.flink.launcher;

import java.util.Properties;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Collectors;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.connector.kafka.source.enumerator.KafkaSourceEnumState;
import org.apache.flink.connector.kafka.source.enumerator.KafkaSourceEnumStateSerializer;
import org.apache.flink.connector.kafka.source.enumerator.KafkaSourceEnumerator;
import org.apache.flink.connector.kafka.source.enumerator.initializer.NoStoppingOffsetsInitializer;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.enumerator.subscriber.KafkaSubscriber;
import org.apache.flink.connector.kafka.source.metrics.KafkaSourceReaderMetrics;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplit;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;

/**
 * A Kafka table, put together from the connector's parts. Its own source has the consumer pass over deleted offsets,
 * whatever the settings say, and never ends once a bounded read has been restarted.
 */
final class KafkaInput implements Source<Row, KafkaPartitionSplit, KafkaSourceEnumState> {
    private static final long serialVersionUID = 1L;

    private final ObjectNode table;
    private final Properties settings;
    private final boolean isBounded;

    KafkaInput(ObjectNode table) {
        this.table = table;
        isBounded = !table.get("bounded").get("mode").asText().equals("unbounded");
        settings = Brokers.properties(table);
        settings.put("key.deserializer", ByteArrayDeserializer.class.getName());
        settings.put("value.deserializer", ByteArrayDeserializer.class.getName());
        settings.put("auto.offset.reset", "none");
        settings.put("allow.auto.create.topics", "false");
        settings.put("enable.auto.commit", "false");
        settings.putIfAbsent("commit.offsets.on.checkpoint", Boolean.toString(settings.containsKey("group.id")));
        settings.putIfAbsent("client.id.prefix", settings.getProperty("group.id", "plimsoll-" + UUID.randomUUID()));
        if (isBounded) {
            settings.put("partition.discovery.interval.ms", "-1");
        }
    }

    @Override
    public Boundedness getBoundedness() {
        return isBounded ? Boundedness.BOUNDED : Boundedness.CONTINUOUS_UNBOUNDED;
    }

    @Override
    public SourceReader<Row, KafkaPartitionSplit> createReader(SourceReaderContext context) {
        return new KafkaReader(table, settings, context, new KafkaSourceReaderMetrics(context.metricGroup()));
    }

    @Override
    public SplitEnumerator<KafkaPartitionSplit, KafkaSourceEnumState> createEnumerator(
            SplitEnumeratorContext<KafkaPartitionSplit> context) {
        return restoreEnumerator(context, new KafkaSourceEnumState(Set.of(), false));
    }

    @Override
    public SplitEnumerator<KafkaPartitionSplit, KafkaSourceEnumState> restoreEnumerator(
            SplitEnumeratorContext<KafkaPartitionSplit> context, KafkaSourceEnumState saved) {
        Topics topics = new Topics(table);
        KafkaSourceEnumState kept = new KafkaSourceEnumState(
                saved.splits().stream().filter(known -> topics.includes(known.split().getTopic()))
                        .collect(Collectors.toSet()),
                saved.initialDiscoveryFinished());
        // A bounded table's partitions are fixed at the first start.
        boolean isSettled = isBounded && saved.initialDiscoveryFinished();
        KafkaSubscriber subscriber = admin -> isSettled ? Set.of() : topics.partitions(new Brokers(admin));
        OffsetsInitializer bound = isBounded ? KafkaOffsets.bound(table) : new NoStoppingOffsetsInitializer();
        return new KafkaSourceEnumerator(
                subscriber, KafkaOffsets.start(table), bound, settings, context, getBoundedness(), kept) {
            @Override
            public void addReader(int reader) {
                super.addReader(reader);
                if (isSettled) {
                    context.signalNoMoreSplits(reader);
                }
            }
        };
    }

    @Override
    public SimpleVersionedSerializer<KafkaPartitionSplit> getSplitSerializer() {
        return new KafkaSplit.Serializer();
    }

    @Override
    public SimpleVersionedSerializer<KafkaSourceEnumState> getEnumeratorCheckpointSerializer() {
        return new KafkaSourceEnumStateSerializer();
    }
}
