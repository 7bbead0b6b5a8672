//! The times of the same work, done in several ways.

use std::fmt;
use std::time::Duration;

use sentinel_bench::Samples;

/// A way to do an application's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// As commands on the bus.
    Bus,
    /// As kernel launches.
    Launches,
    /// As replays of a CUDA graph.
    Graph,
    /// As replays of a graph with programmatic dependent launch.
    PdlGraph,
}

/// A table of times, one row for each way.
pub struct Report {
    title: String,
    deadline: Option<Duration>,
    rows: Vec<Row>,
}

struct Row {
    way: Way,
    times: Samples,
    count: usize,
    missed: usize,
}

impl Report {
    /// An empty table. With a deadline, it counts the times that are longer.
    pub fn new(title: String, deadline: Option<Duration>) -> Self {
        Self { title, deadline, rows: Vec::new() }
    }

    /// Adds a row, unless there are no times.
    pub fn add(&mut self, way: Way, times: Vec<Duration>) {
        let deadline = self.deadline.unwrap_or(Duration::MAX);
        if !times.is_empty() {
            self.rows.push(Row {
                way,
                count: times.len(),
                missed: times.iter().filter(|&&time| time > deadline).count(),
                times: times.into_iter().collect(),
            });
        }
    }

    fn median(&self, way: Way) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.way == way)?;
        Some(row.times.micros(0.5))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const QUANTILES: [(&str, f64); 5] =
            [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
        write!(f, "{}\n{:<10}", self.title, "µs")?;
        QUANTILES.iter().try_for_each(|(name, _)| write!(f, "{name:>10}"))?;
        if let Some(deadline) = self.deadline {
            write!(f, "   missed deadlines of {deadline:.2?}")?;
        }
        for row in &self.rows {
            write!(f, "\n{:<10}", format!("{:?}", row.way))?;
            QUANTILES
                .iter()
                .try_for_each(|&(_, fraction)| write!(f, "{:>10.2}", row.times.micros(fraction)))?;
            if self.deadline.is_some() {
                write!(f, "   {} of {}", row.missed, row.count)?;
            }
        }
        if let [Some(bus), Some(launches), Some(graph)] =
            [Way::Bus, Way::Launches, Way::Graph].map(|way| self.median(way))
        {
            let ratio = launches.min(graph).min(self.median(Way::PdlGraph).unwrap_or(graph)) / bus;
            write!(
                f,
                "\nAt the median, the bus is {ratio:.2} times as fast as the best other way."
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_missed_deadlines_and_compares_with_the_better_baseline() {
        let micros = |times: [u64; 3]| times.map(Duration::from_micros).to_vec();
        let mut report = Report::new(String::new(), Some(Duration::from_micros(10)));
        report.add(Way::Bus, micros([2, 2, 10]));
        report.add(Way::Launches, micros([9, 11, 12]));
        report.add(Way::Graph, micros([5, 5, 50]));
        let text = report.to_string();
        let endings = ["0 of 3", "2 of 3", "1 of 3"];
        assert!(text.lines().skip(2).zip(endings).all(|(line, end)| line.ends_with(end)), "{text}");
        assert!(text.contains("2.50 times"), "{text}");
    }
}
