package plimsoll.flink.launcher;

import java.io.IOException;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.connector.base.source.reader.RecordsBySplits;
import org.apache.flink.connector.base.source.reader.RecordsWithSplitIds;
import org.apache.flink.connector.base.source.reader.splitreader.SplitsAddition;
import org.apache.flink.connector.base.source.reader.splitreader.SplitsChange;
import org.apache.flink.connector.kafka.source.metrics.KafkaSourceReaderMetrics;
import org.apache.flink.connector.kafka.source.reader.KafkaPartitionSplitReader;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplit;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.Consumer;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.LogTruncationException;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.RetriableException;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.WakeupException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** The connector's fetcher, which here notices when Kafka no longer has what is to be read next. */
@SuppressWarnings("try")
final class KafkaFetcher extends KafkaPartitionSplitReader {
    /** Java's consumer reads on in a topic that has been made again, so the topics' ids are asked for this often. */
    private static final Duration CHECK_INTERVAL = Duration.ofSeconds(1);

    private final Consumer<?, ?> consumer;
    private final Brokers brokers;
    private final KafkaGaps gaps;
    /** Each partition's place at the last check. */
    private final Map<TopicPartition, KafkaSplit> places = new HashMap<>();
    private long nextCheckNanos = System.nanoTime();

    KafkaFetcher(JsonNode table, Properties settings, SourceReaderContext context, KafkaSourceReaderMetrics metrics) {
        super(settings, context, metrics);
        try {
            Method getter = KafkaPartitionSplitReader.class.getDeclaredMethod("consumer");
            getter.setAccessible(true);
            consumer = (Consumer<?, ?>) getter.invoke(this);
        } catch (ReflectiveOperationException unknown) {
            throw Ledger.fatal("the cluster's Kafka connector is not the one needed, which is 5.0: " + unknown);
        }
        brokers = new Brokers(table);
        gaps = new KafkaGaps(table);
    }

    @Override
    public void handleSplitsChanges(SplitsChange<KafkaPartitionSplit> change) {
        super.handleSplitsChanges(change);
        change.splits().forEach(split -> places.put(split.getTopicPartition(), KafkaSplit.of(split)));
        places.keySet().retainAll(consumer.assignment());
        nextCheckNanos = System.nanoTime();
    }

    /** Alignment may ask for a partition that has just reached its bound, which the consumer has let go. */
    @Override
    public void pauseOrResumeSplits(Collection<KafkaPartitionSplit> paused, Collection<KafkaPartitionSplit> resumed) {
        super.pauseOrResumeSplits(assigned(paused), assigned(resumed));
    }

    private List<KafkaPartitionSplit> assigned(Collection<KafkaPartitionSplit> splits) {
        Set<TopicPartition> assigned = consumer.assignment();
        return splits.stream().filter(split -> assigned.contains(split.getTopicPartition()))
                .collect(Collectors.toList());
    }

    @Override
    public RecordsWithSplitIds<ConsumerRecord<byte[], byte[]>> fetch() throws IOException {
        RecordsWithSplitIds<ConsumerRecord<byte[], byte[]>> fetched;
        Set<TopicPartition> outOfRange = new HashSet<>();
        try {
            fetched = super.fetch();
        } catch (OffsetOutOfRangeException gap) {
            fetched = new RecordsBySplits<>(Map.of(), Set.of());
            outOfRange.addAll(gap.partitions());
            gap.offsetOutOfRangePartitions().forEach(consumer::seek);
            if (gap instanceof LogTruncationException) {
                // A new leader has other rows from there on.
                ((LogTruncationException) gap).divergentOffsets().forEach(consumer::seek);
            }
        }
        if (outOfRange.isEmpty() && fetched.finishedSplits().isEmpty() && System.nanoTime() - nextCheckNanos < 0) {
            return fetched;
        }
        List<KafkaMove> moves = check(outOfRange);
        nextCheckNanos = System.nanoTime() + CHECK_INTERVAL.toNanos();
        fetched = moves.isEmpty() ? fetched : withMoves(fetched, moves);
        places.keySet().retainAll(consumer.assignment());
        return fetched;
    }

    /** Returns the moves of the partitions whose place has changed, and has the consumer follow them. */
    private List<KafkaMove> check(Set<TopicPartition> outOfRange) {
        Map<TopicPartition, Long> positions = positions();
        List<KafkaSplit> present = places.values().stream()
                .map(last -> last.at(positions.getOrDefault(last.getTopicPartition(), last.getStartingOffset())))
                .collect(Collectors.toList());
        outOfRange.retainAll(positions.keySet());
        List<KafkaMove> moves;
        try {
            moves = gaps.cross(present, brokers, outOfRange::contains, this::isDrained);
        } catch (RetriableException unanswered) {
            // The saved ids stay as they are, so the next check finds what this one would have.
            return List.of();
        }
        moves.removeIf(move -> !move.isJump && (!positions.containsKey(move.place.getTopicPartition())
                || move.place.equals(places.get(move.place.getTopicPartition()))));
        for (KafkaMove move : moves) {
            places.put(move.place.getTopicPartition(), move.place);
            if (move.isJump) {
                super.handleSplitsChanges(new SplitsAddition<>(List.of(move.place)));
            }
        }
        return moves;
    }

    /** A position is also past the marks of transactions, so their deletion is not taken for a loss. */
    private Map<TopicPartition, Long> positions() {
        Map<TopicPartition, Long> positions = new HashMap<>();
        for (TopicPartition partition : consumer.assignment()) {
            try {
                positions.put(partition, consumer.position(partition, Duration.ZERO));
            } catch (RetriableException | WakeupException unknown) {
                positions.remove(partition);
            }
        }
        return positions;
    }

    private boolean isDrained(TopicPartition partition) {
        try {
            return !consumer.assignment().contains(partition)
                    || !consumer.paused().contains(partition) && consumer.currentLag(partition).orElse(1) == 0;
        } catch (WakeupException woken) {
            return false;
        }
    }

    /** What was fetched from a partition that jumps is of another topic, or is fetched again. */
    private static RecordsWithSplitIds<ConsumerRecord<byte[], byte[]>> withMoves(
            RecordsWithSplitIds<ConsumerRecord<byte[], byte[]>> fetched, List<KafkaMove> moves) {
        Set<String> jumping = moves.stream().filter(move -> move.isJump).map(move -> move.place.splitId())
                .collect(Collectors.toSet());
        RecordsBySplits.Builder<ConsumerRecord<byte[], byte[]>> all = new RecordsBySplits.Builder<>();
        for (String split = fetched.nextSplit(); split != null; split = fetched.nextSplit()) {
            ConsumerRecord<byte[], byte[]> message;
            while (!jumping.contains(split) && (message = fetched.nextRecordFromSplit()) != null) {
                all.add(split, message);
            }
        }
        moves.forEach(move -> all.add(move.place, move));
        fetched.finishedSplits().stream().filter(split -> !jumping.contains(split)).forEach(all::addFinishedSplit);
        return all.build();
    }

    @Override
    public void close() throws Exception {
        brokers.close();
        super.close();
    }
}
