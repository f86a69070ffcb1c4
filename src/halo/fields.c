/* Checking what a halo is asked to update. */
#include "base/sized.h"
#include "halo/halo.h"

#include <mgi/hash.h>

#include <inttypes.h>

#define MAX_SITE_BYTES (UINT64_C(1) << 30)
#define MAX_FIELD_BYTES (UINT64_C(1) << 50)

static mgi_status_t check_parity(const lattice_shape_t *shape, const mgi_halo_field_t *field)
{
    if (field->parity > MGI_PARITY_ODD || field->layout > (MGI_LAYOUT_APPENDED | MGI_LAYOUT_HALF))
        return mgi_fail(MGI_ERR_INVALID,
                        "parity is %" PRIu64 " and layout %" PRIu64
                        "; use an mgi_parity_t and a mask of mgi_layout_flag_t",
                        field->parity, field->layout);
    if ((field->layout & MGI_LAYOUT_HALF) && field->parity == MGI_PARITY_ALL)
        return mgi_fail(MGI_ERR_INVALID, "it has room for half of the sites; set its parity");
    EACH_DIMENSION (i) {
        if (field->parity && shape->depths[i] && shape->extents[i] % 2 &&
            !(shape->open_edges >> i & 1))
            return mgi_fail(MGI_ERR_INVALID,
                            "dimension %d is periodic with %" PRId64
                            " sites, so even sites meet across "
                            "its edge; give it an even extent, or update all sites",
                            i, shape->extents[i]);
    }
    return MGI_OK;
}

/* Checks the first cell, which is the largest, so that every rank reports the same error. */
static mgi_status_t check_size(const mgi_halo_t *halo, const mgi_halo_field_t *field)
{
    mgi_geometry_t geometry;
    uint64_t bytes;
    if (field->site_bytes == 0 || field->site_bytes > MAX_SITE_BYTES ||
        field->site_bytes % field->components)
        return mgi_fail(MGI_ERR_INVALID,
                        "site_bytes is %" PRIu64 "; it must be from 1 to 2^30, and a "
                        "multiple of its %" PRIu64 " components",
                        field->site_bytes, field->components);
    mgi_geometry_of(halo->lattice, halo->lattice->endpoint_at[0], field->layout, &geometry);
    if (__builtin_mul_overflow((uint64_t)geometry.stored_sites, field->site_bytes, &bytes) ||
        bytes > MAX_FIELD_BYTES || field->component_stride > MAX_FIELD_BYTES / field->components)
        return mgi_fail(MGI_ERR_INVALID, "it would have over 2^50 bytes on one endpoint; use more");
    EACH_HALO_MEMBER (member, halo) {
        mgi_geometry_of(halo->lattice, member->endpoint, field->layout, &geometry);
        bytes = (uint64_t)geometry.stored_sites * (field->site_bytes / field->components);
        if (field->component_stride && field->component_stride < bytes)
            return mgi_fail(MGI_ERR_INVALID,
                            "component_stride is %" PRIu64 ", and a component of endpoint "
                            "%d has %" PRIu64 " bytes; give at least that, or 0",
                            field->component_stride, member->endpoint, bytes);
    }
    return MGI_OK;
}

mgi_status_t mgi_halo_read_fields(mgi_halo_t *halo, const mgi_halo_field_t *fields, size_t count,
                                  uint64_t *digest)
{
    if (!fields || count == 0 || count > MGI_MAX_HALO_FIELDS)
        return mgi_fail(MGI_ERR_INVALID, "a halo needs 1 to %d fields, and was given %zu",
                        MGI_MAX_HALO_FIELDS, fields ? count : 0);
    for (size_t i = 0; i < count; i++) {
        mgi_halo_field_t *field = &halo->fields[halo->field_count++];
        MGI_TRY(mgi_sized_read(field, sizeof(*field),
                               (const char *)fields + i * fields->struct_size, "mgi_halo_field_t"));
        field->components = mgi_max(field->components, 1);
        MGI_TRY_AT(check_parity(&halo->lattice->shape, field), "field %zu", i);
        MGI_TRY_AT(check_size(halo, field), "field %zu", i);
        *digest = mgi_hash_more(mgi_hash_more(*digest, field->site_bytes),
                                field->components << 2 | field->parity);
    }
    return MGI_OK;
}

static mgi_status_t choose_direction(const mgi_lattice_t *lattice, mgi_direction_t direction,
                                     bool *is_chosen)
{
    for (size_t i = 0; i < lattice->segment_count; i++) {
        const mgi_direction_t known = mgi_direction_of(lattice->codes[i]);
        if (memcmp(&known, &direction, sizeof(known)) == 0) {
            is_chosen[lattice->codes[i]] = true;
            return MGI_OK;
        }
    }
    return mgi_fail(MGI_ERR_INVALID,
                    "there is no segment in direction (%d, %d, %d, %d); use -1, 0 and 1, "
                    "along dimensions that have a halo",
                    direction.along[0], direction.along[1], direction.along[2], direction.along[3]);
}

mgi_status_t mgi_halo_read_options(mgi_halo_t *halo, const mgi_halo_options_t *given,
                                   uint64_t *digest)
{
    const mgi_lattice_t *lattice = halo->lattice;
    mgi_halo_options_t options;
    bool is_chosen[CODES] = {0};
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_halo_options_t"));
    if (options.highest_order > DIMENSIONS || !options.directions != !options.direction_count)
        return mgi_fail(MGI_ERR_INVALID,
                        "highest_order may be up to %d, and directions needs its count",
                        DIMENSIONS);
    for (size_t i = 0; i < options.direction_count; i++)
        MGI_TRY(choose_direction(lattice, options.directions[i], is_chosen));
    for (size_t i = 0; i < lattice->segment_count; i++) {
        const int code = lattice->codes[i];
        halo->is_wanted[code] =
            (is_chosen[code] || !options.directions) &&
            (!options.highest_order || mgi_direction_order(code) <= (int)options.highest_order);
    }
    *digest = mgi_hash_bytes(halo->is_wanted, sizeof(halo->is_wanted));
    return MGI_OK;
}
