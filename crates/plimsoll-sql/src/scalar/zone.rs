//! The job's time zone, `table.local-time-zone`, by which instants become times on a clock and back.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use plimsoll_engine::Zone;

use super::BoundExpr;
use super::cast::units_per_second;
use crate::types::{TIMESTAMP_MS, instant};

/// The zone that values of a type are read in: the job's for instants, and otherwise none.
pub(crate) fn zone_of(data_type: &DataType, job_zone: Zone) -> Zone {
    if matches!(data_type, DataType::Timestamp(_, Some(_))) { job_zone } else { Zone::Utc }
}

/// Moves each timestamp by what `moved` does to its milliseconds. `to` has the same unit.
pub(crate) fn shifted(
    name: &str,
    time: BoundExpr,
    to: DataType,
    moved: impl Fn(i64) -> i64 + Send + Sync + 'static,
) -> BoundExpr {
    let per_ms =
        if let DataType::Timestamp(unit, _) = to { (units_per_second(unit) / 1000).max(1) } else { 1 };
    BoundExpr::kernel(name, &[time], to.clone(), move |args| {
        let shift = |count: i64| {
            moved(count.div_euclid(per_ms)).saturating_mul(per_ms).saturating_add(count.rem_euclid(per_ms))
        };
        cast(&cast(&args[0], &DataType::Int64)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(shift), &to)
    })
}

/// An instant as the job's clocks show it. Anything else stays as it is.
pub(crate) fn on_the_clock(time: BoundExpr, job_zone: Zone) -> BoundExpr {
    match (zone_of(&time.data_type, job_zone), time.data_type.clone()) {
        (zone, DataType::Timestamp(unit, _)) if zone != Zone::Utc => {
            shifted(&format!("CLOCK IN {zone}"), time, DataType::Timestamp(unit, None), move |ms| {
                zone.wall_ms(ms)
            })
        }
        _ => time,
    }
}

/// The instant at which the clocks of `zone` show a `TIMESTAMP`.
pub(crate) fn as_instant(time: BoundExpr, zone: Zone) -> BoundExpr {
    let unit = if let DataType::Timestamp(unit, _) = time.data_type { unit } else { TimeUnit::Millisecond };
    shifted(&format!("INSTANT IN {zone}"), time, instant(unit), move |ms| zone.instant_ms(ms))
}

/// The watermark at which a window closes, given its end on the clocks of `zone`.
pub(crate) fn closing(end: BoundExpr, zone: Zone) -> BoundExpr {
    if zone == Zone::Utc {
        end
    } else {
        shifted(&format!("PASSING IN {zone}"), end, TIMESTAMP_MS, move |ms| zone.passing_ms(ms))
    }
}
