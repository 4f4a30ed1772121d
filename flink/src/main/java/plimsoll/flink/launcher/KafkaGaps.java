package plimsoll.flink.launcher;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TopicDescription;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Finds the places in partitions from which reading cannot go on without a loss. */
final class KafkaGaps {
    private final Topics topics;
    private final boolean skipsLosses;

    KafkaGaps(JsonNode table) {
        topics = new Topics(table);
        skipsLosses = table.get("skips_losses").asBoolean();
    }

    /**
     * Says where each of the places goes on, or fails for good at a loss that the table does not allow. A partition's
     * offsets are asked for only if it {@code isSuspect}. It {@code isDrained} if it was last seen read to its end.
     */
    List<KafkaMove> cross(Collection<KafkaSplit> places, Brokers brokers, Predicate<TopicPartition> isSuspect,
            Predicate<TopicPartition> isDrained) {
        Set<String> names = places.stream().map(KafkaSplit::getTopic).collect(Collectors.toSet());
        Set<String> expected = places.stream().filter(place -> !topics.isPattern() || !isAwaited(place))
                .map(KafkaSplit::getTopic).collect(Collectors.toSet());
        Map<String, TopicDescription> found = brokers.describe(names, expected);
        if (!topics.isPattern()) {
            topics.requireAmong(found.keySet(), names);
        }
        List<TopicPartition> asked = places.stream()
                .filter(place -> !idOf(place, found).equals(KafkaSplit.NO_ID))
                .filter(place -> isSuspect.test(place.getTopicPartition()) || isRemade(place, idOf(place, found)))
                .map(KafkaSplit::getTopicPartition).collect(Collectors.toList());
        Map<TopicPartition, Long> lows = brokers.offsets(asked, OffsetSpec.earliest());
        Map<TopicPartition, Long> highs = brokers.offsets(asked, OffsetSpec.latest());

        List<KafkaMove> moves = new ArrayList<>();
        for (KafkaSplit place : places) {
            TopicPartition partition = place.getTopicPartition();
            String id = idOf(place, found);
            boolean isGone = id.equals(KafkaSplit.NO_ID) && !isAwaited(place);
            long low = lows.getOrDefault(partition, 0L);
            long high = highs.getOrDefault(partition, isGone ? 0 : Long.MAX_VALUE);
            String loss = isGone ? deletion(place, isDrained) : loss(place, id, low, high);
            if (loss != null && !skipsLosses) {
                throw Ledger.fatal(loss + ". To go on from offset " + low + ", set 'scan.on-data-loss' = 'continue'");
            }
            boolean isJump = isGone || loss != null;
            KafkaSplit next = isJump
                    ? new KafkaSplit(partition, low, Math.min(place.bound(), high), id)
                    : new KafkaSplit(partition, place.getStartingOffset(), place.bound(), id);
            moves.add(new KafkaMove(next, isJump, loss == null ? null : loss + "; going on from offset " + low));
        }
        return moves;
    }

    /** Null if nothing is lost. Topics that match a pattern come and go. */
    private String deletion(KafkaSplit place, Predicate<TopicPartition> isDrained) {
        if (topics.isPattern() && isDrained.test(place.getTopicPartition())) {
            return null;
        }
        return Topics.nameOf(place.getTopicPartition()) + " has been deleted, and the job has not read it from offset "
                + place.getStartingOffset() + " on";
    }

    /** Null if there is none. */
    private static String loss(KafkaSplit place, String id, long low, long high) {
        String name = Topics.nameOf(place.getTopicPartition());
        long next = place.getStartingOffset();
        if (isRemade(place, id)) {
            return name + " has been deleted and made again since the job reached its offset " + next;
        }
        if (next < low) {
            long last = (place.bound() < 0 ? low : Math.min(low, place.bound())) - 1;
            return "Kafka has deleted offsets " + next + " to " + last + " of " + name + ", which the job has not read";
        }
        if (next > high) {
            return name + " now ends at offset " + high + ", before the job's place at " + next
                    + ": it was cut or made anew";
        }
        return null;
    }

    private static boolean isRemade(KafkaSplit place, String id) {
        return !place.topicId.equals(KafkaSplit.NO_ID) && !place.topicId.equals(id);
    }

    /** Whether the job has seen nothing of the partition, and would read it from its start if it appeared. */
    private static boolean isAwaited(KafkaSplit place) {
        return place.topicId.equals(KafkaSplit.NO_ID) && place.getStartingOffset() == 0;
    }

    private static String idOf(KafkaSplit place, Map<String, TopicDescription> found) {
        TopicDescription topic = found.get(place.getTopic());
        boolean exists = topic != null && place.getPartition() < topic.partitions().size();
        return exists ? topic.topicId().toString() : KafkaSplit.NO_ID;
    }
}
