//! The functions of `port.c`, and those of DPDK whose types are the same in every release.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;

/// The most frames that `sd_receive` gives.
pub const BURST: usize = 64;

pub type Mbuf = *mut c_void;

#[repr(C)]
pub struct Pool {
    mbufs: *mut c_void,
    zone: *const c_void,
    pub start: *mut u8,
    pub bytes: usize,
    pub stride: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    pub mbuf: Mbuf,
    pub data: *const u8,
    pub captured: u32,
    pub sent: u32,
    pub is_verified: bool,
}

unsafe extern "C" {
    pub fn sd_start(count: c_int, arguments: *mut *mut c_char) -> c_int;
    pub fn sd_find(name: *const c_char) -> c_int;
    pub fn sd_pool_create(
        pool: *mut Pool,
        port: u16,
        bytes: usize,
        frame_bytes: u32,
        payload_offset: u32,
    ) -> c_int;
    pub fn sd_pool_free(pool: *mut Pool);
    pub fn sd_isolate(port: u16) -> c_int;
    pub fn sd_port_start(port: u16, pool: *const Pool, mtu: u32, descriptors: u16) -> c_int;
    pub fn sd_steer(port: u16, mac: &[u8; 6], mask: &[u8; 6], udp_port: u16, ipv6: bool) -> c_int;
    pub fn sd_is_up(port: u16) -> bool;
    pub fn sd_drops(port: u16) -> u64;
    pub fn sd_receive(port: u16, frames: *mut Frame) -> usize;
    pub fn sd_allocate(pool: *const Pool, bytes: u16, data: *mut *mut u8) -> Mbuf;
    pub fn sd_send(port: u16, mbufs: *mut Mbuf, count: usize) -> usize;

    pub fn rte_dev_probe(device: *const c_char) -> c_int;
    pub fn rte_eth_macaddr_get(port: u16, mac: *mut [u16; 3]) -> c_int;
    pub fn rte_eth_promiscuous_enable(port: u16) -> c_int;
    pub fn rte_eth_allmulticast_enable(port: u16) -> c_int;
    pub fn rte_eth_dev_stop(port: u16) -> c_int;
    pub fn rte_eth_dev_close(port: u16) -> c_int;
    pub fn rte_pktmbuf_free_bulk(mbufs: *mut Mbuf, count: c_uint);
}

/// A call's result, or an error that says what it was for.
pub fn checked(code: c_int, action: impl FnOnce() -> String) -> io::Result<usize> {
    usize::try_from(code).map_err(|_| {
        let cause = io::Error::from_raw_os_error(-code);
        io::Error::new(cause.kind(), format!("cannot {}: {cause}", action()))
    })
}
