package plimsoll.flink;

/**
 * Estimates one partition's watermark from its rows, in arrival order.
 *
 * <p>The policies are exact ports of the Rust crate plimsoll-time, class for file. The reasons for their
 * constants are given there. Keep the order of floating-point operations, and where floats are not doubles.
 */
interface Policy {
    /** The watermark before a policy has given one. No row is behind it. */
    long NO_WATERMARK = Long.MIN_VALUE;
    long UNKNOWN_ARRIVAL = Long.MIN_VALUE;

    void observe(long eventMs, long arrivalMs);

    /** A row is behind if it is strictly earlier than this. It never falls. */
    long watermarkMs();

    /** The table's watermark went on without this partition. Only a policy that counts rows behind need know. */
    default void raiseTo(long watermarkMs) {}

    /** Whether the last row beyond the newest time was doubted, so that only a vote can have moved that time. */
    default boolean hasDoubted() {
        return false;
    }

    /** Flink counts a row at the watermark as late, so it is handed 1 ms less. */
    default long flinkWatermarkMs() {
        return Longs.saturatingSub(watermarkMs(), 1);
    }

    /** The newest event time that the policy believes. Meaningful only once there is a watermark. */
    long newestTrustedMs();
}
