//! Runs each case on each backend, and gives it what most cases need.

use std::fmt::Debug;
use std::process::{self, Child, Command, ExitCode, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::ensure;
use libtest_mimic::{Arguments, Trial};
use sentinel_host::{Backend, Bus, Config, Error, Failure, Table};
use sentinel_suite::{Tests, patience, stepped};

/// Names the case whose [`Rig::spawn`] this process serves.
const CHILD: &str = "SENTINEL_SUITE_CHILD";
/// A timeout for a wait that cannot end.
pub const BRIEFLY: Duration = Duration::from_millis(5);

pub type Result<T = ()> = anyhow::Result<T>;

/// A function's path, and the function.
pub type Case = (&'static str, fn(&Rig) -> Result);

/// Lists a file's cases. One that is left out shows as dead code.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[$crate::rig::Case] =
            &[$((concat!(module_path!(), "::", stringify!($case)), $case)),*];
    };
}

/// One case on one backend.
pub struct Rig {
    pub backend: Backend,
    name: String,
}

impl Rig {
    pub fn config(&self) -> Config {
        sentinel_suite::config(self.backend)
    }

    pub fn open(&self) -> Result<Bus<Tests>> {
        self.open_with(|_| {})
    }

    /// A bus of three blocks.
    pub fn open_wide(&self) -> Result<Bus<Tests>> {
        self.open_with(|config| config.blocks = 3)
    }

    pub fn open_with(&self, change: impl FnOnce(&mut Config)) -> Result<Bus<Tests>> {
        self.open_table((), change)
    }

    pub fn open_table<T: Table>(
        &self,
        state: T::State,
        change: impl FnOnce(&mut Config),
    ) -> Result<Bus<T>> {
        let mut config = self.config();
        change(&mut config);
        Ok(Bus::open_with_state(config, state)?)
    }

    /// An amount of work that suits the backend.
    pub fn scale<T>(&self, cpu: T, gpu: T) -> T {
        match self.backend {
            Backend::Cpu => cpu,
            Backend::Cuda => gpu,
        }
    }

    /// Starts `body` in a process of its own, which runs the case up to here first.
    pub fn spawn(
        &self,
        variables: &[(&str, &str)],
        body: impl FnOnce() -> Result,
    ) -> Result<Child> {
        if env::var_os(CHILD).is_some() {
            body()?;
            process::exit(0);
        }
        let mut command = Command::new(env::current_exe()?);
        command.env(CHILD, &self.name).envs(variables.to_vec());
        Ok(command.stdout(Stdio::piped()).spawn()?)
    }

    /// Runs `body` as [`spawn`](Self::spawn) does, and gives what it printed.
    pub fn apart(
        &self,
        variables: &[(&str, &str)],
        body: impl FnOnce() -> Result,
    ) -> Result<String> {
        let output = self.spawn(variables, body)?.wait_with_output()?;
        ensure!(output.status.success(), "child: {}", output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs the case, and ends the process if it hangs where no timeout applies.
    fn run(&self, case: fn(&Rig) -> Result, limit: Duration) -> Result {
        let ((_running, ended), name) = (mpsc::channel::<()>(), self.name.clone());
        thread::spawn(move || {
            if ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                eprintln!("{name} hangs");
                process::abort();
            }
        });
        case(self)
    }
}

pub fn run(backends: [(Backend, Vec<Case>); 2]) -> ExitCode {
    /// A case that holds the GPU would stall the others' frees.
    static GPU: Mutex<()> = Mutex::new(());
    let mut cases = backends.into_iter().flat_map(|(backend, cases)| {
        cases.into_iter().map(move |(path, case)| {
            let name = path.replacen(module_path!().trim_end_matches("::rig"), "", 1);
            let name = format!("{backend}{name}");
            (Rig { backend, name }, case)
        })
    });
    if let Ok(name) = env::var(CHILD) {
        let (rig, case) = cases.find(|(rig, _)| rig.name == name).expect("a case");
        panic!("{name}: {:?}", rig.run(case, patience() * 3 / 2));
    }
    // Making a context takes longer than most cases.
    #[cfg(feature = "cuda")]
    let _context = sentinel_suite::Neighbour::new();
    let trials = cases.map(|(rig, case)| {
        let ignored = rig.backend.describe(0).is_err();
        let trial = Trial::test(rig.name.clone(), move || {
            let _gpu = (rig.backend == Backend::Cuda)
                .then(|| GPU.lock().unwrap_or_else(PoisonError::into_inner));
            let outcome = rig.run(case, 2 * patience());
            outcome.map_err(|error| format!("{error:#}").into())
        });
        trial.with_ignored_flag(ignored)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// Waits until `condition` holds, without calling the bus in any way that could help it.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < patience(), "the condition never held");
        thread::sleep(Duration::from_micros(100));
    }
}

/// The failure that an outcome must be.
#[track_caller]
pub fn failure<T: Debug>(outcome: sentinel_host::Result<T>) -> Failure {
    match outcome {
        Err(Error::Failed(failure)) => *failure,
        other => panic!("expected a failure, not {other:?}"),
    }
}

/// Asserts that an outcome is an error of this pattern, whose message has each of the texts.
macro_rules! assert_error {
    ($outcome:expr, $pattern:pat $(, $text:expr)* $(,)?) => {
        match $outcome.map(drop) {
            Err(_error @ $pattern) => {
                $(assert!(_error.to_string().contains($text), "{_error}");)*
            }
            other => panic!("expected {}, not {other:?}", stringify!($pattern)),
        }
    };
}

/// The numbers below `len`.
pub fn ramp(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}

/// What `Step`s with these salts make of 0.
pub fn after_steps(salts: impl IntoIterator<Item = u32>) -> u32 {
    salts.into_iter().fold(0, stepped)
}
