//! From a real Spark driver's registration to the start of its executor, on Spark's daemons and on Allot's.

use anyhow::Context;

use crate::Options;
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::spark::Standalone;

const APPLICATIONS_PER_ROUND: usize = 6;
/// The first ones are left out, since the JVMs are cold.
const WARM_UP: usize = 10;

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    const ONE_EXECUTOR: &str = "spark.cores.max=1 spark.executor.cores=1 spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1";
    let Some(standalone) = Standalone::start(options)? else { return Ok(()) };
    let site = Site::with_worker(options, Setup::Default)?;
    let mut ours = standalone.driver_on(&site, &options.bin.join("allot"), ONE_EXECUTOR, "register")?;
    let mut theirs = standalone.driver(ONE_EXECUTOR, "register")?;

    let (mut on_allot, mut on_spark, warm_up) = (Samples::default(), Samples::default(), options.size(WARM_UP));
    for number in 0..warm_up + options.size(APPLICATIONS_PER_ROUND) * options.rounds as usize {
        options.settle();
        let spark_took = theirs.round("")? * 1e3 - standalone.registered_at_ms()?;
        options.settle();
        let spawned_at = ours.round("")? * 1e3;
        let app = site.json(&format!("show {number}"))?;
        let registered_at = app["submitted_unix_ms"].as_f64().with_context(|| format!("no time in {app}"))?;
        if number >= warm_up {
            on_spark.add(spark_took);
            on_allot.add(spawned_at - registered_at);
        }
    }
    report::figure("Spark standalone, ms", &on_spark);
    report::figure("Allot, ms", &on_allot);
    report::at_most("Allot / Spark standalone", on_allot.median() / on_spark.median(), 0.2);
    Ok(())
}
