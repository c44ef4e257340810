use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Suspends it with SIGSTOP, and waits until all its threads have stopped. On a busy machine,
    /// some run on for a while after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let wait = || waitid(WaitId::Pid(Pid::from_child(&self.0)), stopped);
        rustix::io::retry_on_intr(wait).expect("waiting for a child to stop");
    }

    /// Resumes it.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Starts `command`, or fails with `hint` on how to get the program.
    pub fn spawn(command: &mut Command, hint: &str) -> Self {
        Self(command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {}: {error}. {hint}", command.get_program().display())
        }))
    }

    /// The child, for its pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("waiting for a child")
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("signalling a child");
    }
}

impl Drop for Process {
    /// Sends SIGKILL.
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
