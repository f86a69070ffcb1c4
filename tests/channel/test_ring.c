/* One ring, with one thread at both ends, so that each test chooses the order of events. */
#include "../support/check.h"

#include "channel/cpu/port.h"

enum { SLOTS = 2, SLOT_ROWS = MGI_MAX_ROW_BYTES / 8 };

static mgi_group_t *group;
static mgi_channel_t *channel;
static mgi_transfer_t *transfer;
static mgi_port_t *sender, *receiver;

static int open_channel(void **state __attribute__((unused)))
{
    const mgi_group_options_t endpoints = {sizeof(endpoints), 2, MGI_DEVICE_CPU, .devices = NULL};
    const mgi_channel_options_t options = {.struct_size = sizeof(options),
                                           .sources = (const int[]){0},
                                           .source_count = 1,
                                           .destinations = (const int[]){1},
                                           .destination_count = 1,
                                           .slot_bytes = MGI_MAX_ROW_BYTES,
                                           .slot_count = SLOTS};
    assert_ok(mgi_group_create(&endpoints, &group));
    assert_ok(mgi_channel_create(group, &options, &channel));
    return 0;
}

static int close_channel(void **state __attribute__((unused)))
{
    assert_ok(mgi_transfer_destroy(transfer));
    assert_ok(mgi_channel_destroy(channel));
    assert_ok(mgi_group_destroy(group));
    return 0;
}

static void begin(size_t row_bytes)
{
    assert_ok(mgi_transfer_create(channel, row_bytes, NULL, &transfer));
    assert_ok(mgi_port_open(transfer, 0, &sender));
    assert_ok(mgi_port_open(transfer, 1, &receiver));
}

static mgi_status_t end(void)
{
    mgi_port_close(sender);
    mgi_port_close(receiver);
    return mgi_transfer_wait(transfer, 0);
}

static mgi_status_t send_one(const void *row)
{
    size_t taken;
    return mgi_port_try_send(sender, row, (const int[]){1}, 1, &taken);
}

static mgi_status_t receive_any(void)
{
    const mgi_batch_t *batch;
    return mgi_port_receive(receiver, &batch);
}

static void pass_one_row(uint64_t row)
{
    const mgi_batch_t *batch;
    assert_ok(send_one(&row));
    assert_status(receive_any(), MGI_AGAIN);
    assert_ok(mgi_port_flush(sender));
    assert_ok(mgi_port_receive(receiver, &batch));
    assert_true(batch->count == 1 && batch->source == 0);
    assert_memory_equal(batch->rows, &row, sizeof(row));
}

static mgi_ring_head_t *ring_head(void)
{
    return mgi_ring_head(&sender->worker.shape, sender->worker.links_out[1].heads, 0);
}

TEST(a_full_ring_says_how_many_rows_it_took_and_credit_reopens_it)
{
    static const uint64_t rows[4 * SLOT_ROWS];
    int to[COUNT_OF(rows)];
    for (size_t i = 0; i < COUNT_OF(to); i++)
        to[i] = 1;
    size_t taken;
    begin(8);
    assert_status(mgi_port_try_send(sender, rows, to, COUNT_OF(rows), &taken), MGI_AGAIN);
    assert_int_equal(taken, SLOTS * SLOT_ROWS);

    /* A batch is returned by the receive after the one that gave it. */
    assert_ok(receive_any());
    assert_status(mgi_port_try_send(sender, rows, to, COUNT_OF(rows), &taken), MGI_AGAIN);
    assert_int_equal(taken, 0);
    assert_ok(receive_any());
    assert_status(mgi_port_try_send(sender, rows, to, COUNT_OF(rows), &taken), MGI_AGAIN);
    assert_int_equal(taken, SLOT_ROWS);

    assert_ok(mgi_port_finish(sender));
    assert_ok(receive_any());
    assert_status(receive_any(), MGI_END);
    assert_ok(end());
}

TEST(the_counts_of_batches_and_rows_wrap_round)
{
    begin(8);
    mgi_cursor_t *cursors[] = {&sender->worker.send_cursors[1], receiver->worker.receive_cursors};
    for (size_t i = 0; i < COUNT_OF(cursors); i++)
        cursors[i]->sequence = cursors[i]->rows = UINT32_MAX - 3;
    sender->worker.links_out[1].credits->consumed |= UINT32_MAX - 3;
    for (uint64_t row = 0; row < 10; row++)
        pass_one_row(row);
    assert_ok(mgi_port_finish(sender));
    assert_status(receive_any(), MGI_END);
    assert_ok(end());
}

TEST(a_batch_that_claims_more_than_its_slot_is_not_delivered)
{
    begin(8);
    assert_ok(send_one(&(uint64_t){7}));
    assert_ok(mgi_port_flush(sender));
    mgi_ring_header(ring_head(), 0)->label.rows = SLOT_ROWS + 1;
    assert_status(receive_any(), MGI_FAILED);
    assert_error(end(), MGI_ERR_CORRUPT, "from endpoint 0");
}

TEST(a_stream_that_lacks_a_row_does_not_look_ended)
{
    begin(8);
    pass_one_row(7);
    assert_ok(mgi_port_finish(sender));
    ring_head()->end_rows++;
    assert_status(receive_any(), MGI_FAILED);
    assert_error(end(), MGI_ERR_CORRUPT, "row count");
}

TEST(what_a_cancelled_transfer_left_in_the_ring_is_never_delivered)
{
    begin(8);
    assert_ok(send_one(&(uint64_t){7}));
    assert_ok(mgi_port_finish(sender));
    assert_ok(mgi_transfer_cancel(transfer));
    assert_status(end(), MGI_ERR_CANCELLED);
    assert_ok(mgi_transfer_destroy(transfer));

    begin(8);
    assert_status(receive_any(), MGI_AGAIN);
    pass_one_row(8);
    assert_ok(mgi_port_finish(sender));
    assert_status(receive_any(), MGI_END);
    assert_ok(end());
}

TEST(a_large_slot_that_was_granted_and_never_used_goes_back_to_the_pool)
{
    static const char large[2 * MGI_MAX_ROW_BYTES];
    begin(MGI_RECORDS);
    assert_status(send_one(&(mgi_span_t){large, sizeof(large)}), MGI_AGAIN);
    assert_status(receive_any(), MGI_AGAIN);
    assert_int_not_equal(receiver->worker.view->large_slot_users[0], 0);
    assert_ok(mgi_port_finish(sender));
    assert_status(receive_any(), MGI_END);
    assert_int_equal(receiver->worker.view->large_slot_users[0], 0);
    assert_ok(end());
}

TEST(an_endpoint_that_will_not_stop_is_reported_and_its_memory_is_kept)
{
    begin(8);
    mgi_port_close(receiver);
    assert_error(mgi_transfer_wait(transfer, MGI_FOREVER), MGI_ERR_INVALID, "0 has not stopped");
    assert_status(mgi_transfer_destroy(transfer), MGI_ERR_BUSY);
    assert_status(send_one(&(uint64_t){7}), MGI_FAILED);
    mgi_port_close(sender);
}

#define RING_TEST(name) cmocka_unit_test_setup_teardown(name, open_channel, close_channel)

int main(void)
{
    setenv("MGI_STOP_MS", "20", 1);
    const struct CMUnitTest ring[] = {
        RING_TEST(a_full_ring_says_how_many_rows_it_took_and_credit_reopens_it),
        RING_TEST(the_counts_of_batches_and_rows_wrap_round),
        RING_TEST(a_batch_that_claims_more_than_its_slot_is_not_delivered),
        RING_TEST(a_stream_that_lacks_a_row_does_not_look_ended),
        RING_TEST(what_a_cancelled_transfer_left_in_the_ring_is_never_delivered),
        RING_TEST(a_large_slot_that_was_granted_and_never_used_goes_back_to_the_pool),
        RING_TEST(an_endpoint_that_will_not_stop_is_reported_and_its_memory_is_kept),
    };
    return cmocka_run_group_tests(ring, NULL, NULL);
}
