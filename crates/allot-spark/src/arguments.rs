//! The command line of `spark-submit`.

use std::ffi::OsString;

use allot_core::quoted;

use crate::SparkError;
use crate::properties::Properties;

/// The options that stand for a setting.
const SETTINGS: [(&str, &str); 23] = [
    ("--master", "spark.master"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--name", "spark.app.name"),
    ("--jars", "spark.jars"),
    ("--packages", "spark.jars.packages"),
    ("--exclude-packages", "spark.jars.excludes"),
    ("--repositories", "spark.jars.repositories"),
    ("--py-files", "spark.submit.pyFiles"),
    ("--files", "spark.files"),
    ("--archives", "spark.archives"),
    ("--driver-memory", "spark.driver.memory"),
    ("--driver-cores", "spark.driver.cores"),
    ("--driver-java-options", "spark.driver.extraJavaOptions"),
    ("--driver-library-path", "spark.driver.extraLibraryPath"),
    ("--driver-class-path", "spark.driver.extraClassPath"),
    ("--driver-default-class-path", "spark.driver.defaultExtraClassPath"),
    ("--executor-memory", "spark.executor.memory"),
    ("--executor-cores", "spark.executor.cores"),
    ("--total-executor-cores", "spark.cores.max"),
    ("--num-executors", "spark.executor.instances"),
    ("--principal", "spark.kerberos.principal"),
    ("--keytab", "spark.kerberos.keytab"),
    ("--queue", "spark.yarn.queue"),
];
const OTHERS_WITH_VALUE: [&str; 8] = [
    "--class",
    "--conf",
    "--properties-file",
    "--extra-properties-file",
    "--proxy-user",
    "--remote",
    "--status",
    "--kill",
];
const SWITCHES: [&str; 5] = ["--supervise", "--load-spark-defaults", "--verbose", "--version", "--help"];

/// A command line, taken apart.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Arguments {
    /// In order, under their long names.
    pub(crate) options: Vec<(&'static str, Option<String>)>,
    /// The application, and its own arguments.
    pub(crate) rest: Vec<OsString>,
}

impl Arguments {
    /// Reads the words that follow `spark-submit`.
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Self, SparkError> {
        let (mut words, mut options) = (words.into_iter().peekable(), Vec::new());
        let text = |word: OsString| {
            let problem = "an option is not UTF-8, which Spark cannot read; rename what it names";
            word.into_string().map_err(|_| SparkError::Usage(problem.into()))
        };
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
            let word = text(word)?;
            let (name, joined) = word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
            let long = [("-c", "--conf"), ("-v", "--verbose"), ("-h", "--help")].into_iter().find(|it| it.0 == name);
            let name = long.map_or(name, |(_, long)| long);
            let mut with_value = SETTINGS.iter().map(|(option, _)| option).chain(&OTHERS_WITH_VALUE);
            if let Some(name) = with_value.find(|option| **option == name) {
                let value = joined.map(OsString::from).or_else(|| words.next());
                let value = text(value.ok_or_else(|| SparkError::Usage(format!("{name} needs a value; add one")))?)?;
                if *name == "--conf" && !value.contains('=') {
                    return Err(SparkError::Usage("a --conf has no value; write --conf KEY=VALUE".into()));
                }
                options.push((*name, Some(value)));
            } else if let Some(name) = SWITCHES.iter().find(|option| **option == name && joined.is_none()) {
                options.push((*name, None));
            } else {
                let problem =
                    format!("spark-submit has no option {}; `allot spark-submit --help` lists them", quoted(name));
                return Err(SparkError::Usage(problem));
            }
        }
        Ok(Self { options, rest: words.collect() })
    }

    /// Reads as many of them as are options that are known. Classes such as the Thrift server's have their own.
    pub fn parse_known(words: &[OsString]) -> Self {
        let known = |end| Some((Self::parse(words[..end].to_vec()).ok()?, end));
        let (mut arguments, end) = (0..=words.len()).rev().find_map(known).unwrap_or_default();
        arguments.rest.extend_from_slice(&words[end..]);
        arguments
    }

    /// Whether the option was given.
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|(name, _)| *name == option)
    }

    /// Whether it names something to run. Spark's own servers are named by their class alone.
    pub fn has_application(&self) -> bool {
        !self.rest.is_empty() || self.has("--class")
    }

    /// The option's last value.
    pub fn value<'a>(&'a self, option: &'a str) -> Option<&'a str> {
        self.values(option).last()
    }

    pub(crate) fn values<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(name, _)| *name == option).filter_map(|(_, value)| value.as_deref())
    }

    pub(crate) fn set_master(&mut self, url: String) {
        self.options.retain(|(name, _)| *name != "--master");
        self.options.push(("--master", Some(url)));
    }

    pub(crate) fn add_settings(&mut self, settings: Properties) {
        self.options.extend(settings.iter().map(|(key, value)| ("--conf", Some(format!("{key}={value}")))));
    }

    /// The command line again.
    pub(crate) fn words(self) -> impl Iterator<Item = OsString> {
        let options = self.options.into_iter().flat_map(|(name, value)| [name.to_owned()].into_iter().chain(value));
        options.map(OsString::from).chain(self.rest)
    }

    /// What the command line sets. An option of its own wins over `--conf`.
    pub(crate) fn properties(&self) -> Properties {
        let pairs = self.values("--conf").filter_map(|pair| pair.split_once('='));
        let named = SETTINGS.iter().filter_map(|(option, key)| Some((*key, self.value(option)?)));
        let supervise = self.has("--supervise").then_some(("spark.driver.supervise", "true"));
        pairs.chain(named).chain(supervise).map(|(key, value)| (key.into(), value.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Arguments, SparkError> {
        Arguments::parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn options_end_at_the_application() {
        let read = parse("--name=a=b -c spark.app.name=c -c k=v=w --supervise app.py --master x").unwrap();
        let expected = [("k", "v=w"), ("spark.app.name", "a=b"), ("spark.driver.supervise", "true")];
        assert_eq!(read.properties(), expected.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
        assert_eq!(read.rest, ["app.py", "--master", "x"]);
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        for (line, said) in
            [("--sekret=hunter2", "no option \"--sekret\""), ("-c hunter2", "KEY=VALUE"), ("--jars", "--jars")]
        {
            let message = parse(line).unwrap_err().to_string();
            assert!(message.contains(said) && !message.contains("hunter2"), "{message}");
        }
    }
}
