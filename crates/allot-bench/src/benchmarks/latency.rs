//! From just before the client starts until the command reads the clock, on an idle cluster.

use std::time::Duration;

use crate::Options;
use crate::hyperqueue::HyperQueue;
use crate::process;
use crate::report::{self, Samples, rounded};
use crate::site::{Setup, Site};

const SAMPLES_PER_ROUND: usize = 100;
const CLOCK: [&str; 2] = ["/bin/date", "+%s%N"];
/// So that what is left of one sample has ended before the next.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let [plain, secure] = [Setup::PlainText, Setup::Default].map(|setup| Site::with_worker(options, setup));
    let (plain, secure, hq) = (plain?, secure?, HyperQueue::start()?);
    let bare = || process::output(process::command(CLOCK[0], plain.home()).arg(CLOCK[1]));
    let through = |site: &Site| process::output(site.client("run --gpus 1 --").args(CLOCK));
    let (in_plain, with_tls) = (|| through(&plain), || through(&secure));
    let through_hq = hq.as_ref().map(|hq| || hq.run(&CLOCK));
    let mut contenders: Vec<(_, &dyn Fn() -> _)> =
        vec![("bare spawn", &bare), ("allot run, plain text", &in_plain), ("allot run, TLS", &with_tls)];
    let earlier =
        options.for_baseline().map(|it| [Setup::PlainText, Setup::Default].map(|setup| Site::with_worker(&it, setup)));
    let earlier = earlier.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    let through_earlier: Vec<_> = earlier.iter().map(|site| || through(site)).collect();
    let names = ["baseline, plain text", "baseline, TLS"];
    contenders.extend(names.into_iter().zip(through_earlier.iter().map(|run| run as _)));
    contenders.extend(through_hq.as_ref().map(|run| ("hq submit", run as _)));

    let mut times = vec![Samples::default(); contenders.len()];
    options.settle();
    for _ in 0..options.size(SAMPLES_PER_ROUND) * options.rounds as usize {
        for ((_, run), times) in contenders.iter().zip(&mut times) {
            std::thread::sleep(PAUSE);
            let start = process::unix_ms();
            times.add(run()?.trim().parse::<f64>()? / 1e6 - start);
        }
    }
    let bare_spawn = times[0].median();
    for ((name, _), times) in contenders.iter().zip(&times) {
        let ratio = rounded(times.median() / bare_spawn);
        let [median, worst] = [50, 99].map(|percent| rounded(times.percentile(percent)));
        report::figure(&format!("{name}, ms"), format_args!("p50 {median}, p99 {worst}; p50 is {ratio} bare spawns"));
    }
    report::at_most("plain text / bare spawn, p50", times[1].median() / bare_spawn, 4.0);
    report::at_most("TLS / bare spawn, p50", times[2].median() / bare_spawn, 5.0);
    Ok(())
}
