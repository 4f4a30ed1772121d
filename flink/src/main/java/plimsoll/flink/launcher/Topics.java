package plimsoll.flink.launcher;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.TopicDescription;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** The topics that a table names, or its pattern for them. */
final class Topics {
    /** One of these is null. */
    private final List<String> names;
    private final Pattern pattern;
    private final String servers;

    Topics(JsonNode table) {
        pattern = table.has("topic_pattern") ? Pattern.compile(table.get("topic_pattern").asText()) : null;
        String listed = table.path(table.has("topic") ? "topic" : "topics").asText();
        names = pattern == null ? List.of(listed.trim().split("\\s*;\\s*")) : null;
        servers = table.get("properties").path("bootstrap.servers").asText();
    }

    static String nameOf(TopicPartition partition) {
        return partition.topic() + " partition " + partition.partition();
    }

    boolean includes(String topic) {
        return pattern == null ? names.contains(topic) : pattern.matcher(topic).matches();
    }

    boolean isPattern() {
        return pattern != null;
    }

    /** Fails for good unless each named topic exists, or one that matches. */
    void requireIn(Brokers brokers) {
        if (pattern == null) {
            requireAmong(brokers.describe(names, names).keySet(), names);
        } else if (brokers.topicNames().stream().noneMatch(this::includes)) {
            throw Ledger.fatal("no topic at " + servers + " matches `" + pattern + "`");
        }
    }

    void requireAmong(Set<String> existing, Collection<String> wanted) {
        for (String name : wanted) {
            if (!existing.contains(name)) {
                throw Ledger.fatal("there is no topic " + name + " at " + servers);
            }
        }
    }

    /** The connector's own search restarts the job if a matching topic is deleted while it looks. */
    Set<TopicPartition> partitions(Brokers brokers) {
        List<String> required = pattern == null ? names : List.of();
        List<String> wanted = pattern == null
                ? names
                : brokers.topicNames().stream().filter(this::includes).collect(Collectors.toList());
        Map<String, TopicDescription> found = brokers.describe(wanted, required);
        requireAmong(found.keySet(), required);
        return found.values().stream()
                .flatMap(topic -> topic.partitions().stream()
                        .map(partition -> new TopicPartition(topic.name(), partition.partition())))
                .collect(Collectors.toSet());
    }
}
