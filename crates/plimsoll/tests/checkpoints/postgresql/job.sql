-- Killed while the server held up its commit. It had read `a,1 b,2`, which the server has, and then
-- `c,3 a,4 b,0 d<NUL>,5`, which are in the state folder.
SET 'execution.checkpointing.interval' = '1s';
CREATE TABLE cars (car STRING, speed INT) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
CREATE TABLE passes (car STRING, speed INT) WITH (
  'connector' = 'jdbc', 'url' = '${URL}', 'table-name' = 'kept_killed.passes'
);
CREATE TABLE moving (car STRING, speed INT, PRIMARY KEY (car) NOT ENFORCED) WITH (
  'connector' = 'jdbc', 'url' = '${URL}', 'table-name' = 'kept_killed.moving'
);
INSERT INTO passes SELECT * FROM cars;
INSERT INTO moving SELECT car, LAST_VALUE(speed) FROM cars GROUP BY car HAVING LAST_VALUE(speed) > 0;
