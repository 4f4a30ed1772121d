package plimsoll.flink;

import static plimsoll.flink.Longs.saturatingSub;

/** An adaptive policy for the launcher, with a watch on whether the rows follow its last leap. */
final class WatchedPolicy implements PartitionWatermark {
    private final Policy policy;
    /** Null until there has been one. */
    private Leap leap;
    private boolean isLeapBelied;

    WatchedPolicy(Policy policy) {
        this.policy = policy;
    }

    @Override
    public long observe(long eventMs, long arrivalMs) {
        long fromMs = policy.newestTrustedMs();
        isLeapBelied = leap != null && leap.isBelied(eventMs < policy.watermarkMs());
        policy.observe(eventMs, arrivalMs);
        if (fromMs != Policy.NO_WATERMARK && saturatingSub(policy.newestTrustedMs(), fromMs) >= Leap.MIN_MS
                && policy.hasDoubted()) {
            leap = new Leap(fromMs, policy.newestTrustedMs());
        }
        return policy.watermarkMs();
    }

    @Override
    public void raiseTo(long watermarkMs) {
        policy.raiseTo(watermarkMs);
    }

    @Override
    public Leap falseLeap() {
        return isLeapBelied ? leap : null;
    }
}
