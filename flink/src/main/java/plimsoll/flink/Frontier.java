package plimsoll.flink;

import static plimsoll.flink.Longs.clamp;
import static plimsoll.flink.Longs.saturatingAdd;
import static plimsoll.flink.Longs.saturatingMul;
import static plimsoll.flink.Longs.saturatingSub;
import static plimsoll.flink.Policy.UNKNOWN_ARRIVAL;

import java.util.ArrayDeque;
import java.util.Deque;
import plimsoll.flink.Sample.Group;

/**
 * The newest event time that deserves belief. A row that steps far beyond the stream's usual stride moves
 * nothing, unless the rows after it show that the whole stream has jumped.
 */
final class Frontier {
    static final long MIN_REACH_MS = 2000;
    /** What {@link #advance} returns for a row out of reach. No real slip is this low. */
    static final long DOUBTED = Long.MIN_VALUE;

    private static final long REACH_STRIDES = 8;
    private static final long CLOCKED_REACH_STRIDES = 64;
    private static final long STRIDE_MEMORY_STEPS = 128;
    private static final long MIN_QUORUM = 16;
    private static final long MAX_QUORUM = 1024;
    private static final long VETO = 3;
    private static final long QUORUM_SPAN_MS = 500;
    private static final long MAX_SHORT_JUMP_MS = 60_000;

    private long newestMs;
    private long newestArrivalMs;
    /** The longest recent step of the newest time. */
    private long strideMs;
    /** The same, counting only the part of each step that the arrival clock does not explain. */
    private long surpriseMs;
    private long paceRows;
    private long paceFromRow;
    private long paceFromMs;

    // The poll: the case for a jump, made since the newest time last moved.
    private final Deque<Long> doubtedMs = new ArrayDeque<>();
    private long votes;
    private long lastTurn;
    private long mostRefutedVotes;

    Frontier(Group group, long arrivalMs) {
        newestMs = group.newestMs;
        newestArrivalMs = arrivalMs;
        strideMs = group.widestGapMs;
        surpriseMs = group.widestGapMs;
        paceFromMs = group.newestMs;
    }

    long newestMs() {
        return newestMs;
    }

    long strideMs() {
        return strideMs;
    }

    /** Measures how dense the stream is, and lets the memory of wrong clocks fade. */
    void review(long row) {
        mostRefutedVotes = Math.max(mostRefutedVotes - 1, 0);
        long unsignedSpanMs = Math.max(newestMs, paceFromMs) - Math.min(newestMs, paceFromMs);
        if (Long.compareUnsigned(unsignedSpanMs, QUORUM_SPAN_MS) >= 0 && doubtedMs.isEmpty()) {
            paceRows = Long.divideUnsigned(saturatingMul(row - paceFromRow, QUORUM_SPAN_MS), unsignedSpanMs);
            paceFromRow = row;
            paceFromMs = newestMs;
        }
    }

    /** Moves on to a newer row if it is within reach, and returns how much further the arrival clock moved. */
    long advance(long eventMs, long arrivalMs, long waitMs) {
        long stepMs = saturatingSub(eventMs, newestMs);
        boolean isClocked = arrivalMs != UNKNOWN_ARRIVAL && newestArrivalMs != UNKNOWN_ARRIVAL;
        long elapsedMs = isClocked ? Math.max(saturatingSub(arrivalMs, newestArrivalMs), 0) : 0;
        long slipMs = elapsedMs - stepMs;
        long unexplainedMs = Math.min(Math.abs(slipMs), stepMs);
        if (stepMs > MIN_REACH_MS && !isWithinReach(stepMs, unexplainedMs, waitMs)) {
            return DOUBTED;
        }
        strideMs = Math.max(stepMs, strideMs - strideMs / STRIDE_MEMORY_STEPS);
        surpriseMs = Math.max(unexplainedMs, surpriseMs - surpriseMs / STRIDE_MEMORY_STEPS);
        newestMs = eventMs;
        newestArrivalMs = arrivalMs;
        if (!doubtedMs.isEmpty()) {
            closePoll();
        }
        return slipMs;
    }

    /** Brings a step of twice this length within reach. */
    void expectStep(long stepMs) {
        surpriseMs = Math.max(surpriseMs, stepMs / (REACH_STRIDES / 2));
    }

    private boolean isWithinReach(long stepMs, long unexplainedMs, long waitMs) {
        long reachMs = Math.max(Math.max(saturatingMul(surpriseMs, REACH_STRIDES), waitMs), MIN_REACH_MS);
        // One machine may stamp both times, so a great leap of both needs other rows to second it.
        long leapMs = Math.max(saturatingMul(strideMs, CLOCKED_REACH_STRIDES), reachMs);
        boolean isSeconded = votes + MIN_QUORUM > quorum();
        return unexplainedMs <= reachMs && (stepMs <= leapMs || isSeconded);
    }

    private long quorum() {
        return clamp(Math.max(paceRows, 4 * mostRefutedVotes), MIN_QUORUM, MAX_QUORUM);
    }

    /** The watermark cannot come back, so the harm of a false jump grows with its length. */
    private long votesForJumpTo(long eventMs) {
        long stepMs = saturatingSub(eventMs, newestMs);
        if (stepMs <= MAX_SHORT_JUMP_MS) {
            return 0;
        }
        // The doubted rows' stride counts too, since the stream may have turned sparse.
        long doubtedStrideMs = doubtedMs.size() < 2 ? 0 : Long.MAX_VALUE;
        Long beforeMs = null;
        for (long timeMs : doubtedMs) {
            if (beforeMs != null) {
                doubtedStrideMs = Math.min(doubtedStrideMs, saturatingSub(timeMs, beforeMs));
            }
            beforeMs = timeMs;
        }
        return (long) Math.sqrt(stepMs / Math.max(Math.max(doubtedStrideMs, strideMs), 1));
    }

    /** Counts a row that was out of reach. The turn numbers the rows that were not behind. */
    void vote(long eventMs, long arrivalMs, long turn) {
        long quorum = clamp(Math.min(votesForJumpTo(eventMs), Math.max(turn - votes, 0)), quorum(), MAX_QUORUM);
        long vetoes = saturatingMul(VETO, Math.max(turn - lastTurn - 1, 0));
        if (vetoes >= votes) {
            refute();
        }
        votes = Math.max(votes - vetoes, 0) + 1;
        lastTurn = turn;
        if (doubtedMs.size() == MIN_QUORUM) {
            doubtedMs.removeFirst();
        }
        doubtedMs.addLast(eventMs);
        if (votes < quorum) {
            return;
        }

        Group group = new Sample(doubtedMs, MIN_REACH_MS).oldestGroup();
        // One jump may be an outage, so the reach grows towards it only by degrees.
        long jumpMs = saturatingSub(group.oldestMs, newestMs);
        long learntMs = Math.min(Math.max(saturatingMul(surpriseMs, 2), MIN_REACH_MS), jumpMs);
        surpriseMs = Math.max(learntMs, group.widestGapMs);
        newestMs = group.newestMs;
        newestArrivalMs = eventMs <= group.newestMs ? arrivalMs : UNKNOWN_ARRIVAL;
        closePoll();
    }

    /** The newest time has moved: past the doubted rows if they were right, else without them. */
    private void closePoll() {
        long horizonMs = saturatingAdd(newestMs, Math.max(surpriseMs, MIN_REACH_MS));
        if (doubtedMs.removeIf(eventMs -> eventMs <= horizonMs)) {
            // Any that lie further on still may be leading another jump.
            votes = doubtedMs.size();
        } else {
            refute();
        }
    }

    private void refute() {
        mostRefutedVotes = Math.max(mostRefutedVotes, votes);
        votes = 0;
        doubtedMs.clear();
    }
}
