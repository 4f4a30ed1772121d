package plimsoll.flink;

import java.io.Serializable;
import java.time.Duration;

/** What a user may set on the adaptive policy, apart from the late rate. */
final class Settings implements Serializable {
    static final Settings DEFAULT = new Settings(0, 0, Long.MAX_VALUE);
    private static final long serialVersionUID = 1;

    private final long warmUpMs;
    private final long minWaitMs;
    private final long maxWaitMs;

    Settings(long warmUpMs, long minWaitMs, long maxWaitMs) {
        if (maxWaitMs < minWaitMs) {
            throw new IllegalArgumentException(
                    "the longest wait, " + maxWaitMs + " ms, is below the shortest, " + minWaitMs + " ms");
        }
        this.warmUpMs = warmUpMs;
        this.minWaitMs = minWaitMs;
        this.maxWaitMs = maxWaitMs;
    }

    static double checkedLateRate(double lateRate) {
        if (lateRate > 0 && lateRate < 1) {
            return lateRate;
        }
        throw new IllegalArgumentException(
                "the late rate is a number above 0 and below 1, such as 0.001, not " + lateRate);
    }

    private static long millis(Duration duration, String name) {
        if (duration.isNegative()) {
            throw new IllegalArgumentException(name + " cannot be negative: " + duration);
        }
        return duration.getSeconds() < Long.MAX_VALUE / 1000 ? duration.toMillis() : Long.MAX_VALUE;
    }

    Settings withWarmUp(Duration delay) {
        return new Settings(millis(delay, "the warm-up delay"), minWaitMs, maxWaitMs);
    }

    Settings withMinWait(Duration wait) {
        return new Settings(warmUpMs, millis(wait, "the shortest wait"), maxWaitMs);
    }

    Settings withMaxWait(Duration wait) {
        return new Settings(warmUpMs, minWaitMs, millis(wait, "the longest wait"));
    }

    Policy start(double lateRate) {
        return start(lateRate, new Experience(lateRate));
    }

    Policy start(double lateRate, Experience experience) {
        Policy policy = new AdaptivePolicy(experience, minWaitMs, maxWaitMs);
        return warmUpMs == 0 ? policy : new WarmUp(policy, Math.min(warmUpMs, maxWaitMs), lateRate);
    }
}
