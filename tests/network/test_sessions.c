/* Sessions: what crosses the wire, and that no damage to it is ever received. */
#include "../support/check.h"

#include "base/thread.h"
#include "net/records.h"
#include "transport/conn.h"

#include <mgi/hash.h>

#include <sys/socket.h>

#define BYTES 300

/* The test is the wire: each session's socket leads to one of `taps`. */
static mgi_session_t sessions[2];
static int taps[2];
static char sent[BYTES], received[BYTES], wire[1 << 16];

static void close_all(void)
{
    for (int end = 0; end < 2; end++) {
        mgi_session_close(&sessions[end]);
        mgi_close(&taps[end]);
    }
}

static size_t tap(int end)
{
    const ssize_t got = recv(taps[end], wire, sizeof(wire), 0);
    return got > 0 ? (size_t)got : 0;
}

static void deliver(int end, size_t bytes)
{
    assert_int_equal(send(taps[end], wire, bytes, 0), bytes);
}

static mgi_status_t open_all(mgi_protection_t protection, unsigned char listeners_key)
{
    size_t none;
    for (int end = 0; end < 2; end++) {
        int sockets[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
        sessions[end] = (mgi_session_t){sockets[0], NULL};
        taps[end] = sockets[1];
        assert_ok(mgi_session_protect(&sessions[end], protection, end == 0,
                                      &(mgi_key_t){{end ? listeners_key : 1}}));
    }
    for (int turn = 0; !mgi_session_is_open(&sessions[0]) || !mgi_session_is_open(&sessions[1]);
         turn++) {
        assert_in_range(turn, 0, 8);
        MGI_TRY(mgi_session_send(&sessions[turn % 2], NULL, 0, &none));
        deliver(!(turn % 2), tap(turn % 2));
    }
    return MGI_OK;
}

/* Gives the length of what it became on the wire. */
static size_t send_some(void)
{
    size_t bytes;
    assert_ok(mgi_session_send(&sessions[0], &(struct iovec){sent, BYTES}, 1, &bytes));
    assert_int_equal(bytes, BYTES);
    return tap(0);
}

static mgi_status_t receive_some(size_t *bytes)
{
    memset(received, 0, sizeof(received));
    return mgi_session_receive(&sessions[1], &(struct iovec){received, BYTES}, 1, bytes);
}

TEST(damage_to_any_byte_is_never_received)
{
    for (mgi_protection_t protection = MGI_CHECKSUM; protection <= MGI_TLS; protection++) {
        for (size_t at = 0, length = 1, bytes; at < length; at += at < 24 ? 1 : 7) {
            assert_ok(open_all(protection, 1));
            length = send_some();
            wire[at] = (char)(wire[at] ^ 1 << at % 8);
            deliver(1, length);
            const mgi_status_t status = receive_some(&bytes);
            /* TLS has no check on a record's length, and waits for the rest. It ignores the
             * version. */
            if (protection == MGI_CHECKSUM || at >= 5)
                assert_error(status, MGI_ERR_PEER, "damaged");
            assert_true(bytes == 0 && received[0] == 0);
            close_all();
        }
    }
}

TEST(a_record_that_is_repeated_or_left_out_is_damage)
{
    for (mgi_protection_t protection = MGI_CHECKSUM; protection <= MGI_TLS; protection++) {
        for (int is_repeated = 0; is_repeated < 2; is_repeated++) {
            size_t bytes;
            assert_ok(open_all(protection, 1));
            const size_t length = send_some();
            deliver(1, is_repeated ? length : 0);
            assert_ok(receive_some(&bytes));
            assert_int_equal(bytes, is_repeated ? BYTES : 0);
            deliver(1, is_repeated ? length : send_some());
            assert_error(receive_some(&bytes), MGI_ERR_PEER, "damaged");
            close_all();
        }
    }
}

TEST(only_tls_hides_the_bytes)
{
    for (mgi_protection_t protection = MGI_PLAIN; protection <= MGI_TLS; protection++) {
        size_t bytes;
        assert_ok(open_all(protection, 1));
        const size_t length = send_some();
        assert_int_equal(memmem(wire, length, sent + 100, 8) == NULL, protection == MGI_TLS);
        deliver(1, length);
        assert_ok(receive_some(&bytes));
        assert_memory_equal(received, sent, BYTES);
        close_all();
    }
}

TEST(tls_does_not_open_with_another_key)
{
    assert_status(open_all(MGI_TLS, 2), MGI_ERR_PEER);
    close_all();
}

TEST(tls_takes_new_keys_in_time)
{
    const uint64_t usual = mgi_tls_records_each_key;
    size_t updates = 0, bytes;
    mgi_tls_records_each_key = 3;
    assert_ok(open_all(MGI_TLS, 1));
    for (size_t i = 0, plain = 0; i < 20; i++) {
        const size_t length = send_some();
        plain = plain ? plain : length;
        updates += length > plain;
        deliver(1, length);
        assert_ok(receive_some(&bytes));
        assert_memory_equal(received, sent, BYTES);
    }
    assert_int_equal(updates, 5);
    mgi_tls_records_each_key = usual;
    close_all();
}

TEST(a_peer_that_closes_is_not_damage)
{
    for (mgi_protection_t protection = MGI_PLAIN; protection <= MGI_TLS; protection++) {
        size_t bytes;
        assert_ok(open_all(protection, 1));
        mgi_close(&taps[1]);
        assert_error(receive_some(&bytes), MGI_ERR_PEER, "its connection closed");
        close_all();
    }
}

TEST(telling_a_closed_peer_of_a_failure_keeps_its_message)
{
    mgi_poller_t poller;
    assert_ok(mgi_poller_open(&poller));
    for (mgi_protection_t protection = MGI_PLAIN; protection <= MGI_TLS; protection++) {
        struct iovec segment = {sent, BYTES};
        mgi_conn_t *conn;
        assert_ok(open_all(protection, 1));
        assert_ok(mgi_tcp_open(&poller, sessions[0], &conn));
        sessions[0] = (mgi_session_t){-1, NULL};
        conn->ops->progress(conn);
        assert_true(conn->is_open);
        close_all();
        mgi_set_error("the first failure");
        conn->ops->send(conn, &segment, 1);
        assert_string_equal(mgi_last_error(), "the first failure");
        conn->ops->close(conn);
    }
    mgi_poller_close(&poller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_to_any_byte_is_never_received),
        cmocka_unit_test(a_record_that_is_repeated_or_left_out_is_damage),
        cmocka_unit_test(only_tls_hides_the_bytes),
        cmocka_unit_test(tls_does_not_open_with_another_key),
        cmocka_unit_test(tls_takes_new_keys_in_time),
        cmocka_unit_test(a_peer_that_closes_is_not_damage),
        cmocka_unit_test(telling_a_closed_peer_of_a_failure_keeps_its_message),
    };
    for (size_t i = 0; i < BYTES; i++)
        sent[i] = (char)(mgi_hash(i) | 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
