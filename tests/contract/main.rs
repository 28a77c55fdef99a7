//! What replay assumes of a Hive metastore. Each case runs twice, so that the in-memory metastore, on which the
//! simulation and the demo rest, cannot drift from real Hive. `LAB_DIR` names the lab.

mod cases;
mod site;
mod storage;

macro_rules! on_both {
    ($module:ident: $($case:ident),* $(,)?) => {$(
        mod $case {
            use crate::site::Site;

            #[tokio::test]
            async fn in_memory() {
                crate::$module::$case(Site::in_memory().await).await;
            }

            #[tokio::test]
            async fn on_hive() {
                crate::$module::$case(Site::on_hive().await).await;
            }
        }
    )*};
}

on_both! { cases:
    rows_of_two_databases_appear_together_at_the_commit,
    a_careless_retry_hides_newer_rows,
    files_of_an_aborted_transaction_appear_once_it_is_forgotten,
    stale_statistics_answer_count,
    a_jump_makes_lower_write_ids_read_as_committed,
    a_second_allocation_returns_the_first_unless_it_reallocates,
    calls_for_an_unknown_transaction_succeed_and_do_nothing,
    only_a_commit_that_names_a_file_reaches_the_initiator,
    a_foreign_suffix_hides_a_base,
    a_rename_moves_data_only_when_sent_the_old_location,
    a_table_dropped_without_its_data_leaves_its_write_ids,
    a_second_seed_does_nothing,
    a_write_conflict_logs_alters_but_no_abort,
    open_replayed_transactions_can_be_listed,
    the_lowest_open_write_shows_its_base_unless_a_suffix_hides_it,
    every_uncommitted_write_id_is_found_though_hive_tells_only_the_lowest,
    a_batch_is_dealt_out_in_the_order_of_the_targets_transactions,
}

on_both! { storage:
    files_are_written_listed_and_read_under_their_exact_names,
    only_what_is_absent_is_not_found,
}
