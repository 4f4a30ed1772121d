package plimsoll.flink;

import static plimsoll.flink.Longs.clamp;
import static plimsoll.flink.Longs.saturatingSub;

import plimsoll.flink.Sample.Group;

/** The newest trusted event time, less the shortest wait that the late rate affords. */
final class AdaptivePolicy implements Policy {
    private static final long MAX_LAG_AGES = 8;
    private static final long MIN_AGE_MS = 60_000;
    private static final long SEASONED_ROWS = 1024;

    private final long minWaitMs;
    private final long maxWaitMs;
    private final Opening opening = new Opening();
    private final Experience learned;
    private final Wait wait;
    /** Null until the opening is over. */
    private Frontier frontier;
    /** Null unless a backlog is replaying. */
    private CatchUp catchUp;
    private long waitMs;
    private long watermarkMs = NO_WATERMARK;
    /** The event time at which the stream began. */
    private long originMs;
    /** Of this partition alone. */
    private long rows;
    private long rowsBehind;
    private boolean hasDoubted;

    AdaptivePolicy(double lateRate, long minWaitMs, long maxWaitMs) {
        this(new Experience(lateRate), minWaitMs, maxWaitMs);
    }

    AdaptivePolicy(Experience learned, long minWaitMs, long maxWaitMs) {
        this.maxWaitMs = Math.max(maxWaitMs, 0);
        this.minWaitMs = clamp(minWaitMs, 0, this.maxWaitMs);
        this.learned = learned;
        wait = learned.wait;
    }

    @Override
    public void observe(long eventMs, long arrivalMs) {
        if (frontier == null) {
            countIfOvertaken(eventMs);
            opening.push(eventMs).ifPresent(group -> start(group, arrivalMs));
        } else if (learned.rows >= learned.reviewRow || watermarkMs > frontier.newestMs()
                || !wait.countRoutine(eventMs, frontier.newestMs(), watermarkMs)) {
            take(eventMs, arrivalMs);
        }
        rows++;
        learned.rows++;
    }

    @Override
    public long watermarkMs() {
        return watermarkMs;
    }

    @Override
    public void raiseTo(long tableMs) {
        if (frontier != null) {
            frontier.expectStep(saturatingSub(tableMs, frontier.newestMs()));
        }
        watermarkMs = Math.max(watermarkMs, tableMs);
    }

    @Override
    public boolean hasDoubted() {
        return hasDoubted;
    }

    @Override
    public long newestTrustedMs() {
        return frontier == null ? NO_WATERMARK : frontier.newestMs();
    }

    private void start(Group group, long arrivalMs) {
        boolean isFirst = learned.rows - rows < SEASONED_ROWS;
        frontier = new Frontier(group, arrivalMs);
        for (long eventMs : opening.trailingBeyondMs(group.newestMs)) {
            frontier.vote(eventMs, UNKNOWN_ARRIVAL, rows - rowsBehind);
        }
        originMs = group.oldestMs;
        long newestMs = Long.MIN_VALUE;
        for (long eventMs : opening.believedMs(group)) {
            newestMs = Math.max(newestMs, eventMs);
            long lagMs = saturatingSub(newestMs, eventMs);
            wait.countOnTime(lagMs, learned.rows);
            wait.refineGrain(saturatingSub(group.newestMs, eventMs));
            // Only the quickest rows have arrived so far, so the lags have yet to grow.
            if (isFirst) {
                wait.surge(lagMs, learned.rows);
            }
        }
        if (isFirst) {
            review();
        }
        updateWait();
        lift();
    }

    private void take(long eventMs, long arrivalMs) {
        if (learned.rows != rows) {
            // Another partition may have changed it.
            updateWait();
        }
        if (eventMs > frontier.newestMs()) {
            takeNewer(eventMs, arrivalMs);
            countIfOvertaken(eventMs);
        } else {
            takeOlder(eventMs);
        }
        if (learned.rows >= learned.reviewRow) {
            review();
        }
        lift();
    }

    /** Counts a row that is in order within its partition, and behind a watermark that went on without that. */
    private void countIfOvertaken(long eventMs) {
        if (eventMs < watermarkMs) {
            rowsBehind++;
            wait.countLost();
        }
    }

    private void takeNewer(long eventMs, long arrivalMs) {
        long row = learned.rows;
        long slipMs = frontier.advance(eventMs, arrivalMs, wait.settledMs());
        hasDoubted = slipMs == Frontier.DOUBTED;
        if (hasDoubted) {
            frontier.vote(eventMs, arrivalMs, rows - rowsBehind);
        } else if (catchUp != null) {
            // The lanes are drifting apart, and will go on doing so after the hold.
            wait.expectSurge(row, (row - catchUp.firstRow) / 4);
            if (catchUp.isOver(eventMs, arrivalMs)) {
                catchUp = null;
            }
        } else if (CatchUp.isOutage(slipMs, wait.settledMs())) {
            catchUp = new CatchUp(row, eventMs, arrivalMs, slipMs);
        }
    }

    private void takeOlder(long eventMs) {
        long lagMs = saturatingSub(frontier.newestMs(), eventMs);
        if (eventMs >= watermarkMs) {
            wait.countOnTime(lagMs, learned.rows);
        } else {
            rowsBehind++;
            long ageMs = Math.max(saturatingSub(frontier.newestMs(), originMs), MIN_AGE_MS);
            if (lagMs / MAX_LAG_AGES > ageMs) {
                wait.countLost();
            } else if (wait.countBehind(lagMs, learned.rows)) {
                learned.reviewRow = learned.rows;
            }
        }
        updateWait();
    }

    private void review() {
        wait.review(learned.rows, frontier);
        frontier.review(rows);
        learned.reviewRow = wait.nextReviewRow(learned.rows);
        updateWait();
    }

    private void updateWait() {
        waitMs = clamp(wait.wantedMs(), minWaitMs, maxWaitMs);
    }

    private void lift() {
        long heldMs = catchUp == null ? waitMs : maxWaitMs;
        watermarkMs = Math.max(watermarkMs, saturatingSub(frontier.newestMs(), heldMs));
    }
}
