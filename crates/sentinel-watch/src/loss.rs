//! The lines that tell a log of loss.

use std::time::{Duration, Instant};

/// While loss lasts, it is summed up this often.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LossLog {
    /// The counters at the last line.
    told: Vec<(String, u64)>,
    /// When that was, while loss lasts.
    since: Option<Instant>,
}

impl LossLog {
    /// Returns the line that is due, if any.
    pub fn update(&mut self, causes: Vec<(String, u64)>, now: Instant) -> Option<String> {
        if self.since.is_some_and(|since| now - since < INTERVAL) {
            return None;
        }
        let new = causes.iter().filter_map(|(name, count)| {
            let told = self.told.iter().find(|(told, _)| told == name).map_or(0, |told| told.1);
            (*count > told).then(|| format!("{} {name}", count - told))
        });
        let new = Vec::from_iter(new).join(", ");
        self.told = causes;
        let lasted = std::mem::replace(&mut self.since, (!new.is_empty()).then_some(now));
        let seconds = lasted.map(|since| (now - since).as_secs());
        match (seconds, new.is_empty()) {
            (None, true) => None,
            (None, false) => Some(format!("loss began: {new}")),
            (Some(seconds), false) => Some(format!("loss in the last {seconds} s: {new}")),
            (Some(seconds), true) => Some(format!("no loss in the last {seconds} s")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_gets_a_line_as_it_begins_and_then_one_for_each_interval() {
        let (mut log, start) = (LossLog::default(), Instant::now());
        let lost = |second: u64| second.clamp(2, 15) - 2 + 100 * u64::from(second >= 50);
        let lines = (0..55).filter_map(|second| {
            let causes = vec![("lost.late".into(), lost(second)), ("kernel_drops".into(), 0)];
            log.update(causes, start + Duration::from_secs(second))
                .map(|line| format!("{second}: {line}"))
        });
        let expected = [
            "3: loss began: 1 lost.late",
            "13: loss in the last 10 s: 10 lost.late",
            "23: loss in the last 10 s: 2 lost.late",
            "33: no loss in the last 10 s",
            "50: loss began: 100 lost.late",
        ];
        assert_eq!(Vec::from_iter(lines), expected);
    }
}
