//! When a periodic job is due, and what its launches are called.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// Nomad takes these names in full too.
const NAMES: [&str; 18] = [
    "january",
    "february",
    "march",
    "april",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
    "sunday",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Periodic {
    pub crons: Vec<String>,
    pub time_zone: String,
    pub prohibit_overlap: bool,
    pub enabled: bool,
}

impl Periodic {
    /// The first due time after `time`. `None`: there is no more.
    pub fn next_after(&self, time: Timestamp) -> Result<Option<Timestamp>, String> {
        let time = Timestamp::from_second(time.as_second()).unwrap_or(time);
        let time = time.to_zoned_datetime(self.zone()?);
        let crons = self.crons.iter().map(|it| parse(it)).collect::<Result<Vec<_>, _>>()?;
        let due = crons.iter().filter_map(|cron| cron.find_next_occurrence(&time, false).ok());
        Ok(due.map(|it| it.timestamp()).min().filter(|_| self.enabled))
    }

    pub(crate) fn zone(&self) -> Result<TimeZone, String> {
        match &*self.time_zone {
            "UTC" => Ok(TimeZone::UTC),
            "Local" => Ok(TimeZone::system()),
            name => TimeZone::get(name).map_err(|_| {
                format!("this host does not know the time zone {name:?}; use a name such as Europe/Paris, and install tzdata")
            }),
        }
    }
}

/// Reads Nomad's syntax, in which a sixth field is the year and only a seventh brings seconds.
fn parse(text: &str) -> Result<Cron, String> {
    let lower = NAMES.iter().fold(text.to_lowercase(), |text, it| text.replace(it, &it[..3]));
    let spelt_out = match lower.trim() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other => other,
    };
    let invalid = |why: &dyn fmt::Display| format!("{text:?} is no cron expression: {why}");
    let fields: Vec<_> =
        spelt_out.split_whitespace().map(|it| if it == "?" { "*" } else { it }).collect();
    let mut fields: Vec<String> = match fields.len() {
        5 => [&["0"], &fields[..], &["*"]].concat(),
        6 => [&["0"], &fields[..]].concat(),
        7 => fields,
        _ => {
            return Err(invalid(
                &"write five to seven fields, or @hourly, @daily, @weekly, @monthly or @yearly",
            ));
        }
    }
    .into_iter()
    .map(Into::into)
    .collect();
    // A range can end on Sunday, and Nomad's years begin in 1970.
    fields[5] = format!("{},", fields[5]).replace("-0,", "-7,").trim_end_matches(',').to_owned();
    fields[6] = fields[6].replace("*/", "1970/");
    // When the clocks change, a job for certain hours runs once, and one for all hours keeps its pace.
    let rule = if fields[2] == "*" { FixedTimeRule::SingleValue } else { FixedTimeRule::All };
    let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(rule).build();
    parser.parse(&fields.join(" ")).map_err(|error| invalid(&error))
}

/// One run of a periodic job. It is a job of its own, with an id made of these two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launch<'a> {
    pub parent: &'a str,
    /// In Unix time.
    pub second: i64,
}

impl<'a> Launch<'a> {
    /// `None` for any other job.
    pub fn of(id: &'a str) -> Option<Self> {
        let (parent, second) = id.rsplit_once("/periodic-")?;
        Some(Self { parent, second: second.parse().ok()? })
    }
}

impl fmt::Display for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/periodic-{}", self.parent, self.second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three due times, in UTC and without the century.
    fn due(cron: &str, time_zone: &str, from: &str) -> Result<String, String> {
        let (crons, time_zone) = (cron.split(';').map(Into::into).collect(), time_zone.to_owned());
        let periodic = Periodic { crons, time_zone, prohibit_overlap: false, enabled: true };
        let first = periodic.next_after(from.parse().unwrap())?;
        let times = std::iter::successors(first, |it| periodic.next_after(*it).unwrap());
        let times = times.take(3).map(|it| it.strftime("%y-%m-%d %T").to_string());
        Ok(times.collect::<Vec<_>>().join(", ").replace(" 00:00:00", ""))
    }

    #[test]
    fn the_fields_mean_what_they_do_in_nomad() {
        for (cron, expected) in [
            ("*/20 * * * *", "27-01-01 00:20:00, 27-01-01 00:40:00, 27-01-01 01:00:00"),
            ("0 0 1 1 ? 2030", "30-01-01"),
            ("5/30 * * * * * *", "27-01-01 00:00:05, 27-01-01 00:00:35, 27-01-01 00:01:05"),
            ("@weekly", "27-01-03, 27-01-10, 27-01-17"),
            ("@annually;@monthly", "27-02-01, 27-03-01, 27-04-01"),
            ("0 0 L February *", "27-02-28, 28-02-29, 29-02-28"),
            ("0 0 2W,LW jan *", "27-01-29, 28-01-03, 28-01-31"),
            ("0 0 * * Friday#2", "27-01-08, 27-02-12, 27-03-12"),
            ("0 0 ? * 5L", "27-01-29, 27-02-26, 27-03-26"),
            ("0 0 5 * 7", "27-01-03, 27-01-05, 27-01-10"),
            ("0 0 * * 6-0", "27-01-02, 27-01-03, 27-01-09"),
            ("0 0 * * SAT-SUN", "27-01-02, 27-01-03, 27-01-09"),
            ("0 0 1 1 * */4", "30-01-01, 34-01-01, 38-01-01"),
            ("0 0 30 2 *", ""),
        ] {
            assert_eq!(due(cron, "UTC", "2027-01-01T00:00:00.5Z").unwrap(), expected, "{cron}");
        }
        for cron in ["", "@reboot", "* * * *", "60 * * * *", "*/0 * * * *", "* * * * * *é"] {
            assert!(due(cron, "UTC", "2027-01-01T00:00:00Z").is_err(), "{cron}");
        }
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_is_due_once() {
        let paris = |cron, from| due(cron, "Europe/Paris", from).unwrap();
        assert_eq!(
            paris("30 2 * * *", "2027-03-27T00:00Z"),
            "27-03-27 01:30:00, 27-03-28 01:00:00, 27-03-29 00:30:00"
        );
        assert_eq!(
            paris("0,30 2 * * *", "2027-10-30T23:00Z"),
            "27-10-31, 27-10-31 00:30:00, 27-11-01 01:00:00"
        );
        // This starts within the second pass of the repeated hour.
        assert!(paris("30 2 * * *", "2027-10-31T01:10Z").starts_with("27-11-01 01:30:00"));
        assert_eq!(
            paris("30 * * * *", "2027-10-31T00:00Z"),
            "27-10-31 00:30:00, 27-10-31 01:30:00, 27-10-31 02:30:00"
        );
    }
}
