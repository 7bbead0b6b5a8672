//! DPDK with no huge pages, no privilege and no card.

/// The arguments that give DPDK's environment this much memory.
pub fn eal(mib: usize) -> Vec<String> {
    // A bundle brings its own drivers.
    let drivers = std::env::var("SENTINEL_DPDK_DRIVERS").map(|folder| format!("-d{folder}"));
    ["--no-huge".into(), format!("-m{mib}")].into_iter().chain(drivers).collect()
}
