package plimsoll.flink;

/** What a table has learned of its lags. Partitions that share it hold one late rate between them. */
final class Experience {
    final Wait wait;
    /** The rows of all partitions. The wait counts its time in these. */
    long rows;
    long reviewRow;

    Experience(double lateRate) {
        wait = new Wait(lateRate);
    }
}
