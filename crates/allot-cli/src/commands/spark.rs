//! `allot spark-submit` and `allot spark`.

use std::ffi::OsString;
use std::path::PathBuf;

use allot_config::Sources;
use allot_spark::{Arguments, Spark, Submit, build_plugin, install_plugin, uninstall_plugin};
use anyhow::Context;

use crate::args::{FollowArgs, Format, OneApp, Query, SparkCommand};
use crate::commands::send::{self, Work};
use crate::commands::{ask, connect};
use crate::exit::Usage;
use crate::output::console;

const HELP: &str = "`allot spark-submit` takes the options of spark-submit, which follow. The master is --master, \
                    $ALLOT_MASTER, spark.master, else 127.0.0.1:7077. Cluster mode works for Python too, and so does \
                    --num-executors.";

fn own_program() -> anyhow::Result<PathBuf> {
    std::env::current_exe().context("cannot tell where this program is; is /proc mounted?")
}

/// `usual` is where any other command would look for the master.
pub(crate) async fn submit(words: Vec<OsString>, usual: Sources) -> anyhow::Result<u8> {
    let submit = Submit::read(Arguments::parse(words)?)?;
    let arguments = submit.arguments();
    if arguments.has("--help") {
        console::say(HELP);
    }
    if let Some(option) = ["--help", "--version"].into_iter().find(|option| arguments.has(option)) {
        return Err(submit.exec_for(option).into());
    }
    let masters = submit.masters(usual)?;
    let one = |id: &str| OneApp { id: id.into(), format: Format { json: false } };
    let status = arguments.value("--status").map(|id| Query::Show(one(id)));
    if let Some(query) = status.or(arguments.value("--kill").map(|id| Query::Kill { app: one(id), no_wait: false })) {
        return ask(&connect(&masters).await?, query).await;
    }
    if !arguments.has_application() {
        return Err(Usage("no application was named; give its jar or Python file after the options".into()).into());
    }
    // A worker names the path by which its own program stays within reach.
    let named = std::env::var_os("ALLOT_PROGRAM").map(PathBuf::from).filter(|path| path.is_file());
    let program = named.map_or_else(own_program, Ok)?;
    submit.hide_secrets(&masters.addresses, &program)?;
    console::warn_all(&submit.warnings(&masters.addresses));
    if submit.is_cluster_mode()? {
        let (submission, stays) = submit.for_cluster()?;
        let follow = FollowArgs { detach: !stays, tag: false };
        return send::send(&masters, Work::New(submission.into()), &follow, |own| own).await;
    }
    let plugin = build_plugin(submit.spark()?, |news| console::say(news))?;
    Err(submit.exec(&masters.addresses, &plugin, &program).into())
}

pub(crate) async fn manage(command: SparkCommand) -> anyhow::Result<()> {
    let find = |home: Option<PathBuf>| home.map_or_else(Spark::find, |home| Spark::at(&home));
    match command {
        SparkCommand::Install { spark_home, jar } => {
            let spark = find(spark_home.spark_home)?;
            let built = build_plugin(&spark, |news| console::say(news))?;
            let path = install_plugin(&spark, &built, &own_program()?, jar.as_deref())?;
            console::print(console::plain(&path.to_string_lossy()))?;
            let rest = if jar.is_some() { ", once that jar is in spark.driver.extraClassPath" } else { "" };
            console::say(format_args!("Spark {} takes spark+allot://HOST:PORT as its master{rest}", spark.version));
        }
        SparkCommand::Uninstall { spark_home } => {
            let spark = find(spark_home.spark_home)?;
            match uninstall_plugin(&spark)? {
                Some(path) => console::say(format_args!("removed {}", path.display())),
                None => console::say(format_args!("the plug-in is not installed in {}", spark.home.display())),
            }
        }
        SparkCommand::Bridge => allot_spark::bridge().await,
    }
    Ok(())
}
