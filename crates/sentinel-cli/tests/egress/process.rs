//! `sentinel` processes that a test starts, watches and signals.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// Only a hung process takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// How to start the processes of one test.
#[derive(Clone)]
pub struct Setup {
    pub backend: &'static str,
    /// The producer's memory, then the receiver's.
    pub memory: [&'static str; 2],
    pub environment: Vec<(&'static str, &'static str)>,
    /// The words before the program's path, if another program is to run it.
    pub wrapper: Vec<String>,
}

impl Setup {
    /// `sentinel` with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let program =
            std::env::var("SENTINEL_BIN").unwrap_or(env!("CARGO_BIN_EXE_sentinel").into());
        let mut words = self.wrapper.iter().chain([&program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(arguments.split_whitespace());
        command.env("UCX_NET_DEVICES", "lo").envs(self.environment.iter().copied());
        command
    }

    /// Starts a command that uses the bus. Its own flags override the setup's.
    pub fn start(&self, name: &str, flags: &str) -> Process {
        let (backend, memory) = (self.backend, self.memory[usize::from(name == "receive")]);
        let mut command =
            self.command(&format!("{name} --json --backend {backend} --memory {memory} {flags}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Process { child, lines, log: String::new() }
    }

    /// Starts a producer on a free port, and returns it with its address.
    pub fn listen(&self, name: &str, flags: &str) -> (Process, String) {
        let mut producer = self.start(name, &format!("--listen 127.0.0.1:0 {flags}"));
        let address = producer.expect("listening on ").split(' ').nth(2).unwrap().to_owned();
        (producer, address)
    }

    /// Starts a validating receiver, and waits until it is connected.
    pub fn receive(&self, address: &str, flags: &str) -> Process {
        let mut receiver =
            self.start("receive", &format!("--connect {address} --validate {flags}"));
        receiver.expect("connected to");
        receiver
    }
}

/// A running process, which is killed if it is dropped.
pub struct Process {
    child: Child,
    lines: mpsc::Receiver<String>,
    log: String,
}

impl Process {
    /// Waits for the next line of the log that contains `text`.
    pub fn expect(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        while let Ok(line) = self.lines.recv_timeout(deadline - Instant::now()) {
            self.log += &format!("{line}\n");
            if line.contains(text) {
                return line;
            }
        }
        panic!("no line with {text:?} in:\n{}", self.log);
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Waits for exit code 0, and returns the summary.
    pub fn succeeds(self) -> Value {
        self.exits(0)
    }

    /// Waits for an error that contains `text`, and returns the summary if there is one.
    pub fn fails(mut self, text: &str) -> Value {
        self.expect(text);
        self.exits(1)
    }

    fn exits(mut self, code: i32) -> Value {
        let deadline = Instant::now() + PATIENCE;
        while let Ok(line) = self.lines.recv_timeout(deadline - Instant::now()) {
            self.log += &format!("{line}\n");
        }
        assert!(Instant::now() < deadline, "it hangs:\n{}", self.log);
        let mut summary = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut summary).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{summary}\n{}", self.log);
        if summary.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&summary).expect(&summary)
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
