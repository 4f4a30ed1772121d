package plimsoll.flink.launcher;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.connector.kafka.source.enumerator.KafkaSourceEnumerator.PartitionOffsetsRetrieverImpl;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.metrics.KafkaSourceReaderMetrics;
import org.apache.flink.connector.kafka.source.reader.KafkaSourceReader;
import org.apache.flink.connector.kafka.source.reader.fetcher.KafkaSourceFetcherManager;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplit;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplitState;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.types.Row;

/** The connector's reader, which here checks each partition as it takes it up. So a resume fails before it runs. */
@SuppressWarnings("try")
final class KafkaReader extends KafkaSourceReader<Row> {
    private final JsonNode table;

    KafkaReader(JsonNode table, Properties settings, SourceReaderContext context, KafkaSourceReaderMetrics metrics) {
        // The connector asks for queues that it does not use.
        super(null,
                new KafkaSourceFetcherManager(
                        null, () -> new KafkaFetcher(table, settings, context, metrics), finished -> { }),
                new KafkaMessages(table, context.metricGroup().getIOMetricGroup().getNumRecordsInCounter()),
                ConfigurationUtils.createConfiguration(settings), context, metrics);
        this.table = table;
    }

    @Override
    public void addSplits(List<KafkaPartitionSplit> splits) {
        Topics topics = new Topics(table);
        List<KafkaPartitionSplit> checked = new ArrayList<>();
        try (Brokers brokers = new Brokers(table)) {
            Map<TopicPartition, KafkaSplit> places = new HashMap<>();
            for (KafkaPartitionSplit split : splits) {
                // A topic that the table no longer names is given a bound that it has reached.
                KafkaSplit place = topics.includes(split.getTopic())
                        ? numbered(KafkaSplit.of(split), brokers)
                        : new KafkaSplit(split.getTopicPartition(), 0, 0, KafkaSplit.NO_ID);
                if (place.hasEnded()) {
                    checked.add(place);
                } else {
                    places.put(place.getTopicPartition(), place);
                }
            }
            for (KafkaMove move : new KafkaGaps(table).cross(places.values(), brokers, any -> true, any -> false)) {
                // The fetcher finds a gap again, and can warn of it.
                checked.add(move.isJump ? places.get(move.place.getTopicPartition()) : move.place);
            }
        }
        super.addSplits(checked);
    }

    /** State in the connector's own format may say "the earliest" or "the group's" for an offset. */
    private KafkaSplit numbered(KafkaSplit split, Brokers brokers) {
        if (split.getStartingOffset() >= 0) {
            return split;
        }
        OffsetsInitializer.PartitionOffsetsRetriever offsets =
                new PartitionOffsetsRetrieverImpl(brokers.admin, table.get("properties").path("group.id").asText());
        List<TopicPartition> partition = List.of(split.getTopicPartition());
        Map<TopicPartition, Long> start = split.getStartingOffset() == KafkaPartitionSplit.EARLIEST_OFFSET
                ? offsets.beginningOffsets(partition)
                : KafkaOffsets.start(table).getPartitionOffsets(partition, offsets);
        return split.at(start.get(split.getTopicPartition()));
    }

    @Override
    protected KafkaPartitionSplitState initializedState(KafkaPartitionSplit split) {
        return new KafkaSplit.State(KafkaSplit.of(split));
    }
}
