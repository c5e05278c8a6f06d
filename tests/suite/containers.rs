//! `--image`, with the real runtimes and an image that is built from local files.

mod devices;
mod options;
mod site;
mod stories;

macro_rules! on_each_runtime {
    ($($story:ident),* $(,)?) => {
        on_each_runtime!(@ podman_as_root, PodmanAsRoot, $($story),*);
        on_each_runtime!(@ rootless_podman, RootlessPodman, $($story),*);
        on_each_runtime!(@ apptainer, Apptainer, $($story),*);
    };
    (@ $name:ident, $runtime:ident, $($story:ident),*) => {
        mod $name {$(
            #[test]
            fn $story() {
                super::site::Site::new(super::site::Runtime::$runtime).into_iter().for_each(super::stories::$story);
            }
        )*}
    };
}

on_each_runtime!(
    every_kind_of_work_runs_in_the_image_with_its_variables_and_its_status,
    it_runs_as_its_user_in_its_executors_cgroup_with_the_machines_network_and_shared_memory,
    it_sees_its_snapshot_and_its_mounts_and_no_more,
    a_stop_signals_the_work_once_and_ends_all_that_it_has_started,
    it_outlasts_both_daemons_and_can_be_entered,
    input_and_a_terminal_pass_through,
    no_secret_is_on_a_command_line,
    pulling_is_shown_and_does_not_count_as_running,
    an_image_that_cannot_be_had_fails_with_the_runtimes_words,
);
