"""Writes the Parquet files in this folder. It needs pyarrow and duckdb."""

from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq


def write(name, columns, notes=None, **options):
    pq.write_table(pa.table(columns, metadata=notes), name + ".parquet", write_statistics=False, **options)


far = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None]
inside = pa.struct([pa.field("ts", pa.timestamp("us"), nullable=False)])
write(
    "int96",
    {
        "far": far,
        "fine": pa.array([1_700_000_000_123_456_789, -1, None], pa.timestamp("ns")),
        "zoned": [datetime(2024, 6, 1, 12, tzinfo=UTC)] * 3,
        "nested": pa.array([[{"ts": far[0]}], [None], None], pa.list_(inside)),
    },
    use_deprecated_int96_timestamps=True,
)
write(
    "spark",
    {"ts": [datetime(2024, 6, 1, 12)]},
    {"org.apache.spark.version": "3.5.0"},
    use_deprecated_int96_timestamps=True,
    use_dictionary=False,
)
write(
    "values",
    {
        "double": [1.005, -2.675],
        "float": pa.array([0.1, 1.005], pa.float32()),
        "wide": [Decimal("0.12345678901234567890123"), Decimal("9007199254740993.00000000000000000000001")],
        "whole": [Decimal("12.000"), Decimal("-3.000")],
        "early": [datetime(1969, 12, 31, 23, 59, 59, 999500), datetime(2024, 10, 27, 2, 30)],
        "bytes": [b"12", b"-7"],
        "fixed": pa.array([b"ab", b"cd"], pa.binary(2)),
        "packed": pa.array([b"\x05\x00", b"ok"], pa.binary(2)),
    },
    compression="brotli",
    store_schema=False,
)
write(
    "checksum",
    {"n": [int.from_bytes(b"MARKMARK", "little")]},
    compression="none",
    use_dictionary=False,
    write_page_checksum=True,
    store_schema=False,
)
duckdb.sql(
    """
    COPY (FROM (VALUES
      (1, UUID '00112233-4455-6677-8899-aabbccddeeff', INTERVAL '14 months 1 day 04:05:06.75', MAP {'k"': 1, 'x': NULL},
       [{'id': UUID 'ffffffff-0000-0000-0000-000000000001'}], TIMESTAMP 'infinity', DATE '-infinity', TIMESTAMP_NS 'infinity'),
      (2, NULL, INTERVAL '0 days', MAP {'x': 5}, [], TIMESTAMP '2024-06-01', DATE '2024-06-01', TIMESTAMP_NS '2024-06-01')
    ) AS t(n, id, span, counts, ids, ts, day, fine)) TO 'duckdb_types.parquet'
    """
)
