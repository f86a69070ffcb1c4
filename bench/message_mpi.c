/*
 * The loops of `mgi bench pingpong` and `overlap`, on MGI and on MPI in turns, in the same two
 * processes.
 *
 * Usage: mpirun -n 2 message_mpi ROUNDS [pingpong|early|late BYTES]...
 * Prints a line for each case: both median times in microseconds, and the median of their ratios.
 * It fails if a message is wrong.
 */
#include "base/settings.h"
#include "work/msg_timing.h"
#include "work/print.h"
#include "work/workload.h"
#include "work/world.h"

#include <mpi.h>
#include <stdio.h>

#define MAX_ROUNDS 1000

static int other;

static bool send_bytes(void *context, const void *buffer, uint64_t bytes)
{
    (void)context;
    return MPI_Send(buffer, (int)bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD) == MPI_SUCCESS;
}

static bool receive_bytes(void *context, void *buffer, uint64_t bytes)
{
    (void)context;
    return MPI_Recv(buffer, (int)bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ==
           MPI_SUCCESS;
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): the two halves are in two functions
static bool start_receive(void *context, void *buffer, uint64_t bytes)
{
    return MPI_Irecv(buffer, (int)bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, context) ==
           MPI_SUCCESS;
}

static bool end_receive(void *context)
{
    return MPI_Wait(context, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static bool compare(msg_peer_t *msg_peers, const char *kind, uint64_t bytes, uint64_t rounds)
{
    static double seconds[2][MAX_ROUNDS], ratios[MAX_ROUNDS];
    uint64_t trips[2] = {0, 0};
    for (uint64_t round = 0; round < rounds; round++) {
        for (uint64_t turn = 0, i = round % 2; turn < 2; turn++, i = !i) {
            double *time = &seconds[i][round];
            if (!(strcmp(kind, "pingpong") == 0
                      ? msg_time_pingpong(&msg_peers[i], bytes, &trips[i], 1, time)
                      : msg_time_overlap(&msg_peers[i], bytes, strcmp(kind, "late") == 0, 1,
                                         time)) ||
                msg_peers[i].has_mismatch)
                return false;
        }
        ratios[round] = seconds[1][round] / seconds[0][round];
    }
    if (other)
        printf("%.4f %.4f %.4f\n", median(seconds[0], rounds) * 1e6,
               median(seconds[1], rounds) * 1e6, median(ratios, rounds));
    return true;
}

int main(int argc, char **argv)
{
    static world_t world;
    MPI_Request request;
    mgi_messenger_t *messenger = NULL;
    mailbox_side_t side = {0};
    uint64_t rounds = 0, bytes = 0;
    MPI_Init(&argc, &argv);
    bool ok = argc > 1 && mgi_parse_number(argv[1], &rounds) && rounds && rounds <= MAX_ROUNDS &&
              world_open_group(&world, 1, 1, MGI_DEVICE_CPU) &&
              succeeded(mgi_messenger_create(world.group, NULL, &messenger)) &&
              succeeded(mgi_messenger_mailbox(messenger, world.first, &side.box));
    side.far = other = !world.first;
    msg_peer_t msg_peers[] = {msg_peer_on_mailbox(&side, &backend_cpu, MGI_CPU),
                              {world.first, &backend_cpu, MGI_CPU, (void *)&request, send_bytes,
                               receive_bytes, start_receive, .end_receive = end_receive}};
    for (int i = 2; ok && i + 1 < argc; i += 2)
        ok = mgi_parse_size(argv[i + 1], &bytes) && bytes <= INT32_MAX &&
             compare(msg_peers, argv[i], bytes, rounds);
    if (!ok)
        MPI_Abort(MPI_COMM_WORLD, 1);
    mgi_messenger_destroy(messenger);
    const bool is_closed = world_close(&world);
    MPI_Finalize();
    return is_closed ? 0 : 1;
}
