/*
 * One flow on MPI: rank 0 sends random bytes, several messages at a time, and rank 1 sums them.
 *
 * Usage: mpirun -n 2 stream_mpi TOTAL_BYTES MESSAGE_BYTES...
 * Prints each message size with its median GB/s.
 */
#include "base/settings.h"
#include "work/print.h"
#include "work/workload.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>

#define ROUNDS 2
#define IN_FLIGHT 8

static uint64_t size_argument(const char *text)
{
    uint64_t value = 0;
    if (!text || !mgi_parse_size(text, &value) || value < 64 || value > INT32_MAX) {
        print_note("usage: stream_mpi TOTAL_BYTES MESSAGE_BYTES...");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return value < 64 ? 64 : value;
}

static double time_stream(int rank, char *data, uint64_t total, uint64_t message)
{
    MPI_Request requests[IN_FLIGHT];
    for (int i = 0; i < IN_FLIGHT; i++)
        requests[i] = MPI_REQUEST_NULL;
    if (rank == 1)
        memset(data, 0, total);
    MPI_Barrier(MPI_COMM_WORLD);
    const double began = seconds_now();
    for (uint64_t at = 0; at < total; at += message) {
        MPI_Request *request = &requests[at / message % IN_FLIGHT];
        const int bytes = (int)(total - at < message ? total - at : message);
        // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know null requests
        MPI_Wait(request, MPI_STATUS_IGNORE);
        if (rank == 0)
            MPI_Isend(data + at, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, request);
        else
            MPI_Irecv(data + at, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, request);
    }
    MPI_Waitall(IN_FLIGHT, requests, MPI_STATUSES_IGNORE);
    // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds_now() - began;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const row_spec_t spec = {64, mgi_hash(2), 0};
    const uint64_t rows = size_argument(argv[1]) / spec.row_bytes, total = rows * spec.row_bytes;
    const table_t table = {.data = backend_cpu.allocate(MGI_CPU, total), .rows = rows};
    digest_t expected = {0, 0};
    if (!table.data || !backend_cpu.make_table(MGI_CPU, &table, &spec, 1, &expected))
        return MPI_Abort(MPI_COMM_WORLD, 1);

    for (int index = 2; index < argc; index++) {
        const uint64_t message = size_argument(argv[index]);
        double seconds[ROUNDS + 1];
        for (int round = 0; round <= ROUNDS; round++) {
            seconds[round] = time_stream(rank, table.data, total, message);
            if (sum_words(table.data, total) != expected.sum) {
                print_note("rank %d has the wrong bytes", rank);
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
        if (rank == 0)
            printf("%" PRIu64 " %.4f\n", message,
                   (double)total / median(seconds + 1, ROUNDS) / 1e9);
    }
    backend_cpu.release(table.data);
    return MPI_Finalize();
}
