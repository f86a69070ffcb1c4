/* Making a lattice. */
#include "halo/lattice.h"

#include "base/sized.h"
#include "group/group.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* With this limit, a count of sites fits 63 bits and an extent 32, whatever the halo. */
#define MAX_SITES (UINT64_C(1) << 54)
#define LONGEST_EXTENT (UINT64_C(1) << 31)

static mgi_status_t read_shape(const mgi_lattice_options_t *options, int endpoints,
                               lattice_shape_t *shape)
{
    uint64_t sites = 1;
    EACH_DIMENSION (i) {
        const uint64_t extent = options->extents[i];
        if (extent ? i && !options->extents[i - 1]
                   : !i || options->depths[i] || options->grid[i] > 1 ||
                         (options->open_edges >> i & 1))
            return mgi_fail(
                MGI_ERR_INVALID,
                "dimension %d has no extent; give one to each dimension that is used, from 0",
                extent ? i - 1 : i);
        if (extent > LONGEST_EXTENT || __builtin_mul_overflow(sites, extent ? extent : 1, &sites) ||
            sites > MAX_SITES || options->depths[i] > LONGEST_EXTENT)
            return mgi_fail(MGI_ERR_INVALID,
                            "the lattice is too large; it may have 2^31 sites along "
                            "a dimension, and 2^54 in all");
        if (options->grid[i] > (uint64_t)endpoints)
            return mgi_fail(MGI_ERR_INVALID,
                            "the grid has %" PRIu64 " parts along dimension %d, and the group %d "
                            "endpoints; use fewer",
                            options->grid[i], i, endpoints);
        shape->extents[i] = extent ? (int64_t)extent : 1;
        shape->depths[i] = (int64_t)options->depths[i];
        shape->grid[i] = extent ? (int)options->grid[i] : 1;
    }
    if (options->open_edges >> DIMENSIONS)
        return mgi_fail(MGI_ERR_INVALID,
                        "open_edges is %" PRIu64 "; it has one bit for each dimension",
                        options->open_edges);
    shape->open_edges = (uint32_t)options->open_edges;
    return mgi_grid_choose(shape, endpoints);
}

static const char *first_difference(const mgi_lattice_options_t *a, const mgi_lattice_options_t *b)
{
#define DIFFERS(field) memcmp(&a->field, &b->field, sizeof(a->field)) != 0 ? #field:
    return DIFFERS(extents) DIFFERS(depths) DIFFERS(grid) DIFFERS(open_edges) DIFFERS(keeps_order)
        NULL;
#undef DIFFERS
}

static mgi_status_t agree(mgi_lattice_t *self, const mgi_agreement_t *agreement,
                          const mgi_lattice_options_t *given)
{
    const mgi_comm_t *comm = self->comm;
    mgi_lattice_options_t *options = mgi_agreement_data(agreement, MGI_EVERY);
    mgi_status_t status = mgi_sized_read(options, sizeof(*options), given, "mgi_lattice_options_t");
    if (status == MGI_OK)
        status = read_shape(options, comm->size, &self->shape);
    if (status == MGI_OK)
        status = mgi_pool_new(&self->pool, self->cell_of, 2 * (size_t)comm->size);
    MGI_TRY(mgi_agreement_vote(agreement, status));
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        const char *field = first_difference(options, mgi_agreement_data(agreement, rank));
        if (field)
            return mgi_fail(MGI_ERR_INVALID,
                            "ranks %d and %d disagree on the lattice's %s; give all "
                            "ranks the same",
                            comm->peer_table.rank, rank, field);
    }
    return status;
}

static void list_segments(mgi_lattice_t *self)
{
    for (int order = 1; order <= DIMENSIONS; order++) {
        for (int code = 0; code < CODES; code++) {
            bool has_sites = mgi_direction_order(code) == order;
            EACH_DIMENSION (i)
                has_sites &= !mgi_direction_of(code).along[i] || self->shape.depths[i];
            if (has_sites)
                self->codes[self->segment_count++] = (uint8_t)code;
        }
    }
}

static mgi_status_t set_up(mgi_lattice_t *self, mgi_pool_t *scratch,
                           const mgi_lattice_options_t *given)
{
    const int size = self->comm->size;
    mgi_agreement_t agreement;
    uint8_t *distances;
    MGI_TRY(mgi_agreement_open(scratch, &agreement, self->comm, sizeof(*given)));
    MGI_TRY(agree(self, &agreement, given));
    self->endpoint_at = self->cell_of + size;
    for (int cell = 0; cell < size; cell++)
        self->endpoint_at[cell] = cell;
    if (size > 2 &&
        !((mgi_lattice_options_t *)mgi_agreement_data(&agreement, MGI_EVERY))->keeps_order) {
        MGI_TRY(mgi_distances_find(scratch, &agreement, &distances));
        MGI_TRY(mgi_agreement_vote(
            &agreement, mgi_place_endpoints(&self->shape, size, distances, self->endpoint_at)));
    }
    for (int cell = 0; cell < size; cell++)
        self->cell_of[self->endpoint_at[cell]] = cell;
    list_segments(self);
    return MGI_OK;
}

static void free_lattice(mgi_lattice_t *lattice)
{
    lattice->comm->dependents--;
    mgi_pool_release(&lattice->pool);
    free(lattice);
}

mgi_status_t mgi_lattice_create(mgi_group_t *group, const mgi_lattice_options_t *options,
                                mgi_lattice_t **out)
{
    if (!group || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_lattice_create needs a group and a result");
    MGI_TRY(mgi_comm_check(mgi_group_comm(group)));
    mgi_lattice_t *self = calloc(1, sizeof(*self));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a lattice");
    mgi_pool_t scratch = {0};
    self->group = group;
    self->comm = mgi_group_begin_collective(group, __func__);
    self->comm->dependents++;
    const mgi_status_t status = set_up(self, &scratch, options);
    mgi_group_end_collective(group);
    mgi_pool_release(&scratch);
    if (status == MGI_OK)
        *out = self;
    else
        free_lattice(self);
    return status;
}

mgi_status_t mgi_lattice_destroy(mgi_lattice_t *lattice)
{
    if (!lattice || mgi_comm_is_inherited(lattice->comm))
        return MGI_OK;
    if (lattice->halos)
        return mgi_fail(MGI_ERR_BUSY, "the lattice still has halos; destroy them first");
    free_lattice(lattice);
    return MGI_OK;
}
