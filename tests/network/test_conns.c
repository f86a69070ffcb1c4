/* What every kind of connection must do. */
#include "../support/check.h"

#include "base/thread.h"
#include "transport/ucx.h"

#include <mgi/hash.h>

#include <poll.h>
#include <stdio.h>

#define MAX_BYTES (4 << 20)

static struct kind {
    const char *name;
    mgi_protection_t protection;
    bool is_ucx, packs, is_polled;
} kind;

static mgi_ucx_contexts_t contexts = {.lock = PTHREAD_MUTEX_INITIALIZER};
static bool shares_workers;
static mgi_poller_t pollers[2];
static mgi_conn_t *conns[2], *others[2];
static char sent[MAX_BYTES], received[2][MAX_BYTES];

/* Sleeps as a proxy would. Gives false once nothing has happened for `quiet_ms`. */
static bool drive(int quiet_ms)
{
    struct pollfd watched[2] = {{pollers[0].epoll, POLLIN, 0}, {pollers[1].epoll, POLLIN, 0}};
    bool is_busy = false, is_polled = false;
    for (int end = 0; end < 2; end++) {
        is_busy |= mgi_poller_poll(&pollers[end]);
        is_busy |= conns[end] && conns[end]->ops->progress(conns[end]);
        is_busy |= others[end] && others[end]->ops->progress(others[end]);
        const uint64_t ns = is_busy ? 0 : mgi_poller_arm(&pollers[end]);
        is_busy |= ns == 0;
        is_polled |= ns != UINT64_MAX;
    }
    return is_busy || (is_polled && quiet_ms > 1000) || poll(watched, 2, quiet_ms) > 0;
}

static void begin_pair(mgi_conn_t **pair)
{
    const mgi_wait_limit_t wait_limit = {mgi_after_ms(mgi_now(), 30000), -1};
    const mgi_ucx_config_t config = {"lo", .is_rdma = shares_workers, .is_polled = kind.is_polled};
    mgi_session_t sessions[2] = {MGI_NO_SESSION, MGI_NO_SESSION};
    mgi_ucx_context_t *context = NULL;
    mgi_address_t address, from;
    int listener;
    assert_ok(mgi_address_parse("127.0.0.1", 0, false, &address));
    assert_ok(mgi_socket_listen(&address, &listener));
    assert_ok(mgi_socket_begin(&address, NULL, wait_limit, &sessions[0].socket, &(int){0}));
    assert_ok(mgi_socket_wait(listener, POLLIN, wait_limit));
    assert_ok(mgi_socket_accept(listener, &sessions[1].socket, &from));
    mgi_close(&listener);
    if (kind.is_ucx)
        assert_ok(mgi_ucx_context(&contexts, &config, &context));
    for (int end = 0; end < 2; end++) {
        assert_ok(
            mgi_session_protect(&sessions[end], kind.protection, end == 0, &(mgi_key_t){{7}}));
        assert_ok(kind.is_ucx
                      ? mgi_ucx_open(&pollers[end], context, kind.packs, sessions[end], &pair[end])
                      : mgi_tcp_open(&pollers[end], sessions[end], &pair[end]));
    }
}

static void open_pair(mgi_conn_t **pair)
{
    begin_pair(pair);
    while (!pair[0]->is_open || !pair[1]->is_open)
        assert_true(drive(30000));
}

static int open_conns(void **state __attribute__((unused)))
{
    assert_ok(mgi_poller_open(&pollers[0]));
    assert_ok(mgi_poller_open(&pollers[1]));
    open_pair(conns);
    return 0;
}

static void close_end(mgi_conn_t **conn)
{
    if (*conn)
        (*conn)->ops->close(*conn);
    *conn = NULL;
}

static int close_conns(void **state __attribute__((unused)))
{
    for (int end = 0; end < 2; end++) {
        close_end(&conns[end]);
        close_end(&others[end]);
        assert_null(pollers[end].ucx_workers);
        mgi_poller_close(&pollers[end]);
    }
    mgi_ucx_contexts_close(&contexts);
    shares_workers = false;
    return 0;
}

static size_t cut(uint64_t seed, const char *memory, struct iovec *segments)
{
    const size_t count = 1 + mgi_hash(seed) % MGI_MAX_SEGMENTS, most = MAX_BYTES / count;
    for (size_t i = 0; i < count; memory += segments[i++].iov_len)
        segments[i] =
            (struct iovec){(char *)memory, 1 + mgi_hash_more(seed, i) % (i % 3 ? 100 : most)};
    return count;
}

/* The receivers take the segments in lists of their own. */
static void cross(mgi_conn_t **pair, uint64_t seed)
{
    struct iovec out[2][MGI_MAX_SEGMENTS], in[2][MGI_MAX_SEGMENTS];
    const size_t count = cut(seed, sent, out[0]);
    const size_t bytes =
        (size_t)((char *)out[0][count - 1].iov_base - sent) + out[0][count - 1].iov_len;
    memset(received, 0, sizeof(received));
    for (int end = 0; end < 2; end++) {
        cut(seed, received[end], in[end]);
        pair[end]->ops->send(pair[end], out[end], cut(seed, sent, out[end]));
    }
    for (size_t at = 0, length; at < count; at += length) {
        length = 1 + mgi_hash_more(seed, at) % (count - at);
        for (int end = 0; end < 2; end++)
            pair[end]->ops->receive(pair[end], in[end] + at, length);
        while (pair[0]->is_receiving || pair[1]->is_receiving)
            assert_true(drive(30000) && !*pair[0]->fault && !*pair[1]->fault);
    }
    while (pair[0]->is_sending || pair[1]->is_sending)
        assert_true(drive(30000));
    assert_true(memcmp(received[0], sent, bytes) == 0 && memcmp(received[1], sent, bytes) == 0);
    assert_int_equal(received[0][bytes] | *pair[0]->fault | *pair[1]->fault, 0);
}

TEST(lists_cross_both_ways_at_once_and_wake_a_sleeper)
{
    for (uint64_t seed = 1; seed <= 12; seed++)
        cross(conns, seed);
}

TEST(a_connection_whose_other_end_is_gone_breaks)
{
    static struct iovec segments[2];
    cross(conns, 1);
    close_end(&conns[1]);
    segments[1] = (struct iovec){received[0], 1};
    conns[0]->ops->receive(conns[0], segments + 1, 1);
    for (int round = 0; !*conns[0]->fault; round++) {
        assert_in_range(round, 0, 100);
        segments[0] = (struct iovec){sent, MAX_BYTES};
        conns[0]->ops->send(conns[0], segments, 1);
        while (conns[0]->is_sending && !*conns[0]->fault)
            assert_true(drive(30000));
    }
    assert_true(conns[0]->is_receiving);
}

TEST(a_connection_that_is_closed_writes_nothing_more)
{
    static struct iovec segments[2];
    memset(received, 0, sizeof(received));
    segments[0] = (struct iovec){sent, MAX_BYTES};
    segments[1] = (struct iovec){received[1], MAX_BYTES};
    conns[0]->ops->send(conns[0], segments, 1);
    conns[1]->ops->receive(conns[1], segments + 1, 1);
    while (!received[1][0])
        assert_true(drive(30000));

    close_end(&conns[1]);
    memset(received, 0, sizeof(received));
    while (!*conns[0]->fault && drive(200))
        continue;
    assert_memory_equal(received[0], received[1], MAX_BYTES);
}

TEST(what_a_peer_sent_before_it_closed_can_still_be_read)
{
    struct iovec segments[] = {{sent, 100}, {sent, 1}, {received[1], 100}};
    conns[0]->ops->send(conns[0], segments, 1);
    close_end(&conns[0]);
    conns[1]->ops->send(conns[1], segments + 1, 1);
    conns[1]->ops->receive(conns[1], segments + 2, 1);
    while (conns[1]->is_receiving)
        assert_true(drive(30000) && !*conns[1]->fault);
    assert_memory_equal(received[1], sent, 100);
}

TEST(connections_on_one_rdma_nic_share_a_worker_that_outlives_each)
{
    close_conns(NULL);
    shares_workers = true;
    open_conns(NULL);
    const void *first = pollers[0].ucx_workers;
    open_pair(others);
    cross(conns, 2);
    cross(others, 3);
    assert_ptr_equal(pollers[0].ucx_workers, first);
    close_end(&conns[0]);
    close_end(&conns[1]);
    cross(others, 4);
    open_pair(conns);
    assert_ptr_not_equal(pollers[0].ucx_workers, first);
    cross(conns, 5);
}

/* Once an end is open, it sends a byte, and closes after a random number of steps. */
static void step_towards_closing(int end, uint64_t random)
{
    static struct iovec segments[2];
    mgi_conn_t *conn = conns[end];
    const bool was_open = conn->is_open;
    mgi_poller_poll(&pollers[end]);
    conn->ops->progress(conn);
    if (conn->is_open && !was_open) {
        segments[end] = (struct iovec){sent, 1};
        conn->ops->send(conn, &segments[end], 1);
    }
    if (*conn->fault || (conn->is_open && random % (conns[!end] ? 8 : 20) == 0))
        close_end(&conns[end]);
}

TEST(an_end_may_close_while_ucx_connects_both_ways)
{
    close_end(&conns[0]);
    close_end(&conns[1]);
    for (uint64_t seed = 1; seed <= 150; seed++) {
        begin_pair(conns);
        for (uint64_t step = 0; conns[0] || conns[1]; step++) {
            const uint64_t random = mgi_hash_more(seed, step);
            assert_in_range(step, 0, 1000000);
            if (random % 3 == 0)
                mgi_sleep(50000);
            if (conns[random >> 63])
                step_towards_closing((int)(random >> 63), random >> 8);
        }
    }
    open_pair(conns);
    cross(conns, 1);
}

#define WITH_CONNS(test) cmocka_unit_test_setup_teardown(test, open_conns, close_conns)

int main(void)
{
    static const struct kind kinds[] = {{"tcp", .protection = MGI_PLAIN},
                                        {"tcp with a checksum", .protection = MGI_CHECKSUM},
                                        {"tls", .protection = MGI_TLS},
                                        {"ucx", .is_ucx = true},
                                        {"ucx with packing", MGI_TLS, true, .packs = true},
                                        {"ucx with no events", MGI_PLAIN, true, true, true}};
    const struct CMUnitTest tests[] = {
        WITH_CONNS(lists_cross_both_ways_at_once_and_wake_a_sleeper),
        WITH_CONNS(a_connection_whose_other_end_is_gone_breaks),
        WITH_CONNS(a_connection_that_is_closed_writes_nothing_more),
    };
    const struct CMUnitTest of_tcp[] = {
        WITH_CONNS(what_a_peer_sent_before_it_closed_can_still_be_read)};
    const struct CMUnitTest of_ucx[] = {
        WITH_CONNS(connections_on_one_rdma_nic_share_a_worker_that_outlives_each),
        WITH_CONNS(an_end_may_close_while_ucx_connects_both_ways)};
    int failed = 0;
    for (size_t i = 0; i < MAX_BYTES; i++)
        sent[i] = (char)(mgi_hash(i) | 1);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        kind = kinds[i];
        if (kind.is_ucx && mgi_ucx_probe() != MGI_OK) {
            printf("skipped: %s\n", mgi_last_error());
            break;
        }
        failed += cmocka_run_group_tests_name(kind.name, tests, NULL, NULL);
        failed += kind.is_ucx ? cmocka_run_group_tests_name(kind.name, of_ucx, NULL, NULL)
                              : cmocka_run_group_tests_name(kind.name, of_tcp, NULL, NULL);
    }
    return failed;
}
