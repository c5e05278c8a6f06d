//! The values that a command line and a job file write in the same way. Each parser fails with the way out.

use std::str::FromStr;
use std::time::Duration;

use allot_core::TaskSet;
use allot_proto::{signal_name, signal_number, v1};

use super::{Output, Stage, Tasks};

/// Reads a time limit such as `90s`, `1.5h`, `1h 30m`, `01:30:00` or `7-00:00:00`. A bare number is seconds, and adds a warning.
pub fn parse_time_limit(text: &str, warnings: &mut Vec<String>) -> Result<Duration, String> {
    const FORM: &str = "write a positive time with a unit, such as 90s, 20min, 1.5h or 1h 30m, or [DAYS-]HH:MM:SS";
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
    // As in settings, `M` is minutes. To humantime it would be months.
    let mut text = text.trim().to_ascii_lowercase();
    if text.parse::<u64>().is_ok_and(|seconds| seconds > 0) {
        warnings.push(format!("a time limit of {text} is in seconds; write {text}s, or {text}min for minutes"));
        text.push('s');
    }
    // After days, Slurm's forms are hours, hours and minutes, or all three.
    if let Some((days, time)) = text.split_once('-')
        && let parts = [days].into_iter().chain(time.split(':')).collect::<Vec<_>>()
        && parts.len() <= 4
        && parts.iter().all(|part| part.parse::<u32>().is_ok())
    {
        text = parts.iter().zip(["d", "h", "m", "s"]).map(|(number, unit)| format!("{number}{unit} ")).collect();
    }
    // Two numbers could be hours and minutes, or as in Slurm minutes and seconds.
    if let [hours, minutes, seconds] = text.split(':').collect::<Vec<_>>()[..]
        && [hours, minutes, seconds].iter().all(|part| part.parse::<u32>().is_ok())
    {
        text = format!("{hours}h {minutes}m {seconds}s");
    }
    // humantime would read `1 30m` as 130 minutes, and may panic on numbers near the end of the range.
    let is_sound = |number: &str| number.parse::<f64>().is_ok_and(|number| number <= LONGEST.as_micros() as f64);
    let mut numbers = text.split(char::is_alphabetic).map(str::trim).filter(|number| !number.is_empty());
    if !numbers.all(is_sound) {
        return Err(FORM.into());
    }
    match humantime::parse_duration(&text).map_err(|_| FORM)? {
        limit if limit.as_millis() == 0 => Err("give at least 1ms, or leave it out".into()),
        limit if limit > LONGEST => Err("that is too long; the most is 3650d".into()),
        limit => Ok(limit),
    }
}

/// Reads a signal such as `USR1`, or `USR1@5min` for one that comes that long before the time limit.
pub fn parse_stop_signal(text: &str, warnings: &mut Vec<String>) -> Result<v1::StopSignal, String> {
    // Slurm's B: means the batch shell alone, which is the main process.
    let text = text.strip_prefix("B:").unwrap_or(text);
    let (name, lead) = text.split_once('@').map_or((text, None), |(name, lead)| (name, Some(lead)));
    let signal = signal_number(name)?;
    if ["KILL", "STOP"].contains(&signal_name(signal).as_str()) {
        return Err("no program can act on that signal; use one such as USR1 or TERM".into());
    }
    let lead = lead.map(|lead| if lead.parse::<u64>().is_ok() { format!("{lead}s") } else { lead.into() });
    let lead = lead.map(|lead| parse_time_limit(&lead, warnings)).transpose()?;
    Ok(v1::StopSignal { signal, lead_ms: lead.map_or(0, |lead| lead.as_millis() as u64) })
}

impl FromStr for Output {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "none" | "/dev/null" => Ok(Self::Discarded),
            "-" | "/dev/stdout" => Err("leave it out to see the output, or write none or a file name".into()),
            pattern => Ok(Self::File(pattern.into())),
        }
    }
}

impl Stage {
    /// Reads task numbers, which may be followed by `%` and the most that run at one time.
    pub fn set_tasks(&mut self, text: &str) -> Result<(), String> {
        let (numbers, limit) = text.split_once('%').map_or((text, None), |(numbers, limit)| (numbers, Some(limit)));
        if let Some(limit) = limit {
            let Ok(limit @ 1..) = limit.trim().parse() else {
                return Err("write a number above 0 after %, as in 1-1000%8".into());
            };
            if self.max_running.replace(limit).is_some() {
                return Err("the limit on running tasks is given twice; keep one".into());
            }
        }
        if !numbers.parse::<TaskSet>().map_err(|error| error.to_string())?.is_empty() {
            self.tasks = Tasks::Numbers(numbers.into());
        } else if limit.is_none() || self.lines.is_empty() {
            return Err("it names no task; write as in 1-1000, 3,7,10-12 or 0-100:5".into());
        }
        Ok(())
    }
}
