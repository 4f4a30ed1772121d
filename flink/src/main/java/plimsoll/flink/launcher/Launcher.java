package plimsoll.flink.launcher;

import org.apache.flink.annotation.Internal;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.StreamGraph;

/**
 * Runs a job that {@code plimsoll run --flink} has translated. Its one argument is the job as JSON, in a
 * form that only the plimsoll of the same version writes.
 */
@Internal
public final class Launcher {
    private static final int FORMAT = 3;

    private Launcher() {}

    public static void main(String[] args) throws Exception {
        JsonNode job = Json.parse(args[0]);
        if (job.path("format").asInt() != FORMAT) {
            throw new IllegalArgumentException("the jar is from another version of plimsoll; build it again");
        }
        Lease lease = new Lease(job);
        lease.requireShared("the JobManager");
        Configuration settings = settings(job.get("settings"));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment(settings);
        if (job.has("parameters")) {
            env.getConfig().setGlobalJobParameters(settings(job.get("parameters")));
        }
        Assembly assembly = new Assembly(env, job);
        for (int index = 0; index < job.get("steps").size(); index++) {
            try {
                assembly.add(job.get("steps").get(index));
            } catch (NoClassDefFoundError missing) {
                String advice = String.valueOf(missing.getMessage()).contains("kafka")
                        ? "the cluster has no Kafka connector; put flink-sql-connector-kafka in its lib folder"
                        : "the cluster lacks " + missing.getMessage() + "; Flink 2 is needed";
                throw refusal(index, advice);
            } catch (RuntimeException failure) {
                throw refusal(index, innermostMessage(failure));
            }
        }
        assembly.finish();
        StreamGraph graph = env.getStreamGraph();
        graph.setJobName(job.get("name").asText());
        if (job.has("handover")) {
            env.configure(Handover.await(job.get("handover")));
        }
        lease.require();
        env.executeAsync(graph);
    }

    private static Configuration settings(JsonNode values) {
        Configuration settings = new Configuration();
        values.properties().forEach(set -> settings.setString(set.getKey(), set.getValue().asText()));
        return settings;
    }

    /** It has no cause, so that the client finds the step's number in the innermost message. */
    private static IllegalArgumentException refusal(int step, String message) {
        return new IllegalArgumentException("plimsoll step " + step + ": " + message);
    }

    private static String innermostMessage(Throwable failure) {
        Throwable cause = failure;
        while (cause.getCause() != null && cause.getCause().getMessage() != null) {
            cause = cause.getCause();
        }
        return cause.getMessage() == null ? cause.toString() : cause.getMessage();
    }
}
