-- Each folder here holds what this job left when it was stopped by SIGTERM, with piped.csv read and its
-- pipe still open. Every later version must resume from it with rest.csv. Never change these files; add a
-- folder for a new format.
CREATE TABLE events (
  ts TIMESTAMP(3), name STRING, n INT, x DOUBLE, tag STRING, big AS CAST(n AS BIGINT), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
CREATE VIEW few AS SELECT * FROM events WHERE name = 'a' AND n < 5;

CREATE TABLE tumbled (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'tumbled', 'format' = 'csv');
INSERT INTO tumbled SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) AS STRING), CAST(SUM(DISTINCT n) AS STRING), CAST(MIN(tag) AS STRING), CAST(LAST_VALUE(tag) AS STRING), CAST(LISTAGG(tag) AS STRING), CAST(LISTAGG(DISTINCT tag) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING), CAST(ROUND(VAR_POP(x), 4) AS STRING))
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '40' SECOND)) GROUP BY name, window_start, window_end;

CREATE TABLE hopped (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'hopped', 'format' = 'csv');
INSERT INTO hopped SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) AS STRING), CAST(SUM(DISTINCT n) AS STRING), CAST(MIN(tag) AS STRING), CAST(LAST_VALUE(tag) AS STRING), CAST(LISTAGG(tag) AS STRING), CAST(LISTAGG(DISTINCT tag) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING), CAST(ROUND(VAR_POP(x), 4) AS STRING))
FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '40' SECOND)) GROUP BY name, window_start, window_end;

CREATE TABLE long_hops (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'long_hops', 'format' = 'csv');
INSERT INTO long_hops SELECT name, CONCAT_WS('|', CAST(COUNT(*) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING))
FROM TABLE(HOP(TABLE few, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '70' SECOND)) GROUP BY name, window_start, window_end;

CREATE TABLE cumulated (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'cumulated', 'format' = 'csv');
INSERT INTO cumulated SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) AS STRING), CAST(SUM(DISTINCT n) AS STRING), CAST(MIN(tag) AS STRING), CAST(LAST_VALUE(tag) AS STRING), CAST(LISTAGG(tag) AS STRING), CAST(LISTAGG(DISTINCT tag) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING), CAST(ROUND(VAR_POP(x), 4) AS STRING))
FROM TABLE(CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '15' SECOND, INTERVAL '60' SECOND)) GROUP BY name, window_start, window_end;

CREATE TABLE visits (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'visits', 'format' = 'csv');
INSERT INTO visits SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) AS STRING), CAST(SUM(DISTINCT n) AS STRING), CAST(MIN(tag) AS STRING), CAST(LAST_VALUE(tag) AS STRING), CAST(LISTAGG(tag) AS STRING), CAST(LISTAGG(DISTINCT tag) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING), CAST(ROUND(VAR_POP(x), 4) AS STRING))
FROM TABLE(SESSION(TABLE events PARTITION BY name, DESCRIPTOR(ts), INTERVAL '5' SECOND)) GROUP BY name, window_start, window_end;

CREATE TABLE visit_rows (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'visit_rows', 'format' = 'csv');
INSERT INTO visit_rows SELECT name, tag || CAST(window_end AS STRING)
FROM TABLE(SESSION(TABLE events PARTITION BY name, DESCRIPTOR(ts), INTERVAL '5' SECOND));

CREATE TABLE counted_frames (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'counted_frames', 'format' = 'csv');
INSERT INTO counted_frames SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) OVER w AS STRING), CAST(SUM(DISTINCT n) OVER w AS STRING), CAST(MIN(tag) OVER w AS STRING), CAST(LAST_VALUE(tag) OVER w AS STRING), CAST(LISTAGG(tag) OVER w AS STRING), CAST(LISTAGG(DISTINCT tag) OVER w AS STRING), CAST(MAX(x) OVER w AS STRING), CAST(FIRST_VALUE(n) OVER w AS STRING), CAST(SUM(x) OVER w AS STRING), CAST(AVG(big) OVER w AS STRING), CAST(ROUND(VAR_POP(x) OVER w, 4) AS STRING)) FROM events
WINDOW w AS (PARTITION BY name ORDER BY ts RANGE INTERVAL '12' SECOND PRECEDING);

CREATE TABLE folded_frames (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'folded_frames', 'format' = 'csv');
INSERT INTO folded_frames SELECT name, CONCAT_WS('|', CAST(COUNT(*) OVER w AS STRING), CAST(MIN(tag) OVER w AS STRING), CAST(LAST_VALUE(tag) OVER w AS STRING), CAST(MAX(x) OVER w AS STRING), CAST(FIRST_VALUE(n) OVER w AS STRING), CAST(SUM(x) OVER w AS STRING), CAST(AVG(big) OVER w AS STRING)) FROM events
WINDOW w AS (PARTITION BY name ORDER BY ts RANGE INTERVAL '12' SECOND PRECEDING);

CREATE TABLE row_frames (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'row_frames', 'format' = 'csv');
INSERT INTO row_frames SELECT name, CONCAT_WS('|', CAST(COUNT(*) OVER w AS STRING), CAST(MIN(tag) OVER w AS STRING), CAST(LAST_VALUE(tag) OVER w AS STRING), CAST(MAX(x) OVER w AS STRING), CAST(FIRST_VALUE(n) OVER w AS STRING), CAST(SUM(x) OVER w AS STRING), CAST(AVG(big) OVER w AS STRING)) FROM events
WINDOW w AS (PARTITION BY name ORDER BY ts ROWS 6 PRECEDING);

CREATE TABLE whole_frames (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'whole_frames', 'format' = 'csv');
INSERT INTO whole_frames SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) OVER w AS STRING), CAST(SUM(DISTINCT n) OVER w AS STRING), CAST(MIN(tag) OVER w AS STRING), CAST(LAST_VALUE(tag) OVER w AS STRING), CAST(LISTAGG(tag) OVER w AS STRING), CAST(LISTAGG(DISTINCT tag) OVER w AS STRING), CAST(MAX(x) OVER w AS STRING), CAST(FIRST_VALUE(n) OVER w AS STRING), CAST(SUM(x) OVER w AS STRING), CAST(AVG(big) OVER w AS STRING), CAST(ROUND(VAR_POP(x) OVER w, 4) AS STRING)) FROM few
WINDOW w AS (PARTITION BY name ORDER BY ts);

CREATE TABLE runs (name STRING, result STRING) WITH ('connector' = 'filesystem', 'path' = 'runs', 'format' = 'csv');
INSERT INTO runs SELECT * FROM events MATCH_RECOGNIZE (
  PARTITION BY name ORDER BY ts
  MEASURES CONCAT_WS('|', CAST(COUNT(DISTINCT a.n) AS STRING), MIN(a.tag), CAST(SUM(a.x) AS STRING)) AS result
  AFTER MATCH SKIP PAST LAST ROW PATTERN (a+ b) DEFINE a AS a.n < 9, b AS b.n = 9
);

-- The same over updates.
SELECT name, CONCAT_WS('|', CAST(COUNT(DISTINCT n) AS STRING), CAST(SUM(DISTINCT n) AS STRING), CAST(MIN(tag) AS STRING), CAST(LAST_VALUE(tag) AS STRING), CAST(LISTAGG(tag) AS STRING), CAST(LISTAGG(DISTINCT tag) AS STRING), CAST(MAX(x) AS STRING), CAST(FIRST_VALUE(n) AS STRING), CAST(SUM(x) AS STRING), CAST(AVG(big) AS STRING), CAST(ROUND(VAR_POP(x), 4) AS STRING)) FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY n, tag ORDER BY ts DESC) AS place FROM events
) WHERE place = 1 GROUP BY name;
