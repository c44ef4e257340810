//! The process of one instance.

use std::{
    fs::{self, File},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::Command,
};

use testbed::{Process, block_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Today,
    Last,
}

pub struct Instance {
    pub release: Release,
    pub socket: PathBuf,
    pub process: Process,
    command: Command,
}

impl Instance {
    /// `servers` are the URLs of PostgreSQL and then of Redis's nodes. Its log goes beside `socket`.
    pub fn start(release: Release, socket: PathBuf, servers: &[String]) -> Self {
        let mut command = Command::new(match release {
            Release::Today => env!("CARGO_BIN_EXE_today"),
            Release::Last => env!("CARGO_BIN_EXE_released"),
        });
        command
            .arg(&socket)
            .args(servers)
            .stderr(File::create(socket.with_extension("log")).unwrap());
        let mut instance =
            Self { release, socket, process: Process::spawn(&mut command, ""), command };
        instance.wait_until_it_serves();
        instance
    }

    /// Kills it with SIGKILL, and starts it again.
    pub fn restart(&mut self) {
        self.process.child().kill().unwrap();
        self.process.child().wait().unwrap();
        fs::remove_file(&self.socket).unwrap();
        self.process = Process::spawn(&mut self.command, "");
        self.wait_until_it_serves();
    }

    pub fn resident_kib(&mut self) -> u64 {
        let id = self.process.child().id().to_string();
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &id]).output().unwrap();
        String::from_utf8_lossy(&ps.stdout).trim().parse().unwrap()
    }

    /// All that it has logged, over its restarts too.
    pub fn log(&self) -> String {
        fs::read_to_string(self.socket.with_extension("log")).unwrap()
    }

    fn wait_until_it_serves(&mut self) {
        block_until("the instance serves", || {
            assert!(self.process.exit_status().is_none(), "it has exited:\n{}", self.log());
            UnixStream::connect(&self.socket).is_ok()
        });
    }
}
