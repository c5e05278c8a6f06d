//! Help, tips, and the forms in which things are written and shown.

use std::fs::File;

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Sandbox, assert_has};

#[test]
fn help_lists_every_command_in_a_group() {
    let sandbox = Sandbox::new();
    let help = sandbox.run(ALLOT, &["--help"]).ok().stdout;
    assert_has(&help, &["Start work:", "For administrators:"]);
    let completions = sandbox.run(ALLOT, &["completions", "fish"]).ok().stdout;
    let first_words = completions.lines().filter(|line| line.contains("needs_command\" -f -a"));
    let names: Vec<_> = first_words.map(|line| line.split('"').nth(3).unwrap()).collect();
    assert!(names.len() > 30);
    for name in names.iter().filter(|name| !["help", "man-pages"].contains(name)) {
        assert!(help.lines().any(|line| line.starts_with(&format!("  {name} ")) && line.len() <= 80), "{name}");
    }
}

#[test]
fn a_tip_names_the_real_way_out() {
    let (cluster, _worker) = Cluster::with_gpus(4);
    let _other = cluster.worker("v", 4, "");
    cluster.allot(&["cancel", "7"]).says(2, &["use `allot kill`"]);
    cluster.allot(&["run", "--gpus", "6", "true"]).says(125, &["`--gang 6` with 1 gpu each"]);
    cluster.allot(&["run", "--gpus", "1", "--where", "gpu.mem>=40g", "true"]).says(125, &["write gpu.memory>=40g"]);
    cluster.sandbox.write("job.sh", "#!/bin/sh\n");
    cluster.allot(&["submit", "job.sh"]).says(2, &["is a script", "allot run --detach ./job.sh"]);
}

#[test]
fn a_login_keeps_the_master_and_its_absence_is_no_reason_to_start_another() {
    let mut cluster = Cluster::new("");
    let token = File::open(cluster.sandbox.write("token", cluster.user("ana"))).unwrap();
    cluster.sandbox.spawn(cluster.sandbox.command(ALLOT, &["login", &cluster.address]).stdin(token)).finish().ok();
    cluster.sandbox.run(ALLOT, &["ps"]).ok();
    cluster.master.stop(rustix::process::Signal::TERM);
    let ended = cluster.sandbox.run(ALLOT, &["ps"]);
    ended.says(1, &[&cluster.address, "ask its administrator"]);
    assert!(!ended.stderr.contains("allot local"));
}

#[test]
fn the_options_for_a_slurm_script_are_given_and_work() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let script = "#!/bin/sh\n#SBATCH --gres=gpu:2 -c 4  # cores\n#SBATCH -t 90\n#SBATCH --mem 512 -p long\n\
                  #SBATCH -J 'my fit'\necho $CUDA_VISIBLE_DEVICES $ALLOT_CPUS $ALLOT_MEMORY_MIB\n";
    cluster.sandbox.executable("job.sh", script);
    let options = "--gpus 2 --cpus 4 --time-limit 90min --memory 512m --name 'my fit'";
    cluster.allot(&["run", "sh", "job.sh"]).says(0, &[options, "no direct equivalent of -p"]);
    let words = shlex::split(&format!("run {options} ./job.sh")).unwrap();
    assert_eq!(cluster.sandbox.spawn(&mut cluster.client(&words)).finish().ok().stdout, "0,1 4 512\n");
}

#[test]
fn slurms_forms_of_a_time_limit_are_read() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for (text, hours) in
        [("1h30m", 1.5), ("1.5h", 1.5), ("12:00:00", 12.), ("7-00:00:00", 168.), ("1-12", 36.), ("1-00:30", 24.5)]
    {
        let id = cluster.detach(&["--hold", "--time-limit", text], "true");
        assert_eq!(cluster.json(&["show", &id])["time_limit_ms"].as_f64(), Some(hours * 3_600_000.), "{text}");
    }
}

#[test]
fn a_command_is_shown_in_a_form_that_pastes_back() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let printed = cluster.allot(&["run", "printf", "[%s]", "a\nb's\t\\n", "\x1b1", "$HOME"]).ok().stdout;
    let shown = cluster.allot(&["show", "0"]).ok().stdout;
    let line = shown.lines().find_map(|line| line.strip_prefix("command")).unwrap();
    assert_eq!(cluster.sandbox.run("bash", &["-c", line]).ok().stdout, printed);
}

#[test]
fn a_jobs_stage_commands_are_shown_to_its_owner_and_not_to_a_viewer() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let job = "[[stage]]\nname = 'a'\ncommand = ['echo', 'secret']\n[[stage]]\nname = 'b'\ncommand = ['true']";
    cluster.allot(&["submit", "--hold", "--detach", &cluster.sandbox.write("job.toml", job)]).ok();
    assert_has(&cluster.allot(&["show", "0"]).ok().stdout, &["echo secret"]);
    let viewer = cluster.new_token(&["eye", "--role", "viewer"]);
    assert!(!cluster.with(&viewer, &["show", "0", "--json"]).ok().stdout.contains("secret"));
}

#[test]
fn times_are_shown_and_read_in_the_local_zone() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "true").finish().ok();
    let in_tokyo = |args: &[&str]| cluster.sandbox.spawn(cluster.client(args).env("TZ", "JST-9")).finish().ok().stdout;
    let shown = in_tokyo(&["show", "0"]);
    let time = shown.lines().find_map(|line| line.strip_prefix("submitted")?.trim().strip_suffix("+09:00")).unwrap();
    assert_has(&in_tokyo(&["apps", "--since", time]), &["finished"]);
    assert!(!cluster.allot(&["apps", "--since", time]).ok().stdout.contains("finished"));
}

#[test]
fn input_that_a_detached_command_will_not_get_is_warned_of() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let input = File::open(cluster.sandbox.write("input", "data")).unwrap();
    cluster.sandbox.spawn(cluster.client(&["run", "--detach", "cat"]).stdin(input)).finish().says(0, &["is not sent"]);
}

#[test]
fn what_is_left_of_a_card_is_given_in_a_few_digits() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    for share in ["0.5", "1/3"] {
        cluster.detach(&["--gpus", share], "sleep 600");
    }
    assert_has(&cluster.reason(&cluster.detach(&["--gpus", "0.5"], "true")), &["none has more than 0.166 "]);
}
