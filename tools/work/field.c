#include "work/field.h"

#include "work/print.h"

#include <stdlib.h>

/* Each prime factor goes to the dimension with the fewest parts, the last first. */
static void make_grid(int endpoints, int *grid)
{
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        grid[i] = 1;
    for (int factor = 2; endpoints > 1; factor += endpoints % factor != 0) {
        int least = MGI_MAX_DIMENSIONS - 1;
        for (int i = least; i >= 0; i--)
            least = grid[i] < grid[least] ? i : least;
        if (endpoints % factor == 0) {
            grid[least] *= factor;
            endpoints /= factor;
        }
    }
}

static uint64_t bytes_of(const site_field_t *field, int index)
{
    return (uint64_t)field->geometries[index].stored_sites * field->site_bytes;
}

bool field_open(site_field_t *field, const world_t *world, uint64_t extent, uint64_t site_bytes)
{
    mgi_lattice_options_t options = MGI_LATTICE_OPTIONS_INIT;
    const mgi_halo_field_t form = {sizeof(form), .site_bytes = site_bytes};
    *field = (site_field_t){world, .site_bytes = site_bytes};
    make_grid(world->size, field->grid);
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++) {
        options.grid[i] = (uint64_t)field->grid[i];
        options.extents[i] = extent * options.grid[i];
        options.depths[i] = 1;
    }
    if (!succeeded(mgi_lattice_create(world->group, &options, &field->lattice)) ||
        !succeeded(mgi_halo_create(field->lattice, &form, 1, NULL, &field->halo)))
        return false;
    for (int i = 0; i < world->count; i++) {
        mgi_geometry_t *geometry = &field->geometries[i];
        geometry->struct_size = sizeof(*geometry);
        mgi_lattice_geometry(field->lattice, world->first + i, 0, geometry);
        field->halo_bytes = (uint64_t)(geometry->stored_sites - geometry->own_sites) * site_bytes;
        if (!(field->data[i] = world->backend->allocate(world->devices[i], bytes_of(field, i))))
            return false;
    }
    return true;
}

void field_close(site_field_t *field)
{
    mgi_halo_destroy(field->halo);
    mgi_lattice_destroy(field->lattice);
    for (int i = 0; field->world && i < field->world->count; i++)
        field->world->backend->release(field->data[i]);
}

/* Writes one slice of the last dimension. */
static void make_slice(const site_field_t *field, const mgi_geometry_t *geometry, int64_t t,
                       uint64_t seed, bool has_halo, char *to)
{
    const int64_t width = geometry->extents[0] + 2;
    for (int64_t n = 0; n < width * width * width; n++, to += field->site_bytes) {
        const mgi_site_t site = {{n % width - 1, n / width % width - 1, n / width / width - 1, t}};
        bool is_own = true;
        for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
            is_own &= site.at[i] >= 0 && site.at[i] < geometry->extents[i];
        uint64_t word =
            has_halo || is_own ? mgi_hash_more(seed, (uint64_t)mgi_site_global(geometry, site)) : 0;
        uint64_t at = 0;
        for (; at + 8 <= field->site_bytes; at += 8, word *= UINT64_C(0x9e3779b97f4a7c15))
            memcpy(to + at, &word, 8);
        memcpy(to + at, &word, field->site_bytes - at);
    }
}

/* Fills the field if `is_right` is NULL, and otherwise checks it. */
static bool visit(const site_field_t *field, int index, uint64_t seed, bool *is_right)
{
    const mgi_geometry_t *geometry = &field->geometries[index];
    const backend_t *backend = field->world->backend;
    const uint64_t bytes = bytes_of(field, index) / (uint64_t)(geometry->extents[3] + 2);
    char *slice = malloc(2 * bytes), *at = field->data[index];
    bool ok = slice || print_failure("there is no host memory for a slice of the lattice");
    for (int64_t t = -1; ok && t <= geometry->extents[3]; t++, at += bytes) {
        make_slice(field, geometry, t, seed, is_right, slice);
        ok = is_right ? backend->copy(slice + bytes, at, bytes) : backend->copy(at, slice, bytes);
        if (ok && is_right)
            *is_right &= memcmp(slice, slice + bytes, bytes) == 0;
    }
    free(slice);
    return ok;
}

bool field_fill(const site_field_t *field, int index, uint64_t seed)
{
    return visit(field, index, seed, NULL);
}

bool field_check(const site_field_t *field, int index, uint64_t seed, bool *is_right)
{
    return visit(field, index, seed, is_right);
}
