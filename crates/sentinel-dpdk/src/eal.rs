//! DPDK's environment, of which a process has one, and the devices in it.

use std::ffi::CString;
use std::sync::{Mutex, PoisonError};
use std::{io, thread};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::sys::{self, checked};

/// The ports that are open, or nothing before the environment has started. DPDK's control calls
/// are not thread-safe, so they are made under this lock.
static PORTS: Mutex<Option<Vec<u16>>> = Mutex::new(None);

/// Runs `start` on the port of `device`, which is taken until [`close`] if that succeeds.
pub fn open<T>(
    device: &str,
    eal: &[String],
    start: impl FnOnce(u16) -> io::Result<T>,
) -> io::Result<T> {
    let (name, device) = full_name(device);
    let mut ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
    let (c_name, c_device) = (CString::new(name.as_str())?, CString::new(device.as_str())?);
    // SAFETY: the environment has started, and both are C strings.
    let find = || unsafe { sys::sd_find(c_name.as_ptr()) };
    if ports.is_none() {
        start_environment(arguments(&device, eal, first_cpu()?))?;
    } else if find() < 0 {
        // SAFETY: as above.
        unsafe { sys::rte_dev_probe(c_device.as_ptr()) };
    }
    let ports = ports.get_or_insert_default();
    let port = checked(find(), || {
        format!("find the DPDK device {name}; check its name, its driver and your privileges")
    })? as u16;
    if ports.contains(&port) {
        return Err(io::Error::other(format!("the DPDK device {name} is open already")));
    }
    start(port).inspect(|_| ports.push(port))
}

/// Runs `stop`, and gives up the port.
pub fn close(port: u16, stop: impl FnOnce()) {
    let mut ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
    stop();
    ports.iter_mut().for_each(|ports| ports.retain(|&open| open != port));
}

/// The name of a device's port, and the device under that name. `lspci` leaves out the domain.
fn full_name(device: &str) -> (String, String) {
    let (name, settings) = device.split_at(device.find(',').unwrap_or(device.len()));
    let name = match name.matches(':').count() {
        0 => name.to_owned(),
        1 => format!("0000:{name}").to_lowercase(),
        _ => name.to_lowercase(),
    };
    (name.clone(), name + settings)
}

fn first_cpu() -> io::Result<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu) == Ok(true)).unwrap_or(0))
}

/// Probe no other card, start no workers, and leave no files.
fn arguments(device: &str, given: &[String], cpu: usize) -> Vec<String> {
    let has =
        |flags: &[&str]| given.iter().any(|word| flags.iter().any(|flag| word.starts_with(flag)));
    let is_pci = device.split(',').next().is_some_and(|name| name.contains(':'));
    let core = format!("--lcores=0@{cpu}");
    let mut own = vec!["sentinel", "--no-telemetry", "--log-level=warning"];
    own.extend(if is_pci { vec!["--allow", device] } else { vec!["--no-pci", "--vdev", device] });
    own.push(if has(&["--no-huge", "--legacy-mem"]) { "--no-shconf" } else { "--in-memory" });
    own.extend((!has(&["-l", "-c", "--lcores"])).then_some(core.as_str()));
    own.into_iter().map(str::to_owned).chain(given.iter().cloned()).collect()
}

fn start_environment(arguments: Vec<String>) -> io::Result<()> {
    let line = arguments[1..].join(" ");
    let arguments = arguments.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    // DPDK pins the thread that starts it, and threads started from that one would be pinned too.
    let start = thread::spawn(|| {
        let pointers = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]);
        let pointers = pointers.collect::<Vec<_>>().leak();
        // SAFETY: the arguments are C strings, and are never freed.
        unsafe { sys::sd_start(pointers.len() as i32 - 1, pointers.as_mut_ptr()) }
    });
    let code = start.join().expect("DPDK does not panic");
    checked(code, || {
        format!("start DPDK with `{line}`; without huge pages, give it `--no-huge -m 512`")
    })
    .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_device_is_probed() {
        let line = |device, given: &[&str]| {
            let given: Vec<_> = given.iter().map(|&word| word.to_owned()).collect();
            arguments(&full_name(device).1, &given, 3)[3..].join(" ")
        };
        assert_eq!(
            line("3B:00.1,mprq_en=0", &[]),
            "--allow 0000:3b:00.1,mprq_en=0 --in-memory --lcores=0@3"
        );
        assert_eq!(
            line("net_memif0,mac=02:00:00:00:00:01", &["--no-huge", "-l", "1"]),
            "--no-pci --vdev net_memif0,mac=02:00:00:00:00:01 --no-shconf --no-huge -l 1"
        );
    }
}
