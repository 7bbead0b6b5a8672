//! Two network namespaces joined by a veth pair, made with `ip`.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::process::Setup;

/// The address in the first namespace. It is from the block reserved for documentation.
pub const FIRST_ADDRESS: &str = "192.0.2.1";

pub struct Namespaces([String; 2]);

fn ip(arguments: String) -> bool {
    let output = Command::new("ip").args(arguments.split(' ')).output();
    output.is_ok_and(|output| output.status.success())
}

impl Namespaces {
    /// `None` without `ip` or the privilege.
    pub fn new() -> Option<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("sentinel-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let namespaces = Self([1, 2].map(|n| format!("{name}-{n}")));
        let [first, second] = &namespaces.0;
        let steps = [
            format!("netns add {first}"),
            format!("netns add {second}"),
            format!("-n {first} link add wire type veth peer name wire netns {second}"),
            format!("-n {first} address add {FIRST_ADDRESS}/24 dev wire"),
            format!("-n {second} address add 192.0.2.2/24 dev wire"),
            format!("-n {first} link set wire up"),
            format!("-n {second} link set wire up"),
            format!("netns exec {first} true"),
        ];
        // UCX passes over a link until the kernel calls it up, which can take a second.
        let is_up = |name: &String| {
            let link = Command::new("ip").args(["-n", name, "link", "show", "wire"]).output();
            std::thread::sleep(std::time::Duration::from_millis(20));
            link.is_ok_and(|link| String::from_utf8_lossy(&link.stdout).contains("state UP"))
        };
        let works = steps.into_iter().all(ip) && (0..500).any(|_| namespaces.0.iter().all(is_up));
        works.then_some(namespaces)
    }

    /// A setup for each namespace, with TCP as the only way between them.
    pub fn setups(&self, setup: &Setup) -> [Setup; 2] {
        self.0.each_ref().map(|name| Setup {
            environment: vec![("UCX_NET_DEVICES", "wire"), ("UCX_TLS", "tcp")],
            wrapper: ["ip", "netns", "exec", name].map(String::from).into(),
            ..setup.clone()
        })
    }

    /// Slows down what the first namespace sends.
    pub fn limit_rate(&self, rate: &str) {
        let bucket = format!("tbf rate {rate} burst 64kb latency 100ms");
        assert!(ip(format!("netns exec {} tc qdisc add dev wire root {bucket}", self.0[0])));
    }

    pub fn set_link(&self, state: &str) {
        assert!(ip(format!("-n {} link set wire {state}", self.0[1])));
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        for name in &self.0 {
            ip(format!("netns delete {name}"));
        }
    }
}
