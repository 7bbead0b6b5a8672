//! `cargo xtask figures`: makes the manual's chart and tables say what docs/benchmarks.json does.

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
    sh.write_file("docs/benchmarks.svg", chart(&rows)?)?;
    let page = sh.read_file("docs/benchmarks.md")?;
    let lines = page.lines().map(|line| with_figures(line, &rows) + "\n");
    Ok(sh.write_file("docs/benchmarks.md", lines.collect::<String>())?)
}

fn figure(rows: &Value, row: &str) -> Result<f64> {
    rows[row].as_f64().with_context(|| format!("there is no row {row}"))
}

/// A line of a table, in which each cell that names a row is followed by that row's figure.
fn with_figures(line: &str, rows: &Value) -> String {
    let mut cells: Vec<_> = line.split('|').map(str::to_owned).collect();
    for i in 1..cells.len() {
        let code = cells[i - 1].strip_prefix(" `").and_then(|cell| cell.strip_suffix("` "));
        if let Some(row) = code.filter(|code| code.contains('.') && !code.contains(' ')) {
            let Ok(figure) = figure(rows, row) else {
                eprintln!("{row} has not been measured");
                cells[i] = " ".into();
                continue;
            };
            let digits = usize::from(figure < 100.0) + usize::from(figure < 10.0);
            cells[i] = format!(" {figure:.digits$} ");
        }
    }
    cells.join("|")
}

fn chart(rows: &Value) -> Result<String> {
    let (mut body, mut y) = (String::new(), 0);
    for (title, bars) in PANELS {
        let figures = bars.iter().map(|&(_, row)| figure(rows, row)).collect::<Result<Vec<_>>>()?;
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
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
    ))
}
