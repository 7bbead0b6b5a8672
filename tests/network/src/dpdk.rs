//! DPDK with no huge pages, no privilege and no card.

/// The arguments that give DPDK's environment this much memory.
pub fn eal(mib: usize) -> Vec<String> {
    // A bundle brings its own drivers.
    let drivers = std::env::var("SENTINEL_DPDK_DRIVERS").unwrap_or_default();
    let drivers = drivers.split_whitespace().map(|library| format!("-d{library}"));
    ["--no-huge".into(), format!("-m{mib}")].into_iter().chain(drivers).collect()
}
