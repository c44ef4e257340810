use std::{
    fs::File,
    io::{Read, Write},
    process::{Command, ExitStatus},
};

use rustix::{
    fs::{Mode, OFlags, open},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
};

use crate::Process;

/// Runs `command` on a pseudo-terminal on which `input` is typed. Returns all that the terminal showed.
pub fn on_terminal(mut command: Command, input: &str) -> (ExitStatus, String) {
    let run = || -> std::io::Result<_> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
        grantpt(&master).and(unlockpt(&master))?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        command.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal);
        let mut process = Process::spawn(&mut command, "");
        // Reading ends when the last holder of the terminal has closed it, and on Linux with an error.
        drop(command);
        let (mut master, mut screen) = (File::from(master), Vec::new());
        master.write_all(input.as_bytes())?;
        let _ = master.read_to_end(&mut screen);
        Ok((process.child().wait()?, String::from_utf8_lossy(&screen).into_owned()))
    };
    run().expect("running a program on a pseudo-terminal")
}
