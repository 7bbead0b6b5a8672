//! Compiles `port.c` against the installed DPDK, whose ABI changes each year.

fn main() {
    println!("cargo::rerun-if-changed=src/port.c");
    #[cfg(feature = "dpdk")]
    {
        let find = |link| {
            pkg_config::Config::new().atleast_version("22.11").cargo_metadata(link).probe("libdpdk")
        };
        let dpdk =
            find(false).expect("the `dpdk` feature needs DPDK's headers (Debian: libdpdk-dev)");
        let mut build = cc::Build::new();
        build.file("src/port.c").includes(dpdk.include_paths).opt_level(2);
        // DPDK's headers use these instructions on x86.
        build.flag_if_supported("-msse4.2").compile("sentinel_port");
        find(true).expect("it was just found");
    }
}
