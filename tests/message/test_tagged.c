/* Tagged messages: what model.c leaves out. */
#include "rig.h"

#include "base/thread.h"
#include "message/messenger.h"
#include "transport/transport.h"
#include "transport/ucx_library.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEDIUM 32768
#define LARGE (3 << 20)
#define DEFAULTS ((mgi_messenger_options_t){0})

static mgi_request_t *start_send(int from, uint64_t tag, const void *buffer, uint64_t bytes)
{
    mgi_request_t *request;
    assert_ok(mgi_message_start_send(boxes[from], !from, tag, buffer, bytes, &request));
    return request;
}

static mgi_request_t *start_receive(int source, uint64_t tag, void *buffer, uint64_t bytes)
{
    mgi_request_t *request;
    assert_ok(mgi_message_start_receive(boxes[source == 0], source, tag, buffer, bytes, &request));
    return request;
}

static mgi_status_t end(mgi_request_t *request)
{
    const mgi_status_t status = mgi_request_wait(request, WAIT_LIMIT_MS, NULL);
    assert_int_equal(mgi_request_destroy(request), MGI_OK);
    return status;
}

/* What `from` has sent so far has then arrived. */
static void synchronise(int from)
{
    assert_ok(mgi_message_send(boxes[from], !from, 99, NULL, 0));
    assert_ok(mgi_message_receive(boxes[!from], from, 99, NULL, 0, NULL));
}

TEST(a_short_buffer_is_told_the_size_and_the_message_stays)
{
    static const uint64_t sizes[] = {100, MEDIUM, LARGE};
    char *sent = random_bytes(LARGE, 1), *got = calloc(1, LARGE);
    rig_open(2, DEFAULTS);
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const uint64_t bytes = sizes[i / 2];
        mgi_envelope_t envelope;
        char words[40];
        snprintf(words, sizeof(words), "has %d bytes", (int)bytes);
        mgi_request_t *receive = i % 2 ? start_receive(0, 5, got, bytes - 1) : NULL;
        synchronise(1);
        mgi_request_t *send = start_send(0, 5, sent, bytes);
        synchronise(0);
        receive = receive ? receive : start_receive(0, 5, got, bytes - 1);
        assert_error(mgi_request_wait(receive, WAIT_LIMIT_MS, &envelope), MGI_ERR_TOO_SMALL, words);
        assert_int_equal(envelope.bytes, bytes);
        assert_ok(mgi_request_destroy(receive));
        memset(got, 0, bytes);
        assert_ok(
            mgi_message_receive(boxes[1], MGI_ANY_SOURCE, MGI_ANY_TAG, got, bytes, &envelope));
        assert_true(envelope.source == 0 && envelope.tag == 5 && envelope.bytes == bytes);
        assert_memory_equal(got, sent, bytes);
        assert_ok(end(send));
    }
    free(sent);
    free(got);
}

TEST(a_medium_send_does_not_wait_for_its_receiver)
{
    char *sent = random_bytes(MEDIUM, 1), *buffer = random_bytes(MEDIUM, 1);
    rig_open(2, DEFAULTS);
    assert_ok(mgi_message_send(boxes[0], 1, 0, buffer, MEDIUM));
    assert_int_equal(stats_of(0).hybrid, 1);
    memset(buffer, 0, MEDIUM);
    assert_ok(mgi_message_receive(boxes[1], 0, 0, buffer, MEDIUM, NULL));
    assert_memory_equal(buffer, sent, MEDIUM);
    free(sent);
    free(buffer);
}

/* Each wait ends while the other end makes no call at all. */
TEST(long_messages_move_while_the_other_end_computes)
{
    enum { RECEIVER_FIRST, ANY_SOURCE, SENDER_FIRST };
    char *sent = random_bytes(LARGE, 2), *got = malloc(LARGE);
    rig_open(2, DEFAULTS);
    for (int order = RECEIVER_FIRST; order <= SENDER_FIRST; order++) {
        mgi_request_t *send = order == SENDER_FIRST ? start_send(0, 1, sent, LARGE) : NULL,
                      *receive;
        memset(got, 0, LARGE);
        synchronise(0);
        assert_ok(mgi_message_start_receive(boxes[1], order == ANY_SOURCE ? MGI_ANY_SOURCE : 0, 1,
                                            got, LARGE, &receive));
        if (!send)
            synchronise(1);
        assert_ok(send ? end(receive) : mgi_message_send(boxes[0], 1, 1, sent, LARGE));
        assert_ok(end(send ? send : receive));
        assert_memory_equal(got, sent, LARGE);
    }
    const mgi_mailbox_stats_t sender = stats_of(0), receiver = stats_of(1);
    assert_true(sender.receiver_initiated == 1 && sender.sender_initiated == 2 && sender.ties == 0);
    /* qemu-user lacks that call, and then the rings must carry them. */
    const bool attaches = rig_is("shm") && process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) == 0;
    assert_int_equal(sender.attach_bytes >= LARGE, attaches);
    assert_int_equal(receiver.attach_bytes >= LARGE, attaches);
    assert_int_equal(sender.put_bytes, rig_is("put") ? LARGE : 0);
    assert_int_equal(receiver.get_bytes, rig_is("put") ? 2 * LARGE : 0);
    free(sent);
    free(got);
}

TEST(a_flood_is_held_in_bounds_and_keeps_no_later_message_out)
{
    enum { COUNT = 3000, BYTES = 4000 };
    static mgi_request_t *sends[COUNT];
    char *sent = random_bytes(COUNT + BYTES, 3), got[BYTES];
    setenv("MGI_EAGER_BUFFER_BYTES", "100000", 1);
    rig_open(2, DEFAULTS);
    for (int i = 0; i < COUNT; i++)
        sends[i] = start_send(0, i == COUNT - 1, sent + i, BYTES);
    assert_ok(mgi_message_receive(boxes[1], 0, 1, got, BYTES, NULL));
    assert_in_range(stats_of(1).most_eager_bytes, 90000, 100000);
    assert_int_equal(stats_of(0).hybrid, 64);
    for (int i = 0; i < COUNT - 1; i++) {
        assert_ok(mgi_message_receive(boxes[1], 0, 0, got, BYTES, NULL));
        assert_memory_equal(got, sent + i, BYTES);
    }
    for (int i = 0; i < COUNT; i++)
        assert_ok(end(sends[i]));
    free(sent);
}

/* A payload that holds the stamp of every later entry. */
TEST(no_payload_passes_for_a_entry)
{
    enum { RING = 256 << 10, WORDS = 1024 };
    uint64_t words[WORDS], position = 0;
    rig_open(2, DEFAULTS);
    for (; position + 64 + sizeof(words) <= RING; position += 64 + sizeof(words)) {
        for (uint64_t i = 0; i < WORDS; i++)
            words[i] = ~(RING + position + 64 + 8 * i);
        assert_ok(mgi_message_send(boxes[0], 1, 0, words, sizeof(words)));
        assert_ok(mgi_message_receive(boxes[1], 0, 0, words, sizeof(words), NULL));
    }
    for (uint64_t i = 0; i < 400; i++) {
        assert_ok(mgi_message_send(boxes[0], 1, 0, &i, sizeof(i)));
        assert_ok(mgi_message_receive(boxes[1], 0, 0, words, sizeof(i), NULL));
        assert_int_equal(words[0], i);
        assert_status(mgi_message_probe(boxes[1], 0, MGI_ANY_TAG, 0, NULL), MGI_AGAIN);
    }
}

TEST(waits_time_out_and_leave_nothing_behind)
{
    char *buffer = random_bytes(LARGE, 4);
    rig_open(2, (mgi_messenger_options_t){.timeout_ms = 20});
    assert_error(mgi_message_receive(boxes[1], 0, 7, buffer, LARGE, NULL), MGI_ERR_TIMEOUT,
                 "no message came from endpoint 0 with tag 7 in 20 ms");
    assert_error(mgi_message_send(boxes[0], 1, 7, buffer, LARGE), MGI_ERR_TIMEOUT,
                 "no receive took the message to endpoint 1");
    assert_status(mgi_message_probe(boxes[1], MGI_ANY_SOURCE, MGI_ANY_TAG, 5, NULL), MGI_AGAIN);
    mgi_request_t *receive = start_receive(0, 7, buffer, LARGE);
    assert_status(mgi_request_wait(receive, 0, NULL), MGI_AGAIN);
    assert_status(mgi_request_wait(receive, 5, NULL), MGI_AGAIN);
    assert_error(mgi_messenger_destroy(messengers[!rig_is("host")]), MGI_ERR_BUSY, "1 requests");
    assert_error(mgi_group_destroy(groups[0]), MGI_ERR_BUSY, "messengers");
    assert_ok(mgi_request_destroy(receive));
    free(buffer);

    /* Destroying would have to end within the time-out too. */
    if (rig_is_distant()) {
        for (int rank = 0; rank < 2; rank++) {
            const mgi_status_t status = mgi_messenger_destroy(messengers[rank]);
            assert_true(status == MGI_OK || status == MGI_ERR_TIMEOUT);
            messengers[rank] = NULL;
        }
    }
}

static mgi_status_t wait_or_cancel(int rank, void *request)
{
    if (rank)
        return mgi_request_wait(request, MGI_FOREVER, NULL) == MGI_ERR_CANCELLED ? MGI_OK
                                                                                 : MGI_FAILED;
    mgi_sleep(20 * MGI_NS_PER_MS);
    return mgi_request_cancel(request);
}

TEST(another_thread_can_cancel_a_wait)
{
    char *buffer = random_bytes(LARGE, 5);
    rig_open(2, DEFAULTS);
    mgi_request_t *requests[] = {start_receive(0, 1, buffer, 8), start_receive(0, 2, buffer, LARGE),
                                 start_send(0, 3, buffer, LARGE)};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        on_all_ranks(2, wait_or_cancel, requests[i], MGI_OK, NULL);
        assert_ok(mgi_request_destroy(requests[i]));
    }
    assert_status(mgi_message_probe(boxes[1], 0, MGI_ANY_TAG, 0, NULL), MGI_AGAIN);
    free(buffer);
}

/* Two threads share each mailbox, and now and then one is late enough for the other to sleep. */
static mgi_status_t converse(int thread, void *context __attribute__((unused)))
{
    const int own = thread % 2;
    const uint64_t tag = (uint64_t)thread / 2;
    char *sent = random_bytes(100000, tag), *got = malloc(100000);
    mgi_status_t status = MGI_OK;
    for (uint64_t i = 0; status == MGI_OK && i < 200; i++) {
        const uint64_t bytes = i * i * 7919 % (i % 3 ? 1000 : 100000);
        if (i % 50 == (uint64_t)thread)
            mgi_sleep(4 * MGI_NS_PER_MS);
        if ((i + (uint64_t)own) % 2)
            status = mgi_message_send(boxes[own], !own, tag, sent, bytes);
        else if ((status = mgi_message_receive(boxes[own], !own, tag, got, bytes, NULL)) == MGI_OK)
            status = memcmp(got, sent, bytes) == 0 ? MGI_OK : MGI_FAILED;
    }
    free(sent);
    free(got);
    return status;
}

TEST(threads_share_a_mailbox)
{
    rig_open(2, DEFAULTS);
    on_all_ranks(4, converse, NULL, MGI_OK, NULL);
}

TEST(a_message_may_have_over_4_gib)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip();
#endif
    /* It takes seconds, so a long search of seeds has the other transports. */
    if (!rig_is("shm") && !getenv("SEED_FACTOR"))
        skip();
    const uint64_t bytes = (UINT64_C(4) << 30) + 5000011, step = 400000009;
    if ((uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) < 4 * bytes)
        skip();
    char *sent = mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *got = sent + bytes;
    mgi_envelope_t envelope;
    assert_true(sent != MAP_FAILED);
    madvise(sent, 2 * bytes, MADV_HUGEPAGE);
    for (uint64_t at = 0; at < bytes; at += step)
        sent[bytes - 1 - at] = (char)(1 + at / step);
    rig_open(2, DEFAULTS);
    mgi_request_t *send = start_send(0, 0, sent, bytes);
    assert_ok(mgi_message_receive(boxes[1], 0, 0, got, bytes, &envelope));
    assert_ok(end(send));
    assert_int_equal(envelope.bytes, bytes);
    assert_true(memcmp(got, sent, bytes) == 0);
    munmap(sent, 2 * bytes);
}

TEST(bad_arguments_are_named)
{
    mgi_mailbox_t *box;
    mgi_request_t *request;
    char byte;
    rig_open(2, DEFAULTS);
    assert_error(mgi_messenger_mailbox(messengers[0], 2, &box), MGI_ERR_INVALID,
                 "not this process's");
    assert_error(mgi_message_send(boxes[0], 2, 0, &byte, 1), MGI_ERR_INVALID, "no endpoint 2");
    assert_error(mgi_message_send(boxes[0], MGI_ANY_SOURCE, 0, &byte, 1), MGI_ERR_INVALID,
                 "no endpoint");
    assert_error(mgi_message_send(boxes[0], 1, MGI_ANY_TAG, &byte, 1), MGI_ERR_INVALID,
                 "MGI_ANY_TAG");
    assert_error(mgi_message_send(boxes[0], 1, 0, NULL, 1), MGI_ERR_INVALID, "a buffer");
    assert_error(mgi_message_send(boxes[0], 1, 0, &byte, UINT64_MAX), MGI_ERR_INVALID,
                 "no buffer has");
    assert_error(mgi_message_start_receive(boxes[0], -2, 0, &byte, 1, &request), MGI_ERR_INVALID,
                 "no endpoint");
    assert_error(mgi_message_start_receive(boxes[0], 1, 0, &byte, 1, NULL), MGI_ERR_INVALID,
                 "somewhere");
    assert_error(mgi_request_wait(NULL, 0, NULL), MGI_ERR_INVALID, "a request");
    assert_ok(mgi_request_destroy(NULL));
}

static mgi_status_t make_with(int rank, void *eager_bytes)
{
    const mgi_messenger_options_t options = {sizeof(options),
                                             .eager_bytes = ((uint64_t *)eager_bytes)[rank]};
    return mgi_messenger_create(groups[rank], &options, &messengers[rank]);
}

TEST(ranks_that_disagree_are_all_told)
{
    rig_form(2);
    on_all_ranks(2, make_with, (uint64_t[]){100, 200}, MGI_ERR_INVALID, "other limits");
    on_all_ranks(2, make_with, (uint64_t[]){100, 1 << 30}, MGI_ERR_INVALID, "eager_bytes is");
    on_all_ranks(2, make_with, (uint64_t[]){1 << 20, 1 << 20}, MGI_OK, NULL);
}

static mgi_status_t leave_or_receive(int rank, void *got)
{
    if (rank == 0)
        return mgi_messenger_destroy(messengers[0]);
    mgi_sleep(30 * MGI_NS_PER_MS);
    const mgi_status_t status = mgi_message_receive(boxes[1], 0, 2, got, MEDIUM, NULL);
    return status == MGI_OK ? mgi_message_receive(boxes[1], 0, 1, (char *)got + MEDIUM, 8, NULL)
                            : status;
}

TEST(messages_outlast_their_senders_messenger)
{
    char *sent = random_bytes(MEDIUM + 8, 6), got[MEDIUM + 8];
    rig_open(2, DEFAULTS);
    mgi_request_t *pending = start_receive(0, 3, got, 1);
    assert_ok(mgi_message_send(boxes[0], 1, 1, sent + MEDIUM, 8));
    assert_ok(mgi_message_send(boxes[0], 1, 2, sent, MEDIUM));
    on_all_ranks(2, leave_or_receive, got, MGI_OK, NULL);
    messengers[0] = NULL;
    assert_memory_equal(got, sent, sizeof(got));
    assert_error(end(pending), MGI_ERR_PEER, "rank 0, which has endpoint 0, has destroyed");
    assert_error(mgi_message_send(boxes[1], 0, 0, sent, 8), MGI_ERR_PEER, "has destroyed");
    assert_error(mgi_message_receive(boxes[1], MGI_ANY_SOURCE, 0, got, 8, NULL), MGI_ERR_PEER,
                 "every other rank");
    free(sent);
}

TEST(two_that_hold_messages_for_each_other_can_both_leave)
{
    char *sent = random_bytes(MEDIUM, 7);
    rig_open(2, DEFAULTS);
    for (int from = 0; from < 2; from++)
        assert_ok(mgi_message_send(boxes[from], !from, 0, sent, MEDIUM));
    free(sent);
}

static void ignore(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    (void)context, (void)port, (void)message;
}

static void ignore_return(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                          const mgi_am_return_t *why)
{
    (void)context, (void)port, (void)message, (void)why;
}

/* It opens a port that it never polls, says hello, and sends a long message when it is told to. */
void rig_victim(mgi_mailbox_t *box)
{
    const mgi_am_port_options_t options = {
        sizeof(options), 0, 0, (mgi_am_handler_t[]){ignore}, 1, .on_return = ignore_return};
    char *sent = random_bytes(LARGE, 8);
    mgi_am_port_t *port;
    assert_ok(mgi_am_port_open(box, &options, &port));
    assert_ok(mgi_message_send(box, 0, 1, sent, 8));
    assert_ok(mgi_message_receive(box, 0, 2, NULL, 0, NULL));
    assert_ok(mgi_message_send(box, 0, 3, NULL, 0));
    raise(SIGSTOP);
    mgi_message_send(box, 0, 4, sent, LARGE);
    free(sent);
}

TEST(a_death_ends_every_request_and_keeps_what_had_come)
{
    char *buffer = random_bytes(2 * LARGE, 9);
    const pid_t victim = rig_open_with_victim();
    mgi_request_t *requests[] = {start_receive(1, 5, buffer, LARGE),
                                 start_receive(MGI_ANY_SOURCE, 6, NULL, 0),
                                 start_send(0, 7, buffer + LARGE, LARGE)};
    assert_ok(mgi_message_probe(boxes[0], 1, 1, WAIT_LIMIT_MS, NULL));
    rig_kill(victim);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_error(end(requests[i]), MGI_ERR_PEER, "rank 1");
    assert_ok(mgi_message_receive(boxes[0], 1, 1, buffer, 8, NULL));
    assert_error(mgi_message_receive(boxes[0], 1, 1, buffer, 8, NULL), MGI_ERR_PEER, "was lost");
    assert_error(mgi_message_probe(boxes[0], 1, 1, MGI_FOREVER, NULL), MGI_ERR_PEER, "was lost");
    assert_error(mgi_message_send(boxes[0], 1, 1, buffer, 8), MGI_ERR_PEER, "was lost");
    free(buffer);
}

TEST(a_frozen_sender_that_wakes_does_not_write_a_buffer_that_was_given_back)
{
    char *buffer = random_bytes(LARGE, 10), *before = random_bytes(LARGE, 10);
    setenv("MGI_HEARTBEAT_MS", "1500", 1);
    const pid_t victim = rig_open_with_victim();
    mgi_request_t *receive = start_receive(1, 4, buffer, LARGE);
    assert_ok(mgi_message_send(boxes[0], 1, 2, NULL, 0));
    assert_int_equal(waitpid(victim, NULL, WUNTRACED), victim);
    assert_error(end(receive), MGI_ERR_PEER, "frozen");
    kill(victim, SIGCONT);
    siginfo_t info;
    assert_int_equal(waitid(P_PID, (id_t)victim, &info, WEXITED | WNOWAIT), 0);
    assert_memory_equal(buffer, before, LARGE);
    free(buffer);
    free(before);
}

static __typeof__(mgi_ucx.ucp_mem_map) real_map;
static const void *unwritable;

static ucs_status_t map_as_a_nic_would(ucp_context_h context, const ucp_mem_map_params_t *wanted,
                                       ucp_mem_h *handle)
{
    return wanted->address == unwritable ? UCS_ERR_IO_ERROR : real_map(context, wanted, handle);
}

TEST(a_buffer_that_a_nic_cannot_register_is_copied)
{
    char *sent = random_bytes(LARGE, 3), *got = malloc(LARGE);
    assert_ok(mgi_ucx_probe());
    unwritable = sent;
    real_map = mgi_ucx.ucp_mem_map;
    mgi_ucx.ucp_mem_map = map_as_a_nic_would;
    rig_open(2, DEFAULTS);
    for (int sender_is_first = 0; sender_is_first < 2; sender_is_first++) {
        memset(got, 0, LARGE);
        mgi_request_t *send = sender_is_first ? start_send(0, 1, sent, LARGE) : NULL;
        synchronise(0);
        mgi_request_t *receive = start_receive(0, 1, got, LARGE);
        synchronise(1);
        assert_ok(end(send ? send : start_send(0, 1, sent, LARGE)));
        assert_ok(end(receive));
        assert_memory_equal(got, sent, LARGE);
    }
    assert_int_equal(stats_of(0).put_bytes + stats_of(1).get_bytes, 0);
    unwritable = NULL;
    free(sent);
    free(got);
}

static void await_contenders(const mgi_mailbox_t *box, int count)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), WAIT_LIMIT_MS);
    while (box->lock.contenders != count) {
        assert_true(mgi_now() < deadline);
        mgi_message_thread_wake(box->messenger->thread);
        mgi_sleep(100000);
    }
}

/* The thread looks at the mailbox between the two steps of mgi_mailbox_enter(). */
TEST(the_progress_thread_does_not_wait_for_a_caller_that_got_in_first)
{
    rig_open(2, DEFAULTS);
    mgi_spinlock_lock(&boxes[0]->lock);
    await_contenders(boxes[0], 1);
    boxes[0]->control_block->present++;
    await_contenders(boxes[0], 0);
    mgi_mailbox_leave(boxes[0]);
    synchronise(0);
}

/* A caller is waiting for the lock when the thread is done with the mailbox, and then stays. */
TEST(the_progress_thread_does_not_wait_for_a_caller_that_it_let_in)
{
    rig_open(2, DEFAULTS);
    pthread_mutex_t *round = &boxes[0]->messenger->thread->lock;
    mgi_spinlock_lock(&boxes[0]->lock);
    await_contenders(boxes[0], 1);
    boxes[0]->lock.contenders++;
    mgi_spinlock_unlock(&boxes[0]->lock);
    await_contenders(boxes[0], 1);
    mgi_mailbox_enter(boxes[0]);
    boxes[0]->lock.contenders--;

    const uint64_t deadline = mgi_after_ms(mgi_now(), WAIT_LIMIT_MS);
    bool has_ended_round;
    while (!(has_ended_round = pthread_mutex_trylock(round) == 0) && mgi_now() < deadline)
        mgi_sleep(100000);
    if (has_ended_round)
        pthread_mutex_unlock(round);
    mgi_mailbox_leave(boxes[0]);
    assert_true(has_ended_round);
    synchronise(0);
}

int run_tagged_tests(void)
{
    const struct CMUnitTest everywhere[] = {
        RIGGED(a_short_buffer_is_told_the_size_and_the_message_stays),
        RIGGED(a_medium_send_does_not_wait_for_its_receiver),
        RIGGED(long_messages_move_while_the_other_end_computes),
        RIGGED(a_flood_is_held_in_bounds_and_keeps_no_later_message_out),
        RIGGED(no_payload_passes_for_a_entry),
        RIGGED(waits_time_out_and_leave_nothing_behind),
        RIGGED(another_thread_can_cancel_a_wait),
        RIGGED(threads_share_a_mailbox),
        RIGGED(the_progress_thread_does_not_wait_for_a_caller_that_got_in_first),
        RIGGED(the_progress_thread_does_not_wait_for_a_caller_that_it_let_in),
        RIGGED(a_message_may_have_over_4_gib),
        RIGGED(bad_arguments_are_named),
        RIGGED(two_that_hold_messages_for_each_other_can_both_leave)};
    const struct CMUnitTest between_ranks[] = {
        RIGGED(ranks_that_disagree_are_all_told), RIGGED(messages_outlast_their_senders_messenger),
        RIGGED(a_death_ends_every_request_and_keeps_what_had_come),
        RIGGED(a_frozen_sender_that_wakes_does_not_write_a_buffer_that_was_given_back)};
    const struct CMUnitTest by_puts[] = {RIGGED(a_buffer_that_a_nic_cannot_register_is_copied)};
    return cmocka_run_group_tests(everywhere, NULL, NULL) +
           (rig_is("put") ? cmocka_run_group_tests(by_puts, NULL, NULL) : 0) +
           (rig_is("host") ? 0 : cmocka_run_group_tests(between_ranks, NULL, NULL));
}
