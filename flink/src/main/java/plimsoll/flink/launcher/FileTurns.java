package plimsoll.flink.launcher;

import java.util.Comparator;
import java.util.List;
import java.util.PriorityQueue;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.function.Supplier;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.types.Row;
import plimsoll.flink.PartitionWatermark;

/**
 * Takes a reader's rows in the embedded engine's order: each from the file whose watermark is lowest.
 *
 * <p>Under a policy that learns, a file is not begun until it is needed. When the file before it ends, it takes over
 * that file's policy, so rotated files read as one. If the watermark reaches its earliest row first, the two overlap
 * in time, and it gets a policy of its own.
 */
final class FileTurns {
    private final PriorityQueue<FilePart> turns =
            new PriorityQueue<>(Comparator.comparingLong(FilePart::watermarkMs).thenComparing(FilePart::splitId));
    /** Both hold the files that have not been begun. */
    private final TreeSet<FileHead> byEarliest = orderedBy(head -> head.earliestMs);
    private final TreeSet<FileHead> byOrder = orderedBy(head -> head.orderMs);
    private final Supplier<PartitionWatermark> policies;
    private long watermarkMs = Long.MIN_VALUE;

    /** The parts are open. */
    FileTurns(JsonNode table, List<FilePart> parts) {
        policies = Policies.of(table, parts.stream().allMatch(part -> part.watermarkMs() == Long.MIN_VALUE));
        for (FilePart part : parts) {
            boolean mayWait = Policies.learn(table) && part.watermarkMs() == Long.MIN_VALUE;
            FileHead head = mayWait ? FileHead.of(part, table) : null;
            if (head == null) {
                begin(part, policies.get(), part.watermarkMs());
            } else {
                byEarliest.add(head);
                byOrder.add(head);
            }
        }
    }

    private static TreeSet<FileHead> orderedBy(ToLongFunction<FileHead> time) {
        return new TreeSet<>(Comparator.comparingLong(time).thenComparingInt(head -> head.part.number()));
    }

    /** Gives at most one record, after the watermark that it meets. Returns false once all have been given. */
    boolean step(LongConsumer watermarks, Consumer<Row> rows) {
        long earliestMs = byEarliest.isEmpty() ? Long.MAX_VALUE : byEarliest.first().earliestMs;
        long lowestMs = turns.isEmpty() ? Long.MIN_VALUE : turns.peek().watermarkMs();
        if (Math.min(lowestMs, earliestMs) > watermarkMs) {
            watermarkMs = Math.min(lowestMs, earliestMs);
            watermarks.accept(watermarkMs);
        }
        if (isUnbegunNext()) {
            begin(take(byEarliest.first()), policies.get(), watermarkMs);
            return true;
        }
        FilePart part = turns.poll();
        if (part == null) {
            return false;
        }
        Row row = part.next();
        if (row != null) {
            turns.add(part);
            rows.accept(row);
            part.decoder().tellOfFalseLeap(rows);
        } else if (isUnbegunNext()) {
            begin(take(byOrder.first()), part.decoder().policy(), Math.max(part.watermarkMs(), watermarkMs));
        }
        return true;
    }

    private boolean isUnbegunNext() {
        return !byEarliest.isEmpty() && (turns.isEmpty() || byEarliest.first().earliestMs < turns.peek().watermarkMs());
    }

    private FilePart take(FileHead head) {
        byEarliest.remove(head);
        byOrder.remove(head);
        return head.part;
    }

    private void begin(FilePart part, PartitionWatermark policy, long fromMs) {
        if (policy != null) {
            policy.raiseTo(watermarkMs);
        }
        part.decoder().begin(policy, fromMs);
        turns.add(part);
    }

    List<FilePart> snapshot() {
        return Stream.concat(turns.stream(), byOrder.stream().map(head -> head.part)).map(FilePart::snapshot)
                .collect(Collectors.toList());
    }
}
