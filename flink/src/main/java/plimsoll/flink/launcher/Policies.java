package plimsoll.flink.launcher;

import java.util.function.Supplier;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import plimsoll.flink.PartitionWatermark;

/** Makes the watermark policies of a table's partitions. */
final class Policies {
    /** A policy's history is not checkpointed, so one that may have been restarted begins by waiting this long. */
    private static final long WARM_UP_MS = 10_000;

    private Policies() {}

    static boolean learn(JsonNode table) {
        return table.has("event_time") && !table.get("event_time").get("policy").has("delay_ms");
    }

    /** Those of one supplier learn together. It gives null if the table has no watermark. */
    static Supplier<PartitionWatermark> of(JsonNode table, boolean isFirstStart) {
        JsonNode policy = table.path("event_time").path("policy");
        if (policy.isMissingNode()) {
            return () -> null;
        }
        if (policy.has("delay_ms")) {
            long delayMs = policy.get("delay_ms").asLong();
            return () -> (eventMs, arrivalMs) -> eventMs - delayMs;
        }
        if (policy.has("late_rate")) {
            return PartitionWatermark.adaptive(policy.get("late_rate").asDouble(), policy.get("min_wait_ms").asLong(),
                    policy.get("max_wait_ms").asLong(), isFirstStart ? 0 : WARM_UP_MS);
        }
        return () -> PartitionWatermark.gaussian(policy.get("period_ms").asLong(),
                policy.get("history_periods").asInt(), policy.get("confidence").asDouble());
    }
}
