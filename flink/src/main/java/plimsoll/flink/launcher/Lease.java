package plimsoll.flink.launcher;

import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * A file in the state folder that names the one job that may run from it. The client removes it before it gives a
 * job up for lost, so a job that turns up after all can neither start nor complete a checkpoint.
 */
final class Lease implements Serializable {
    private static final long serialVersionUID = 1L;

    private final String folder;
    private final String file;

    Lease(JsonNode job) {
        folder = job.get("folder").asText();
        file = job.get("lease").asText();
    }

    void requireShared(String who) {
        if (!Files.exists(Path.of(folder, "run.json"))) {
            throw Ledger.fatal(who + " cannot see " + folder + "; give --state a folder that has the same path here"
                    + " and on every node of the cluster, and that Flink's user may write to");
        }
    }

    void require() {
        if (Files.notExists(Path.of(file))) {
            throw Ledger.fatal("the job has been called off or replaced, since " + file + " is gone");
        }
    }
}
