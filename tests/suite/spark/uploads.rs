//! An application in cluster mode whose files are only on the submitter's machine.

use super::site::{Site, Spark};
use crate::sandbox::assert_has;

const APPLICATION: &str = r#"
from pyspark import SparkContext, SparkFiles
import helper
context = SparkContext()
in_jar = context._jvm.Thread.currentThread().getContextClassLoader().getResource("in-jar") is not None
read = lambda _: helper.GREETING + open(SparkFiles.get("a file")).read() + open(SparkFiles.get("renamed/in-jar")).read()
print("result:", context.parallelize([0], 1).map(read).collect(), in_jar)
"#;

#[test]
fn the_application_and_its_jars_and_files_travel_with_it() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark.without_class_archive(), "");
    let cluster = &site.cluster;
    cluster.project(&[
        ("app.py", APPLICATION),
        ("lib/helper.py", "GREETING = 'hello '"),
        ("a file", "file"),
        ("in-jar", "!"),
    ]);
    cluster.sandbox.run("python3", &["-m", "zipfile", "-c", "project/lib/x.jar", "project/in-jar"]).ok();
    let options = "--deploy-mode cluster spark.allot.waitForWorkers=true --jars 'project/lib/*.jar' \
                   --py-files project/lib/../lib/helper.py --files 'project/a file' --archives project/lib/x.jar#renamed project/app.py";
    let id = site.submit(options).ok().stdout;
    std::fs::remove_dir_all(cluster.sandbox.path("project")).unwrap();
    let _worker = site.worker("w", 0, "");
    assert_has(&cluster.allot(&["logs", "-f", id.trim()]).ok().stdout, &["result: ['hello file!'] True"]);
}
