package plimsoll.flink.launcher;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** The first rows of a file that has not been begun, which say where in time it lies. */
final class FileHead {
    private static final int RECORDS = 32;

    final FilePart part;
    final long earliestMs;
    /** Files that continue one another rise by this: the median arrival, or else the median event time. */
    final long orderMs;

    private FileHead(FilePart part, List<Long> eventsMs, List<Long> arrivalsMs) {
        this.part = part;
        earliestMs = Collections.min(eventsMs);
        List<Long> timesMs = arrivalsMs.isEmpty() ? eventsMs : arrivalsMs;
        Collections.sort(timesMs);
        orderMs = timesMs.get((timesMs.size() - 1) / 2);
    }

    /** Null if none of the first records is a row. */
    static FileHead of(FilePart part, JsonNode table) {
        List<Long> eventsMs = new ArrayList<>();
        List<Long> arrivalsMs = new ArrayList<>();
        FilePart copy = part.snapshot().open(table);
        copy.decoder().begin((eventMs, arrivalMs) -> {
            eventsMs.add(eventMs);
            arrivalsMs.add(arrivalMs);
            return Long.MIN_VALUE;
        }, Long.MIN_VALUE);
        for (int record = 0; record < RECORDS; record++) {
            copy.next();
        }
        arrivalsMs.removeIf(arrivalMs -> arrivalMs == Long.MIN_VALUE);
        return eventsMs.isEmpty() ? null : new FileHead(part, eventsMs, arrivalsMs);
    }
}
