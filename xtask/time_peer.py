"""Run one job of the state benchmark in a peer, write answer.csv, and print the seconds without start-up."""

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module

ANSWER = "answer.csv"


def duckdb(job: str, threads: str, path: str) -> Callable[[], object]:
    query = {
        "GROUP BY": "SELECT car, count(*), sum(v), max(v) FROM t GROUP BY car",
        "COUNT(DISTINCT)": "SELECT count(DISTINCT car) FROM t GROUP BY epoch_ms(ts) // 300000",
        "keep-last": "SELECT car, arg_max(id, ts), arg_max(v, ts) FROM t GROUP BY car",
        "LAG": "SELECT id, lag(v, 1, -1) OVER (PARTITION BY car ORDER BY ts) FROM t",
    }[job]
    columns = "{id: 'BIGINT', car: 'VARCHAR', ts: 'TIMESTAMP', v: 'BIGINT', note: 'VARCHAR'}"
    connection = import_module("duckdb").connect(
        config={"threads": threads, "preserve_insertion_order": False}
    )
    table = f"WITH t AS (FROM read_csv($path, header = false, auto_detect = false, columns = {columns}))"
    return lambda: connection.execute(f"COPY ({table} {query}) TO '{ANSWER}' (HEADER false)", {"path": path})


def polars(job: str, threads: str, path: str) -> Callable[[], object]:
    os.environ["POLARS_MAX_THREADS"] = threads
    pl = import_module("polars")
    schema = {"id": pl.Int64, "car": pl.String, "ts": pl.Datetime("ms"), "v": pl.Int64, "note": pl.String}
    t, v = pl.scan_csv(path, has_header=False, schema=schema), pl.col("v")
    query = {
        "GROUP BY": t.group_by("car").agg(pl.len(), v.sum(), v.max().alias("most")),
        "COUNT(DISTINCT)": t.group_by(pl.col("ts").dt.truncate("5m"))
        .agg(pl.col("car").n_unique())
        .select("car"),
        "keep-last": t.sort("ts").group_by("car").agg(pl.col("id").last(), v.last()),
        "LAG": t.sort("ts").select("id", v.shift(1, fill_value=-1).over("car")),
    }[job]
    return lambda: query.sink_csv(ANSWER, include_header=False)


def chdb(job: str, threads: str, path: str) -> Callable[[], object]:
    t = "file({path:String}, CSV, 'id Int64, car String, ts DateTime64(3), v Int64, note String')"
    query = {
        "GROUP BY": f"SELECT car, count(), sum(v), max(v) FROM {t} GROUP BY car",
        "COUNT(DISTINCT)": f"SELECT uniqExact(car) FROM {t} GROUP BY toStartOfFiveMinutes(ts)",
        "keep-last": f"SELECT car, argMax(id, ts), argMax(v, ts) FROM {t} GROUP BY car",
        "LAG": f"SELECT id, lagInFrame(v, 1, toInt64(-1)) OVER (PARTITION BY car ORDER BY ts) FROM {t}",
    }[job]
    session = import_module("chdb.session").Session()
    session.query(f"SET max_threads = {threads}")
    return lambda: session.query(f"INSERT INTO FUNCTION file('{ANSWER}', CSV) {query}", params={"path": path})


def main() -> None:
    peer, job, threads, path = sys.argv[1:]
    run = {"DuckDB": duckdb, "Polars": polars, "chdb": chdb}[peer](job, threads, path)
    started = time.perf_counter()
    run()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
