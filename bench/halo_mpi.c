/*
 * A halo's update on MGI and on MPI, in turns, in the same processes.
 *
 * Usage: mpirun -n 2 halo_mpi EXTENT SITE_BYTES ROUNDS
 * Prints a line for each of MPI's methods: its name, both median times in microseconds, and the
 * median of their ratios. It fails if a site is wrong.
 */
#include "base/settings.h"
#include "work/field.h"
#include "work/print.h"
#include "work/workload.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define SEGMENTS 80
#define UPDATES 20
#define MAX_ROUNDS 200
#define MAX_RANKS 64

/* The last is one dimension at a time, each face with the halo of those before. */
enum { MGI, TYPES, TYPES_AND_COPIES, PACKED, SWEEPS, METHODS };

/* Halo sites, and the own sites that go the opposite way at the same time. */
typedef struct box {
    int extents[4], halo[4], own[4]; /* Counted with the halo. */
    int from, to;
    MPI_Datatype types[2];
    MPI_Request requests[2];
} box_t;

static site_field_t field;
static box_t segments[SEGMENTS], slabs[8];
static int rank, size, width;
static char *buffers[MAX_RANKS][2];

static char *site_at(const int *first, int y, int z, int t)
{
    const long index =
        (((long)(first[3] + t) * width + first[2] + z) * width + first[1] + y) * width + first[0];
    return (char *)field.data[0] + (uint64_t)index * field.site_bytes;
}

/* With no `from` or `to`, that side is the packed buffer. Gives its end. */
static char *copy_box(const box_t *box, const int *to, const int *from, char *packed)
{
    const size_t bytes = (size_t)box->extents[0] * field.site_bytes;
    for (int t = 0; t < box->extents[3]; t++) {
        for (int z = 0; z < box->extents[2]; z++) {
            for (int y = 0; y < box->extents[1]; y++, packed += packed ? bytes : 0)
                memcpy(to ? site_at(to, y, z, t) : packed, from ? site_at(from, y, z, t) : packed,
                       bytes);
        }
    }
    return packed;
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know persistent requests
static void commit(box_t *box, int tag)
{
    const int sizes[] = {width, width, width, width};
    MPI_Datatype site;
    MPI_Type_contiguous((int)field.site_bytes, MPI_BYTE, &site);
    for (int i = 0; i < 2; i++) {
        MPI_Type_create_subarray(4, sizes, box->extents, i ? box->own : box->halo,
                                 MPI_ORDER_FORTRAN, site, &box->types[i]);
        MPI_Type_commit(&box->types[i]);
    }
    MPI_Recv_init(field.data[0], 1, box->types[0], box->from, tag, MPI_COMM_WORLD,
                  &box->requests[0]);
    MPI_Send_init(field.data[0], 1, box->types[1], box->to, tag, MPI_COMM_WORLD, &box->requests[1]);
}

static int beside(mgi_direction_t direction, int sign)
{
    mgi_segment_t segment = MGI_SEGMENT_INIT;
    for (int i = 0; i < 4; i++)
        direction.along[i] *= sign;
    for (size_t i = 0; mgi_lattice_segment(field.lattice, rank, i, &segment) == MGI_OK; i++) {
        if (memcmp(&segment.direction, &direction, sizeof(direction)) == 0)
            break;
    }
    return segment.neighbour;
}

static void describe(box_t *box, mgi_direction_t direction, int widened, int tag)
{
    for (int i = 0; i < 4; i++) {
        const int along = direction.along[i];
        box->extents[i] = along ? 1 : i < widened ? width : width - 2;
        box->halo[i] = along > 0 ? width - 1 : along == 0 && i >= widened;
        box->own[i] = along < 0 ? width - 2 : along > 0 ? 1 : box->halo[i];
    }
    box->from = beside(direction, 1);
    box->to = beside(direction, -1);
    commit(box, tag);
}

static void update_by_types(box_t *boxes, int count, bool copies_own)
{
    MPI_Request requests[2 * SEGMENTS];
    int started = 0;
    for (int side = 0; side < 2; side++) {
        for (const box_t *box = boxes; box < boxes + count; box++) {
            if (box->from != rank || !copies_own)
                requests[started++] = box->requests[side];
        }
    }
    MPI_Startall(started, requests);
    for (const box_t *box = boxes; copies_own && box < boxes + count; box++) {
        if (box->from == rank)
            copy_box(box, box->halo, box->own, NULL);
    }
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
}

/* One message for each neighbour. */
static void update_packed(void)
{
    MPI_Request requests[2 * MAX_RANKS];
    char *ends[MAX_RANKS];
    int started = 0;
    for (int far = 0; far < size; far++) {
        if (far != rank)
            MPI_Irecv(buffers[far][0], (int)field.halo_bytes, MPI_BYTE, far, SEGMENTS + 8,
                      MPI_COMM_WORLD, &requests[started++]);
    }
    for (int far = 0; far < size; far++) {
        char *end = buffers[far][1];
        for (const box_t *box = segments; far != rank && box < segments + SEGMENTS; box++)
            end = box->to == far ? copy_box(box, NULL, box->own, end) : end;
        if (far != rank)
            MPI_Isend(buffers[far][1], (int)(end - buffers[far][1]), MPI_BYTE, far, SEGMENTS + 8,
                      MPI_COMM_WORLD, &requests[started++]);
        ends[far] = buffers[far][0];
    }
    for (const box_t *box = segments; box < segments + SEGMENTS; box++) {
        if (box->from == rank)
            copy_box(box, box->halo, box->own, NULL);
    }
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    for (const box_t *box = segments; box < segments + SEGMENTS; box++) {
        if (box->from != rank && box->from < size)
            ends[box->from] = copy_box(box, box->halo, NULL, ends[box->from]);
    }
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static bool update(int method)
{
    if (method == MGI)
        return succeeded(mgi_halo_start(field.halo, rank, field.data, NULL)) &&
               succeeded(mgi_halo_finish(field.halo, rank, MGI_FOREVER));
    if (method == PACKED)
        update_packed();
    else if (method != SWEEPS)
        update_by_types(segments, SEGMENTS, method == TYPES_AND_COPIES);
    for (size_t i = 0; method == SWEEPS && i < 4; i++)
        update_by_types(slabs + 2 * i, 2, true);
    return true;
}

static bool prepare(void)
{
    mgi_segment_t segment = MGI_SEGMENT_INIT;
    bool is_right = true;
    for (int i = 0; mgi_lattice_segment(field.lattice, rank, (size_t)i, &segment) == MGI_OK; i++)
        describe(&segments[i], segment.direction, 0, i);
    for (int i = 0; i < 8; i++) {
        mgi_direction_t direction = {{0}};
        direction.along[i / 2] = i % 2 ? 1 : -1;
        describe(&slabs[i], direction, i / 2, SEGMENTS + i);
    }
    for (int i = 0; is_right && i < 2 * size; i++)
        is_right = (buffers[i / 2][i % 2] = malloc(field.halo_bytes));
    for (uint64_t method = 0; is_right && method < METHODS; method++)
        is_right = field_fill(&field, 0, method + 1) && update((int)method) &&
                   field_check(&field, 0, method + 1, &is_right) && is_right;
    return is_right;
}

static bool compare(uint64_t rounds)
{
    static const char *const names[] = {"", "types", "types-and-copies", "packed", "sweeps"};
    static double seconds[METHODS][MAX_ROUNDS], ratios[METHODS][MAX_ROUNDS];
    bool ok = true;
    for (uint64_t round = 0; round < rounds; round++) {
        for (int method = 0; method < METHODS; method++) {
            ok &= update(method);
            MPI_Barrier(MPI_COMM_WORLD);
            const double began = seconds_now();
            for (int i = 0; i < UPDATES; i++)
                ok &= update(method);
            seconds[method][round] = (seconds_now() - began) / UPDATES;
            ratios[method][round] = seconds[method][round] / seconds[MGI][round];
        }
    }
    for (int method = TYPES; rank == 0 && method < METHODS; method++)
        printf("%s %.1f %.1f %.3f\n", names[method], median(seconds[MGI], rounds) * 1e6,
               median(seconds[method], rounds) * 1e6, median(ratios[method], rounds));
    return field_check(&field, 0, METHODS, &ok) && ok;
}

int main(int argc, char **argv)
{
    static world_t world;
    uint64_t extent = 0, site_bytes = 0, rounds = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const bool is_understood =
        argc == 4 && mgi_parse_number(argv[1], &extent) && mgi_parse_size(argv[2], &site_bytes) &&
        mgi_parse_number(argv[3], &rounds) && rounds <= MAX_ROUNDS && size <= MAX_RANKS;
    width = (int)extent + 2;
    if (!is_understood || !world_open_group(&world, 1, 1, MGI_DEVICE_CPU) ||
        !field_open(&field, &world, extent, site_bytes) || !prepare() || !compare(rounds))
        MPI_Abort(MPI_COMM_WORLD, 1);
    field_close(&field);
    const bool is_closed = world_close(&world);
    MPI_Finalize();
    return is_closed ? 0 : 1;
}
