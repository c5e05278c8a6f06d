//! `--each-row`.

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Ended, Sandbox};

fn sweep(sandbox: &Sandbox, content: impl AsRef<[u8]>, args: &[&str]) -> Ended {
    let file = sandbox.write("grid.csv", content);
    sandbox.run(ALLOT, &[&["run", "--local", "--max-running", "1", "--each-row", &file], args].concat())
}

#[test]
fn a_file_reads_the_same_however_a_spreadsheet_has_saved_it() {
    let sandbox = Sandbox::new();
    let plain = "lr,note\n0.10,\"a, \"\"b\"\"\nc\"\n007,é{lr}\n";
    let utf16 = [0xfeff].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let padded = "lr , note,,\r\n0.10,\"a, \"\"b\"\"\r\nc\",,\r\n,,,\r\n007,é{lr},,\r\n,,,";
    for content in [plain.into(), format!("\u{feff}{plain}").into_bytes(), utf16, padded.into()] {
        let ended = sweep(&sandbox, &content, &["--", "printf", "%s|%s\n", "{lr}", "{note}"]).ok();
        assert_eq!((ended.stdout.as_str(), ended.stderr.as_str()), ("0.10|a, \"b\"\nc\n007|é{lr}\n", ""));
    }
}

#[test]
fn an_ambiguous_file_is_refused_with_the_cause() {
    let sandbox = Sandbox::new();
    let cases: [(&[u8], &str); 11] = [
        (b"lr;seed\n0,1;7\n", "semicolons"),
        (b"lr\tseed\n0.1\t7\n", "tabs"),
        (b"sep=,\nlr,seed\n0.1,7\n", "sep= line"),
        (b"0.1,7\n0.2,8\n", "lack a header"),
        (b"lr,lr\n1,2\n", "two columns are called \"lr\""),
        (b"lr,seed\n0,1,7\n", "line 2 has 3 cells and the header has 2"),
        (b"lr,seed\n1,\"7\n2,8\n", "line 2 has a quote that is never closed"),
        (b",lr\n0,0.1\n", "column 1 has values and no name"),
        (b"task,lr\nx,1\n", "has a meaning of its own"),
        (b"lr\n", "no rows"),
        (b"lr\n\xe9\n", "line 2 is not UTF-8"),
    ];
    for (content, cause) in cases {
        sweep(&sandbox, content, &["echo", "{lr}"]).says(125, &["grid.csv", cause]);
    }
}

#[test]
fn a_mistyped_column_gets_a_warning() {
    sweep(&Sandbox::new(), "lr\n1\n", &["echo", "{lrr}"]).says(0, &["{lrr} is no column", "the columns are {lr}"]);
}

#[test]
fn a_column_in_another_case_is_refused() {
    sweep(&Sandbox::new(), "LR\n1\n", &["echo", "{lr}"]).says(125, &["{lr} differs from the column {LR}"]);
}

#[test]
fn a_cell_cannot_make_two_tasks_share_a_file_or_lead_out_of_its_folder() {
    let sandbox = Sandbox::new();
    let args = ["--output", "logs/{name}.log", "echo", "{name}"];
    sweep(&sandbox, "name,seed\na,1\na,2\n", &args).says(125, &["row 2 would share the output file"]);
    sweep(&sandbox, "name\n../a\n", &args).says(125, &["could lead out"]);
}

#[test]
fn the_rows_that_failed_run_again_after_a_crash() {
    let (mut cluster, _worker) = Cluster::with_gpus(0);
    cluster.sandbox.write("grid.csv", "seed,status\n7,0\n8,1\n");
    let job = "[[stage]]\nname = 'fit'\neach_row = 'grid.csv'\ncommand = ['sh', '-c', 'echo {seed} $ALLOT_ENTRY; exit {status}']";
    cluster.allot(&["submit", &cluster.sandbox.write("grid.toml", job)]).says(1, &["1 of 2 tasks finished"]);
    cluster.crash_and_restart_master();
    assert_eq!(cluster.allot(&["rerun", "grid"]).stdout, "8 {\"seed\":\"8\",\"status\":\"1\"}\n");
}
