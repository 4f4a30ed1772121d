package plimsoll.flink;

import org.apache.flink.annotation.Internal;

/** A long jump of the newest time, which a policy followed. Not for users' jobs. */
@Internal
public final class Leap {
    /** A stream soon passes a shorter false leap by itself. */
    static final long MIN_MS = 15 * 60_000;
    private static final long FALSE_ROWS = 256;
    private static final long FALSE_ODDS = 4;

    public final long fromMs;
    public final long toMs;
    private long rowsBehind;
    private long rows;

    Leap(long fromMs, long toMs) {
        this.fromMs = fromMs;
        this.toMs = toMs;
    }

    /** Of the rows since. */
    public long rowsBehind() {
        return rowsBehind;
    }

    /** Counts a later row, and now and then says that most have not made the leap. */
    boolean isBelied(boolean isBehind) {
        rows++;
        rowsBehind += isBehind ? 1 : 0;
        return isBehind && rowsBehind % FALSE_ROWS == 0 && rowsBehind >= FALSE_ODDS * (rows - rowsBehind);
    }
}
