/*
 * `mgi bench pingpong` and `overlap`, on MPI.
 *
 * Usage: mpirun -n 2 message_mpi pingpong|early|late BYTES...
 * Prints each case's median time in microseconds, and fails if a message is wrong.
 */
#include "base/settings.h"
#include "work/say.h"
#include "work/talk.h"

#include <mpi.h>
#include <stdio.h>

#define REPEAT 5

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
    return MPI_Irecv(buffer, (int)bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, context) == MPI_SUCCESS;
}

static bool end_receive(void *context)
{
    return MPI_Wait(context, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

int main(int argc, char **argv)
{
    MPI_Request request;
    talker_t talker = {0,          &backend_cpu,  MGI_CPU,       (void *)&request,
                       send_bytes, receive_bytes, start_receive, .end_receive = end_receive};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &talker.side);
    other = !talker.side;
    for (int i = 1; i + 1 < argc; i += 2) {
        uint64_t bytes = 0, trips = 0;
        double seconds = 0;
        const bool ok =
            mgi_parse_size(argv[i + 1], &bytes) && bytes <= INT32_MAX &&
            (strcmp(argv[i], "pingpong") == 0
                 ? talk_pingpong(&talker, bytes, &trips, REPEAT, &seconds)
                 : talk_overlap(&talker, bytes, strcmp(argv[i], "late") == 0, REPEAT, &seconds));
        if (!ok || talker.is_wrong) {
            say("%s %s failed", argv[i], argv[i + 1]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        if (talker.side == 0)
            printf("%.4f\n", seconds * 1e6);
    }
    MPI_Finalize();
    return 0;
}
