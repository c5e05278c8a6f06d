//! Real Spark on a real cluster. Each story in the first list below runs once on Spark 3.5 and once on Spark 4.

mod airflow;
mod allocation;
mod bridge;
mod cluster_mode;
mod losses;
mod rest;
mod results;
mod setup;
mod shuffle_service;
mod site;
mod standalone;
mod submitting;
mod uploads;

macro_rules! on_spark {
    ($name:ident, $line:literal, $($module:ident::$story:ident),* $(,)?) => {
        mod $name {$(
            #[test]
            fn $story() {
                if let Some(spark) = super::site::Spark::installed($line) {
                    super::$module::$story(spark);
                }
            }
        )*}
    };
}

macro_rules! on_each_spark {
    ($($module:ident::$story:ident),* $(,)?) => {
        on_spark!(spark_3_5, "3.5", $($module::$story),*);
        on_spark!(spark_4, "4", $($module::$story),*);
    };
}

on_each_spark!(
    allocation::tasks_get_their_executors_addresses_and_secrets_stay_hidden,
    allocation::executors_follow_the_stages_profiles_and_a_wait_is_explained,
    allocation::by_default_a_task_stays_on_its_card_whatever_it_does_with_its_address,
    allocation::what_cannot_work_fails_in_the_driver_with_the_reason,
    allocation::a_barrier_stage_waits_for_all_its_executors_and_holds_none,
    shuffle_service::an_idle_application_gives_its_gpu_back_and_keeps_its_shuffle_files,
    cluster_mode::once_installed_sparks_own_commands_submit_ask_and_kill,
    losses::jobs_outlast_killed_executors_and_restarts_and_a_killed_driver_is_failed,
    losses::lost_and_drained_workers_cost_no_task_an_attempt,
    losses::preemption_takes_the_idle_executor_first_and_costs_no_task_an_attempt,
    cluster_mode::the_real_spark_submit_creates_asks_and_kills_over_rest,
    setup::once_installed_sparks_own_programs_take_the_url,
);

// These are slow, and use only parts of the plug-in that the stories above use on both lines.
on_spark!(
    spark_4_only,
    "4",
    allocation::executors_of_two_applications_share_a_card,
    cluster_mode::a_python_driver_runs_on_a_worker_with_its_own_gpu_and_is_supervised,
    setup::the_examples_print_what_they_print_in_local_mode,
);
