//! The rows of a run, for reading.

const COLUMNS: [&str; 4] = ["bus", "launches", "graph", "floor"];

/// The rows that time the same work, in the order of [`COLUMNS`].
#[rustfmt::skip]
const COMPARISONS: &[(&str, [&str; 4])] = &[
    ("Round trip, no-op (µs)", ["bus.round_trip.nop.p50_us", "launch.round_trip.p50_us", "graph.round_trip.p50_us", "floor.echo.p50_us"]),
    ("Round trip, 1 KiB written (µs)", ["bus.round_trip.write.p50_us", "launch.round_trip.p50_us", "graph.round_trip.p50_us", "floor.echo_release.p50_us"]),
    ("Round trip, 1 KiB each way (µs)", ["data.trip_1k.p50_us", "", "graph.data_trip_1k.p50_us", "floor.tagged_1k.p50_us"]),
    ("Round trip through C (µs)", ["capi.round_trip.p50_us", "launch.round_trip.p50_us", "graph.round_trip.p50_us", "floor.echo_release.p50_us"]),
    ("Dependent one-thread steps (ns)", ["bus.ordered.thread.ns_per_op", "launch.burst.ns_per_op", "graph.chain.ns_per_op", ""]),
    ("Dependent block steps (ns)", ["bus.ordered.block.ns_per_op", "launch.burst.ns_per_op", "graph.chain.ns_per_op", ""]),
    ("Dependent grid steps (ns)", ["wide.grid_step.ns_per_op", "launch.burst.ns_per_op", "graph.chain.ns_per_op", ""]),
    ("Saxpy over 256 MiB (GB/s)", ["wide.saxpy_256mib.gbyte_s", "launch.saxpy_256mib.gbyte_s", "", ""]),
];

/// Prints every row, then the bus beside the other ways to do the same work.
pub fn print(rows: &[(&str, f64)]) {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    for (name, figure) in rows {
        println!("{name:<width$} {figure:>12.2}");
    }

    let figure =
        |name: &str| rows.iter().find(|row| row.0 == name).map(|row| format!("{:.2}", row.1));
    let print_line =
        |title: &str, [a, b, c, d]: [&str; 4]| println!("{title:<32}{a:>10}{b:>10}{c:>10}{d:>10}");
    let measured = COMPARISONS.iter().filter(|(_, names)| figure(names[0]).is_some());
    for (line, (title, names)) in measured.enumerate() {
        if line == 0 {
            println!();
            print_line("", COLUMNS);
        }
        let figures = names.map(figure);
        print_line(title, figures.each_ref().map(|figure| figure.as_deref().unwrap_or("-")));
    }
}
