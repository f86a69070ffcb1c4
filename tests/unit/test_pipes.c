/* What every kind of pipe must do. */
#include "../ranks.h"

#include "base/thread.h"
#include "transport/pipe.h"

#include <mgi/hash.h>

#include <poll.h>

#define MOST_BYTES (4 << 20)

static const mgi_pipe_ops_t *ops;
static mgi_carrier_t *carriers[2];
static mgi_pipe_t *pipes[2];
static int sockets[2];
static bool is_expendable;
static char sent[MOST_BYTES], received[2][MOST_BYTES];

static mgi_patience_t patience(void)
{
    return (mgi_patience_t){mgi_after_ms(mgi_now(), 30000), -1};
}

static mgi_status_t connect_end(int end, void *context __attribute__((unused)))
{
    MGI_TRY(ops->create("lo", NULL, 0, &carriers[end]));
    return ops->connect(carriers[end], sockets[end], is_expendable, &pipes[end]);
}

static bool drive(int quiet_ms);

static int open_pipe(void **state __attribute__((unused)))
{
    mgi_address_t address, from;
    int listener;
    assert_ok(mgi_address_parse("127.0.0.1", 0, false, &address));
    assert_ok(mgi_socket_listen(&address, &listener));
    assert_ok(mgi_socket_connect(&address, NULL, patience(), &sockets[0]));
    assert_ok(mgi_socket_wait(listener, POLLIN, patience()));
    assert_ok(mgi_socket_accept(listener, &sockets[1], &from));
    mgi_close(&listener);
    on_all_ranks(2, connect_end, NULL, MGI_OK, NULL);
    while (!pipes[0]->is_open || !pipes[1]->is_open)
        assert_true(drive(30000));
    return 0;
}

static void close_end(int end)
{
    if (carriers[end])
        ops->destroy(carriers[end]);
    carriers[end] = NULL;
}

static int close_pipe(void **state __attribute__((unused)))
{
    close_end(0);
    close_end(1);
    return 0;
}

/* Sleeps as a stream would. Gives false once nothing has happened for `quiet_ms`. */
static bool drive(int quiet_ms)
{
    struct pollfd watched[2] = {{-1, POLLIN, 0}, {-1, POLLIN, 0}};
    bool is_busy = false;
    for (int end = 0; end < 2; end++) {
        if (carriers[end])
            is_busy |=
                ops->progress(carriers[end]) || (watched[end].fd = ops->arm(carriers[end])) < 0;
    }
    return is_busy || poll(watched, 2, quiet_ms) > 0;
}

static size_t cut(uint64_t seed, const char *memory, struct iovec *segments)
{
    const size_t count = 1 + mgi_hash(seed) % MGI_MAX_SEGMENTS, most = MOST_BYTES / count;
    for (size_t i = 0; i < count; memory += segments[i++].iov_len)
        segments[i] =
            (struct iovec){(char *)memory, 1 + mgi_hash_more(seed, i) % (i % 3 ? 100 : most)};
    return count;
}

TEST(lists_cross_both_ways_at_once_and_wake_a_sleeper)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct iovec out[2][MGI_MAX_SEGMENTS], in[2][MGI_MAX_SEGMENTS];
        memset(received, 0, sizeof(received));
        for (int end = 0; end < 2; end++) {
            ops->send(pipes[end], out[end], cut(seed, sent, out[end]));
            ops->receive(pipes[end], in[end], cut(seed, received[end], in[end]));
        }
        const struct iovec last = out[0][cut(seed, sent, out[0]) - 1];
        while (pipes[0]->is_sending | pipes[0]->is_receiving | pipes[1]->is_sending |
               pipes[1]->is_receiving)
            assert_true(drive(30000));
        const size_t bytes = (size_t)((char *)last.iov_base - sent) + last.iov_len;
        assert_true(memcmp(received[0], sent, bytes) == 0 && memcmp(received[1], sent, bytes) == 0);
        assert_int_equal(received[0][bytes] | *pipes[0]->fault | *pipes[1]->fault, 0);
    }
}

TEST(a_sender_cannot_get_far_ahead_of_its_receiver)
{
    size_t bytes = 0;
    static struct iovec segment;
    for (; !pipes[0]->is_sending; bytes += 4096) {
        assert_in_range(bytes, 0, 64 << 20);
        segment = (struct iovec){sent, 4096};
        ops->send(pipes[0], &segment, 1);
        while (pipes[0]->is_sending && drive(200))
            continue;
    }
    assert_string_equal(pipes[0]->fault, "");
}

TEST(a_pipe_whose_other_end_is_gone_breaks)
{
    static struct iovec segments[2];
    close_end(1);
    for (int round = 0; !*pipes[0]->fault; round++) {
        assert_in_range(round, 0, 100);
        segments[0] = (struct iovec){sent, MOST_BYTES};
        ops->send(pipes[0], segments, 1);
        while (pipes[0]->is_sending)
            assert_true(drive(30000));
    }
    segments[1] = (struct iovec){received[0], 1};
    ops->receive(pipes[0], segments + 1, 1);
    assert_false(pipes[0]->is_receiving);
}

TEST(an_expendable_pipe_that_is_closed_writes_nothing_more)
{
    static struct iovec segments[2];
    close_pipe(NULL);
    is_expendable = true;
    open_pipe(NULL);
    is_expendable = false;
    memset(received, 0, sizeof(received));
    segments[0] = (struct iovec){sent, MOST_BYTES};
    segments[1] = (struct iovec){received[1], MOST_BYTES};
    ops->send(pipes[0], segments, 1);
    ops->receive(pipes[1], segments + 1, 1);
    while (!received[1][0])
        assert_true(drive(30000));

    ops->close(carriers[1], pipes[1]);
    memset(received, 0, sizeof(received));
    while (!*pipes[0]->fault && drive(200))
        continue;
    assert_memory_equal(received[0], received[1], MOST_BYTES);
}

#define WITH_PIPE(test) cmocka_unit_test_setup_teardown(test, open_pipe, close_pipe)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_PIPE(lists_cross_both_ways_at_once_and_wake_a_sleeper),
        WITH_PIPE(a_sender_cannot_get_far_ahead_of_its_receiver),
        WITH_PIPE(a_pipe_whose_other_end_is_gone_breaks),
        WITH_PIPE(an_expendable_pipe_that_is_closed_writes_nothing_more),
    };
    for (size_t i = 0; i < MOST_BYTES; i++)
        sent[i] = (char)(mgi_hash(i) | 1);
    ops = &mgi_pipe_tcp;
    const int failed = cmocka_run_group_tests_name("tcp", tests, NULL, NULL);
    ops = &mgi_pipe_ucx;
    if (mgi_ucx_probe() == MGI_OK)
        return failed + cmocka_run_group_tests_name("ucx", tests, NULL, NULL);
    printf("skipped: %s\n", mgi_last_error());
    return failed;
}
