//! Every kind of work against every event. Each cell is a test, such as `table::reboot::gang`.

use super::events;
use super::scenario::{Kind, Outcome, Scenario};

const NO_START: &str = "failed_to_start";

/// The first attempt runs as if nothing had happened.
fn goes_on() -> Outcome {
    Outcome {
        state: "running".into(),
        starts: vec![1],
        alive: vec![1],
        cause: None,
        had_second_copy: false,
        is_awaited: false,
    }
}

/// The first attempt runs out of reach, and no other starts.
fn awaited() -> Outcome {
    Outcome { is_awaited: true, ..goes_on() }
}

/// It did not start on the first worker, so what runs on another is still attempt 1.
fn moved(cause: &str) -> Outcome {
    Outcome { cause: Some(cause.into()), ..goes_on() }
}

/// Attempt 2 started after the first was gone.
fn again(cause: &str) -> Outcome {
    Outcome { starts: vec![1, 2], alive: vec![2], ..moved(cause) }
}

/// Attempt 2 runs beside the first, which is out of reach.
fn two_copies() -> Outcome {
    Outcome { alive: vec![1, 2], had_second_copy: true, ..again("superseded") }
}

/// There were two copies until the first was stopped.
fn replaced(cause: &str) -> Outcome {
    Outcome { had_second_copy: true, ..again(cause) }
}

/// It has failed, although its first attempt runs out of reach.
fn failed(cause: &str) -> Outcome {
    Outcome { state: "failed".into(), ..moved(cause) }
}

/// It counts as killed, and its first attempt runs out of reach until the worker returns.
fn to_be_killed() -> Outcome {
    Outcome { state: "killed".into(), ..moved("killed") }
}

fn killed() -> Outcome {
    Outcome { alive: vec![], ..to_be_killed() }
}

/// It has failed after two attempts.
fn twice(cause: &str) -> Outcome {
    Outcome { state: "failed".into(), alive: vec![], ..again(cause) }
}

fn check(event: fn(Kind) -> Scenario, kind: Kind, expected: &Outcome) {
    event(kind).assert_comes_to(expected);
}

macro_rules! table {
    ($($event:ident: $command:expr, $gang:expr, $array:expr, $driven:expr;)*) => {
        $(mod $event {
            use super::*;

            table!(@cell $event, command, Command, $command);
            table!(@cell $event, gang, Gang, $gang);
            table!(@cell $event, array, Array, $array);
            table!(@cell $event, driven, Driven, $driven);
        })*
    };
    (@cell $event:ident, $name:ident, $kind:ident, $expected:expr) => {
        #[test]
        fn $name() {
            check(events::$event, Kind::$kind, &$expected);
        }
    };
}

// Every cell applies. A driver's executors are replaced at once. After a loss it can ask to wait, which it does in the
// rows from `loss_and_master_restart` to `loss_and_fence`. A task's time limit does not end the array's executor.
table! {
    //                       command               gang                  array                 driven
    loss:                    awaited(),            awaited(),            awaited(),            two_copies();
    loss_under_rerun:        two_copies(),         two_copies(),         two_copies(),         two_copies();
    loss_under_fail:         failed("lost"),       failed("lost"),       failed("lost"),       failed("lost");
    loss_and_return:         goes_on(),            goes_on(),            goes_on(),            replaced("superseded");
    loss_and_master_restart: awaited(),            awaited(),            awaited(),            awaited();
    loss_and_kill:           to_be_killed(),       to_be_killed(),       to_be_killed(),       to_be_killed();
    loss_and_requeue:        again("superseded"),  again("superseded"),  again("superseded"),  again("superseded");
    loss_and_forget:         again("lost"),        again("lost"),        again("lost"),        again("lost");
    loss_and_fence:          again("lost"),        again("lost"),        again("lost"),        again("lost");
    clean_stop:              awaited(),            awaited(),            awaited(),            two_copies();
    shutdown:                again("lost"),        again("lost"),        again("lost"),        again("lost");
    reboot:                  again("lost"),        again("lost"),        again("lost"),        again("lost");
    bad_worker:              moved(NO_START),      moved(NO_START),      moved(NO_START),      moved(NO_START);
    launch_handed_back:      moved("handed_back"), moved("handed_back"), moved("handed_back"), moved("handed_back");
    kill:                    killed(),             killed(),             killed(),             killed();
    requeue:                 again("requeued"),    again("requeued"),    again("requeued"),    replaced("requeued");
    time_limit:              twice("time_limit"),  twice("time_limit"),  twice("released"),    twice("time_limit");
}
