//! A job that is put together from files, `-e` and parameters.

use crate::harness::{Finished, Sandbox};

const CARS: &str = "CREATE TABLE cars (name STRING, speed INT, seen DATE)
    WITH ('connector' = 'filesystem', 'path' = '${file}', 'format' = 'csv')";

fn run(args: &[&str]) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("tables/cars.sql", CARS).write("tables/cars.csv", "a,50,2024-01-01\no'b,90,2024-02-01\n");
    sandbox.write("twice.sql", "-- A formula\nCREATE FUNCTION twice(n INT) RETURN 2 * n; -- and no more");
    sandbox.write("slip.sql", "\nSELECT sped FROM cars");
    sandbox.spawn(sandbox.command("run tables/cars.sql --param file=cars.csv").args(args)).finish()
}

#[test]
fn files_and_text_are_one_job_and_each_has_its_own_folder() {
    assert_eq!(run(&["twice.sql", "-e", "SELECT twice(speed) FROM cars"]).ok().rows(), ["100", "180"]);
}

#[test]
fn an_error_names_its_own_file_and_line() {
    run(&["twice.sql", "slip.sql"]).fails_saying(&["slip.sql:2:8", "unknown column `sped`"]);
    run(&["-e", "SELECT :speed"]).fails_saying(&["-e:1:8", "--param speed=VALUE"]);
}

#[test]
fn a_parameter_is_a_value_of_the_type_that_it_meets() {
    let with = |condition: &str, value: &str| {
        run(&["-e", &format!("SELECT speed FROM cars WHERE {condition}"), "--param", &format!("p={value}")])
    };
    for (condition, value) in
        [("name = :p", "o'b"), ("speed > :p", "50.5"), ("seen > $p", "2024-01-15"), ("speed = :p * 2", "45")]
    {
        assert_eq!(with(condition, value).ok().rows(), ["90"], "{condition}");
    }
    assert_eq!(with("name = :p", "a' OR 'x' = 'x").ok().rows(), [""; 0]);
    with("speed > :p", "1 OR TRUE").fails_saying(&["'1 OR TRUE' cannot be cast to INT"]);
}

#[test]
fn a_function_cannot_call_itself_for_ever() {
    run(&["-e", "CREATE FUNCTION f(n INT) RETURN f(n) + f(n); SELECT f(1)"])
        .fails_saying(&["cannot call itself"]);
}
