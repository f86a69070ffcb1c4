/*
 * Active messages: a table of counters that is spread over all ranks. Any rank may add to any
 * counter.
 *
 * Run it as `mgi run -n 4 -- remote_table`.
 */
#include <mgi/active.h>

#include <stdio.h>
#include <stdlib.h>

enum { ADD, ADDED, FINISHED };
enum { KEY = 0x7ab1e, COUNTERS = 100, ADDS = 10000 };

typedef struct table {
    uint64_t counters[COUNTERS];
    uint64_t sum_of_olds; /* The sum of the old values that this rank's adds returned. */
    int finished;         /* Ranks that have finished their adds. */
} table_t;

static void check(mgi_status_t status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", mgi_last_error());
        exit(1);
    }
}

static void on_add(void *context, mgi_am_port_t *port, const mgi_am_t *request)
{
    const uint64_t old = ((table_t *)context)->counters[request->words[0] % COUNTERS]++;
    mgi_am_t reply = MGI_AM_INIT;
    reply.handler = ADDED;
    reply.words = &old;
    reply.word_count = 1;
    check(mgi_am_reply(port, &reply));
}

static void on_added(void *context, mgi_am_port_t *port, const mgi_am_t *reply)
{
    (void)port;
    ((table_t *)context)->sum_of_olds += reply->words[0];
}

static void on_finished(void *context, mgi_am_port_t *port, const mgi_am_t *request)
{
    (void)port, (void)request;
    ((table_t *)context)->finished++;
}

static void on_return(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why)
{
    (void)context, (void)port;
    fprintf(stderr, "a message to endpoint %d came back: %s\n", message->endpoint, why->reason);
    exit(1);
}

static void add_everywhere(mgi_mailbox_t *box, mgi_am_port_t *port, const table_t *table, int size)
{
    mgi_am_t request = MGI_AM_INIT;
    for (uint64_t i = 0; i < ADDS; i++) {
        request.handler = ADD;
        request.words = &i;
        request.word_count = 1;
        for (request.endpoint = 0; request.endpoint < size; request.endpoint++)
            check(mgi_am_request(port, &request));
    }
    check(mgi_am_flush(port, MGI_FOREVER));

    /* A rank goes on serving until all have finished. */
    request = (mgi_am_t){sizeof(request), .handler = FINISHED};
    for (; request.endpoint < size; request.endpoint++)
        check(mgi_am_request(port, &request));
    while (table->finished < size)
        check(mgi_am_poll(box, MGI_FOREVER));
    check(mgi_am_flush(port, MGI_FOREVER));
}

int main(void)
{
    static const mgi_am_handler_t handlers[] = {on_add, on_added, on_finished};
    static table_t table;
    static uint64_t sums[MGI_MAX_ENDPOINTS];
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_am_port_options_t wanted = MGI_AM_PORT_OPTIONS_INIT;
    mgi_group_t *group;
    mgi_messenger_t *messenger;
    mgi_mailbox_t *box;
    mgi_am_port_t *port;
    options.endpoint_count = 1;
    options.device_kind = MGI_DEVICE_CPU;
    wanted.key = KEY;
    wanted.handlers = handlers;
    wanted.handler_count = 3;
    wanted.on_return = on_return;
    wanted.context = &table;
    check(mgi_group_create(&options, &group));
    check(mgi_messenger_create(group, NULL, &messenger));
    check(mgi_messenger_mailbox(messenger, mgi_group_rank(group), &box));
    check(mgi_am_port_open(box, &wanted, &port));
    check(mgi_group_all_gather(group, NULL, 0, NULL, 0)); /* Every port is open. */

    const int size = mgi_group_size(group);
    add_everywhere(box, port, &table, size);

    /* If each add ran exactly once, each counter returned every value below its final one. */
    const uint64_t last = (uint64_t)size * ADDS / COUNTERS;
    uint64_t missing = (uint64_t)size * COUNTERS * last * (last - 1) / 2;
    check(mgi_group_all_gather(group, &table.sum_of_olds, sizeof(uint64_t), sums, 0));
    for (int rank = 0; rank < size; rank++)
        missing -= sums[rank];
    if (mgi_group_rank(group) == 0)
        printf("%d adds, and the counters are %s\n", size * size * ADDS,
               missing ? "wrong" : "right");
    check(mgi_am_port_close(port));
    check(mgi_messenger_destroy(messenger));
    check(mgi_group_destroy(group));
    return missing != 0;
}
