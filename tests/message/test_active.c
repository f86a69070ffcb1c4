/* Active messages. */
#include "breaker.h"
#include "rig.h"

#include "base/thread.h"

#include <mgi/hash.h>

#include <malloc.h>

#define KEY 0x1234567812345678
#define SEGMENT_BYTES (2 << 20)
#define MAX_NOTES 20000

enum { NOTE, ECHO, ABSENT, MISBEHAVE };

/* What a handler was given. */
typedef struct note {
    int at;
    mgi_am_port_t *port;
    mgi_am_t message;
    uint64_t words[MGI_AM_MAX_WORDS], digest;
    mgi_am_return_t why;
} note_t;

static note_t notes[MAX_NOTES];
static size_t note_count, return_count;
static char reason[300];
static mgi_am_port_t *ports[MAX_NOTES];
static size_t port_count;
static int box_count;

static void note(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    assert_in_range(note_count, 0, MAX_NOTES - 1);
    note_t *at = &notes[note_count++];
    *at = (note_t){(int)(intptr_t)context, port, *message, .digest = 0};
    memcpy(at->words, message->words, message->word_count * sizeof(uint64_t));
    at->digest = message->bytes ? mgi_hash_bytes(message->payload, message->bytes) : 0;
}

static void echo(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    mgi_am_t reply = *message;
    reply.handler = NOTE;
    assert_ok(mgi_am_reply(port, &reply));
    (void)context;
}

static void misbehave(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    const mgi_am_t plain = {sizeof(plain), message->endpoint, message->port, .handler = NOTE};
    assert_error(mgi_am_poll(boxes[(intptr_t)context], 0), MGI_ERR_INVALID,
                 "handler that calls it");
    assert_error(mgi_am_flush(port, 0), MGI_ERR_INVALID, "handler that calls it");
    assert_error(mgi_am_port_close(port), MGI_ERR_BUSY, "own handler");
    assert_ok(mgi_am_reply(port, &plain));
    assert_error(mgi_am_reply(port, &plain), MGI_ERR_INVALID, "once");
    assert_ok(mgi_am_request(port, &plain));
    assert_status(mgi_am_request(port, &plain), MGI_AGAIN);
}

static void on_return(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why)
{
    note(context, port, message);
    notes[note_count - 1].why = *why;
    snprintf(reason, sizeof(reason), "%s", why->reason);
    return_count++;
}

static mgi_am_port_t *open_port(int endpoint, mgi_am_port_options_t options)
{
    static const mgi_am_handler_t handlers[] = {note, echo, NULL, misbehave};
    options.struct_size = sizeof(options);
    options.handlers = handlers;
    options.handler_count = COUNT_OF(handlers);
    options.on_return = on_return;
    options.context = (void *)(intptr_t)endpoint;
    assert_ok(mgi_am_port_open(boxes[endpoint], &options, &ports[port_count]));
    return ports[port_count++];
}

static void begin(int endpoints, mgi_messenger_options_t options)
{
    rig_open(box_count = endpoints, options);
}

static int finish(void **state)
{
    while (port_count)
        assert_ok(mgi_am_port_close(ports[--port_count]));
    note_count = return_count = 0;
    return rig_close(state);
}

static void poll_all(uint64_t began)
{
    bool is_idle = true;
    for (int i = 0; i < box_count; i++) {
        const mgi_status_t status = mgi_am_poll(boxes[i], 0);
        assert_true(status >= 0);
        is_idle &= status == MGI_AGAIN;
    }
    if (is_idle)
        sched_yield();
    assert_true(mgi_now() < mgi_after_ms(began, WAIT_LIMIT_MS));
}

static void await_notes(size_t count)
{
    for (const uint64_t began = mgi_now(); note_count < count;)
        poll_all(began);
}

static void flush(mgi_am_port_t *port)
{
    for (const uint64_t began = mgi_now(); mgi_am_flush(port, 0) == MGI_AGAIN;)
        poll_all(began);
}

static void request(mgi_am_port_t *port, mgi_am_t message)
{
    message.struct_size = sizeof(message);
    assert_ok(mgi_am_request(port, &message));
}

/* All that `from` has sent to `to` has then been read there. */
static void synchronise(int from, int to)
{
    assert_ok(mgi_message_send(boxes[from], to, 0, NULL, 0));
    assert_ok(mgi_message_receive(boxes[to], from, 0, NULL, 0, NULL));
}

TEST(short_medium_and_bulk_messages_go_there_and_back)
{
    static const uint64_t sizes[] = {0, 1, 1023, 1024, MGI_AM_MAX_MEDIUM_BYTES, SEGMENT_BYTES - 77};
    char *sent = random_bytes(SEGMENT_BYTES, 1), *segments = calloc(2, SEGMENT_BYTES);
    begin(2, (mgi_messenger_options_t){0});
    for (int i = 0; i < 2; i++)
        open_port(i, (mgi_am_port_options_t){.number = 5 + (uint64_t)i,
                                             .key = KEY,
                                             .segment = segments + i * SEGMENT_BYTES,
                                             .segment_bytes = SEGMENT_BYTES});
    for (uint32_t i = 0; i < 2 * COUNT_OF(sizes) - 1; i++) {
        const uint64_t bytes = sizes[i / 2], is_bulk = i % 2 == 0;
        request(ports[0], (mgi_am_t){0, 1, 6, ECHO, i % 9, (uint64_t *)sent, sent + i, bytes,
                                     is_bulk, is_bulk * 77});
        flush(ports[0]);
        flush(ports[1]);
        const mgi_am_t *got = &notes[i].message;
        assert_true(note_count == i + 1 && return_count == 0 && notes[i].at == 0);
        assert_true(got->endpoint == 1 && got->port == 6 && got->word_count == i % 9);
        assert_true(got->bytes == bytes && got->is_bulk == is_bulk);
        assert_true(memcmp(notes[i].words, sent, i % 9 * sizeof(uint64_t)) == 0);
        assert_int_equal(notes[i].digest, bytes ? mgi_hash_bytes(sent + i, bytes) : 0);
        assert_true(is_bulk ? got->payload == segments + 77 : (uintptr_t)got->payload % 16 == 0);
    }
    assert_true(segments[76] == 0 && segments[SEGMENT_BYTES + 76] == 0);
    finish(NULL);
    free(sent);
    free(segments);
}

static void expect_return(mgi_am_port_t *port, mgi_am_t message, mgi_status_t status,
                          const char *words)
{
    const size_t before = note_count;
    const uint64_t word = 42;
    message.word_count = 1;
    message.words = &word;
    request(port, message);
    flush(port);
    await_notes(before + 1);
    const note_t *got = &notes[before];
    assert_true(note_count == before + 1 && got->words[0] == word && !got->why.may_have_arrived);
    assert_int_equal(got->why.status, status);
    assert_int_equal(got->digest,
                     message.bytes ? mgi_hash_bytes(message.payload, message.bytes) : 0);
    if (!strstr(reason, words))
        fail_msg("the reason is: %s", reason);
}

TEST(what_cannot_be_delivered_comes_back_with_the_reason)
{
    char segment[1000] = {0}, zeros[1000] = {0}, *sent = random_bytes(1001, 2);
    begin(2, (mgi_messenger_options_t){0});
    mgi_am_port_t *member = open_port(0, (mgi_am_port_options_t){.key = KEY});
    mgi_am_port_t *stranger =
        open_port(0, (mgi_am_port_options_t){.number = 1, .key = KEY ^ UINT64_C(1) << 63});
    expect_return(member, (mgi_am_t){.endpoint = 1}, MGI_ERR_NO_ROUTE, "no port 0 open");
    open_port(1, (mgi_am_port_options_t){.key = KEY, .segment = segment, .segment_bytes = 1000});
    expect_return(member, (mgi_am_t){.endpoint = 1, .port = UINT32_MAX}, MGI_ERR_NO_ROUTE,
                  "no port");
    expect_return(member, (mgi_am_t){.endpoint = 1, .handler = ABSENT}, MGI_ERR_INVALID,
                  "no handler 2");
    expect_return(member, (mgi_am_t){.endpoint = 1, .handler = 4}, MGI_ERR_INVALID, "among its 4");
    for (uint64_t is_bulk = 0; is_bulk < 2; is_bulk++)
        expect_return(stranger,
                      (mgi_am_t){.endpoint = 1, .payload = sent, .bytes = 900, .is_bulk = is_bulk},
                      MGI_ERR_DENIED, "another key");
    static const uint64_t outside[][2] = {{0, 1001}, {1, 1000}, {1001, 0}, {UINT64_MAX - 3, 8}};
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        expect_return(member, (mgi_am_t){0, 1, .payload = sent, outside[i][1], true, outside[i][0]},
                      MGI_ERR_TOO_SMALL, "a segment of 1000 bytes");
    assert_int_equal(stats_of(1).am_handled, 0);
    assert_int_equal(stats_of(0).am_returned, note_count);
    assert_memory_equal(segment, zeros, sizeof(zeros));

    /* The asker has no segment for the reply. */
    expect_return(member, (mgi_am_t){0, 1, 0, ECHO, .payload = sent, 1000, true, 0},
                  MGI_ERR_TOO_SMALL, "a segment of 0 bytes");
    assert_true(notes[note_count - 1].at == 1 && notes[note_count - 1].why.is_reply);
    finish(NULL);
    free(sent);
}

TEST(a_port_that_closes_sends_back_what_it_holds_and_what_waits)
{
    begin(2, (mgi_messenger_options_t){.am_credits = 4});
    open_port(1, (mgi_am_port_options_t){0});
    for (uint64_t number = 0; number < 3; number++) {
        mgi_am_port_t *port = open_port(0, (mgi_am_port_options_t){.number = number});
        for (int i = 0; i < 4; i++)
            request(port, (mgi_am_t){.endpoint = 1});
    }
    synchronise(0, 1);
    assert_int_equal(stats_of(1).am_deferred, 8);
    assert_error(mgi_messenger_destroy(messengers[0]), MGI_ERR_BUSY, "ports");
    assert_ok(mgi_am_port_close(ports[0]));
    ports[0] = NULL;
    await_notes(12);
    assert_true(return_count == 12 && notes[11].why.status == MGI_ERR_NO_ROUTE);

    /* And a reply to a port that has closed since. */
    open_port(1, (mgi_am_port_options_t){0});
    request(ports[1], (mgi_am_t){.endpoint = 1, .handler = ECHO});
    assert_ok(mgi_am_port_close(ports[1]));
    ports[1] = NULL;
    await_notes(13);
    assert_true(notes[12].why.is_reply && notes[12].why.status == MGI_ERR_NO_ROUTE);
}

TEST(misuse_is_refused)
{
    mgi_am_port_t *port;
    const uint64_t words[9] = {0};
    begin(2,
          (mgi_messenger_options_t){.am_credits = 1, .timeout_ms = rig_is_distant() ? 1000 : 20});
    open_port(0, (mgi_am_port_options_t){0});
    open_port(1, (mgi_am_port_options_t){0});
    mgi_am_port_options_t options = MGI_AM_PORT_OPTIONS_INIT;
    assert_error(mgi_am_port_open(boxes[0], &options, &port), MGI_ERR_INVALID, "on_return");
    options.on_return = on_return;
    assert_error(mgi_am_port_open(boxes[0], &options, &port), MGI_ERR_BUSY, "another number");
    options.number = MGI_AM_MAX_PORTS;
    assert_error(mgi_am_port_open(boxes[0], &options, &port), MGI_ERR_INVALID, "the most are");
#define REFUSES(words, ...)                                                                        \
    assert_error(mgi_am_request(ports[0], &(mgi_am_t){sizeof(mgi_am_t), __VA_ARGS__}),             \
                 MGI_ERR_INVALID, words)
    REFUSES("no endpoint 2", .endpoint = 2);
    REFUSES("9 words", .word_count = 9, .words = words);
    REFUSES("lacks them", .bytes = 1);
    REFUSES("set is_bulk", .payload = words, .bytes = MGI_AM_MAX_MEDIUM_BYTES + 1);
    assert_error(mgi_am_request(ports[0], &(mgi_am_t){0}), MGI_ERR_INVALID, "struct_size");
    const mgi_am_t plain = {sizeof(plain), 1, .handler = MISBEHAVE};
    assert_error(mgi_am_reply(ports[0], &plain), MGI_ERR_INVALID, "handler of a request");
    assert_ok(mgi_am_request(ports[0], &plain));
    assert_error(mgi_am_request(ports[0], &plain), MGI_ERR_TIMEOUT, "receivers poll");
    assert_status(mgi_am_flush(ports[0], 3), MGI_AGAIN);
    await_notes(2);
    assert_int_equal(return_count, 0);
}

TEST(busy_ports_are_served_by_their_weights)
{
    static const uint64_t weights[] = {1, 3, 2};
    begin(2, (mgi_messenger_options_t){0});
    for (uint32_t i = 0; i < 3; i++) {
        open_port(1, (mgi_am_port_options_t){.number = i, .weight = weights[i]});
        mgi_am_port_t *port = open_port(0, (mgi_am_port_options_t){.number = i});
        for (int n = 0; n < 30; n++)
            request(port, (mgi_am_t){.endpoint = 1, .port = i});
    }
    synchronise(0, 1);
    for (size_t round = 1; round <= 10; round++) {
        assert_ok(mgi_am_poll(boxes[1], 0));
        assert_int_equal(note_count, 6 * round);
        for (size_t i = 0; i < 6; i++)
            assert_int_equal(notes[note_count - 6 + i].message.port, "\0\1\1\1\2\2"[i]);
    }
    await_notes(90);
}

/* Each sender sends again as soon as it has a credit, and the receiver runs one handler a turn. */
TEST(eight_senders_get_equal_shares_of_a_slow_receiver_in_flat_memory)
{
    enum { SENDERS = 8, CREDITS = 8, EACH = 300 };
    static char payload[4096];
    uint64_t sent[MAX_BOXES] = {0}, handled[MAX_BOXES] = {0};
    size_t heap_at_first = 0;
    begin(SENDERS + 1, (mgi_messenger_options_t){.am_credits = CREDITS});
    for (int i = 0; i <= SENDERS; i++)
        open_port(i, (mgi_am_port_options_t){0});
    for (size_t turn = 0; turn < SENDERS * EACH; turn++) {
        for (int i = 1; i <= SENDERS; i++) {
            const uint64_t before = sent[i];
            for (; sent[i] - handled[i] < CREDITS; sent[i]++)
                request(ports[i],
                        (mgi_am_t){.word_count = 1, &sent[i], payload, .bytes = sizeof(payload)});
            if (sent[i] > before)
                synchronise(i, 0);
        }
        assert_ok(mgi_am_poll(boxes[0], WAIT_LIMIT_MS));
        const int sender = notes[turn].message.endpoint;
        assert_int_equal(notes[turn].words[0], handled[sender]++);
        heap_at_first = turn == 300 ? mallinfo2().uordblks : heap_at_first;
    }
    for (int i = 1; i <= SENDERS; i++)
        assert_in_range(handled[i], EACH - 2 * CREDITS, EACH + 2 * CREDITS);
    assert_int_equal(stats_of(0).am_most_held, CREDITS);
    assert_in_range(mallinfo2().uordblks, 0, heap_at_first + (256 << 10));
    for (int i = 1; i <= SENDERS; i++)
        flush(ports[i]);
    assert_int_equal(note_count, SENDERS * (EACH + CREDITS) - 1);
}

TEST(ten_thousand_ports_work_with_64_resident)
{
    enum { PORTS = 10000, AT_ONCE = 2500 };
    static bool has_run[PORTS];
    begin(2, (mgi_messenger_options_t){.am_credits = 2});
    memset(has_run, 0, sizeof(has_run));
    for (uint64_t number = 0; number < PORTS; number++) {
        open_port(0, (mgi_am_port_options_t){.number = number, .key = number});
        open_port(1, (mgi_am_port_options_t){.number = number, .key = number});
    }
    for (uint64_t number = 0; number < PORTS; number++) {
        request(ports[2 * number], (mgi_am_t){0, 1, (uint32_t)number, ECHO, 1, .words = &number});
        if ((number + 1) % AT_ONCE == 0)
            await_notes(number + 1);
    }
    for (size_t i = 0; i < PORTS; i++) {
        const uint64_t number = notes[i].words[0];
        assert_true(notes[i].port == ports[2 * number] && !has_run[number]);
        has_run[number] = true;
    }

    /* The first comes back into use; and one that is used all the time is never evicted. */
    request(ports[0], (mgi_am_t){.endpoint = 1});
    for (uint32_t number = 1; number <= 200; number++) {
        await_notes(PORTS + 2 * number - 1);
        request(ports[2 * number], (mgi_am_t){.endpoint = 1, .port = number});
        await_notes(PORTS + 2 * number);
        request(ports[0], (mgi_am_t){.endpoint = 1});
    }
    await_notes(PORTS + 401);
    const mgi_mailbox_stats_t stats = stats_of(1);
    assert_true(return_count == 0 && stats.am_resident == 64 && stats.am_most_held <= 64);
    assert_int_equal(stats.am_evictions, PORTS + 201 - 64);
}

TEST(a_port_that_stays_busy_does_not_keep_another_out)
{
    begin(2, (mgi_messenger_options_t){.am_credits = 4, .am_resident = 1});
    for (uint64_t i = 0; i < 4; i++)
        open_port((int)i / 2, (mgi_am_port_options_t){.number = i % 2});
    for (int i = 0; i < 4; i++)
        request(ports[0], (mgi_am_t){.endpoint = 1});
    request(ports[1], (mgi_am_t){.endpoint = 1, .port = 1});
    for (int i = 0; i < 4; i++) {
        synchronise(0, 1);
        assert_ok(mgi_am_poll(boxes[1], WAIT_LIMIT_MS));
        request(ports[0], (mgi_am_t){.endpoint = 1});
    }
    await_notes(9);
    assert_ptr_equal(notes[4].port, ports[3]);
}

TEST(a_dead_peer_sends_requests_back_and_says_which_may_have_run)
{
    const pid_t victim = rig_open_with_victim();
    box_count = 1;
    open_port(0, (mgi_am_port_options_t){0});
    assert_ok(mgi_message_probe(boxes[0], 1, 1, WAIT_LIMIT_MS, NULL));
    request(ports[0], (mgi_am_t){.endpoint = 1});
    rig_kill(victim);
    assert_ok(mgi_am_flush(ports[0], WAIT_LIMIT_MS));
    assert_true(return_count == 1 && notes[0].why.status == MGI_ERR_PEER &&
                notes[0].why.may_have_arrived);
    assert_true(strstr(reason, "rank 1") && strstr(reason, "not known whether"));
    expect_return(ports[0], (mgi_am_t){.endpoint = 1}, MGI_ERR_PEER, "was lost");
    expect_return(ports[0], (mgi_am_t){0, 1, .payload = reason + 290, .bytes = 8, .is_bulk = true},
                  MGI_ERR_PEER, "was lost");
}

TEST(a_peer_that_has_left_sends_requests_back_as_not_run)
{
    begin(2, (mgi_messenger_options_t){0});
    open_port(0, (mgi_am_port_options_t){0});
    box_count = 1;
    assert_ok(mgi_messenger_destroy(messengers[1]));
    messengers[1] = NULL;
    expect_return(ports[0], (mgi_am_t){.endpoint = 1}, MGI_ERR_PEER, "destroyed its messenger");
}

TEST(each_message_runs_once_though_its_connection_keeps_breaking)
{
    enum { COUNT = 600, BYTES = 3000 };
    static bool has_run[COUNT];
    char *sent = random_bytes(COUNT + BYTES, 3), *segments = malloc(2 * COUNT * BYTES);
    int breaks = 0;
    begin(2, (mgi_messenger_options_t){0});
    for (int i = 0; i < 2; i++)
        open_port(i, (mgi_am_port_options_t){.segment = segments + i * COUNT * BYTES,
                                             .segment_bytes = COUNT * BYTES});
    for (uint64_t i = 0; i < COUNT; i++) {
        await_notes(i < 20 ? 0 : i - 20);
        request(ports[0], (mgi_am_t){0, 1, 0, ECHO, 1, &i, sent + i, i % 3 ? BYTES : 0, i % 3 == 2,
                                     i * BYTES});
        breaks += i % 37 == 0 && break_a_rail(messengers[i % 2], 0);
    }
    flush(ports[0]);
    flush(ports[1]);
    assert_true(note_count == COUNT && return_count == 0 && stats_of(1).am_handled == COUNT &&
                breaks > 10);
    for (const note_t *at = notes; at < notes + COUNT; at++) {
        const uint64_t i = at->words[0];
        assert_false(has_run[i]);
        assert_int_equal(at->digest, i % 3 ? mgi_hash_bytes(sent + i, BYTES) : 0);
        has_run[i] = true;
    }
    finish(NULL);
    free(sent);
    free(segments);
}

#define PORTED(test) cmocka_unit_test_teardown(test, finish)

int run_active_tests(void)
{
    const struct CMUnitTest everywhere[] = {
        PORTED(short_medium_and_bulk_messages_go_there_and_back),
        PORTED(what_cannot_be_delivered_comes_back_with_the_reason),
        PORTED(a_port_that_closes_sends_back_what_it_holds_and_what_waits),
        PORTED(misuse_is_refused),
        PORTED(busy_ports_are_served_by_their_weights),
        PORTED(eight_senders_get_equal_shares_of_a_slow_receiver_in_flat_memory),
        PORTED(ten_thousand_ports_work_with_64_resident),
        PORTED(a_port_that_stays_busy_does_not_keep_another_out)};
    const struct CMUnitTest between_ranks[] = {
        PORTED(a_dead_peer_sends_requests_back_and_says_which_may_have_run),
        PORTED(a_peer_that_has_left_sends_requests_back_as_not_run)};
    /* UCX aborts if a connection breaks under one of its emulated gets. */
    const struct CMUnitTest between_hosts[] = {
        PORTED(each_message_runs_once_though_its_connection_keeps_breaking)};
    return cmocka_run_group_tests(everywhere, NULL, NULL) +
           (rig_is_distant() && !rig_is("put") ? cmocka_run_group_tests(between_hosts, NULL, NULL)
                                               : 0) +
           (rig_is("host") ? 0 : cmocka_run_group_tests(between_ranks, NULL, NULL));
}
