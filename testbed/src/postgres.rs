use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::{Port, Process, authority::Authority, wait::block_until};

const HINT: &str = "Install PostgreSQL, or run scripts/test, which does.";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

/// A PostgreSQL server with an empty database. Its role `postgres` needs no password.
#[derive(Debug)]
pub struct Postgres {
    process: Option<Process>,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    /// Starts one. Its programs are from the folder in `COCACHE_POSTGRES_BIN`, or else from Debian's
    /// folder or the `PATH`.
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// One that can be followed, on a slot that outlives its follower.
    pub fn logical() -> Self {
        Self::with_settings(&["wal_level = logical", "max_slot_wal_keep_size = 10GB"])
    }

    /// One with more lines in its `postgresql.conf`.
    pub fn with_settings(settings: &[&str]) -> Self {
        let dir = tempfile::tempdir().expect("a temporary folder");
        let mut server = Self { process: None, port: Port::reserve(), dir };
        hand_over(server.dir.path());
        server.create_data_folder();
        server.append("data/postgresql.conf", &settings.join("\n"));
        server.restart();
        server
    }

    /// A standby that streams from this server, with more lines in its `postgresql.conf`.
    #[must_use]
    pub fn standby(&self, settings: &[&str]) -> Self {
        let dir = tempfile::tempdir().expect("a temporary folder");
        let mut standby = Self { process: None, port: Port::reserve(), dir };
        hand_over(standby.dir.path());
        let backup = ["-D", "data", "-d", &self.url(), "-R", "--checkpoint=fast", "--no-sync"];
        assert!(standby.succeeds("pg_basebackup", &backup), "no backup:\n{}", standby.log());
        standby.append("data/postgresql.conf", &settings.join("\n"));
        standby.restart();
        standby
    }

    /// Such as 15.
    pub fn version(&self) -> u32 {
        self.psql("SELECT current_setting('server_version_num')::int / 10000")
            .parse()
            .expect("a number")
    }

    /// Replaces a file in the data folder, for the next [`restart`](Self::restart).
    pub fn replace_file(&self, name: &str, text: &str) {
        let _ = fs::remove_file(self.dir.path().join("data").join(name));
        self.append(&format!("data/{name}"), text);
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> &Path {
        self.dir.path()
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// From now on, every other role needs TLS and SCRAM. Returns the file of the authority that
    /// has signed the server's certificate, which is for 127.0.0.1.
    pub fn require_tls(&mut self) -> PathBuf {
        let authority = Authority::new();
        let (certificate, key) = authority.issue("127.0.0.1");
        fs::remove_file(self.dir.path().join("data/pg_hba.conf")).expect("removing the old rules");
        for (file, text) in [
            ("data/server.crt", &*certificate),
            ("data/server.key", &key),
            ("ca.pem", &authority.pem()),
            ("data/postgresql.conf", "ssl = on"),
            (
                "data/pg_hba.conf",
                "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256",
            ),
        ] {
            self.append(file, text);
        }
        self.restart();
        self.dir.path().join("ca.pem")
    }

    /// Shuts it down in order, as an administrator would.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::INT);
            block_until("PostgreSQL has shut down", || process.exit_status().is_some());
        }
    }

    /// [Stops](Self::stop) it, and starts it again.
    pub fn restart(&mut self) {
        self.stop();
        let (port, folder) = (self.port().to_string(), self.dir.path().display().to_string());
        let mut process = self.spawn(
            "postgres",
            &["-D", "data", "-F", "-h", "127.0.0.1", "-p", &port, "-k", &folder],
        );
        block_until("PostgreSQL answers", || {
            assert!(process.exit_status().is_none(), "postgres exited:\n{}", self.log());
            self.succeeds("pg_isready", &["-h", "127.0.0.1", "-p", &port, "-U", "postgres"])
        });
        self.process = Some(process);
    }

    /// The database's URL.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// The same for another `login`, which is a role and perhaps `:password`.
    pub fn url_of(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/postgres", self.port())
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Runs `statements` with psql, each in a transaction of its own, and returns the bare output.
    pub fn psql(&self, statements: &str) -> String {
        let mut psql = Self::program("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url()]);
        let mut psql = psql
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect(HINT);
        psql.stdin
            .take()
            .expect("a pipe")
            .write_all(statements.as_bytes())
            .expect("writing to psql");
        let output = psql.wait_with_output().expect("waiting for psql");
        assert!(
            output.status.success(),
            "{statements}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// One of PostgreSQL's programs.
    pub fn program(name: &str) -> Command {
        Command::new(programs().join(name))
    }

    /// `initdb` takes ten times as long as a copy of its result, so the first test that runs it leaves
    /// one beside its own program. The servers then have one system identifier, as restored ones do.
    fn create_data_folder(&self) {
        let program = std::env::current_exe().expect("the test's own program");
        let version = Self::program("initdb").arg("--version").output().expect(HINT).stdout;
        let name =
            format!("{} for {}", String::from_utf8_lossy(&version).trim(), geteuid().as_raw());
        let (data, template) = (self.dir.path().join("data"), program.with_file_name(name));
        if template.exists() {
            return copy_folder(&template, &data);
        }
        let initdb = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"];
        assert!(self.succeeds("initdb", &initdb), "initdb failed:\n{}", self.log());
        if let Ok(draft) = tempfile::tempdir_in(program.with_file_name("")) {
            copy_folder(&data, &draft.path().join("data"));
            // It fails if another test has been quicker.
            let _ = fs::rename(draft.path().join("data"), template);
        }
    }

    fn spawn(&self, program: &str, args: &[&str]) -> Process {
        let mut command = Self::program(program);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.dir).env("LC_ALL", "C").args(args);
        Process::spawn(command.stdout(Stdio::null()).stderr(self.open("log")), HINT)
    }

    fn succeeds(&self, program: &str, args: &[&str]) -> bool {
        self.spawn(program, args).child().wait().is_ok_and(|status| status.success())
    }

    fn open(&self, file: &str) -> File {
        let path = self.dir.path().join(file);
        let file =
            File::options().create(true).append(true).mode(0o600).open(&path).expect("a file");
        hand_over(&path);
        file
    }

    fn append(&self, file: &str, text: &str) {
        writeln!(self.open(file), "{text}").expect("writing a file");
    }
}

impl Drop for Postgres {
    /// SIGQUIT makes it take its own children down, which SIGKILL would leave behind.
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.signal(Signal::QUIT);
            let _ = process.child().wait();
        }
    }
}

fn copy_folder(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-pR").args([from, to]).status();
    assert!(copied.is_ok_and(|status| status.success()), "cannot copy {}", from.display());
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).expect("handing over a file");
    }
}

fn programs() -> PathBuf {
    if let Some(folder) = std::env::var_os("COCACHE_POSTGRES_BIN") {
        return folder.into();
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max()
        .unwrap_or_default()
}
