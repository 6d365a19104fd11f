//! The real `klamm` program, as a child process.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::{PATIENCE, wait_for};

/// The program, shielded from settings in the tests' own environment.
pub fn command(arguments: &[&str]) -> Command {
    command_of(env!("CARGO_BIN_EXE_klamm"), arguments)
}

pub fn command_of(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("KAFKA_") || name.starts_with("KLAMM_"))
        {
            command.env_remove(name);
        }
    }
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs a command to its end. Returns its standard output, or its status and standard error.
pub fn run(command: &mut Command, input: &[u8]) -> Result<String, (i32, String)> {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    match output.status.code().unwrap() {
        0 => Ok(text(&output.stdout)),
        code => Err((code, text(&output.stderr))),
    }
}

/// A process that is killed when the test ends.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
    /// What it has printed so far, on either stream.
    pub printed: Vec<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (sender, lines) = channel();
        relay(child.stdout.take().unwrap(), sender.clone());
        relay(child.stderr.take().unwrap(), sender);
        Self { child, lines, printed: Vec::new() }
    }

    /// Waits for a line with `marker` in it, and returns what follows the marker.
    #[track_caller]
    pub fn after(&mut self, marker: &str) -> String {
        loop {
            if let Some((_, rest)) = self.printed.iter().find_map(|line| line.split_once(marker)) {
                return rest.to_owned();
            }
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.printed.push(line),
                Err(_) => panic!("no {marker:?} in:\n{}", self.printed.join("\n")),
            }
        }
    }

    /// The first listener's address, once the node serves.
    #[track_caller]
    pub fn address(&mut self) -> String {
        self.after("Ready in");
        self.after("Listening on ").split(' ').next().unwrap().to_owned()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn relay(stream: impl Read + Send + 'static, lines: Sender<String>) {
    std::thread::spawn(move || {
        BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
}
