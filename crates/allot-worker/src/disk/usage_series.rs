//! An executor's use over time, for the charts of the web UI. The file stays small however long the executor runs.

use std::fs::File;
use std::io::{self, Read, Write};

use allot_proto::usage_series::thin_out;
use allot_proto::v1::{UsageSample, UsageSeries};
use prost::Message;
use tempfile::NamedTempFile;

use super::executor_dir::{ExecutorDir, USAGE_SERIES};

/// About 400 samples.
const MAX_BYTES: u64 = 24 << 10;
const SAMPLES_AFTER_THINNING: u64 = 200;

/// Empty if nothing was sampled. A sample that a full disk has cut short ends the series.
pub(crate) fn read(folder: &ExecutorDir) -> UsageSeries {
    let (mut bytes, mut series) = (Vec::new(), UsageSeries::default());
    let _ = folder.open_output(USAGE_SERIES).and_then(|mut file| file.read_to_end(&mut bytes));
    if series.merge(&*bytes).is_err() {
        series.samples.retain(|sample| sample.duration_ms > 0);
    }
    series
}

/// Encoded series that follow each other read as one.
pub(crate) fn append(folder: &ExecutorDir, sample: UsageSample) -> io::Result<()> {
    let path = folder.live.join(USAGE_SERIES);
    let mut file = File::options().append(true).create(true).open(&path)?;
    file.write_all(&UsageSeries { samples: vec![sample] }.encode_to_vec())?;
    if file.metadata()?.len() > MAX_BYTES {
        let samples = thin_out(&read(folder).samples, SAMPLES_AFTER_THINNING);
        let mut draft = NamedTempFile::new_in(&folder.live)?;
        draft.write_all(&UsageSeries { samples }.encode_to_vec())?;
        draft.persist(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use allot_proto::v1::UsageReading;

    use super::*;

    #[test]
    fn a_long_run_is_covered_whole_by_a_small_file() {
        let work_dir = tempfile::tempdir().unwrap();
        let folder = ExecutorDir::new(work_dir.path(), "executor".into());
        std::fs::create_dir_all(&folder.live).unwrap();
        let cores = Some(UsageReading { reserved: 1., used: Some(0.5) });
        for second in 1..=20_000 {
            append(&folder, UsageSample { unix_ms: second * 1000, duration_ms: 1000, cores, ..Default::default() })
                .unwrap();
        }
        assert!(folder.open_output(USAGE_SERIES).unwrap().metadata().unwrap().len() <= MAX_BYTES);
        assert_eq!(read(&folder).samples.iter().map(|sample| sample.duration_ms).sum::<u64>(), 20_000_000);
    }
}
