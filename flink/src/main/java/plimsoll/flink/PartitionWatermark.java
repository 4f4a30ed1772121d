package plimsoll.flink;

import java.util.function.Supplier;
import org.apache.flink.annotation.Internal;

/** One partition's policy, for the launcher, whose sources keep their own watermarks. Not for users' jobs. */
@Internal
public interface PartitionWatermark {
    /** Returns the watermark after this row. An unknown arrival, and no watermark, are {@code Long.MIN_VALUE}. */
    long observe(long eventMs, long arrivalMs);

    /** The table's watermark went on without this partition, so rows before it are behind. */
    default void raiseTo(long watermarkMs) {}

    /** Null unless the last row has shown that the watermark stands on a wrong clock. */
    default Leap falseLeap() {
        return null;
    }

    /** Makes policies that learn together. */
    static Supplier<PartitionWatermark> adaptive(double lateRate, long minWaitMs, long maxWaitMs, long warmUpMs) {
        Settings settings = new Settings(warmUpMs, minWaitMs, maxWaitMs);
        Experience experience = new Experience(lateRate);
        return () -> new WatchedPolicy(settings.start(lateRate, experience));
    }

    static PartitionWatermark gaussian(long periodMs, int historyPeriods, double confidence) {
        Policy policy = new GaussianPolicy(periodMs, historyPeriods, confidence);
        return (eventMs, arrivalMs) -> {
            policy.observe(eventMs, arrivalMs);
            return policy.watermarkMs();
        };
    }
}
