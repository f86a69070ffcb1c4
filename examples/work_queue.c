/*
 * Tagged messages: rank 0 hands out tasks of any length, and the others sum them.
 *
 * Run it as `mgi run -n 4 -- work_queue`.
 */
#include <mgi/message.h>

#include <stdio.h>
#include <stdlib.h>

enum { TASK, STOP, SUM };
enum { TASKS = 40, LONGEST = 1 << 18 };

static void check(mgi_status_t status)
{
    if (status != MGI_OK) {
        fprintf(stderr, "%s\n", mgi_last_error());
        exit(1);
    }
}

/* A worker asks for a task by sending the result of its previous task. */
static void work(mgi_mailbox_t *box)
{
    for (uint64_t sum = 0;;) {
        mgi_envelope_t envelope;
        check(mgi_message_send(box, 0, SUM, &sum, sizeof(sum)));
        check(mgi_message_probe(box, 0, MGI_ANY_TAG, MGI_FOREVER, &envelope));
        uint64_t *numbers = malloc(envelope.bytes + 1);
        check(mgi_message_receive(box, 0, envelope.tag, numbers, envelope.bytes, NULL));
        sum = 0;
        for (uint64_t i = 0; i < envelope.bytes / sizeof(uint64_t); i++)
            sum += numbers[i];
        free(numbers);
        if (envelope.tag == STOP)
            return;
    }
}

static int lead(mgi_mailbox_t *box, int workers)
{
    static uint64_t numbers[LONGEST];
    uint64_t total = 0, expected = 0;
    for (uint64_t i = 0; i < LONGEST; i++)
        numbers[i] = i;
    for (int task = 0; task < TASKS + workers; task++) {
        const uint64_t count = task < TASKS ? (uint64_t)LONGEST >> task % 18 : 0;
        mgi_envelope_t asker;
        uint64_t sum;
        check(mgi_message_receive(box, MGI_ANY_SOURCE, SUM, &sum, sizeof(sum), &asker));
        check(mgi_message_send(box, asker.source, count ? TASK : STOP, numbers,
                               count * sizeof(uint64_t)));
        total += sum;
        expected += count * (count - 1) / 2;
    }
    printf("%d workers did %d tasks, and the sum is %s\n", workers, TASKS,
           total == expected ? "right" : "wrong");
    return total != expected;
}

int main(void)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_group_t *group;
    mgi_messenger_t *messenger;
    mgi_mailbox_t *box;
    options.endpoint_count = 1;
    options.device_kind = MGI_DEVICE_CPU;
    check(mgi_group_create(&options, &group));
    check(mgi_messenger_create(group, NULL, &messenger));
    check(mgi_messenger_mailbox(messenger, mgi_group_rank(group), &box));

    int failed = mgi_group_size(group) < 2;
    if (failed)
        fprintf(stderr, "run it with two processes or more\n");
    else if (mgi_group_rank(group) == 0)
        failed = lead(box, mgi_group_size(group) - 1);
    else
        work(box);
    check(mgi_messenger_destroy(messenger));
    check(mgi_group_destroy(group));
    return failed;
}
