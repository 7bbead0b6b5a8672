//! Lines for the user, on standard error.

/// As `eprintln!`, except that a terminal or pipe that has closed costs only the line.
macro_rules! log {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}
