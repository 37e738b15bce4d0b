//! The periods of quotas.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use shaper::internals::{Key, Period, Rule, Usage};

/// Adds a byte at each of these moments in Central Europe, and gives this period's and the last one's.
fn count(period: Period, moments: &[&str]) -> [u64; 2] {
    let (zone, mut usage, mut rule) =
        (TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), Usage::default(), Rule::default());
    rule.set(Key::Quota, &[format!("1GB/{}", period.name())]).unwrap();
    for moment in moments {
        usage.turn_to(zone.to_datetime(format!("{moment}Z").parse::<Timestamp>().unwrap()).date());
        usage.add("c", &rule, [1, 0]);
        usage = serde_json::from_str(&serde_json::to_string(&usage).unwrap()).unwrap();
    }
    usage.of("c", period).map(|bytes| bytes[0])
}

#[test]
fn a_period_ends_at_local_midnight_in_winter_and_in_summer() {
    assert_eq!(
        count(Period::Month, &["2027-01-01T00:00", "2027-01-31T22:59", "2027-01-31T23:00"]),
        [1, 2]
    );
    // That Sunday has 23 hours.
    let sunday = ["2027-03-27T23:00", "2027-03-28T21:59", "2027-03-28T22:00"];
    assert_eq!(
        [Period::Day, Period::Week, Period::Month].map(|it| count(it, &sunday)),
        [[1, 2], [1, 2], [3, 0]]
    );
}

#[test]
fn a_clock_that_steps_back_opens_no_period_again_and_loses_nothing() {
    assert_eq!(
        count(Period::Month, &["2027-01-31T22:00", "2027-01-31T23:30", "2027-01-31T22:30"]),
        [2, 1]
    );
    assert_eq!(
        count(Period::Month, &["2027-02-10T00:00", "1970-01-01T00:00", "2027-02-10T00:01"]),
        [3, 0]
    );
    assert_eq!(
        count(Period::Month, &["2027-02-10T00:00", "2037-01-01T00:00", "2027-02-10T00:01"]),
        [2, 0]
    );
}
