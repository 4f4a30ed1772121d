package plimsoll.flink.launcher;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.runtime.typeutils.ExternalTypeInfo;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.utils.TypeConversions;
import org.apache.flink.types.Row;

/** Builds a job step by step. Queries are Flink's to plan; tables, sorts and the setting aside of rows are ours. */
final class Assembly {
    private final StreamExecutionEnvironment env;
    private final StreamTableEnvironment tables;
    private final JsonNode job;
    private final Operators operators;
    private final List<DataStream<String>> entries = new ArrayList<>();

    Assembly(StreamExecutionEnvironment env, JsonNode job) {
        this.env = env;
        this.job = job;
        operators = new Operators(new Pins(job));
        tables = StreamTableEnvironment.create(env);
        tables.createTemporarySystemFunction("PLIMSOLL_FIRST_VALUE", ByArrival.First.class);
        tables.createTemporarySystemFunction("PLIMSOLL_LAST_VALUE", ByArrival.Last.class);
    }

    void add(JsonNode step) {
        String name = step.get("name").asText();
        switch (step.get("kind").asText()) {
            case "source":
                source(name, (ObjectNode) step);
                break;
            case "view":
                tables.createTemporaryView(quoted(name), tables.sqlQuery(step.get("sql").asText()));
                break;
            case "gate":
                gate(name, step);
                break;
            case "sort":
                sort(name, step);
                break;
            default:
                sink(name, (ObjectNode) step);
        }
    }

    void finish() {
        DataStream<String> all = entries.stream().reduce((left, right) -> left.union(right)).orElseThrow();
        operators.claim("ledger", Ledger.write(all, job).getTransformation());
    }

    private void source(String name, ObjectNode table) {
        RowType type = Decoder.rowType(table);
        DataStream<Row> records = table.has("files")
                ? Files.read(env, table, typeInfo(type))
                : Kafka.read(env, table, typeInfo(type));
        Intake intake = new Intake(table, new Lease(job), job.get("strict").asBoolean());
        List<String> key = new ArrayList<>();
        table.path("primary_key").forEach(column -> key.add(column.asText()));
        // Only a rejected record has NULL in its key, and the intake sets those aside.
        RowType keyed = new RowType(type.isNullable(), type.getFields().stream()
                .map(field -> key.contains(field.getName())
                        ? new RowType.RowField(field.getName(), field.getType().copy(false)) : field)
                .collect(Collectors.toList()));
        SingleOutputStreamOperator<Row> rows = chained(records, "Read " + table.get("table").asText(), keyed, intake);
        Schema.Builder schema = key.isEmpty() ? Schema.newBuilder() : Schema.newBuilder().primaryKey(key);
        publish(name, rows, table.path("event_time").path("name").textValue(), schema);
    }

    private void gate(String name, JsonNode step) {
        DataStream<Row> input = query(name, step);
        Columns columns = new Columns(typeOf(input));
        Gate gate = new Gate(step, columns);
        RowType type = gate.outputType();
        SingleOutputStreamOperator<Row> output;
        if (step.get("is_ordered").asBoolean()) {
            output = input.transform("Late rows", typeInfo(type), gate).forceNonParallel();
        } else if (step.get("is_shuffled").asBoolean()) {
            // Windows move on without an idle input. Only a gate that hears every input moves with them. And Flink
            // cannot checkpoint a gate once some of its tasks have ended with their readers.
            output = input.rebalance().transform("Late rows", typeInfo(type), gate);
        } else {
            output = chained(input, "Late rows", type, gate);
        }
        publish(name, output, step.get("time").asText());
    }

    private void sort(String name, JsonNode step) {
        DataStream<Row> input = query(name, step);
        Columns columns = new Columns(typeOf(input));
        RowType type = columns.visibleType();
        Sorter sorter = new Sorter(step, columns, input.getType());
        JsonNode time = step.get("event_time");
        publish(name, input.transform("Sort", typeInfo(type), sorter).forceNonParallel(),
                time.isNull() ? null : type.getFieldNames().get(time.asInt()));
    }

    private void sink(String name, ObjectNode table) {
        DataStream<Row> input = query(name, table);
        String label = "Write " + table.get("table").asText();
        SingleOutputStreamOperator<Tuple2<String, String>> lines =
                input.transform(label, Types.TUPLE(Types.STRING, Types.STRING), new Outlet(table));
        lines.getTransformation().setParallelism(input.getParallelism(), hasOwnParallelism(input));
        operators.markOwn(lines.getTransformation());
        entries.add(lines.getSideOutput(Ledger.ENTRIES));
        DataStreamSink<?> sink;
        if (table.has("folder")) {
            sink = Files.write(lines, table);
        } else if (table.has("topic")) {
            sink = Kafka.write(lines, table, job);
        } else {
            sink = lines.sinkTo(new DiscardingSink<>());
        }
        sink.name(table.get("table").asText());
        sink.getTransformation().setParallelism(input.getParallelism(), hasOwnParallelism(input));
        operators.claim(name, sink.getTransformation());
    }

    /** A stream may have one time attribute at most, so the query's are made ordinary timestamps. */
    private DataStream<Row> query(String name, JsonNode step) {
        Table table = tables.sqlQuery(step.get("sql").asText());
        tables.createTemporaryView(quoted(name + "$query"), table);
        String columns = table.getResolvedSchema().getColumns().stream().map(column -> {
            LogicalType type = column.getDataType().getLogicalType();
            String own = quoted(column.getName());
            boolean isTime = type.isAnyOf(
                    LogicalTypeRoot.TIMESTAMP_WITHOUT_TIME_ZONE, LogicalTypeRoot.TIMESTAMP_WITH_LOCAL_TIME_ZONE);
            return isTime ? "CAST(" + own + " AS " + type.copy(true).asSerializableString() + ") AS " + own : own;
        }).collect(Collectors.joining(", "));
        return tables.toDataStream(tables.sqlQuery("SELECT " + columns + " FROM " + quoted(name + "$query")));
    }

    /** At its input's parallelism, so that rows keep their order and meet the watermark that they were read at. */
    private static SingleOutputStreamOperator<Row> chained(
            DataStream<Row> input, String label, RowType type, OneInputStreamOperator<Row, Row> operator) {
        SingleOutputStreamOperator<Row> output = input.transform(label, typeInfo(type), operator);
        output.getTransformation().setParallelism(input.getParallelism(), hasOwnParallelism(input));
        return output;
    }

    private static boolean hasOwnParallelism(DataStream<?> stream) {
        return stream.getTransformation().isParallelismConfigured();
    }

    private void publish(String name, SingleOutputStreamOperator<Row> rows, String eventTime) {
        publish(name, rows, eventTime, Schema.newBuilder());
    }

    private void publish(String name, SingleOutputStreamOperator<Row> rows, String eventTime, Schema.Builder schema) {
        entries.add(rows.getSideOutput(Ledger.ENTRIES));
        operators.claim(name, rows.getTransformation());
        if (eventTime != null) {
            schema.watermark(eventTime, "SOURCE_WATERMARK()");
        }
        tables.createTemporaryView(quoted(name), rows, schema.build());
    }

    private static RowType typeOf(DataStream<Row> rows) {
        return (RowType) ((ExternalTypeInfo<Row>) rows.getType()).getDataType().getLogicalType();
    }

    private static TypeInformation<Row> typeInfo(RowType type) {
        return ExternalTypeInfo.of(TypeConversions.fromLogicalToDataType(type));
    }

    private static String quoted(String name) {
        return "`" + name.replace("`", "``") + "`";
    }
}
