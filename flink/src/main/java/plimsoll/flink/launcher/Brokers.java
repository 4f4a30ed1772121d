package plimsoll.flink.launcher;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.AdminClient;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TopicDescription;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.KafkaException;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.InterruptException;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.TransactionalIdNotFoundException;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Asks a table's brokers. A question that gets no answer throws a {@code RetriableException}. */
final class Brokers implements AutoCloseable {
    private static final String TIMEOUT_MS = "15000";
    /** A broker may hear of a new topic a little after the others. */
    private static final long SECOND_LOOK_MS = 1000;

    final AdminClient admin;

    Brokers(JsonNode table) {
        Properties properties = properties(table);
        properties.put("request.timeout.ms", TIMEOUT_MS);
        properties.put("default.api.timeout.ms", TIMEOUT_MS);
        admin = AdminClient.create(properties);
    }

    Brokers(AdminClient admin) {
        this.admin = admin;
    }

    static Properties properties(JsonNode table) {
        Properties properties = new Properties();
        table.get("properties").properties().forEach(set -> properties.put(set.getKey(), set.getValue().asText()));
        return properties;
    }

    Set<String> topicNames() {
        return answer(admin.listTopics().names());
    }

    /** Those of the topics that exist, by name. It looks twice if one of the {@code expected} does not. */
    Map<String, TopicDescription> describe(Collection<String> topics, Collection<String> expected) {
        Map<String, TopicDescription> found = describe(topics);
        if (found.keySet().containsAll(expected)) {
            return found;
        }
        try {
            Thread.sleep(SECOND_LOOK_MS);
        } catch (InterruptedException interrupted) {
            throw new InterruptException(interrupted);
        }
        return describe(topics);
    }

    private Map<String, TopicDescription> describe(Collection<String> topics) {
        Map<String, TopicDescription> found = new HashMap<>();
        admin.describeTopics(topics).topicNameValues().forEach((name, description) -> {
            try {
                found.put(name, answer(description));
            } catch (UnknownTopicOrPartitionException missing) {
                found.remove(name);
            }
        });
        return found;
    }

    Map<TopicPartition, Long> offsets(Collection<TopicPartition> partitions, OffsetSpec which) {
        Map<TopicPartition, Long> offsets = new HashMap<>();
        answer(admin.listOffsets(partitions.stream().collect(Collectors.toMap(id -> id, id -> which))).all())
                .forEach((partition, found) -> offsets.put(partition, found.offset()));
        return offsets;
    }

    /** Null if Kafka has forgotten the id. */
    TransactionDescription transaction(String id) {
        try {
            return answer(admin.describeTransactions(List.of(id)).description(id));
        } catch (TransactionalIdNotFoundException forgotten) {
            return null;
        }
    }

    private static <T> T answer(Future<T> question) {
        try {
            return question.get();
        } catch (InterruptedException interrupted) {
            throw new InterruptException(interrupted);
        } catch (ExecutionException failure) {
            Throwable cause = failure.getCause();
            throw cause instanceof KafkaException ? (KafkaException) cause : new KafkaException(cause);
        }
    }

    @Override
    public void close() {
        admin.close(Duration.ZERO);
    }
}
