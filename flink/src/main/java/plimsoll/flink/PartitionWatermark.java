package plimsoll.flink;

import org.apache.flink.annotation.Internal;

/** One partition's policy, for the launcher, whose sources keep their own watermarks. Not for users' jobs. */
@Internal
public interface PartitionWatermark {
    /** Returns the watermark after this row. An unknown arrival, and no watermark, are {@code Long.MIN_VALUE}. */
    long observe(long eventMs, long arrivalMs);

    static PartitionWatermark adaptive(double lateRate, long minWaitMs, long maxWaitMs, long warmUpMs) {
        return of(new Settings(warmUpMs, minWaitMs, maxWaitMs).start(lateRate));
    }

    static PartitionWatermark gaussian(long periodMs, int historyPeriods, double confidence) {
        return of(new GaussianPolicy(periodMs, historyPeriods, confidence));
    }

    private static PartitionWatermark of(Policy policy) {
        return (eventMs, arrivalMs) -> {
            policy.observe(eventMs, arrivalMs);
            return policy.watermarkMs();
        };
    }
}
