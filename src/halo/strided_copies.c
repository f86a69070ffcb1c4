/*
 * The strided copies from one endpoint to another. A packed buffer is ordered by field, the
 * receiver's segment, range of sites, component and site. Both ends compute that order.
 */
#include "halo/halo.h"

#define PACKED_ALIGNMENT 16U
#define LONGEST_RUN (UINT64_C(1) << 30)

/* Sites of one segment at regular steps: all of them, or every other one along each dimension. */
typedef struct range {
    mgi_site_t skip; /* From the segment's first site. */
    int64_t counts[DIMENSIONS], step;
} site_range_t;

typedef struct route {
    mgi_halo_t *halo;
    side_t sides[2];
    uint32_t field;
    mgi_geometry_t geometries[2];
    mgi_site_t firsts[2];
    batch_t *batch;
    volume_t volume;
} route_t;

static mgi_strided_copy_end_t in_field(const route_t *route, int side, const site_range_t *range)
{
    const mgi_halo_field_t *field = &route->halo->fields[route->field];
    const mgi_geometry_t *geometry = &route->geometries[side];
    const int64_t bytes = (int64_t)(field->site_bytes / field->components);
    mgi_site_t first = route->firsts[side];
    EACH_DIMENSION (i)
        first.at[i] += range->skip.at[i];
    const int64_t index = mgi_site_index(geometry, first);
    mgi_strided_copy_end_t end = {
        (uint64_t)(index * bytes),
        .base = (int32_t)(route->sides[side].member->first_base + route->field)};
    EACH_DIMENSION (i) {
        if (range->counts[i] > 1)
            end.strides[i] =
                (mgi_site_index(geometry, mgi_site_step(first, i, range->step)) - index) * bytes;
    }
    end.strides[DIMENSIONS] =
        field->component_stride ? (int64_t)field->component_stride : geometry->stored_sites * bytes;
    return end;
}

static mgi_strided_copy_end_t in_buffer(const route_t *route, int side, const site_range_t *range,
                                        int64_t bytes)
{
    mgi_strided_copy_end_t end = {(uintptr_t)route->sides[side].buffer + route->volume.bytes,
                                  route->sides[side].flip,
                                  {bytes},
                                  -1};
    EACH_DIMENSION (i)
        end.strides[i + 1] = end.strides[i] * range->counts[i];
    return end;
}

/* Drops loops of one iteration, and merges loops that are contiguous in source and target. */
static void simplify(mgi_strided_copy_t *copy)
{
    int64_t *from = copy->from.strides, *to = copy->to.strides;
    uint32_t loops = 0;
    for (uint32_t i = 0; i < MGI_STRIDED_COPY_LOOPS; i++) {
        const uint64_t count = copy->counts[i],
                       inner = loops ? copy->counts[loops - 1] : copy->run_bytes;
        const bool continues = count * inner <= LONGEST_RUN &&
                               from[i] == (int64_t)inner * (loops ? from[loops - 1] : 1) &&
                               to[i] == (int64_t)inner * (loops ? to[loops - 1] : 1);
        if (count == 1)
            continue;
        if (continues && loops) {
            copy->counts[loops - 1] *= (uint32_t)count;
        } else if (continues) {
            copy->run_bytes *= count;
        } else {
            copy->counts[loops] = (uint32_t)count;
            from[loops] = from[i];
            to[loops++] = to[i];
        }
    }
    copy->loops = loops;
}

/* A GPU counts a strided copy's bytes in 31 bits. */
static mgi_status_t push(route_t *route, mgi_strided_copy_t copy)
{
    uint64_t inner = copy.run_bytes, pieces = 1, turns = 0;
    uint32_t cut = 0;
    for (; cut < copy.loops && inner * copy.counts[cut] <= LONGEST_RUN; cut++)
        inner *= copy.counts[cut];
    if (cut == copy.loops)
        return mgi_list_push(&route->halo->pool, &route->batch->copies, copy);
    turns = LONGEST_RUN / inner;
    const uint64_t slices = (copy.counts[cut] + turns - 1) / turns;
    for (uint32_t i = cut + 1; i < copy.loops; i++)
        pieces *= copy.counts[i];
    for (uint64_t number = 0; number < pieces * slices; number++) {
        mgi_strided_copy_t piece = copy;
        uint64_t rest = number / slices, step = number % slices * turns;
        piece.loops = cut + 1;
        piece.counts[cut] = (uint32_t)mgi_min(turns, copy.counts[cut] - step);
        for (uint32_t i = cut; i < copy.loops; i++) {
            if (i > cut) {
                step = rest % copy.counts[i];
                rest /= copy.counts[i];
            }
            piece.from.offset += step * (uint64_t)copy.from.strides[i];
            piece.to.offset += step * (uint64_t)copy.to.strides[i];
        }
        MGI_TRY(mgi_list_push(&route->halo->pool, &route->batch->copies, piece));
    }
    return MGI_OK;
}

static mgi_status_t add_site_range(route_t *route, const site_range_t *range)
{
    const mgi_halo_field_t *field = &route->halo->fields[route->field];
    mgi_strided_copy_t copy = {.run_bytes = field->site_bytes / field->components};
    uint64_t bytes = field->site_bytes;
    EACH_DIMENSION (i)
        bytes *= copy.counts[i] = (uint32_t)range->counts[i];
    copy.counts[DIMENSIONS] = (uint32_t)field->components;
    if (bytes && route->batch) {
        for (int side = 0; side < 2; side++)
            *(side ? &copy.to : &copy.from) =
                route->sides[side].member ? in_field(route, side, range)
                                          : in_buffer(route, side, range, (int64_t)copy.run_bytes);
        simplify(&copy);
        MGI_TRY(push(route, copy));
    }
    route->volume.bytes += mgi_round_up(bytes, PACKED_ALIGNMENT);
    route->volume.payload_bytes += bytes;
    return MGI_OK;
}

static mgi_status_t add_segment(route_t *route, int code)
{
    const uint64_t parity = route->halo->fields[route->field].parity;
    const mgi_geometry_t *source = &route->geometries[0];
    const mgi_segment_t segment = mgi_segment_of(&route->geometries[1], code);
    route->firsts[1] = segment.first;
    EACH_DIMENSION (i)
        route->firsts[0].at[i] =
            segment.direction.along[i] < 0 ? source->extents[i] - source->depths[i] : 0;
    const int first_parity = mgi_site_parity(source, route->firsts[0]);
    for (unsigned skips = 0; skips < (parity ? 1U << DIMENSIONS : 1); skips++) {
        site_range_t range = {.step = parity ? 2 : 1};
        if (parity && (first_parity + __builtin_popcount(skips)) % 2 != (parity == MGI_PARITY_ODD))
            continue;
        EACH_DIMENSION (i) {
            range.skip.at[i] = skips >> i & 1;
            range.counts[i] = (segment.extents[i] - range.skip.at[i] + range.step - 1) / range.step;
        }
        MGI_TRY(add_site_range(route, &range));
    }
    return MGI_OK;
}

mgi_status_t mgi_halo_add_copies(mgi_halo_t *halo, int source, int destination, side_t from,
                                 side_t to, batch_t *batch, volume_t *volume)
{
    const mgi_lattice_t *lattice = halo->lattice;
    route_t route = {halo, {from, to}, .batch = batch};
    for (; route.field < halo->field_count; route.field++) {
        mgi_geometry_of(lattice, source, halo->fields[route.field].layout, &route.geometries[0]);
        mgi_geometry_of(lattice, destination, halo->fields[route.field].layout,
                        &route.geometries[1]);
        for (int code = 0; code < CODES; code++) {
            if (halo->is_wanted[code] && mgi_endpoint_beside(lattice, destination, code) == source)
                MGI_TRY(add_segment(&route, code));
        }
    }
    if (volume)
        *volume = route.volume;
    return MGI_OK;
}
