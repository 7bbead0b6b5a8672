//! `cargo xtask chart`: draws docs/benchmarks.svg from docs/benchmarks.json.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Shell;

/// A panel's title, and the label and row of each bar.
type Panel = (&'static str, [(&'static str, &'static str); 4]);

const PANELS: [Panel; 2] = [
    (
        "Round trip, median (µs)",
        [
            ("Launch and sync", "launch.round_trip.p50_us"),
            ("Graph and sync", "graph.round_trip.p50_us"),
            ("Sentinel, writing 1 KiB", "bus.round_trip.write.p50_us"),
            ("Bare echo kernel", "floor.echo_release.p50_us"),
        ],
    ),
    (
        "Each of many tiny commands (ns)",
        [
            ("Launches", "launch.burst.ns_per_op"),
            ("One graph", "graph.chain.ns_per_op"),
            ("Sentinel, in order", "bus.ordered.thread.ns_per_op"),
            ("Sentinel, in a wave", "wide.wave.ns_per_op"),
        ],
    ),
];
const LINE: usize = 26;
const LEFT: f64 = 190.0;
const LONGEST: f64 = 440.0;

pub fn run(sh: &Shell) -> Result<()> {
    let rows: Value = serde_json::from_str(&sh.read_file("docs/benchmarks.json")?)?;
    let (mut body, mut y) = (String::new(), 0);
    for (title, bars) in PANELS {
        let figure = |row| rows[row].as_f64().with_context(|| format!("there is no row {row}"));
        let figures = bars.iter().map(|&(_, row)| figure(row)).collect::<Result<Vec<_>>>()?;
        let scale = LONGEST / figures.iter().copied().fold(0.0, f64::max);
        y += LINE + 6;
        writeln!(body, r#"<text x="16" y="{y}" font-weight="bold">{title}</text>"#)?;
        for ((label, _), figure) in bars.into_iter().zip(figures) {
            y += LINE;
            let (top, width, end) = (y - 14, figure * scale, LEFT + 6.0 + figure * scale);
            let colour = if label.starts_with("Sentinel") { "#1f6feb" } else { "#9aa4af" };
            let digits = if figure < 100.0 { 1 } else { 0 };
            writeln!(
                body,
                r#"<text x="16" y="{y}">{label}</text><rect x="{LEFT}" y="{top}" width="{width:.1}" height="18" fill="{colour}"/><text x="{end:.1}" y="{y}">{figure:.digits$}</text>"#
            )?;
        }
    }
    let height = y + LINE;
    let svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
    );
    Ok(sh.write_file("docs/benchmarks.svg", svg)?)
}
