import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.TextNode;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/** Reads a job from each line, as a JSON list of statements, and writes a line with its final rows or changes. */
public final class Oracle {
    private static final Pattern SET = Pattern.compile("SET '(.*)' = '(.*)'");

    /** Lets each row and watermark reach a join before the next, since its two inputs would race. */
    public static final class AfterAPause extends ScalarFunction {
        private boolean isFirst = true;

        public @DataTypeHint("TIMESTAMP(3)") LocalDateTime eval(@DataTypeHint("TIMESTAMP(3)") LocalDateTime time)
                throws InterruptedException {
            Thread.sleep(isFirst ? 2000 : 200);
            isFirst = false;
            return time;
        }
    }

    public static void main(String[] args) throws Exception {
        Configuration config = new Configuration();
        for (String key : List.of("jobmanager.bind-host", "jobmanager.rpc.address", "taskmanager.bind-host",
                "taskmanager.host", "rest.address", "rest.bind-address")) {
            config.setString(key, "127.0.0.1");
        }
        config.setString("rest.bind-port", "0");
        MiniClusterConfiguration.Builder shape = new MiniClusterConfiguration.Builder();
        try (MiniCluster cluster =
                new MiniCluster(shape.setConfiguration(config).setNumSlotsPerTaskManager(2).build())) {
            cluster.start();
            config.addAll(Configuration.fromMap(Map.of(
                    "execution.target", "remote",
                    "rest.port", String.valueOf(cluster.getRestAddress().get().getPort()),
                    "parallelism.default", "1",
                    "pipeline.auto-watermark-interval", "0",
                    "execution.buffer-timeout.interval", "0",
                    "restart-strategy.type", "none",
                    "table.local-time-zone", "UTC")));
            ObjectMapper json = new ObjectMapper();
            BufferedReader jobs = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String job; (job = jobs.readLine()) != null; ) {
                System.out.println(json.writeValueAsString(run(json.readValue(job, String[].class), config)));
            }
        }
    }

    private static Map<String, Object> run(String[] statements, Configuration config) {
        Configuration own = new Configuration(config);
        // Flink takes its mode only before the first statement.
        if (List.of(statements).contains("SET 'execution.runtime-mode' = 'batch'")) {
            own.setString("execution.runtime-mode", "batch");
        }
        TableEnvironment tables = TableEnvironment.create(own);
        tables.createTemporarySystemFunction("AFTER_A_PAUSE", AfterAPause.class);
        TableResult result = null;
        try {
            for (String statement : statements) {
                Matcher setting = SET.matcher(statement);
                if (setting.matches()) {
                    tables.getConfig().set(setting.group(1), setting.group(2));
                } else {
                    result = tables.executeSql(statement);
                }
            }
        } catch (Exception | AssertionError error) {
            return Map.of("refused", rootCause(error));
        }
        List<List<String>> rows = new ArrayList<>();
        try (CloseableIterator<Row> changes = result.collect()) {
            boolean isLog = tables.getConfig().getConfiguration().getString("oracle.changes", "").equals("true");
            List<DataType> types = result.getResolvedSchema().getColumnDataTypes();
            changes.forEachRemaining(change -> apply(change, types, rows, isLog));
        } catch (Exception error) {
            return Map.of("failed", rootCause(error));
        }
        return Map.of("rows", rows);
    }

    private static void apply(Row change, List<DataType> types, List<List<String>> rows, boolean isLog) {
        List<String> cells = new ArrayList<>();
        for (int column = 0; column < change.getArity(); column++) {
            Object value = change.getField(column);
            cells.add(value == null ? null : spell(value, types.get(column).getLogicalType()));
        }
        if (isLog) {
            cells.add(0, change.getKind().shortString());
            rows.add(cells);
        } else if (change.getKind() == RowKind.INSERT || change.getKind() == RowKind.UPDATE_AFTER) {
            rows.add(cells);
        } else if (!rows.remove(cells)) {
            throw new IllegalStateException("a row was taken back that was never given: " + change);
        }
    }

    private static String rootCause(Throwable error) {
        return error.getCause() == null ? error.toString().lines().findFirst().orElse("") : rootCause(error.getCause());
    }

    /** As plimsoll prints a value of that type: a nested one as JSON, with a map's keys in order. */
    private static String spell(Object value, LogicalType type) {
        List<LogicalType> inner = type.getChildren();
        List<String> parts = new ArrayList<>();
        if (value instanceof Row row) {
            for (int field = 0; field < row.getArity(); field++) {
                String name = ((RowType) type).getFieldNames().get(field);
                parts.add(new TextNode(name) + ":" + json(row.getField(field), inner.get(field)));
            }
        } else if (value instanceof Map<?, ?> map) {
            Comparator<Object> order = (a, b) -> a instanceof Number x && b instanceof Number y
                    ? Double.compare(x.doubleValue(), y.doubleValue())
                    : String.valueOf(a).compareTo(String.valueOf(b));
            map.keySet().stream().sorted(order).forEach(key -> parts.add(
                    new TextNode(key == null ? "null" : spell(key, inner.get(0))) + ":"
                            + json(map.get(key), inner.get(inner.size() - 1))));
        } else if (value.getClass().isArray() && !inner.isEmpty()) {
            for (int index = 0; index < Array.getLength(value); index++) {
                parts.add(json(Array.get(value, index), inner.get(0)));
            }
            return "[" + String.join(",", parts) + "]";
        } else {
            return spell(value);
        }
        return "{" + String.join(",", parts) + "}";
    }

    private static String json(Object value, LogicalType type) {
        if (value == null || value instanceof Boolean) {
            return String.valueOf(value);
        }
        boolean isBare = value instanceof Number number
                ? Double.isFinite(number.doubleValue())
                : !type.getChildren().isEmpty();
        return isBare ? spell(value, type) : new TextNode(spell(value)).toString();
    }

    private static String spell(Object value) {
        if (value instanceof byte[] bytes) {
            return Base64.getEncoder().encodeToString(bytes);
        } else if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        } else if (value instanceof Instant instant) {
            return spell(LocalDateTime.ofInstant(instant, ZoneOffset.UTC)) + "Z";
        } else if (value instanceof LocalDateTime time) {
            return time.toLocalDate() + "T" + spell(time.toLocalTime());
        } else if (value instanceof LocalTime time) {
            return time.getSecond() == 0 && time.getNano() == 0 ? time + ":00" : time.toString();
        } else if ((value instanceof Double || value instanceof Float) && value.toString().contains("E")) {
            double size = Math.abs(((Number) value).doubleValue());
            if (size < (value instanceof Float ? 1e-6 : 1e-5) || size >= (value instanceof Float ? 1e13 : 1e16)) {
                return value.toString().replace(".0E", "E").replace('E', 'e');
            }
            String plain = new BigDecimal(value.toString()).stripTrailingZeros().toPlainString();
            return plain.contains(".") ? plain : plain + ".0";
        }
        return value.toString();
    }
}
