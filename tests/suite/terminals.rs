//! `allot run --pty`, `attach` and `exec --pty`, typed at through a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use allot_proto::v1;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::cluster::{Cluster, Worker};
use crate::sandbox::{ALLOT, assert_has, wait_for};

/// A person's terminal, with `allot` as the leader of its session.
struct Screen {
    ours: File,
    _theirs: File,
    unread: String,
    client: Child,
}

impl Screen {
    fn open(cluster: &Cluster, args: &[&str]) -> Self {
        Self::running(cluster, &[&["run", "--pty"], args].concat())
    }

    fn running(cluster: &Cluster, args: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = File::from(openpt(flags).unwrap());
        unlockpt(&ours).unwrap();
        let theirs = File::from(ioctl_tiocgptpeer(&ours, flags).unwrap());
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        resize(&ours, 30, 100);
        let mut command = cluster.sandbox.command("setsid", &[&["--ctty", "--wait", ALLOT], args].concat());
        let end = || theirs.try_clone().unwrap();
        command.env("ALLOT_MASTER", &cluster.address).env("PS1", "ready> ").stdin(end()).stdout(end()).stderr(end());
        Self { client: command.spawn().unwrap(), ours, _theirs: theirs, unread: String::new() }
    }

    /// Returns how much came before.
    #[track_caller]
    fn expect(&mut self, text: &str) -> usize {
        let end = wait_for(&format!("{text:?} after {:?}", self.unread), || {
            let mut bytes = Vec::new();
            let _ = self.ours.read_to_end(&mut bytes);
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.find(text)
        });
        self.unread.drain(..end + text.len());
        end
    }

    #[track_caller]
    fn ask(&mut self, keys: &str, answer: &str) {
        self.ours.write_all(keys.as_bytes()).unwrap();
        self.expect(answer);
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.ours).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    fn status(&mut self) -> Option<i32> {
        wait_for("the client's end", || self.client.try_wait().unwrap()).code()
    }
}

fn resize(terminal: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

#[test]
fn a_shell_has_its_card_its_window_and_job_control_through_a_restart_and_leaves_the_terminal_as_it_was() {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    let mut screen = Screen::open(&cluster, &["--gpus", "1", "bash", "--norc"]);
    screen.expect("ready> ");
    assert!(screen.is_raw());
    screen.ask("echo card $CUDA_VISIBLE_DEVICES $(stty size) >/dev/tty\r", "card 0 30 100\r\n");
    resize(&screen.ours, 40, 132);
    screen.ask("until [ \"$(stty size)\" = '40 132' ]; do sleep 0.05; done; echo $((6*7))\r", "42\r\n");
    screen.ask("sh -c 'echo $((7*7)); exec sleep 1000'\r", "49\r\n");
    screen.ask("\x1a", "Stopped");
    screen.ask("kill -KILL %1; sh -c 'echo $((8*8)); exec sleep 1000'\r", "64\r\n");
    screen.ask("\x03", "ready> ");
    screen.ask("echo status $?\r", "status 130");

    worker.process.stop(rustix::process::Signal::KILL);
    let _worker = cluster.worker("w", 1, "");
    screen.ask("exit 7\r", "exit 7");
    assert_eq!((screen.status(), screen.is_raw()), (Some(7), false));
    cluster.wait_for_cards(&[0.0]);
}

#[test]
fn the_escape_ends_a_shell_without_the_grace_period_and_ctrl_c_ends_a_wait() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 1, "spark.allot.worker.killGrace=1h");
    let mut screen = Screen::open(&cluster, &["--gpus", "1", "bash", "--norc"]);
    screen.expect("ready> ");
    let mut waiting = Screen::open(&cluster, &["--gpus", "1", "bash"]);
    waiting.expect("is waiting");
    waiting.ask("\x03", "^C");
    waiting.status();
    assert_eq!(cluster.state("1"), "killed");

    screen.ask("echo a~.$((1+1))\r", "a~.2");
    screen.ours.write_all(b"~.").unwrap();
    assert_eq!((screen.status(), screen.is_raw(), cluster.state("0")), (Some(143), false, "killed".into()));
}

#[test]
fn ctrl_c_cuts_a_flood_short_on_the_screen_and_not_in_the_log() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = "stat -L -c 'mode %a' /dev/stdin; trap 'echo stopped; exit' INT; head -c 20000000 /dev/zero; echo $$ > full; cat";
    let mut screen = Screen::open(&cluster, &["sh", "-c", script]);
    screen.expect("mode 600");
    cluster.sandbox.pid_in("full");
    screen.ours.write_all(b"\x03").unwrap();
    assert!(screen.expect("stopped") < 2_000_000);
    assert!(cluster.allot(&["logs", "0"]).ok().stdout.len() > 20_000_000);
}

#[test]
fn keys_for_a_lost_shell_do_not_reach_the_next_and_ctrl_c_works_in_between() {
    let cluster = Cluster::new("spark.worker.timeout 2s");
    let lost = cluster.worker("lost", 1, "");
    let mut screen = Screen::open(&cluster, &["--gpus", "1", "--on-worker-lost", "rerun", "bash", "--norc"]);
    screen.expect("ready> ");
    lost.process.signal(rustix::process::Signal::STOP);
    screen.ask("touch typed\r", "is waiting");
    wait_for("the terminal to be ours again", || (!screen.is_raw()).then_some(()));
    let _next = cluster.worker("next", 1, "");
    screen.expect("ready> ");
    screen.ask("test -e typed; echo status $?\r", "status 1");
    assert!(screen.is_raw());
    screen.ask("exit\r", "exit");
    assert_eq!(screen.status(), Some(0));
}

#[test]
fn input_that_ends_is_an_end_for_each_reader_and_no_output_is_lost() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let mut client = cluster.client(&["run", "--pty", "sh", "-c", "wc -l; wc -c; tty >&2; seq 100000"]);
    client.stdin(File::open(cluster.sandbox.write("input", "a\nb\n")).unwrap());
    let ended = cluster.sandbox.spawn(&mut client).finish().ok();
    assert_has(&ended.stdout, &["2\r\n0\r\n/dev/pts/", "\r\n99999\r\n100000\r\n"]);
    cluster.allot(&["run", "--pty", "bash", "--norc"]).ok();

    let mut clean = cluster.client(&["run", "--pty", "--clean-env", "printenv", "TERM"]);
    assert_eq!(cluster.sandbox.spawn(clean.env("TERM", "vt100")).finish().ok().stdout, "vt100\r\n");

    cluster.allot(&["run", "--pty", "absent"]).says(125, &["was not found"]);
    let script = cluster.sandbox.executable("script", "#!/absent\n");
    cluster.allot(&["run", "--pty", &script]).says(125, &["interpreter"]);
    for other in ["--array=1", "--gang=2", "--output=none"] {
        cluster.allot(&["run", "--pty", other, "true"]).says(125, &["cannot be used with"]);
    }
}

#[test]
fn a_file_that_the_kernel_cannot_execute_is_not_handed_to_a_shell() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let make = ["run", "sh", "-c", "echo 'echo ran' > plain; chmod +x plain"];
    cluster.allot(&make).ok();
    cluster.allot(&["run", "--pty", "./plain"]).says(125, &["needs a #! line"]);
}

#[test]
fn a_broken_pipe_ends_a_command_that_has_a_terminal() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.allot(&["run", "--pty", "sh", "-c", "kill -PIPE $$"]).says(128 + 13, &[]);
}

#[test]
fn a_shell_survives_a_hang_up_and_its_screen_is_drawn_again_for_the_next_client() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut first = Screen::open(&cluster, &["--name", "shell", "bash", "--norc"]);
    first.expect("ready> ");
    first.ask("kept=$((6 * 7)); printf 'wrong\\rshown %s\\n' $kept\r", "shown 42");
    let Screen { ours, mut client, .. } = first;
    drop(ours);
    client.wait().unwrap();

    let mut second = Screen::running(&cluster, &["attach", "shell"]);
    let mut emulator = vt100::Parser::new(30, 100, 0);
    wait_for("the screen", || {
        let mut bytes = Vec::new();
        let _ = second.ours.read_to_end(&mut bytes);
        emulator.process(&bytes);
        (emulator.screen().contents().trim_end().ends_with("\nshown 42\nready>") && second.is_raw()).then_some(())
    });
    second.ask("exit $kept\r", "exit");
    assert_eq!(second.status(), Some(42));
}

#[test]
fn the_escape_for_detaching_leaves_the_shell_running_and_types_nothing_into_it() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut first = Screen::open(&cluster, &["bash", "--norc"]);
    first.expect("ready> ");
    first.ask("\r~d", "`allot attach app-");
    assert_eq!((first.status(), first.is_raw()), (Some(0), false));
    let mut second = Screen::running(&cluster, &["attach", "0"]);
    second.expect("ready>");
    wait_for("raw mode", || second.is_raw().then_some(()));
    second.ask("exit 5\r", "exit");
    assert_eq!(second.status(), Some(5));
}

#[test]
fn a_client_that_has_been_replaced_leaves_without_ending_the_shell() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let mut first = Screen::open(&cluster, &["bash", "--norc"]);
    first.expect("ready> ");
    let mut second = Screen::running(&cluster, &["attach", "0"]);
    wait_for("raw mode", || second.is_raw().then_some(()));
    second.ask("echo $((6 * 7))\r", "42\r\n");
    first.ask("exit\r", "another client has attached");
    second.ask("exit 5\r", "exit");
    assert_eq!((first.status(), second.status()), (Some(0), Some(5)));
}

/// Starts a shell with an idle limit of a second, which the command line would refuse.
fn soon_idle(arguments: &[&str]) -> (Cluster, Worker) {
    let cluster = Cluster::new("spark.worker.timeout 4s");
    let worker = cluster.worker("w", 0, "");
    let command = v1::Command {
        argv: [&["bash", "--norc"], arguments].concat().into_iter().map(String::from).collect(),
        directory: cluster.sandbox.path(""),
        open_stdin: true,
        terminal: Some(v1::Terminal { rows: 30, columns: 100 }),
        idle_limit_ms: 1000,
        ..Default::default()
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = allot_client::Client::new(&cluster.masters(&cluster.own_token("admin")), |_| {});
        client.submit(v1::SubmitRequest { command: Some(command), ..Default::default() }).await.unwrap();
    });
    (cluster, worker)
}

#[test]
fn a_shell_that_nobody_attaches_to_ends_at_its_idle_limit() {
    let (cluster, _worker) = soon_idle(&[]);
    cluster.allot(&["wait", "0"]).ok();
    assert_has(&cluster.allot(&["logs", "0"]).ok().stderr, &["no client has been heard from"]);
}

#[test]
fn a_full_screen_program_that_nobody_attaches_to_is_hung_up_on() {
    let (cluster, _worker) = soon_idle(&["-c", "stty raw; cat >/dev/null"]);
    cluster.allot(&["wait", "0"]).says(125, &["still waited for keys after its idle limit"]);
}

#[test]
fn work_that_outlasts_its_idle_limit_takes_keys_from_the_next_client() {
    let (cluster, _worker) = soon_idle(&["-c", "sleep 600"]);
    wait_for("the idle limit", || cluster.allot(&["logs", "0"]).stderr.contains("no client").then_some(()));
    let mut screen = Screen::running(&cluster, &["attach", "0"]);
    wait_for("raw mode", || screen.is_raw().then_some(()));
    screen.ask("\x03", "signal 2");
}

#[test]
fn an_attach_without_input_leaves_the_shell_running() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.allot(&["run", "--pty", "--detach", "--idle-limit", "none", "bash", "--norc"]).ok();
    cluster.allot(&["attach", "0"]).says(0, &["goes on"]);
    Screen::running(&cluster, &["attach", "0"]).ask("echo $((6 * 7))th\n", "42th");
}

#[test]
fn an_idle_limit_that_an_attached_client_could_reach_is_refused() {
    Cluster::new("").allot(&["run", "--pty", "--idle-limit", "5s", "bash"]).says(125, &["1min or more"]);
}

#[test]
fn a_shell_beside_work_has_a_terminal_of_its_own() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1", "--env", "PS1=beside> "], "echo $$ >pid; sleep 600");
    cluster.sandbox.pid_in("pid");
    let mut screen = Screen::running(&cluster, &["exec", &id, "--pty", "bash", "--norc"]);
    screen.expect("beside> ");
    screen.ask("echo card $CUDA_VISIBLE_DEVICES $(stty size) >/dev/tty\r", "card 0 30 100\r\n");
    screen.ask("exit 4\r", "exit");
    assert_eq!((screen.status(), screen.is_raw(), cluster.state(&id).as_str()), (Some(4), false, "running"));
}

#[test]
fn at_a_terminal_a_run_gives_its_id_and_the_latest_work_is_listed_first() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for name in ["earlier", "later"] {
        let mut run = Screen::running(&cluster, &["run", "--name", name, "true"]);
        run.expect("submitted app-");
        assert_eq!(run.status(), Some(0));
    }
    let mut list = Screen::running(&cluster, &["apps"]);
    list.expect("later");
    list.expect("earlier");
    assert_eq!(list.status(), Some(0));
}
