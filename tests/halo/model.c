/*
 * Random lattices, fields and segments. After each update, every byte of every field must be what
 * the whole lattice says, or what it was before.
 *
 * Usage: halo_model cpu|cuda|mixed ENDPOINTS FIRST_SEED ROUNDS
 * It takes its place in a group as `mgi` does. Rank 0 prints what it did, as JSON.
 */
#include "base/settings.h"
#include "base/thread.h"
#include "device/gpu.h"

#include <mgi/halo.h>
#include <mgi/hash.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 8
#define MAX_FIELDS 3
#define UPDATES 3
#define GUARD_BYTES 64
#define DELAY_BYTES (256 << 20)
#define EACH(i) for (int(i) = 0; (i) < 4; (i)++)

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d, seed %" PRIu64 ": not %s (%s)\n", __LINE__, seed,    \
                            #condition, mgi_last_error()),                                         \
                    _Exit(1)))

typedef struct memory {
    mgi_geometry_t geometry;
    size_t bytes, stride;
    char *before, *after, *found, *on_gpu;
} memory_t;

typedef struct endpoint_thread {
    int endpoint, device;
    void *stream, *delay;
    memory_t fields[MAX_FIELDS];
    void *data[MAX_FIELDS];
} endpoint_thread_t;

static uint64_t seed, draws, halo_sites, refusals;
static const mgi_gpu_ops_t *gpu;
static mgi_group_t *group;
static endpoint_thread_t endpoint_threads[MAX_THREADS];
static int own_count;
static char ways[200];

static mgi_lattice_options_t shape;
static mgi_lattice_t *lattice;
static mgi_halo_t *halo;
static mgi_halo_field_t fields[MAX_FIELDS];
static size_t field_count, skew;
static bool is_wanted[81];

static uint64_t draw(uint64_t below)
{
    return mgi_hash_more(mgi_hash(seed), draws++) % below;
}

/* Some are too small for their group, and must be refused. */
static bool make_lattice(void)
{
    const int dimensions = 1 + (int)draw(4), size = mgi_group_size(group);
    const uint64_t longest[] = {3000, 90, 24, 12};
    const bool gives_grid = draw(2), is_even = draw(2);
    bool fits = true;
    shape = (mgi_lattice_options_t){sizeof(shape), .keeps_order = draw(2)};
    for (int i = 0; i < dimensions; i++) {
        shape.extents[i] = (2 + draw(longest[dimensions - 1])) & ~(uint64_t)is_even;
        shape.depths[i] = draw(8) ? 1 + draw(draw(2) ? 1 : 3) : 0;
        shape.open_edges |= (uint64_t)(draw(4) == 0) << i;
        shape.grid[i] = gives_grid;
    }
    for (int rest = size, factor = 2; gives_grid && rest > 1; factor += rest % factor != 0) {
        if (rest % factor == 0) {
            shape.grid[draw((uint64_t)dimensions)] *= (uint64_t)factor;
            rest /= factor;
        }
    }
    for (int i = 0; gives_grid && i < dimensions; i++)
        fits &= shape.extents[i] / shape.grid[i] >= (shape.depths[i] ? shape.depths[i] : 1);
    const mgi_status_t status = mgi_lattice_create(group, &shape, &lattice);
    REQUIRE(gives_grid ? status == (fits ? MGI_OK : MGI_ERR_INVALID)
                       : status == MGI_OK || status == MGI_ERR_INVALID);
    refusals += status != MGI_OK;
    return status == MGI_OK;
}

/* The sub-lattices lie inside the lattice, do not overlap, and have all of its sites. */
static void check_tiling(void)
{
    static mgi_geometry_t parts[MAX_THREADS];
    int64_t left = 1;
    EACH (i)
        left *= shape.extents[i] ? (int64_t)shape.extents[i] : 1;
    for (int one = 0; one < mgi_group_size(group); one++) {
        const mgi_geometry_t *a = &parts[one];
        parts[one].struct_size = sizeof(mgi_geometry_t);
        REQUIRE(mgi_lattice_geometry(lattice, one, 0, &parts[one]) == MGI_OK);
        left -= a->extents[0] * a->extents[1] * a->extents[2] * a->extents[3];
        EACH (i)
            REQUIRE(a->origin[i] >= 0 && a->origin[i] + a->extents[i] <= a->global[i]);
        for (const mgi_geometry_t *b = parts; b < a; b++) {
            bool is_apart = false;
            EACH (i)
                is_apart |= a->origin[i] >= b->origin[i] + b->extents[i] ||
                            b->origin[i] >= a->origin[i] + a->extents[i];
            REQUIRE(is_apart);
        }
    }
    REQUIRE(left == 0);
}

static void make_halo(void)
{
    static const uint64_t parts[] = {1, 2, 4, 8, 8, 16, 24, 72, 7, 288};
    mgi_direction_t directions[80];
    mgi_halo_options_t options = {sizeof(options), .highest_order = draw(2) ? 0 : 1 + draw(4)};
    const bool chooses = draw(3) == 0;
    bool has_parity = true;
    EACH (i)
        has_parity &= shape.extents[i] % 2 == 0 || !shape.depths[i] || (shape.open_edges >> i & 1);
    for (int code = 0; code < 81; code++) {
        const mgi_direction_t direction = {
            {code % 3 - 1, code / 3 % 3 - 1, code / 9 % 3 - 1, code / 27 - 1}};
        uint64_t order = 0;
        bool exists = code != 40;
        EACH (i) {
            order += direction.along[i] != 0;
            exists &= !direction.along[i] || shape.depths[i];
        }
        if ((is_wanted[code] = exists && (!chooses || !options.direction_count || draw(3) == 0)) &&
            chooses)
            directions[options.direction_count++] = direction;
        is_wanted[code] &= !options.highest_order || order <= options.highest_order;
    }
    options.directions = options.direction_count ? directions : NULL;
    field_count = 1 + draw(MAX_FIELDS);
    skew = draw(4) ? 0 : draw(16);
    for (mgi_halo_field_t *field = fields; field < fields + field_count; field++) {
        *field = (mgi_halo_field_t){sizeof(*field), .components = draw(2) ? draw(2) : 2 + draw(3)};
        field->site_bytes = parts[draw(field->components > 1 ? 7 : 10)] *
                            (field->components ? field->components : 1);
        field->parity = has_parity ? draw(3) : MGI_PARITY_ALL;
        field->layout =
            draw(2) * MGI_LAYOUT_APPENDED | (field->parity ? draw(2) * MGI_LAYOUT_HALF : 0);
        const bool has_stride = field->components > 1 && draw(2);
        for (int i = 0; has_stride && i < mgi_group_size(group); i++) {
            mgi_geometry_t geometry = MGI_GEOMETRY_INIT;
            mgi_lattice_geometry(lattice, i, field->layout, &geometry);
            const uint64_t bytes =
                (uint64_t)geometry.stored_sites * field->site_bytes / field->components + 12;
            field->component_stride =
                bytes > field->component_stride ? bytes : field->component_stride;
        }
    }
    REQUIRE(mgi_halo_create(lattice, fields, field_count, &options, &halo) == MGI_OK);
}

/* ---- The model ----------------------------------------------------------------------------- */

static void write_site(const memory_t *memory, size_t field, char *to, int64_t index,
                       uint64_t value)
{
    const uint64_t components = fields[field].components ? fields[field].components : 1;
    const uint64_t part = fields[field].site_bytes / components;
    for (uint64_t byte = 0; byte < fields[field].site_bytes; byte++)
        to[GUARD_BYTES + skew + byte / part * memory->stride + (uint64_t)index * part +
           byte % part] = (char)((value + byte / 8 * 0x0101010101010101U) >> byte % 8 * 8);
}

static void model_site(memory_t *memory, size_t field, mgi_site_t site, uint64_t update,
                       bool *is_used)
{
    const mgi_geometry_t *geometry = &memory->geometry;
    int64_t global = 0, sum = 0, padded = 0;
    int code = 0;
    bool is_beyond = false;
    for (int i = 3; i >= 0; i--) {
        const int64_t extent = geometry->global[i], at = geometry->origin[i] + site.at[i];
        is_beyond |= (at < 0 || at >= extent) && (shape.open_edges >> i & 1);
        global = global * extent + (at + extent) % extent;
        sum += at + 8;
        code = 3 * code + (site.at[i] >= 0) + (site.at[i] >= geometry->extents[i]);
        padded = padded * (geometry->extents[i] + 2 * geometry->depths[i]) + site.at[i] +
                 geometry->depths[i];
    }
    const bool is_of_parity =
        !fields[field].parity || sum % 2 == (fields[field].parity == MGI_PARITY_ODD);
    if (!is_of_parity && (geometry->layout & MGI_LAYOUT_HALF))
        return;
    const int64_t index = mgi_site_index(geometry, site);
    const uint64_t value = mgi_hash_more(mgi_hash(update * MAX_FIELDS + field), (uint64_t)global);
    REQUIRE(index >= 0 && index < geometry->stored_sites && !is_used[index]);
    REQUIRE(geometry->layout || index == padded);
    REQUIRE(mgi_site_global(geometry, site) == global &&
            mgi_site_parity(geometry, site) == sum % 2);
    is_used[index] = true;
    if (code == 40)
        write_site(memory, field, memory->before, index, value);
    if (code == 40 || (is_wanted[code] && is_of_parity && !is_beyond))
        write_site(memory, field, memory->after, index, value);
    __atomic_add_fetch(&halo_sites, is_wanted[code] && is_of_parity && !is_beyond,
                       __ATOMIC_RELAXED);
}

static void model(memory_t *memory, size_t field, uint64_t update)
{
    const int64_t *extents = memory->geometry.extents, *depths = memory->geometry.depths;
    bool *is_used = calloc((size_t)memory->geometry.stored_sites, 1);
    mgi_site_t site;
    REQUIRE(is_used);
    memset(memory->before, (int)(update + seed), memory->bytes);
    memset(memory->after, (int)(update + seed), memory->bytes);
    for (site.at[3] = -depths[3]; site.at[3] < extents[3] + depths[3]; site.at[3]++) {
        for (site.at[2] = -depths[2]; site.at[2] < extents[2] + depths[2]; site.at[2]++) {
            for (site.at[1] = -depths[1]; site.at[1] < extents[1] + depths[1]; site.at[1]++) {
                for (site.at[0] = -depths[0]; site.at[0] < extents[0] + depths[0]; site.at[0]++)
                    model_site(memory, field, site, update, is_used);
            }
        }
    }
    free(is_used);
}

/* ---- Doing it ------------------------------------------------------------------------------ */

static void *allocate(const endpoint_thread_t *self, mgi_memory_kind_t kind, size_t bytes)
{
    void *memory = self->device == MGI_CPU ? malloc(bytes) : NULL;
    REQUIRE(memory || (self->device != MGI_CPU && gpu->allocate(kind, bytes, &memory) == MGI_OK));
    return memory;
}

static void release(const endpoint_thread_t *self, mgi_memory_kind_t kind, void *memory)
{
    if (self->device == MGI_CPU)
        free(memory);
    else
        gpu->release(kind, memory);
}

static void equip(endpoint_thread_t *self)
{
    for (size_t i = 0; i < field_count; i++) {
        const uint64_t components = fields[i].components ? fields[i].components : 1;
        memory_t *memory = &self->fields[i];
        memory->geometry.struct_size = sizeof(mgi_geometry_t);
        REQUIRE(mgi_lattice_geometry(lattice, self->endpoint, fields[i].layout,
                                     &memory->geometry) == MGI_OK);
        memory->stride = fields[i].component_stride ? fields[i].component_stride
                                                    : (uint64_t)memory->geometry.stored_sites *
                                                          fields[i].site_bytes / components;
        memory->bytes = components * memory->stride + skew + 2 * GUARD_BYTES;
        memory->before = allocate(self, MGI_MEMORY_PINNED, 3 * memory->bytes);
        memory->after = memory->before + memory->bytes;
        memory->found = memory->after + memory->bytes;
        memory->on_gpu = allocate(self, MGI_MEMORY_GPU, memory->bytes);
        self->data[i] = memory->on_gpu + GUARD_BYTES + skew;
    }
}

static void copy(const endpoint_thread_t *self, void *stream, void *to, const void *from,
                 size_t bytes)
{
    if (self->device == MGI_CPU)
        memcpy(to, from, bytes);
    else
        REQUIRE(gpu->copy(stream, to, from, bytes) == MGI_OK);
}

/* On a GPU the fields are written and read on the stream alone, behind other work. */
static void write_fields(endpoint_thread_t *self, void *stream, uint64_t update)
{
    for (size_t i = 0; i < field_count; i++)
        model(&self->fields[i], i, update);
    if (self->device != MGI_CPU && (seed + update + (uint64_t)self->endpoint) % 2)
        REQUIRE(gpu->fill(stream, self->delay, 0, DELAY_BYTES) == MGI_OK);
    for (size_t i = 0; i < field_count; i++)
        copy(self, stream, self->fields[i].on_gpu, self->fields[i].before, self->fields[i].bytes);
}

static void check_fields(const endpoint_thread_t *self, void *stream)
{
    mgi_status_t status = MGI_OK;
    for (const memory_t *at = self->fields; at < self->fields + field_count; at++)
        copy(self, stream, at->found, at->on_gpu, at->bytes);
    while (self->device != MGI_CPU && (status = gpu->query_queue(stream)) == MGI_AGAIN)
        mgi_sleep(20000);
    for (const memory_t *at = self->fields; at < self->fields + field_count; at++)
        REQUIRE(status == MGI_OK && memcmp(at->found, at->after, at->bytes) == 0);
}

static void finish(int endpoint)
{
    mgi_status_t status;
    while ((status = mgi_halo_finish(halo, endpoint, seed % 3 ? MGI_FOREVER : 1)) == MGI_AGAIN)
        continue;
    REQUIRE(status == MGI_OK);
}

static void *run_one(void *argument)
{
    endpoint_thread_t *self = argument;
    REQUIRE(!gpu || gpu->enter(0) == MGI_OK);
    for (uint64_t update = 0; update < UPDATES; update++) {
        write_fields(self, self->stream, update);
        REQUIRE(mgi_halo_start(halo, self->endpoint, self->data, self->stream) == MGI_OK);
        finish(self->endpoint);
        check_fields(self, self->stream);
    }
    if (gpu)
        gpu->leave();
    return NULL;
}

static void run_together(void)
{
    void *data[MAX_THREADS * MAX_FIELDS], *stream = endpoint_threads->stream;
    for (uint64_t update = 0; update < UPDATES; update++) {
        for (int i = 0; i < own_count; i++) {
            write_fields(&endpoint_threads[i], stream, update);
            memcpy((void *)(data + (size_t)i * field_count), (void *)endpoint_threads[i].data,
                   field_count * sizeof(void *));
        }
        REQUIRE(mgi_halo_start(halo, MGI_EVERY, data, stream) == MGI_OK);
        finish(MGI_EVERY);
        for (int i = 0; i < own_count; i++)
            check_fields(&endpoint_threads[i], stream);
    }
}

static void note_ways(const endpoint_thread_t *self)
{
    mgi_halo_path_t path = MGI_HALO_PATH_INIT;
    for (int far = 0; far < mgi_group_size(group); far++) {
        char name[40];
        if (mgi_halo_path(halo, self->endpoint, far, &path) != MGI_OK)
            continue;
        snprintf(name, sizeof(name), ", \"%s %s\"", path.way, path.transport);
        if (!strstr(ways, name))
            strncat(ways, name, sizeof(ways) - strlen(ways) - 1);
    }
}

static void run_round(void)
{
    pthread_t threads[MAX_THREADS];
    const int count = own_count, thread_count = draw(2) ? count : 0;
    check_tiling();
    make_halo();
    for (int i = 0; i < count; i++)
        equip(&endpoint_threads[i]);
    for (int i = 0; i < thread_count; i++)
        REQUIRE(mgi_thread_start(&threads[i], "party", run_one, &endpoint_threads[i]) == MGI_OK);
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    if (!thread_count)
        run_together();
    for (const endpoint_thread_t *self = endpoint_threads; self < endpoint_threads + count;
         self++) {
        note_ways(self);
        for (const memory_t *at = self->fields; at < self->fields + field_count; at++) {
            release(self, MGI_MEMORY_PINNED, at->before);
            release(self, MGI_MEMORY_GPU, at->on_gpu);
        }
    }
    REQUIRE(mgi_halo_destroy(halo) == MGI_OK && mgi_lattice_destroy(lattice) == MGI_OK);
}

int main(int argc, char **argv)
{
    uint64_t endpoints = 0, first_seed = 0, rounds = 0;
    int devices[MAX_THREADS];
    REQUIRE(argc == 5 && mgi_parse_number(argv[2], &endpoints) &&
            mgi_parse_number(argv[3], &first_seed) && mgi_parse_number(argv[4], &rounds));
    for (int i = 0; i < MAX_THREADS; i++)
        devices[i] =
            strcmp(argv[1], "cpu") == 0 || (strcmp(argv[1], "mixed") == 0 && i % 2) ? MGI_CPU : 0;
    const mgi_group_options_t options = {sizeof(options), endpoints, .devices = devices};
    mgi_rank_info_t own = MGI_RANK_INFO_INIT;
    REQUIRE(endpoints <= MAX_THREADS && mgi_group_create(&options, &group) == MGI_OK &&
            mgi_group_size(group) <= MAX_THREADS);
    REQUIRE(devices[0] == MGI_CPU || (mgi_gpu_open(&gpu) == MGI_OK && gpu->enter(0) == MGI_OK));
    mgi_group_rank_info(group, mgi_group_rank(group), &own);
    for (; own_count < own.endpoint_count; own_count++) {
        endpoint_thread_t *self = &endpoint_threads[own_count];
        *self = (endpoint_thread_t){own.first_endpoint + own_count, .device = devices[own_count]};
        REQUIRE(self->device == MGI_CPU ||
                (gpu && gpu->create_queue(&self->stream) == MGI_OK &&
                 gpu->allocate(MGI_MEMORY_GPU, DELAY_BYTES, &self->delay) == MGI_OK));
    }
    for (seed = first_seed; seed < first_seed + rounds; seed++) {
        draws = 0;
        if (make_lattice())
            run_round();
    }
    if (own.first_endpoint == 0)
        printf("{\"halo_sites\": %" PRIu64 ", \"refusals\": %" PRIu64 ", \"ways\": [%s]}\n",
               halo_sites, refusals, ways + (*ways ? 2 : 0));
    REQUIRE(mgi_group_destroy(group) == MGI_OK);
    return 0;
}
