use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::{Port, Process, wait::block_until};

const HINT: &str = "Install PostgreSQL, or run scripts/test, which does.";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A PostgreSQL server with an empty database.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    port: Port,
    _dir: TempDir,
}

impl Postgres {
    /// Starts one, from Debian's folder for the programs or else from the `PATH`.
    pub fn start() -> Self {
        let (dir, port) = (tempfile::tempdir().expect("a temporary folder"), Port::reserve());
        if geteuid().is_root() {
            std::os::unix::fs::chown(&dir, Some(NOBODY), Some(NOBODY))
                .expect("handing over the folder");
        }
        let (log, number) = (dir.path().join("log"), port.number().to_string());
        let command = |program: &str, args: &[&str]| {
            let mut command = Command::new(programs().join(program));
            if geteuid().is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            let log = File::options().create(true).append(true).open(&log).expect("a log file");
            command
                .current_dir(&dir)
                .env("LC_ALL", "C")
                .args(args)
                .stdout(Stdio::null())
                .stderr(log);
            Process::spawn(&mut command, HINT)
        };
        let succeeds =
            |mut process: Process| process.child().wait().is_ok_and(|status| status.success());
        let failure = || fs::read_to_string(&log).unwrap_or_default();

        let initdb = command(
            "initdb",
            &["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"],
        );
        assert!(succeeds(initdb), "initdb failed:\n{}", failure());
        let mut process =
            command("postgres", &["-D", "data", "-F", "-h", "127.0.0.1", "-p", &number, "-k", ""]);
        block_until("PostgreSQL answers", || {
            assert!(process.exit_status().is_none(), "postgres exited:\n{}", failure());
            succeeds(command("pg_isready", &["-h", "127.0.0.1", "-p", &number, "-U", "postgres"]))
        });
        Self { process, port, _dir: dir }
    }

    /// The database's URL.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port.number())
    }
}

impl Drop for Postgres {
    /// SIGQUIT makes it take its own children down, which SIGKILL would leave behind.
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        let _ = self.process.child().wait();
    }
}

fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max()
        .unwrap_or_default()
}
