package plimsoll.flink;

import static plimsoll.flink.Longs.saturatingSub;

/**
 * Keeps a policy that has just started from waiting too little. Flink does not checkpoint a generator, so
 * the policy starts anew after every failure and rescale, and each start would cost a few late rows.
 *
 * <p>The delay halves with each late row that the stream earns. A replay brings many rows at once, so it also
 * narrows by no more than half of the event time that has passed. The policy inside never sees the delay.
 */
final class WarmUp implements Policy {
    private final Policy policy;
    private final long firstDelayMs;
    private final double shrinkPerRow;
    private double delayByRowsMs;
    private long originMs = NO_WATERMARK;
    private long watermarkMs = NO_WATERMARK;

    WarmUp(Policy policy, long delayMs, double lateRate) {
        this.policy = policy;
        firstDelayMs = delayMs;
        delayByRowsMs = delayMs;
        shrinkPerRow = StrictMath.pow(0.5, lateRate);
    }

    @Override
    public void observe(long eventMs, long arrivalMs) {
        policy.observe(eventMs, arrivalMs);
        if (policy.watermarkMs() == NO_WATERMARK) {
            return;
        }
        long newestMs = policy.newestTrustedMs();
        if (originMs == NO_WATERMARK) {
            originMs = newestMs;
        }
        long delayMs = Math.max((long) delayByRowsMs, firstDelayMs - saturatingSub(newestMs, originMs) / 2);
        delayByRowsMs = delayByRowsMs < 1 ? 0 : delayByRowsMs * shrinkPerRow;
        watermarkMs = Math.max(watermarkMs, Math.min(policy.watermarkMs(), saturatingSub(newestMs, delayMs)));
    }

    @Override
    public long watermarkMs() {
        return watermarkMs;
    }

    @Override
    public boolean hasDoubted() {
        return policy.hasDoubted();
    }

    @Override
    public long newestTrustedMs() {
        return policy.newestTrustedMs();
    }
}
