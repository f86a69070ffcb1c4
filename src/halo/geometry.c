/* Sub-lattices, their segments and their neighbours. */
#include "base/sized.h"
#include "halo/lattice.h"

#include <inttypes.h>

mgi_direction_t mgi_direction_of(int code)
{
    return (mgi_direction_t){{code % 3 - 1, code / 3 % 3 - 1, code / 9 % 3 - 1, code / 27 - 1}};
}

int mgi_direction_order(int code)
{
    int order = 0;
    EACH_DIMENSION (i)
        order += mgi_direction_of(code).along[i] != 0;
    return order;
}

int mgi_cell_beside(const lattice_shape_t *shape, int cell, int code)
{
    const mgi_direction_t direction = mgi_direction_of(code);
    int beside = 0, stride = 1;
    EACH_DIMENSION (i) {
        const int parts = shape->grid[i], at = cell / stride % parts + direction.along[i];
        if ((at < 0 || at == parts) && (shape->open_edges >> i & 1))
            return -1;
        beside += (at + parts) % parts * stride;
        stride *= parts;
    }
    return beside;
}

int mgi_endpoint_beside(const mgi_lattice_t *lattice, int endpoint, int code)
{
    const int cell = mgi_cell_beside(&lattice->shape, lattice->cell_of[endpoint], code);
    return cell < 0 ? -1 : lattice->endpoint_at[cell];
}

mgi_segment_t mgi_segment_of(const mgi_geometry_t *geometry, int code)
{
    mgi_segment_t segment = {sizeof(segment), mgi_direction_of(code), .sites = 1,
                             .order = mgi_direction_order(code)};
    EACH_DIMENSION (i) {
        const int along = segment.direction.along[i];
        segment.first.at[i] = along < 0 ? -geometry->depths[i] : along * geometry->extents[i];
        segment.sites *= segment.extents[i] = along ? geometry->depths[i] : geometry->extents[i];
    }
    return segment;
}

static int64_t room_for(const int64_t *extents, uint64_t layout)
{
    return (layout & MGI_LAYOUT_HALF ? (extents[0] + 1) / 2 : extents[0]) * extents[1] *
           extents[2] * extents[3];
}

void mgi_geometry_of(const mgi_lattice_t *lattice, int endpoint, uint64_t layout,
                     mgi_geometry_t *geometry)
{
    const lattice_shape_t *shape = &lattice->shape;
    int64_t padded[DIMENSIONS];
    int cell = lattice->cell_of[endpoint];
    *geometry = (mgi_geometry_t){sizeof(*geometry), .layout = layout};
    EACH_DIMENSION (i) {
        const int64_t part = cell % shape->grid[i], least = shape->extents[i] / shape->grid[i],
                      longer = shape->extents[i] % shape->grid[i];
        geometry->global[i] = shape->extents[i];
        geometry->origin[i] = part * least + (part < longer ? part : longer);
        geometry->extents[i] = least + (part < longer);
        geometry->depths[i] = shape->depths[i];
        padded[i] = geometry->extents[i] + 2 * shape->depths[i];
        cell /= shape->grid[i];
    }
    geometry->own_sites = room_for(geometry->extents, 0);
    geometry->stored_sites =
        room_for(layout & MGI_LAYOUT_APPENDED ? geometry->extents : padded, layout);
    for (size_t i = 0; (layout & MGI_LAYOUT_APPENDED) && i < lattice->segment_count; i++) {
        const mgi_segment_t segment = mgi_segment_of(geometry, lattice->codes[i]);
        geometry->starts[lattice->codes[i]] = geometry->stored_sites;
        geometry->stored_sites += room_for(segment.extents, layout);
    }
}

static mgi_status_t check_endpoint(const mgi_lattice_t *lattice, const char *call, int endpoint)
{
    if (!lattice)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a lattice", call);
    if (endpoint < 0 || endpoint >= lattice->comm->size)
        return mgi_fail(MGI_ERR_INVALID, "%s: there is no endpoint %d; the group has 0 to %d", call,
                        endpoint, lattice->comm->size - 1);
    return MGI_OK;
}

mgi_status_t mgi_lattice_place(const mgi_lattice_t *lattice, int endpoint,
                               int grid[MGI_MAX_DIMENSIONS], int place[MGI_MAX_DIMENSIONS])
{
    MGI_TRY(check_endpoint(lattice, __func__, endpoint));
    int cell = lattice->cell_of[endpoint];
    EACH_DIMENSION (i) {
        if (grid)
            grid[i] = lattice->shape.grid[i];
        if (place)
            place[i] = cell % lattice->shape.grid[i];
        cell /= lattice->shape.grid[i];
    }
    return MGI_OK;
}

mgi_status_t mgi_lattice_geometry(const mgi_lattice_t *lattice, int endpoint, uint64_t layout,
                                  mgi_geometry_t *geometry)
{
    mgi_geometry_t found;
    MGI_TRY(check_endpoint(lattice, __func__, endpoint));
    if (layout > (MGI_LAYOUT_APPENDED | MGI_LAYOUT_HALF))
        return mgi_fail(MGI_ERR_INVALID, "layout is %" PRIu64 "; use a mask of mgi_layout_flag_t",
                        layout);
    mgi_geometry_of(lattice, endpoint, layout, &found);
    return mgi_sized_write(geometry, &found, sizeof(found), "mgi_geometry_t");
}

mgi_status_t mgi_lattice_segment(const mgi_lattice_t *lattice, int endpoint, size_t index,
                                 mgi_segment_t *segment)
{
    mgi_geometry_t geometry;
    MGI_TRY(check_endpoint(lattice, __func__, endpoint));
    if (index >= lattice->segment_count)
        return MGI_END;
    const mgi_peer_table_t *peer_table = &lattice->comm->peer_table;
    const int code = lattice->codes[index];
    mgi_geometry_of(lattice, endpoint, MGI_LAYOUT_APPENDED, &geometry);
    mgi_segment_t found = mgi_segment_of(&geometry, code);
    found.offset = geometry.starts[code] - geometry.own_sites;
    found.neighbour = mgi_endpoint_beside(lattice, endpoint, code);
    found.rank = found.neighbour < 0 ? -1 : peer_table->rank_of[found.neighbour];
    found.is_same_host =
        found.rank >= 0 &&
        mgi_ranks_share_a_host(peer_table, peer_table->rank_of[endpoint], found.rank);
    return mgi_sized_write(segment, &found, sizeof(found), "mgi_segment_t");
}
