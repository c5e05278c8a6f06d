//! The benchmarks at a hundredth of their size. They check their own results; no figure is judged here.

use std::path::Path;
use std::process::Command;

#[test]
fn the_benchmarks_that_need_no_other_program_run_to_their_end() {
    let bench = Path::new(env!("CARGO_BIN_EXE_allot-bench"));
    assert!(bench.with_file_name("allot-master").exists(), "the programs are not built; use scripts/test");
    let line = "--rounds 1 --shrink 100 tasks latency idle queue scale placement --bin";
    let output = Command::new(bench).args(line.split(' ')).arg(bench.parent().unwrap()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    for section in stdout.split("\n\n").skip(1) {
        assert!(section.contains(" goal at ") && !section.contains("NaN"), "{section}");
    }
    assert_eq!(stdout.split("\n\n").count(), 7, "{stdout}");
}
