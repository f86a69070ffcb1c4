/*
 * The exchange that an engine would write on MPI: partition a batch, swap the counts,
 * MPI_Alltoallv, consume. It has the rows, vectorised hash, prefetching and consumer of `mgi bench
 * exchange`, and does not copy the rows that a rank keeps.
 *
 * Usage: mpirun -n N exchange_mpi ROW_BYTES TOTAL_BYTES BATCH_BYTES...
 * Prints each batch size with its median GB/s.
 */
#include "base/settings.h"
#include "channel/cpu/simd.h"
#include "work/print.h"
#include "work/workload.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 5
#define PIECE_ROWS(row_bytes) (((row_bytes) < 32 ? 4096U : 2048U) / (row_bytes))
#define READ_AHEAD_BYTES 8192
#define STEP_ROWS 8
#define LARGEST_BATCH (UINT64_C(16) << 20)

typedef struct rank {
    int self;
    int size;
    uint32_t row_bytes;
    table_t table;
    char *outgoing; /* A batch's worth for each destination. */
    char *incoming;
} rank_t;

/* As in MGI, rows are counted in a register, and a step's addresses are found before its stores. */
static inline __attribute__((always_inline)) void
scatter(const char *rows, const int *to, size_t count, size_t row_bytes, uint32_t size, char **ends)
{
    uint64_t counts = 0;
    size_t i = 0;
    for (; size <= 4 && i + STEP_ROWS <= count; i += STEP_ROWS) {
        char *into[STEP_ROWS];
#pragma GCC unroll 8
        for (size_t j = 0; j < STEP_ROWS; j++) {
            const unsigned shift = 16 * (unsigned)to[i + j];
            into[j] = ends[to[i + j]] + (counts >> shift & 0xffff) * row_bytes;
            counts += UINT64_C(1) << shift;
        }
        for (size_t at = 0; at < STEP_ROWS * row_bytes; at += 64)
            __builtin_prefetch(rows + i * row_bytes + at + READ_AHEAD_BYTES, 0, 2);
#pragma GCC unroll 8
        for (size_t j = 0; j < STEP_ROWS; j++)
            mgi_copy_row(into[j], rows + (i + j) * row_bytes, row_bytes);
    }
    for (uint32_t peer = 0; counts; peer++, counts >>= 16)
        ends[peer] += (counts & 0xffff) * row_bytes;
    for (; i < count; i++) {
        memcpy(ends[to[i]], rows + i * row_bytes, row_bytes);
        ends[to[i]] += row_bytes;
    }
}

static inline __attribute__((always_inline)) void
partition(const char *rows, size_t count, size_t row_bytes, uint32_t size, char **ends)
{
    const mgi_simd_t *simd = mgi_simd_choose(UINT64_MAX);
    for (size_t left = count, piece; left; left -= piece, rows += piece * row_bytes) {
        int to[PIECE_ROWS(16)];
        piece = left < PIECE_ROWS(row_bytes) ? left : PIECE_ROWS(row_bytes);
        simd->pick(rows, row_bytes, piece, size, to);
        scatter(rows, to, piece, row_bytes, size, ends);
    }
}

#if defined(__x86_64__) && !defined(__clang__)
__attribute__((target_clones("arch=x86-64-v3", "default")))
#endif
static void
exchange_batch(const rank_t *rank, const char *rows, size_t count, size_t batch_bytes,
               digest_t *received)
{
    char *ends[MAX_ENDPOINTS];
    int sent[MAX_ENDPOINTS], got[MAX_ENDPOINTS], offsets[MAX_ENDPOINTS];
    for (int peer = 0; peer < rank->size; peer++) {
        offsets[peer] = peer * (int)batch_bytes;
        ends[peer] = rank->outgoing + offsets[peer];
    }
    if (rank->row_bytes == 16)
        partition(rows, count, 16, (uint32_t)rank->size, ends);
    else
        partition(rows, count, 64, (uint32_t)rank->size, ends);

    for (int peer = 0; peer < rank->size; peer++)
        sent[peer] = peer == rank->self ? 0 : (int)(ends[peer] - rank->outgoing) - offsets[peer];
    MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Alltoallv(rank->outgoing, sent, offsets, MPI_BYTE, rank->incoming, got, offsets, MPI_BYTE,
                  MPI_COMM_WORLD);

    for (int peer = 0; peer < rank->size; peer++) {
        const char *start = (peer == rank->self ? rank->outgoing : rank->incoming) + offsets[peer];
        const size_t bytes = peer == rank->self ? (size_t)(ends[peer] - start) : (size_t)got[peer];
        received->rows += bytes / rank->row_bytes;
        received->sum += sum_words(start, bytes);
    }
}

static double time_exchange(const rank_t *rank, size_t batch_bytes, digest_t expected)
{
    const uint64_t batch_rows = batch_bytes / rank->row_bytes;
    digest_t received = {0, 0};
    MPI_Barrier(MPI_COMM_WORLD);
    const double began = seconds_now();
    for (uint64_t first = 0; first < rank->table.rows; first += batch_rows) {
        const uint64_t left = rank->table.rows - first;
        exchange_batch(rank, rank->table.data + first * rank->row_bytes,
                       left < batch_rows ? left : batch_rows, batch_bytes, &received);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const double seconds = seconds_now() - began;
    if (received.rows != expected.rows || received.sum != expected.sum) {
        print_note("rank %d received the wrong rows", rank->self);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return seconds;
}

static uint64_t size_argument(int argc, char **argv, int index, uint64_t lowest, uint64_t highest)
{
    uint64_t value = 0;
    if (index >= argc || !mgi_parse_size(argv[index], &value) || value < lowest ||
        value > highest) {
        print_note("usage: exchange_mpi 16|64 TOTAL_BYTES BATCH_BYTES...");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return value < lowest ? lowest : value;
}

int main(int argc, char **argv)
{
    rank_t rank = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank.self);
    MPI_Comm_size(MPI_COMM_WORLD, &rank.size);
    rank.row_bytes = (uint32_t)size_argument(argc, argv, 1, 16, 64);
    const uint64_t size = (uint64_t)rank.size;
    rank.table.rows = size_argument(argc, argv, 2, 1, UINT64_C(1) << 40) / rank.row_bytes / size;

    /* The slack keeps the address of the last prefetch inside the allocation. */
    rank.table.data =
        backend_cpu.allocate(MGI_CPU, rank.table.rows * rank.row_bytes + READ_AHEAD_BYTES);
    rank.outgoing = backend_cpu.allocate(MGI_CPU, size * LARGEST_BATCH);
    rank.incoming = backend_cpu.allocate(MGI_CPU, size * LARGEST_BATCH);
    if (rank.size > MAX_ENDPOINTS || (rank.row_bytes != 16 && rank.row_bytes != 64) ||
        !rank.table.data || !rank.outgoing || !rank.incoming)
        return MPI_Abort(MPI_COMM_WORLD, 1);

    const row_spec_t spec = {rank.row_bytes, mgi_hash_more(mgi_hash(2), (uint64_t)rank.self), 0};
    digest_t expected[MAX_ENDPOINTS] = {{0, 0}};
    backend_cpu.make_table(MGI_CPU, &rank.table, &spec, rank.size, expected);
    MPI_Allreduce(MPI_IN_PLACE, expected, 2 * rank.size, MPI_UNSIGNED_LONG_LONG, MPI_SUM,
                  MPI_COMM_WORLD);

    for (int index = 3; index < argc; index++) {
        const uint64_t batch_bytes = size_argument(argc, argv, index, 64, LARGEST_BATCH);
        double seconds[ROUNDS + 1];
        for (int round = 0; round <= ROUNDS; round++)
            seconds[round] = time_exchange(&rank, batch_bytes, expected[rank.self]);
        if (rank.self == 0)
            printf("%" PRIu64 " %.3f\n", batch_bytes,
                   (double)(rank.table.rows * rank.row_bytes * size) / median(seconds + 1, ROUNDS) /
                       1e9);
    }
    backend_cpu.release(rank.table.data);
    backend_cpu.release(rank.outgoing);
    backend_cpu.release(rank.incoming);
    return MPI_Finalize();
}
