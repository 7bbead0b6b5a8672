//! The counters as Prometheus metrics.

use std::fmt;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::counters::Counters;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Whole numbers that can fall, or are flags.
const GAUGES: [&str; 2] = ["egress.receivers", "cut_off"];

pub fn render(counters: &Counters) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("sentinel");
    // The losses are one metric, so that a rule can sum them whatever their causes.
    let lost = Family::<[(&str, String); 1], Counter>::default();
    for (name, number) in counters.flatten() {
        if let Some(cause) = name.strip_prefix("lost.") {
            lost.get_or_create(&[("cause", cause.into())]).inc_by(number.as_u64().unwrap_or(0));
            continue;
        }
        let (metric, help) = (name.replace('.', "_"), format!("The summary's {name}"));
        match number.as_u64().filter(|_| !GAUGES.contains(&&*name)) {
            Some(count) => registry.register(metric, help, ConstCounter::new(count)),
            None => {
                registry.register(metric, help, ConstGauge::new(number.as_f64().unwrap_or(0.0)))
            }
        }
    }
    registry.register("lost", "Images that were lost", lost);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}
