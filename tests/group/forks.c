/*
 * One of two ranks that hold a handle of every kind while each forks a child. With "exit" the child
 * tries them all, runs the program's clean-up and makes a group of its own; the ranks then use
 * them. With "kill" rank 1 is killed while its child lives on.
 */
#include <mgi/active.h>
#include <mgi/cpu.h>
#include <mgi/halo.h>
#include <mgi/message.h>
#include <mgi/ops.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(wanted, call) expect((wanted), (call), #call)
#define OK(call) EXPECT(MGI_OK, call)
#define INERT(call) EXPECT(MGI_ERR_INVALID, call)
#define SITES 8
#define WAIT_LIMIT_S 20

static const mgi_halo_field_t field = {sizeof(field), .site_bytes = sizeof(int64_t)};
static const mgi_lattice_options_t shape = {sizeof(shape), {2UL * SITES}, {1}, .keeps_order = 1};
static int64_t sites[SITES + 2], heard = -1;
static int rank;

static struct {
    mgi_group_t *group;
    mgi_channel_t *channel;
    mgi_transfer_t *transfer;
    mgi_port_t *port;
    mgi_messenger_t *messenger;
    mgi_mailbox_t *box;
    mgi_request_t *receive;
    mgi_am_port_t *am_port;
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
} own;

static void expect(long wanted, long found, const char *call)
{
    if (found == wanted && (wanted != MGI_ERR_INVALID || strstr(mgi_last_error(), "fork")))
        return;
    fprintf(stderr, "%s gave %ld: %s\n", call, found, mgi_last_error());
    _exit(1);
}

static void take_back(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why)
{
    (void)context;
    (void)port;
    (void)message;
    OK(why->status);
}

static void set_up(void)
{
    const mgi_group_options_t options = {sizeof(options), .device_kind = MGI_DEVICE_CPU};
    OK(mgi_group_create(&options, &own.group));
    rank = mgi_group_rank(own.group);
    OK(mgi_channel_create(own.group, NULL, &own.channel));
    OK(mgi_messenger_create(own.group, NULL, &own.messenger));
    OK(mgi_messenger_mailbox(own.messenger, rank, &own.box));
    OK(mgi_message_start_receive(own.box, 1 - rank, 7, &heard, sizeof(heard), &own.receive));
    OK(mgi_am_port_open(
        own.box, &(mgi_am_port_options_t){sizeof(mgi_am_port_options_t), .on_return = take_back},
        &own.am_port));
    OK(mgi_lattice_create(own.group, &shape, &own.lattice));
    OK(mgi_halo_create(own.lattice, &field, 1, NULL, &own.halo));
    OK(mgi_transfer_create(own.channel, sizeof(int64_t), NULL, &own.transfer));
    OK(mgi_port_open(own.transfer, rank, &own.port));
    OK(mgi_group_all_gather(own.group, NULL, 0, NULL, 0));
}

static void clean_up(void)
{
    mgi_port_close(own.port);
    OK(mgi_transfer_destroy(own.transfer));
    OK(mgi_halo_destroy(own.halo));
    OK(mgi_lattice_destroy(own.lattice));
    OK(mgi_am_port_close(own.am_port));
    OK(mgi_request_destroy(own.receive));
    OK(mgi_messenger_destroy(own.messenger));
    OK(mgi_channel_destroy(own.channel));
    OK(mgi_group_destroy(own.group));
}

static void use_all(void)
{
    const int64_t number = 100 + rank;
    const int other = 1 - rank;
    const mgi_batch_t *batch;
    size_t taken = 0;
    int64_t sum = 0;
    mgi_status_t status;
    while ((status = mgi_port_try_send(own.port, &number, &other, 1, &taken)) == MGI_AGAIN) {
    }
    OK(status);
    while ((status = mgi_port_finish(own.port)) == MGI_AGAIN) {
    }
    OK(status);
    while ((status = mgi_port_receive(own.port, &batch)) == MGI_OK || status == MGI_AGAIN)
        sum += status == MGI_OK ? *(const int64_t *)batch->rows : 0;
    mgi_port_close(own.port);
    OK(mgi_transfer_wait(own.transfer, MGI_FOREVER));
    EXPECT(100 + other, sum);

    OK(mgi_message_send(own.box, other, 7, &number, sizeof(number)));
    OK(mgi_request_wait(own.receive, MGI_FOREVER, NULL));
    EXPECT(100 + other, heard);

    sites[1] = sites[SITES] = number;
    OK(mgi_halo_start(own.halo, rank, (void *[]){sites}, NULL));
    OK(mgi_halo_finish(own.halo, rank, MGI_FOREVER));
    EXPECT(100 + other, sites[0]);
    OK(mgi_group_all_gather(own.group, NULL, 0, NULL, 0));
}

static int count_sockets(void)
{
    int count = 0, type;
    for (int descriptor = 3; descriptor < 1024; descriptor++)
        count +=
            getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0;
    return count;
}

static void try_all(void)
{
    const mgi_am_t message = MGI_AM_INIT;
    const mgi_batch_t *batch;
    void *made;
    INERT(mgi_group_all_gather(own.group, NULL, 0, NULL, 0));
    INERT(mgi_channel_create(own.group, NULL, (mgi_channel_t **)&made));
    INERT(mgi_messenger_create(own.group, NULL, (mgi_messenger_t **)&made));
    INERT(mgi_lattice_create(own.group, &shape, (mgi_lattice_t **)&made));
    INERT(mgi_transfer_create(own.channel, 8, NULL, (mgi_transfer_t **)&made));
    INERT(mgi_transfer_cancel(own.transfer));
    INERT(mgi_transfer_wait(own.transfer, MGI_FOREVER));
    INERT(mgi_port_finish(own.port));
    INERT(mgi_port_receive(own.port, &batch));
    mgi_port_fail(own.port, "the child failed it");
    INERT(mgi_op_barrier(own.channel, NULL));
    INERT(mgi_op_shuffle(own.channel, NULL, NULL, NULL, (mgi_result_t **)&made));
    INERT(mgi_message_send(own.box, 1 - rank, 7, &heard, sizeof(heard)));
    INERT(mgi_message_probe(own.box, MGI_ANY_SOURCE, 7, MGI_FOREVER, NULL));
    INERT(mgi_request_cancel(own.receive));
    INERT(mgi_request_wait(own.receive, MGI_FOREVER, NULL));
    INERT(mgi_am_port_open(own.box, NULL, (mgi_am_port_t **)&made));
    INERT(mgi_am_request(own.am_port, &message));
    INERT(mgi_am_poll(own.box, MGI_FOREVER));
    INERT(mgi_am_flush(own.am_port, MGI_FOREVER));
    INERT(mgi_halo_create(own.lattice, &field, 1, NULL, (mgi_halo_t **)&made));
    INERT(mgi_halo_start(own.halo, rank, (void *[]){sites}, NULL));
    INERT(mgi_halo_cancel(own.halo));
}

static void work_alone(void)
{
    const mgi_group_options_t options = {sizeof(options), 2, MGI_DEVICE_CPU, .rank_count = 1};
    int64_t values[] = {3, 4};
    memset(&own, 0, sizeof(own));
    OK(mgi_group_create(&options, &own.group));
    OK(mgi_channel_create(own.group, NULL, &own.channel));
    OK(mgi_op_all_reduce(own.channel, MGI_FUNCTION_SUM, MGI_NUMBER_INT64, values, 1, NULL));
    EXPECT(7, values[0]);
    clean_up();
}

static void be_child(int sockets_before, int lifeline)
{
    char byte;
    alarm(WAIT_LIMIT_S);
    if (lifeline >= 0) {
        alarm(0);
        _exit(read(lifeline, &byte, 1) != 0);
    }
    EXPECT(sockets_before, count_sockets());
    try_all();
    clean_up();
#ifndef __SANITIZE_THREAD__ /* It allows no new thread after a fork. */
    work_alone();
#else
    (void)work_alone;
#endif
    _exit(0);
}

int main(int count, char **words)
{
    const int kills = count > 1 && strcmp(words[1], "kill") == 0, sockets = count_sockets();
    int ending = -1;
    set_up();
    if ((!kills || rank == 1) && fork() == 0)
        be_child(sockets, kills ? STDIN_FILENO : -1);
    if (kills && rank == 1)
        raise(SIGKILL);
    if (kills) {
        EXPECT(MGI_ERR_PEER, mgi_group_all_gather(own.group, NULL, 0, NULL, WAIT_LIMIT_S * 1000UL));
        puts(mgi_last_error());
        fflush(stdout);
        _exit(0);
    }
    wait(&ending);
    EXPECT(0, ending);
    use_all();
    clean_up();
    return 0;
}
